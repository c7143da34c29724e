"""Arrays that stay in their files, read so that resident memory does not grow with them.

A mapped page counts as the process's own, and Linux may map 2 MiB around each one that is touched.
So files are mapped only while they fit a budget, and of the others just the rows wanted are read.
"""

import math
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from singa_like.data.readers.files import PathLike
from singa_like.ir.types import Array, DType, Shape, ceil_div, dense_strides

MAPPED_BYTES = 64 << 20
"""The most that all data sets together keep mapped."""

_MAPPED_FILES = 64  # Each mapping holds a file descriptor.
_mapped: "weakref.WeakKeyDictionary[RawColumn, int]" = weakref.WeakKeyDictionary()
_lock = threading.Lock()


class InFile:
    """A column whose layout has been taken from a file, which must therefore not change."""

    def __init__(self, path: PathLike, origin: str, shape: Shape, dtype: DType) -> None:
        self._path, self.origin = Path(path).absolute(), origin
        self.shape, self.dtype = shape, dtype.newbyteorder("=")
        self._version = self._stamp()

    def _require_unchanged(self) -> None:
        if self._stamp() != self._version:
            raise ValueError(f"{self._path} has changed since the data set was made")

    def _stamp(self) -> tuple[int, int]:
        status = self._path.stat()
        return status.st_size, status.st_mtime_ns


class RawColumn(InFile):
    """Values as NumPy lays them out: in C's order, with a `gap` after each row, or in Fortran's."""

    def __init__(
        self,
        path: PathLike,
        origin: str,
        offset: int,
        shape: Shape,
        dtype: DType,
        *,
        is_fortran: bool = False,
        gap: int = 0,
    ) -> None:
        super().__init__(path, origin, shape, dtype)
        self._offset, self._stored_dtype = offset, dtype
        self._is_fortran = is_fortran and len(shape) > 1
        self._row_bytes, self._gap = math.prod(shape[1:]) * dtype.itemsize, gap
        self._bytes = math.prod(shape[:1]) * (self._row_bytes + gap) - gap
        if (lacking := offset + self._bytes - self._version[0]) > 0:
            raise ValueError(f"{origin} is cut short: its shape {shape} needs {lacking} more bytes")
        self._array = None
        with _lock:
            if len(_mapped) < _MAPPED_FILES and sum(_mapped.values()) + self._bytes <= MAPPED_BYTES:
                self._array, _mapped[self] = self._map(), self._bytes
        self.is_slow = self._array is None

    def take(self, indices: Array) -> Array:
        self._require_unchanged()
        if self._array is not None:
            # Not `take`, which would copy the whole of an array that has gaps or is not aligned.
            rows: Array = self._array[indices]
        else:
            rows = np.empty((len(indices), *self.shape[1:]), self._stored_dtype)
            (self._gather if self._is_fortran else self._read)(indices, rows)
        return rows.astype(self.dtype, copy=False)

    def _map(self) -> Array:
        order = range(len(self.shape))[::-1] if self._is_fortran else None
        strides = [n * self.dtype.itemsize for n in dense_strides(self.shape, order)]
        if self._gap:
            strides[0] += self._gap
        with self._path.open("rb") as file:
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self._stored_dtype, pages, self._offset, strides)

    def _read(self, indices: Array, rows: Array) -> None:
        size, memory = self._row_bytes, rows.reshape(-1).view(np.uint8).data
        with self._path.open("rb", buffering=0) as file:
            for start, stop, first in runs(indices, are_joined=not self._gap):
                left = memory[start * size : stop * size]
                offset = self._offset + first * (size + self._gap)
                while left:  # One call reads 2 GiB at most.
                    if not (count := os.preadv(file.fileno(), [left], offset)):
                        raise ValueError(f"{self.origin} was cut short while it was being read")
                    left, offset = left[count:], offset + count

    def _gather(self, indices: Array, rows: Array) -> None:
        """A row is spread over the whole file, which is therefore mapped a part at a time."""
        step = ceil_div(self.shape[-1], ceil_div(self._bytes + 1, MAPPED_BYTES))
        for start in range(0, self.shape[-1], step):
            part = slice(start, start + step)
            rows[..., part] = self._map()[indices, ..., part]


def runs(indices: Array, *, are_joined: bool = True) -> Iterator[tuple[int, int, int]]:
    """Where each run of consecutive `indices` starts and stops among them, and its first."""
    starts = [0, *(np.flatnonzero((np.diff(indices) != 1) | (not are_joined)) + 1).tolist()]
    return zip(starts, [*starts[1:], len(indices)], indices[starts].tolist(), strict=True)
