"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

import functools
import struct
import zlib
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from singa_like.data.columns import Column, columns_of, require_numbers
from singa_like.data.dataset import Dataset
from singa_like.data.readers.files import PathLike, chosen_members, reading
from singa_like.data.readers.stored import RawColumn, loaded
from singa_like.ir.types import DType, Shape

if TYPE_CHECKING:
    from zipfile import ZipFile

# A zip member's local header, which ends in the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def from_npy(*paths: PathLike, **named: PathLike) -> Dataset:
    """An .npy file for each field, read when needed. The fields are named as by `from_arrays`."""
    return columns_of(_npy, paths, named)


def from_npz(path: PathLike, /, *members: str, **named: str) -> Dataset:
    """Arrays of an .npz file, by default all. Only compressed ones are loaded at once."""
    import zipfile  # noqa: PLC0415

    errors = zipfile.BadZipFile, zlib.error, EOFError
    with reading(path, *errors), zipfile.ZipFile(path) as archive:
        present = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        named = chosen_members(path, present, members, named)
        return columns_of(functools.partial(_member, path, archive), members, named)


def _npy(path: PathLike) -> Column:
    with Path(path).open("rb") as file:
        shape, is_fortran, dtype = _header(file, str(path))
        return RawColumn(path, str(path), file.tell(), shape, dtype, is_fortran=is_fortran)


def _member(path: PathLike, archive: "ZipFile", member: str) -> Column:
    info, origin = archive.getinfo(f"{member}.npy"), f"{member} in {path}"
    with archive.open(info) as file:
        (shape, is_fortran, dtype), header_bytes = _header(file, origin), file.tell()
        if info.compress_type:
            file.seek(0)
            with reading(origin, ValueError):
                values = np.lib.format.read_array(file, allow_pickle=False)
            return loaded(values, origin)
    with Path(path).open("rb") as whole:
        whole.seek(info.header_offset)
        start = sum(_LOCAL_HEADER.unpack(whole.read(_LOCAL_HEADER.size))) + whole.tell()
    return RawColumn(path, origin, start + header_bytes, shape, dtype, is_fortran=is_fortran)


def _header(file: IO[bytes], origin: str) -> tuple[Shape, bool, DType]:
    with reading(origin, ValueError):
        npy = np.lib.format
        is_first_version = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    require_numbers(origin, dtype)
    return shape, is_fortran, dtype
