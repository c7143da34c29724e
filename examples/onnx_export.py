"""Trains LeNet on the digits, exports it with any batch size, and checks the file."""

import argparse
from pathlib import Path

import digits
import numpy as np
from mnist import accuracy, trained

from singa_like import sonnx
from singa_like.tensor import Tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", type=Path, default=Path("lenet.onnx"))
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    train, test = digits.bundled()
    model = trained(train, options.epochs)
    print(f"accuracy of the Module: {accuracy(model, test):.3f}")

    sonnx.export(model, [Tensor((2, 1, 28, 28))], options.path, dynamic_axes={0: {0: "batch"}})
    (scores,) = sonnx.prepare(options.path).run([test.images[:, None] / np.float32(255)])
    print(f"accuracy of {options.path}: {(scores.argmax(1) == test.labels).mean():.3f}")


if __name__ == "__main__":
    main()
