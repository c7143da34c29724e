"""Gives the model that onnx_export.py wrote a new head, and trains it to tell odd digits."""

import argparse
from pathlib import Path
from typing import Any

import digits
import numpy as np
from mnist import batches

from singa_like import autograd, layer, opt, sonnx
from singa_like.tensor import Tensor


class OddOrEven(sonnx.SONNXModel):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.head = layer.Linear(2)
        self.set_optimizer(opt.Adam(lr=0.0005))

    def forward(self, images: Tensor) -> Any:  # type: ignore[override]
        # All but the last node, which is the old head.
        (features,) = super().forward(images, last_layers=-1)
        return self.head(features)

    def train_one_batch(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(images), labels % 2)
        self.optimizer(loss)
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path, default=Path("lenet.onnx"))
    parser.add_argument("target", nargs="?", type=Path, default=Path("odd_or_even.onnx"))
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()
    try:
        model = OddOrEven(options.source)
    except (OSError, sonnx.ModelError) as error:
        parser.error(f"{error}; run onnx_export.py first")

    (train, test), shuffler = digits.bundled(), np.random.default_rng(0)
    for epoch in range(1, options.epochs + 1):
        for images, labels in batches(train, shuffler.permutation(len(train.labels))):
            loss = model(images, labels)
        print(f"epoch {epoch}: loss {loss:.4f}")

    sonnx.export(model, [Tensor((2, 1, 28, 28))], options.target, dynamic_axes={0: {0: "batch"}})
    (scores,) = sonnx.prepare(options.target).run([test.images[:, None] / np.float32(255)])
    print(f"accuracy of {options.target}: {(scores.argmax(1) == test.labels % 2).mean():.3f}")


if __name__ == "__main__":
    main()
