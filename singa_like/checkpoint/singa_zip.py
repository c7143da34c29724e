"""Reads Apache SINGA's checkpoints: a zip of the arrays, and of what each one is."""

import io
import json
import math
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from numpy.lib import format as npy

from singa_like.checkpoint.contents import MALFORMED, CheckpointError, Contents
from singa_like.ir.types import Array, as_dtype
from singa_like.tensor import from_numpy

SIGNATURE = b"PK\x03\x04"
_ENTRY, _SPARE_ENTRIES = b"PK\x01\x02", 1 << 15
_MODEL, _AUX = 0, 1
# NumPy hands an array's header to Python's tokenizer and parser.
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, SyntaxError, TokenError, *MALFORMED)
# The model does not bound the aux states. They get a fixed room, and what the file's size explains.
_SPARE_BYTES, _USUAL_RATIO = 128 << 20, 16
_WIDEST_ITEM, _MOST_JSON = 8, 16 << 20


def read(path: Path, elements: int) -> Contents:
    """`elements` counts the model's weights, and so bounds what is worth unpacking."""
    room = _WIDEST_ITEM * elements + _USUAL_RATIO * path.stat().st_size + _SPARE_BYTES

    def require_room(members: list[ZipInfo], most: int) -> None:
        if (total := sum(member.file_size for member in members)) > most:
            largest = max(members, key=lambda member: member.file_size).filename
            cause = (
                f"it would unpack to {total:,} bytes, led by {largest}, and at most {most:,} are "
                f"read for a model with {elements:,} elements in its weights"
            )
            raise CheckpointError(path, [cause])

    def unpacked(archive: ZipFile, name: str, most: int) -> bytes:
        require_room([member := archive.getinfo(name)], most)
        with _opened(archive, member) as file:
            return file.read(member.file_size)  # Without a size, it would not stop there.

    try:
        with ZipFile(path) as archive:
            attributes = json.loads(unpacked(archive, "states_attr.json", _MOST_JSON))
            packed = unpacked(archive, "tensor_dict.npz", room)
        # ZipFile makes an object of each entry at once. An array's data may look like a few more.
        if packed.count(_ENTRY) > len(attributes) + _SPARE_ENTRIES:
            raise ValueError("tensor_dict.npz lists far more arrays than states_attr.json")
        with ZipFile(io.BytesIO(packed)) as inner:
            members = {each.filename.removesuffix(".npy"): each for each in inner.infolist()}
            require_room(list(members.values()), room)
            arrays = {name: _array(inner, member) for name, member in members.items()}
        if unmatched := sorted(arrays.keys() ^ set(attributes)):
            raise ValueError(f"only one of its two parts has {', '.join(unmatched)}")
        kinds: dict[int, dict[str, Array]] = {_MODEL: {}, _AUX: {}}
        for name, array in arrays.items():
            kinds[attributes[name]["state_type"]][name] = array
        aux = {name: from_numpy(array) for name, array in kinds[_AUX].items()}
    except CheckpointError:
        raise
    except _DAMAGE as error:
        raise CheckpointError(
            path, [f"it is a zip file, but not a whole SINGA checkpoint: {error}"]
        ) from None
    return Contents(kinds[_MODEL], {}, None, aux)


def _opened(archive: ZipFile, member: ZipInfo) -> IO[bytes]:
    # Python unpacks the other methods without a bound, however little is asked for.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise ValueError(f"{member.filename} is compressed by another method than deflate")
    return archive.open(member)


def _array(archive: ZipFile, member: ZipInfo) -> Array:
    """NumPy would allocate what the header claims before it looks for the data."""
    with _opened(archive, member) as file:
        start = io.BytesIO(file.read(1 << 14))
        is_first = npy.read_magic(start) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, _, dtype = read_header(start)
        if math.prod(shape) * as_dtype(dtype).itemsize != member.file_size - start.tell():
            raise ValueError(f"the data of {member.filename} does not fit its shape, {shape}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
