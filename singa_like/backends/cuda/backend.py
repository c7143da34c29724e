"""A GPU, as a device sees it."""

from typing import Any

import numpy as np

from singa_like.backends.base import Backend, element_strides
from singa_like.backends.cuda.array import GpuArray, bytes_of
from singa_like.backends.cuda.compile import Compiler
from singa_like.backends.cuda.convolution import channels_last
from singa_like.backends.cuda.gpu import Gpu
from singa_like.backends.cuda.plan import Plan, Run
from singa_like.backends.quiet import quiet
from singa_like.ir.types import INT32, INT64, Array, DType, Shape, dense_strides, is_dense


class CudaBackend(Backend):
    def __init__(self, number: int) -> None:
        self.id, self.name = number, f"gpu {number}"
        self.gpu = Gpu(number)
        self._compiler = Compiler(self.gpu)

    @property
    def compiler(self) -> Compiler:
        return self._compiler

    def array(self, data: Any, shape: Shape, dtype: DType, strides: Shape | None) -> GpuArray:
        strides = strides or tuple(stride * dtype.itemsize for stride in dense_strides(shape))
        with self.gpu.lock, self.gpu.current():
            result = GpuArray(self.gpu, shape, dtype, strides)
        if not result.nbytes:
            return result
        if isinstance(data, GpuArray) and data.gpu is self.gpu and _are_alike(data, result):
            with self.gpu.lock, self.gpu.current():
                self.gpu.copy(result.address, data.address, result.nbytes)
            return result
        is_zero = not np.ndim(data) and not any(_laid_out(data, (), dtype, ()).tobytes())
        source = None if is_zero else _laid_out(data, shape, dtype, strides)
        with self.gpu.lock, self.gpu.current():
            if source is None:
                self.gpu.clear(result.address, result.nbytes)
            else:
                self.gpu.upload(result.address, bytes_of(source))
        if dtype in (INT32, INT64):
            result.extremes = (0, 0) if source is None else (int(source.min()), int(source.max()))
        return result

    def copy_of_foreign(self, described: Array) -> GpuArray:
        """`described` has the address of another library's array on this GPU."""
        shape, dtype, strides = described.shape, described.dtype, described.strides
        if not described.size:
            return self.array(0, shape, dtype, None)
        low, high = np.lib.array_utils.byte_bounds(described)
        if is_dense(shape, element_strides(described)):
            with self.gpu.lock, self.gpu.current():
                result = GpuArray(self.gpu, shape, dtype, strides)
                self.gpu.copy(result.address, low, result.nbytes)
            self.gpu.synchronize()  # The other library may free its array as soon as this returns.
            return result
        self.gpu.download(span := np.empty(high - low, np.uint8), low)
        view: Array = np.ndarray(shape, dtype, span, described.ctypes.data - low, strides)
        return self.array(view, shape, dtype, None)

    def run(self, plan: Plan, inputs: list[Any]) -> Run:
        return Run(self.gpu, plan, inputs)

    def synchronize(self) -> None:
        self.gpu.synchronize()

    def release_memory(self) -> None:
        self.gpu.release_memory()

    def counters(self) -> dict[str, int]:
        memory = {"live_bytes": self.gpu.live_bytes, "peak_bytes": self.gpu.peak_bytes}
        return {"generated": self.compiler.kernels.generated, **memory}

    def filter_order(self, rank: int) -> Shape:
        return channels_last(rank + 2)


def _are_alike(first: Any, second: Any) -> bool:
    return all(getattr(first, n) == getattr(second, n) for n in ("shape", "dtype", "strides"))


def _laid_out(data: Any, shape: Shape, dtype: DType, strides: Shape) -> Array:
    if type(data) is np.ndarray and (data.shape, data.dtype, data.strides) == (
        shape,
        dtype,
        strides,
    ):
        return data
    array: Array = np.ndarray(
        shape, dtype, np.empty(shape, dtype).ravel().view(np.uint8), 0, strides
    )
    quiet.run(array.__setitem__, ..., data)
    return array
