"""Trains a CNN on handwritten digits, written as for SINGA 3.0: forward, loss and optim."""

import argparse

import digits
import numpy as np

from singa_like import autograd, device, module, opt, tensor
from singa_like.tensor import Tensor

BATCH = 50


class CNN(module.Module):
    def __init__(self, optimizer: opt.Optimizer) -> None:
        super().__init__()
        self.conv1 = autograd.Conv2d(1, 16, 5, padding=0)
        self.conv2 = autograd.Conv2d(16, 32, 5, padding=0)
        self.pooling = autograd.MaxPool2d(2, 2, padding=0)
        self.linear = autograd.Linear(32 * 4 * 4, 10)
        self.optimizer = optimizer

    def forward(self, x: Tensor) -> Tensor:
        x = self.pooling(autograd.relu(self.conv1(x)))
        x = self.pooling(autograd.relu(self.conv2(x)))
        scores: Tensor = self.linear(autograd.flatten(x))
        return scores

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(scores, labels)

    def optim(self, loss: Tensor) -> None:
        self.optimizer.backward_and_update(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()
    train, test = digits.bundled()

    dev = device.get_default_device()
    model = CNN(opt.SGD(lr=0.03, momentum=0.9, weight_decay=1e-5))
    model.on_device(dev)
    model.graph(True)
    # SINGA's graphs need the same Tensors on every step. Here new ones would do as well.
    x = tensor.PlaceHolder((BATCH, 1, 28, 28), dev, tensor.float32)
    y = tensor.PlaceHolder((BATCH,), dev, tensor.int32)

    shuffler = np.random.default_rng(0)
    for epoch in range(1, options.epochs + 1):
        model.train()
        losses = []
        for chosen in shuffler.permutation(len(train.labels)).reshape(-1, BATCH):
            x.copy_from_numpy(train.images[chosen] / 255)
            y.copy_from_numpy(train.labels[chosen])
            # These three calls make one graph, which runs when optim ends.
            scores = model(x)
            loss = model.loss(scores, y)
            model.optim(loss)
            losses.append(tensor.to_numpy(loss)[0])

        model.eval()
        guesses = []
        for images in test.images.reshape(-1, *x.shape):
            x.copy_from_numpy(images / 255)
            guesses.append(tensor.to_numpy(model(x)).argmax(axis=1))
        accuracy = np.mean(np.concatenate(guesses) == test.labels)
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
