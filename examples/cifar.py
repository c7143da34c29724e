"""The CIFAR-10 photographs, collected by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from singa_like.tensor import Tensor

_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_ADVICE = (
    "Download CIFAR-10's binary version (not the Python or Matlab one), "
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz, unpack it, and give the folder"
)


class Photos(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray[np.uint8]


def from_folder(folder: Path) -> tuple[Photos, Photos]:
    """The training and test sets, from `folder` or the cifar-10-batches-bin in it."""
    if (folder / "cifar-10-batches-bin").is_dir():
        folder /= "cifar-10-batches-bin"
    train = np.concatenate([_read(folder / f"data_batch_{n}.bin") for n in range(1, 6)])
    test = _read(folder / "test_batch.bin")
    return Photos(train["image"], train["label"]), Photos(test["image"], test["label"])


def batches(
    data: Photos, size: int, random: np.random.Generator | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """Images and labels; with `random`, shuffled and augmented for training."""
    count = len(data.labels)
    order = np.arange(count) if random is None else random.permutation(count)
    for start in range(0, count, size):
        chosen = order[start : start + size]
        images = data.images[chosen] if random is None else _augmented(data.images[chosen], random)
        yield Tensor(data=images / np.float32(64) - 2), Tensor(data=data.labels[chosen])


def _augmented(images: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
    """Each image is shifted by up to 4 pixels each way, and half of them are mirrored."""
    count = len(images)
    padded = np.pad(images, ((0, 0), (0, 0), (4, 4), (4, 4)), "reflect")
    top, left = random.integers(9, size=(2, count))
    crops = sliding_window_view(padded, (32, 32), (2, 3))[np.arange(count), :, top, left]
    return np.where(random.random((count, 1, 1, 1)) < 0.5, crops[..., ::-1], crops)


def _read(path: Path) -> NDArray[np.void]:
    if not path.is_file():
        raise ValueError(f"there is no file {path}. {_ADVICE}")
    data = path.read_bytes()
    if not data or len(data) % _RECORD.itemsize or max(data[:: _RECORD.itemsize]) > 9:
        raise ValueError(f"{path} is damaged, or in another format. {_ADVICE}")
    return np.frombuffer(data, _RECORD)
