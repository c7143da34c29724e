"""The MNIST handwritten digits, by Yann LeCun, Corinna Cortes and Christopher J. C. Burges."""

import gzip
import math
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_UNSIGNED_BYTES = 0x08


class Digits(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def bundled() -> tuple[Digits, Digits]:
    """4,000 digits for training and 1,000 for testing."""
    with np.load(Path(__file__).with_name("mnist_5k.npz")) as data:
        train, test = (Digits(data[f"{p}_images"], data[f"{p}_labels"]) for p in ("train", "test"))
    return train, test


def from_folder(folder: Path) -> tuple[Digits, Digits]:
    """The training and test sets of the full MNIST."""
    return _read_set(folder, "train"), _read_set(folder, "t10k")


def _read_set(folder: Path, prefix: str) -> Digits:
    images, labels = (
        _read_idx(folder, f"{prefix}-images", 3),
        _read_idx(folder, f"{prefix}-labels", 1),
    )
    if images.shape != (len(labels), 28, 28) or not len(labels) or labels.max() > 9:
        raise ValueError(
            f"the {prefix} files must hold 28x28 images with a label from 0 to 9 for each; they "
            f"hold images of shape {images.shape}, and {len(labels)} labels that go up to "
            f"{labels.max(initial=0)}"
        )
    return Digits(images, labels)


def _read_idx(folder: Path, stem: str, rank: int) -> NDArray[np.uint8]:
    # Archive tools differ in whether they keep the dash before "idx" or make it a dot.
    paths = sorted(path for path in folder.glob(f"{stem}[-.]idx{rank}-ubyte*") if path.is_file())
    if not paths:
        raise ValueError(f"{folder} holds no {stem}-idx{rank}-ubyte, plain or gzipped")
    data = paths[0].read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{paths[0]} is damaged: {error}") from None
    header = 4 + 4 * rank
    if len(data) < header or data[:4] != bytes([0, 0, _UNSIGNED_BYTES, rank]):
        raise ValueError(f"{paths[0]} is not an IDX file of bytes with {rank} axes")
    shape = np.frombuffer(data, ">u4", rank, 4).tolist()
    if len(data) - header != math.prod(shape):
        raise ValueError(f"{paths[0]} has {len(data) - header} bytes of data for shape {shape}")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)
