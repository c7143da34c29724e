"""The IDX format, in which MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from singa_like.data.columns import Column, columns_of
from singa_like.data.dataset import Dataset
from singa_like.data.readers.compressed import Compressed, unpacked
from singa_like.data.readers.files import PathLike, reading
from singa_like.data.readers.stored import RawColumn
from singa_like.ir.types import Array, DType, Shape

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LONGEST_HEADER = 4 + 4 * 255
_GZIP_ERRORS = OSError, EOFError, zlib.error


def from_idx(*paths: PathLike, **named: PathLike) -> Dataset:
    """An IDX file for each field. A gzipped one is loaded, and a plain one read when needed."""
    return unpacked(columns_of(_column, paths, named))


def _column(given: PathLike) -> Column:
    path = Path(given)
    with path.open("rb") as file:
        start = file.read(_LONGEST_HEADER)
    if is_gzipped := start.startswith(b"\x1f\x8b"):
        with reading(path, *_GZIP_ERRORS), gzip.open(path) as packed:
            start = packed.read(_LONGEST_HEADER)
    if len(start) < 4 or any(start[:2]) or start[2] not in _DTYPES or len(start) < 4 + 4 * start[3]:
        raise ValueError(f"{path} is not an IDX file")
    dtype, offset = np.dtype(_DTYPES[start[2]]), 4 + 4 * start[3]
    shape = tuple(np.frombuffer(start[4:offset], ">u4").tolist())
    if is_gzipped:
        return Compressed(str(path), shape, dtype, lambda: _gunzipped(path, offset, shape, dtype))
    if (size := path.stat().st_size - offset) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{path} has {size} bytes of data for {dtype.name} of {shape}")
    return RawColumn(path, str(path), offset, shape, dtype)


def _gunzipped(path: Path, offset: int, shape: Shape, dtype: DType) -> Array:
    data, size = bytearray(), math.prod(shape) * dtype.itemsize
    with reading(path, ValueError, *_GZIP_ERRORS), gzip.open(path) as file:
        file.seek(offset)
        while len(data) <= size and (block := file.read(1 << 20)):
            data += block
        if len(data) != size:
            amount = "more" if len(data) > size else "less"
            raise ValueError(f"it has {amount} data than {dtype.name} of {shape}")
    return np.ndarray(shape, dtype, data)
