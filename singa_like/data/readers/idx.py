"""The IDX format, in which MNIST comes."""

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from singa_like.data.columns import Column, columns_of
from singa_like.data.dataset import Dataset
from singa_like.data.readers.files import PathLike, reading
from singa_like.data.readers.stored import RawColumn, loaded

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_LONGEST_HEADER = 4 + 4 * 255


def from_idx(*paths: PathLike, **named: PathLike) -> Dataset:
    """An IDX file for each field. A gzipped one is loaded, and a plain one read when needed."""
    return columns_of(_column, paths, named)


def _column(given: PathLike) -> Column:
    path = Path(given)
    with path.open("rb") as file:
        content, size = file.read(_LONGEST_HEADER), path.stat().st_size
    if is_gzipped := content.startswith(b"\x1f\x8b"):
        with reading(path, OSError, EOFError, zlib.error):
            content = gzip.decompress(path.read_bytes())
        size = len(content)
    if size < 4 or any(content[:2]) or content[2] not in _DTYPES or size < 4 + 4 * content[3]:
        raise ValueError(f"{path} is not an IDX file")
    dtype, offset = np.dtype(_DTYPES[content[2]]), 4 + 4 * content[3]
    shape = tuple(np.frombuffer(content[4:offset], ">u4").tolist())
    if size - offset != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{path} has {size - offset} bytes of data for {dtype.name} of {shape}")
    if not is_gzipped:
        return RawColumn(path, str(path), offset, shape, dtype)
    return loaded(np.ndarray(shape, dtype, content, offset), str(path))
