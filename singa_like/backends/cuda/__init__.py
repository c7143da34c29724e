"""The CUDA back end. Importing this file loads none of NVIDIA's libraries."""

from importlib.util import find_spec

from singa_like.backends.base import Backend

_PACKAGES = ("cupy", "nvmath", "cudnn")


def gpu_count() -> int:
    return _survey()[0]


def require_gpu(number: int) -> None:
    count, finding = _survey()
    if not 0 <= number < count:
        raise RuntimeError(
            f"there is no GPU {number} to use: {finding}. "
            "device.get_best_device() gives a device that works"
        )


def open_backend(number: int) -> Backend:
    require_gpu(number)
    from singa_like.backends.cuda.backend import CudaBackend  # noqa: PLC0415

    return CudaBackend(number)


def _survey() -> tuple[int, str]:
    """How many GPUs can be used, and why not more."""
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        return 0, f'{missing[0]} is not installed; run pip install ".[cuda]" in the source folder'
    from cupy.cuda import runtime  # noqa: PLC0415

    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        return 0, f"CUDA 13 finds no GPU with an NVIDIA driver of release 580 or later ({error})"
    return count, f"CUDA finds {count}, numbered from 0"
