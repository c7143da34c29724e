"""The library's own format: safetensors, with a version and a manifest in its metadata."""

import json
import shutil
import tempfile
import zlib
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from singa_like.checkpoint.contents import MALFORMED, CheckpointError, Contents
from singa_like.checkpoint.form import malformed
from singa_like.checkpoint.nesting import flatten, unflatten
from singa_like.checkpoint.replacing import require_replaceable, sync, sync_folder
from singa_like.ir.types import Array, bfloat16

FORMAT_VERSION = 1
_VERSION, _MANIFEST, _CHECKSUM = (
    f"singa_like.{key}" for key in ("version", "manifest", "checksum")
)


def write(path: Path, contents: Contents) -> None:
    """Whatever stops it, `path` holds either the old file or the whole new one."""
    arrays = dict(contents.weights)
    fields = {
        name: flatten(getattr(contents, name), f"@{name}", arrays) for name in Contents._fields[1:]
    }
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    checksums = {name: _checksum(array) for name, array in arrays.items()}
    manifest = json.dumps({"weights": list(contents.weights), "checksums": checksums, **fields})
    metadata = {
        _VERSION: str(FORMAT_VERSION),
        _MANIFEST: manifest,
        _CHECKSUM: str(zlib.crc32(manifest.encode())),
    }
    path = path.resolve()
    require_replaceable(path)
    with tempfile.TemporaryDirectory(".partial", ".checkpoint-", path.parent) as folder:
        draft, blank = Path(folder, "draft"), Path(folder, "blank")
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path} was not saved: {error}") from None
        blank.touch()  # Has the permissions that the user's new files get.
        shutil.copymode(path if path.exists() else blank, draft)
        sync(draft)
        draft.replace(path)
    sync_folder(path.parent)


def read(path: Path) -> Contents:
    """A safetensors file from elsewhere counts as weights alone."""
    try:
        with safetensors.safe_open(path, "np") as file:
            if any(file.get_slice(name).get_dtype() == "BF16" for name in file.keys()):  # noqa: SIM118
                bfloat16()  # NumPy knows the name only from then on.
            metadata, arrays = file.metadata() or {}, {n: file.get_tensor(n) for n in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:
        raise CheckpointError(
            path, [f"it is not a whole safetensors or zip file: {error}"]
        ) from None
    if metadata.keys().isdisjoint([_VERSION, _MANIFEST, _CHECKSUM]):
        return Contents(arrays, {}, None, {})
    if (version := metadata.get(_VERSION)) != str(FORMAT_VERSION):
        raise CheckpointError(
            path, [f"its format version is {version}, and this release reads only {FORMAT_VERSION}"]
        )
    text = metadata.get(_MANIFEST, "")
    if metadata.get(_CHECKSUM) != str(zlib.crc32(text.encode())):
        raise CheckpointError(path, ["its manifest is damaged"])
    try:
        manifest = json.loads(text)
        faults = [
            f"{name} is {'damaged' if name in arrays else 'missing'}"
            for name, checksum in manifest["checksums"].items()
            if name not in arrays or _checksum(arrays[name]) != checksum
        ]
        if not faults:
            others = (unflatten(manifest[name], arrays) for name in Contents._fields[1:])
            contents = Contents({name: arrays[name] for name in manifest["weights"]}, *others)
            faults = [f"{part} is malformed" for part in malformed(contents)]
    except MALFORMED as error:
        faults = [f"its manifest is malformed: {error!r}"]
    if faults:
        raise CheckpointError(path, faults)
    return contents


def _checksum(array: Array) -> int:
    described = zlib.crc32(f"{array.dtype.name}{list(array.shape)}".encode())
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, described)
