"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import functools
import io
import math
import struct
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, TYPE_CHECKING

import numpy as np

from singa_like.data.columns import Column, columns_of, require_numbers
from singa_like.data.dataset import Dataset
from singa_like.data.readers.compressed import Compressed, unpacked
from singa_like.data.readers.files import PathLike, chosen_members, reading
from singa_like.data.readers.stored import RawColumn
from singa_like.ir.types import Array, DType, Shape

if TYPE_CHECKING:
    from zipfile import ZipFile

# A zip member's local header, which ends in the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")
_STORED, _DEFLATED = 0, 8
_LONGEST_HEADER = 1 << 14


def from_npy(*paths: PathLike, **named: PathLike) -> Dataset:
    """An .npy file for each field, read when needed. The fields are named as by `from_arrays`."""
    return columns_of(_npy, paths, named)


def from_npz(path: PathLike, /, *members: str, **named: str) -> Dataset:
    """Arrays of an .npz file, by default all. Only compressed ones are loaded at once."""
    import zipfile  # noqa: PLC0415

    # The last is for an encrypted member, or a feature of zip that Python lacks.
    errors = zipfile.BadZipFile, zlib.error, EOFError, OSError, UnicodeError, RuntimeError
    with reading(path, *errors), zipfile.ZipFile(path) as archive:
        present = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        named = chosen_members(path, present, members, named)
        return unpacked(columns_of(functools.partial(_member, path, archive), members, named))


def _npy(path: PathLike) -> Column:
    with Path(path).open("rb") as file:
        shape, is_fortran, dtype, offset = _header(file, str(path))
    return RawColumn(path, str(path), offset, shape, dtype, is_fortran=is_fortran)


def _member(path: PathLike, archive: "ZipFile", member: str) -> Column:
    info, origin = archive.getinfo(f"{member}.npy"), f"{member} in {path}"
    # Python unpacks the other methods without a bound, however little is asked for.
    if info.compress_type not in (_STORED, _DEFLATED):
        raise ValueError(f"{origin} is compressed by another method than NumPy's, deflate")
    with archive.open(info) as file:
        shape, is_fortran, dtype, offset = _header(file, origin)
    if (size := info.file_size - offset) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{origin} has {size} bytes of data for {dtype.name} of {shape}")

    def read() -> Array:
        with archive.open(info) as file, reading(origin, ValueError):
            return np.lib.format.read_array(file, allow_pickle=False)

    if info.compress_type == _DEFLATED:
        return Compressed(origin, shape, dtype, read)
    with Path(path).open("rb") as whole:
        whole.seek(info.header_offset)
        start = sum(_LOCAL_HEADER.unpack(whole.read(_LOCAL_HEADER.size))) + whole.tell()
    return RawColumn(path, origin, start + offset, shape, dtype, is_fortran=is_fortran)


def _header(file: IO[bytes], origin: str) -> tuple[Shape, bool, DType, int]:
    """The shape, whether it is in Fortran's order, the dtype, and where the data starts."""
    start, npy = io.BytesIO(file.read(_LONGEST_HEADER)), np.lib.format
    # NumPy hands the header to Python's tokenizer and parser.
    with reading(origin, ValueError, TypeError, SyntaxError, TokenError):
        is_first_version = npy.read_magic(start) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(start)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    require_numbers(origin, dtype)
    return shape, is_fortran, dtype, start.tell()
