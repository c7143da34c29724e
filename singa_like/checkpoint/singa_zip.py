"""Reads Apache SINGA's checkpoints: a zip of the arrays, and of what each one is."""

import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from singa_like.checkpoint.contents import CheckpointError, Contents
from singa_like.tensor import from_numpy

SIGNATURE = b"PK\x03\x04"
_MODEL, _AUX = 0, 1
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    RuntimeError,
)


def read(path: Path) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            attributes = json.loads(archive.read("states_attr.json"))
            arrays = dict(np.load(io.BytesIO(archive.read("tensor_dict.npz")), allow_pickle=False))
        if unmatched := sorted(arrays.keys() ^ set(attributes)):
            raise ValueError(f"only one of its two parts has {', '.join(unmatched)}")
        kinds: dict[int, dict[str, np.ndarray]] = {_MODEL: {}, _AUX: {}}
        for name, array in arrays.items():
            kinds[attributes[name]["state_type"]][name] = array
        aux = {name: from_numpy(array) for name, array in kinds[_AUX].items()}
    except _DAMAGE as error:
        raise CheckpointError(
            path, [f"it is a zip file, but not a whole SINGA checkpoint: {error}"]
        ) from None
    return Contents(kinds[_MODEL], {}, None, aux)
