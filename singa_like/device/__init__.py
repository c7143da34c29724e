"""Devices, which hold tensors and run their operations."""

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from singa_like.backends import cuda
from singa_like.backends.cpu.threads import checked_thread_count
from singa_like.device.device import Device, cpu, numbered
from singa_like.device.switches import follow_environment

if TYPE_CHECKING:
    from singa_like.backends.cuda.backend import CudaBackend
    from singa_like.backends.cuda.gpu import Gpu

__all__ = [
    "Device",
    "create_cpu_device",
    "create_cuda_gpu",
    "create_cuda_gpu_on",
    "create_cuda_gpus",
    "create_cuda_gpus_on",
    "device_query",
    "get_best_device",
    "get_default_device",
    "get_gpu_ids",
    "get_gpu_mem_size",
    "get_num_gpus",
    "set_default_device",
    "set_num_threads",
]

_default = cpu
follow_environment()


def get_default_device() -> Device:
    return _default


def set_default_device(device: Device) -> None:
    """The device of tensors that are made without one."""
    global _default  # noqa: PLW0603
    _default = resolve(device)


def create_cpu_device() -> Device:
    """The one CPU device."""
    return cpu


def get_best_device() -> Device:
    """A GPU if there is one to use, and otherwise the CPU."""
    return create_cuda_gpu() if get_num_gpus() else cpu


def get_gpu_ids() -> list[int]:
    return list(range(get_num_gpus()))


def get_num_gpus() -> int:
    """0 if there is no driver, or the `cuda` extra is not installed."""
    return cuda.gpu_count()


def create_cuda_gpu_on(device_id: int) -> Device:
    """The one device for that GPU. If it cannot be used, the error says why."""
    cuda.require_gpu(operator.index(device_id))
    return numbered(operator.index(device_id))


def create_cuda_gpu() -> Device:
    return create_cuda_gpu_on(0)


def create_cuda_gpus_on(device_ids: Iterable[int]) -> list[Device]:
    return [create_cuda_gpu_on(device_id) for device_id in device_ids]


def create_cuda_gpus(num: int) -> list[Device]:
    return create_cuda_gpus_on(range(num))


def get_gpu_mem_size(id: int) -> tuple[int, int]:
    """Its free and its total bytes."""
    return _gpu(id).memory_size()


def device_query(id: int) -> str:
    return f"CPU, with {cpu.threads} threads" if id == cpu.id() else _gpu(id).description()


def _gpu(device_id: int) -> "Gpu":
    return cast("CudaBackend", create_cuda_gpu_on(device_id).backend).gpu


def set_num_threads(count: int) -> None:
    """How many threads CPU kernels run on. It changes no result."""
    cpu.threads, cpu.has_chosen_threads = checked_thread_count(count), True


def resolve(device: Device | None) -> Device:
    if device is None:
        return _default
    if not isinstance(device, Device):
        raise TypeError(f"expected a Device, such as device.get_default_device(), not {device!r}")
    return device
