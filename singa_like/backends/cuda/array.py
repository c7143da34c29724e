"""A value in a GPU's memory."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np

from singa_like.backends.cuda.gpu import Gpu
from singa_like.ir.types import Array, DType, Shape


class GpuArray:
    """It fills its memory, with its axes in some order. A view has a `base`, as in NumPy."""

    __slots__ = (
        *("__weakref__", "_extremes", "address", "base", "dtype"),
        *("gpu", "memory", "nbytes", "shape", "strides"),
    )

    def __init__(
        self, gpu: Gpu, shape: Shape, dtype: DType, strides: Shape, base: GpuArray | None = None
    ) -> None:
        self.gpu, self.shape, self.dtype, self.strides = gpu, shape, dtype, strides
        self.nbytes = math.prod(shape) * dtype.itemsize
        self.base: GpuArray | None = base and (base.base or base)
        self.memory: Any = base.memory if base else gpu.allocate(self.nbytes)
        self.address: int = self.memory.ptr
        self._extremes: tuple[int, int] | None = None

    @property
    def extremes(self) -> tuple[int, int] | None:
        """The least and the greatest element, if the host saw them on their way up."""
        return (self.base or self)._extremes

    @extremes.setter
    def extremes(self, extremes: tuple[int, int] | None) -> None:
        (self.base or self)._extremes = extremes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        data = np.empty(self.nbytes, np.uint8)
        if self.nbytes:
            self.gpu.download(data, self.address)
        return np.asarray(np.ndarray(self.shape, self.dtype, data, 0, self.strides), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """The value is complete before another library sees it, whichever stream that uses."""
        self.extremes = None
        with self.gpu:
            self.gpu.synchronize()
            # This keeps the array alive, and so keeps it from being overwritten.
            memory = cupy.cuda.UnownedMemory(self.address, self.nbytes, self, self.gpu.number)
            pointer = cupy.cuda.MemoryPointer(memory, 0)
            return cupy.ndarray(self.shape, self.dtype, pointer, self.strides).__dlpack__(**options)


def bytes_of(array: Array) -> Array:
    """Those of a gapless array, in their order in memory."""
    return array.ravel("K").view(np.uint8)
