"""A value in a GPU's memory."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from singa_like.backends.cuda.gpu import Gpu
from singa_like.ir.types import Array, DType, Shape


class Span(NamedTuple):
    """Elements that will be ready once `stream` has done its work so far."""

    address: int
    size: int
    dtype: DType
    stream: int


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

    def lend(self) -> Array:
        """A NumPy array at this one's address, for DLPack to describe. The host cannot read it.

        The value is complete by then, whichever stream another library reads it on.
        """
        self.extremes = None
        self.gpu.synchronize()
        # As its base, this stays alive, and so is never overwritten.
        interface = {"version": 3, "shape": (self.nbytes,), "typestr": "|u1"}
        interface["data"] = (self.address or 1, False)
        memory = np.asarray(SimpleNamespace(owner=self, __array_interface__=interface))
        return np.ndarray(self.shape, self.dtype, memory, 0, self.strides)


def bytes_of(array: Array) -> Array:
    """Those of a gapless array, in their order in memory."""
    return array.ravel("K").view(np.uint8)
