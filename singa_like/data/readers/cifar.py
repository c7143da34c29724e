"""The binary version of CIFAR-10, collected by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from pathlib import Path

import numpy as np

from singa_like.data.columns import Columns, InMemory
from singa_like.data.dataset import Dataset, concatenate
from singa_like.data.readers.files import PathLike
from singa_like.data.readers.stored import RawColumn

_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)
_RECORD = 1 + 3 * 32 * 32
"""The bytes of a label and its image."""
_ADVICE = (
    "Download CIFAR-10's binary version (not the Python or Matlab one), "
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz, unpack it, and give the folder"
)


def from_cifar10(path: PathLike, train: bool = True) -> Dataset:
    """The training or the test set in a folder, or in its cifar-10-batches-bin; or one file."""
    path = Path(path)
    if path.is_file():
        return _file(path)
    if (path / "cifar-10-batches-bin").is_dir():
        path /= "cifar-10-batches-bin"
    stems = [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]
    return concatenate(_file(path / f"{stem}.bin") for stem in stems)


def _file(path: Path) -> Dataset:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}. {_ADVICE}")
    count, rest = divmod(path.stat().st_size, _RECORD)
    labels = _labels(path) if count and not rest else b""
    if not labels or max(labels) >= len(_CLASSES):
        raise ValueError(f"{path} is damaged, or in another format. {_ADVICE}")
    images = RawColumn(path, str(path), 1, (count, 3, 32, 32), np.dtype(np.uint8), gap=1)
    return Columns([images, InMemory(np.frombuffer(labels, np.uint8))], {}, _CLASSES)


def _labels(path: Path) -> bytes:
    with path.open("rb") as file:
        return b"".join(block[::_RECORD] for block in iter(lambda: file.read(256 * _RECORD), b""))
