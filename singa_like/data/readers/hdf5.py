"""HDF5 files, through h5py."""

import math
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from singa_like.data.columns import Column, columns_of
from singa_like.data.dataset import Dataset
from singa_like.data.readers.files import PathLike, chosen_members, extra, reading
from singa_like.data.readers.stored import InFile, RawColumn, runs
from singa_like.ir.types import Array

_LEAST_CACHE, _MOST_CACHE = 1 << 20, 64 << 20
_INDEX_CACHE = 256 << 10
"""In bytes of the file. The index of chunks takes over ten times as many in memory."""
_MOST_OPEN = 32
_open: "weakref.WeakKeyDictionary[_Chunked, Any]" = weakref.WeakKeyDictionary()
"""The arrays that were read last, oldest first. Each holds a file descriptor and a cache."""
_lock = threading.Lock()


def from_hdf5(path: PathLike, /, *members: str, **named: str) -> Dataset:
    """Arrays of an HDF5 file, by their paths in it; by default all. They are read when needed."""
    h5py = extra("h5py")
    Path(path).stat()  # h5py's own error for a missing file is hard to read.
    with reading(path, OSError), h5py.File(path, "r") as file:
        names = [name.lstrip("/") for name in (*members, *named.values())]
        if not names or not all(isinstance(file.get(name), h5py.Dataset) for name in names):
            # Walking a file takes long if it has many objects, so it is done only when needed.
            present: list[str] = []
            file.visit(present.append)
            present = [name for name in present if isinstance(file[name], h5py.Dataset)]
            named = chosen_members(path, present, names, {})
        return columns_of(lambda name: _column(file[name], f"{name} in {path}"), members, named)


def _column(stored: Any, origin: str) -> Column:
    if stored.shape is None:
        raise ValueError(f"{origin} is empty")
    # Values that lie end to end, as NumPy would lay them out, are read without the library.
    is_plain = stored.id.get_type() == extra("h5py").h5t.py_create(stored.dtype)
    if is_plain and stored.id.get_storage_size() and (offset := stored.id.get_offset()):
        return RawColumn(stored.file.filename, origin, offset, stored.shape, stored.dtype)
    return _Chunked(stored, origin)


class _Chunked(InFile):
    is_slow = True

    def __init__(self, stored: Any, origin: str) -> None:
        super().__init__(stored.file.filename, origin, stored.shape, stored.dtype)
        # Unless the cache holds all the chunks of a row, the next row decompresses them again.
        band = math.prod((stored.chunks or ())[:1] + self.shape[1:]) * self.dtype.itemsize
        self._name, self._cache = stored.name, min(max(2 * band, _LEAST_CACHE), _MOST_CACHE)

    def take(self, indices: Array) -> Array:
        stored, rows = self._opened(), np.empty((len(indices), *self.shape[1:]), self.dtype)
        places = indices.argsort()  # In the file's order, each chunk is read once.
        for start, stop, first in runs(indices[places]):
            end = first + stop - start
            with reading(f"{self.origin}, rows {first} to {end - 1},", OSError):
                rows[places[start:stop]] = stored[first:end]
        return rows

    def _opened(self) -> Any:
        self._require_unchanged()
        with _lock:
            stored = _open.pop(self, None)
            if stored is None:
                stored = self._open_file()[self._name]
            _open[self] = stored
            for oldest in list(_open)[:-_MOST_OPEN]:
                del _open[oldest]
        return stored

    def _open_file(self) -> Any:
        file = extra("h5py").File(self._path, "r", rdcc_nbytes=self._cache)
        limits = file.id.get_mdc_config()
        limits.set_initial_size = True
        limits.initial_size = limits.min_size = limits.max_size = _INDEX_CACHE
        file.id.set_mdc_config(limits)
        return file
