"""The MNIST handwritten digits, by Yann LeCun, Corinna Cortes and Christopher J. C. Burges."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa_like import data


class Digits(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def bundled() -> tuple[Digits, Digits]:
    """4,000 digits for training and 1,000 for testing."""
    with np.load(Path(__file__).with_name("mnist_5k.npz")) as file:
        train, test = (Digits(file[f"{p}_images"], file[f"{p}_labels"]) for p in ("train", "test"))
    return train, test


def from_folder(folder: Path) -> tuple[Digits, Digits]:
    """The training and test sets of the full MNIST."""
    return _read_set(folder, "train"), _read_set(folder, "t10k")


def _read_set(folder: Path, prefix: str) -> Digits:
    files = _find(folder, f"{prefix}-images", 3), _find(folder, f"{prefix}-labels", 1)
    images, labels = data.from_idx(*files).read().values()
    are_bytes = images.dtype == labels.dtype == np.uint8
    if not are_bytes or images.shape[1:] != (28, 28) or labels.ndim != 1 or labels.max() > 9:
        raise ValueError(
            f"the {prefix} files must hold 28x28 bytes and a label from 0 to 9 for each image; "
            f"they hold {images.dtype} of shape {images.shape}, and labels up to {labels.max()}"
        )
    return Digits(images, labels)


def _find(folder: Path, stem: str, rank: int) -> Path:
    # Archive tools differ in whether they keep the dash before "idx" or make it a dot.
    paths = sorted(path for path in folder.glob(f"{stem}[-.]idx{rank}-ubyte*") if path.is_file())
    if not paths:
        raise ValueError(f"{folder} holds no {stem}-idx{rank}-ubyte, plain or gzipped")
    return paths[0]
