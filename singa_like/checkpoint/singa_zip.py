"""Reads Apache SINGA's checkpoints: a zip of the arrays, and of what each one is."""

import io
import json
import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

from numpy.lib import format as npy

from singa_like.checkpoint.contents import MALFORMED, CheckpointError, Contents
from singa_like.ir.types import Array, as_dtype
from singa_like.tensor import from_numpy

SIGNATURE = b"PK\x03\x04"
_MODEL, _AUX = 0, 1
# NumPy hands an array's header to Python's tokenizer and parser.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, SyntaxError, TokenError, *MALFORMED)


def read(path: Path) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            attributes = json.loads(archive.read("states_attr.json"))
            packed = io.BytesIO(archive.read("tensor_dict.npz"))
        with zipfile.ZipFile(packed) as inner:
            arrays = {n.removesuffix(".npy"): _array(inner.read(n)) for n in inner.namelist()}
        if unmatched := sorted(arrays.keys() ^ set(attributes)):
            raise ValueError(f"only one of its two parts has {', '.join(unmatched)}")
        kinds: dict[int, dict[str, Array]] = {_MODEL: {}, _AUX: {}}
        for name, array in arrays.items():
            kinds[attributes[name]["state_type"]][name] = array
        aux = {name: from_numpy(array) for name, array in kinds[_AUX].items()}
    except _DAMAGE as error:
        raise CheckpointError(
            path, [f"it is a zip file, but not a whole SINGA checkpoint: {error}"]
        ) from None
    return Contents(kinds[_MODEL], {}, None, aux)


def _array(data: bytes) -> Array:
    """NumPy would allocate what the header claims before it looks for the data."""
    file = io.BytesIO(data)
    is_first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)
    if math.prod(shape) * as_dtype(dtype).itemsize != len(data) - file.tell():
        raise ValueError(f"an array's data does not fit its shape, {shape}")
    return npy.read_array(io.BytesIO(data), allow_pickle=False)
