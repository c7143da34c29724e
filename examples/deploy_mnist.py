"""Trains LeNet on the digits, and exports it as a library that deploy_mnist.cpp runs."""

import argparse
from pathlib import Path

import digits
from mnist import accuracy, trained

from singa_like import deploy
from singa_like.tensor import Tensor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/lenet"))
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--cpu", help="the processor to compile for, such as x86-64-v3")
    options = parser.parse_args()

    train, test = digits.bundled()
    model = trained(train, options.epochs)
    print(f"test accuracy: {accuracy(model, test):.3f}")

    image, folder = Tensor(data=test.images[:1, None] / 255), options.folder
    deploy.export_library(model, [image], folder, name="lenet", cpu=options.cpu)
    test.images.tofile(folder / "digits.bin")
    print("logits of the first digit:", *model(image).numpy()[0])
    print(f"wrote the library, and the test digits as bytes, to {folder}")


if __name__ == "__main__":
    main()
