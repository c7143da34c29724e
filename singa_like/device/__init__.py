"""Devices, which hold tensors and run their operations."""

from singa_like.backends.cpu.threads import checked_thread_count
from singa_like.device.device import Device, cpu

__all__ = [
    "Device",
    "create_cpu_device",
    "create_cuda_gpu",
    "get_default_device",
    "get_num_gpus",
    "set_default_device",
    "set_num_threads",
]

_default = cpu


def get_default_device() -> Device:
    return _default


def set_default_device(device: Device) -> None:
    """The device of tensors that are made without one."""
    global _default  # noqa: PLW0603
    _default = resolve(device)


def create_cpu_device() -> Device:
    """The one CPU device."""
    return cpu


def create_cuda_gpu() -> Device:
    raise RuntimeError("create_cuda_gpu: this version of singa_like runs on the CPU only")


def get_num_gpus() -> int:
    """How many GPUs this version can use."""
    return 0


def set_num_threads(count: int) -> None:
    """How many threads CPU kernels run on. It changes no result."""
    cpu.threads = checked_thread_count(count)


def resolve(device: Device | None) -> Device:
    if device is None:
        return _default
    if not isinstance(device, Device):
        raise TypeError(f"expected a Device, such as device.get_default_device(), not {device!r}")
    return device
