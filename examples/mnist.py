"""Trains LeNet to read handwritten digits."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import digits
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from singa_like import autograd, layer, module, opt
from singa_like.tensor import Tensor

BATCH = 64


class LeNet(module.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = layer.Sequential(
            layer.Conv2d(20, 5, activation="RELU"),
            layer.MaxPool2d(2),
            layer.Conv2d(50, 5, activation="RELU"),
            layer.MaxPool2d(2),
            layer.Flatten(),
        )
        self.hidden = layer.Linear(500)
        self.scores = layer.Linear(10)
        self.set_optimizer(opt.Adam(lr=0.001))

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.scores(autograd.relu(self.hidden(self.features(images))))
        return scores

    def train_one_batch(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(images), labels)
        self.optimizer(loss)
        return loss


def batches(data: digits.Digits, order: NDArray[np.int64]) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(order), BATCH):
        chosen = order[start : start + BATCH]
        yield Tensor(data=data.images[chosen, None] / 255), Tensor(data=data.labels[chosen])


def trained(data: digits.Digits, epochs: int) -> LeNet:
    model, shuffler = LeNet(), np.random.default_rng(0)
    for _ in range(epochs):
        for images, labels in batches(data, shuffler.permutation(len(data.labels))):
            model(images, labels)
    return model


def accuracy(model: LeNet, data: digits.Digits) -> float:
    model.eval()
    in_order = batches(data, np.arange(len(data.labels)))
    return sum(int((model(x).argmax(1) == y).sum()) for x, y in in_order) / len(data.labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the full MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--eager", action="store_true", help="run each operation at once")
    options = parser.parse_args()
    try:
        train, test = digits.from_folder(options.data) if options.data else digits.bundled()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model = LeNet()
    model.graph(not options.eager)
    shuffler = np.random.default_rng(0)
    with tqdm(total=options.epochs * len(train.labels), unit=" digits") as progress:
        for epoch in range(1, options.epochs + 1):
            for images, labels in batches(train, shuffler.permutation(len(train.labels))):
                loss = model(images, labels)
                progress.set_description(f"epoch {epoch}, loss {loss:.4f}", refresh=False)
                progress.update(len(labels))
    print(f"test accuracy: {accuracy(model, test):.3f}")


if __name__ == "__main__":
    main()
