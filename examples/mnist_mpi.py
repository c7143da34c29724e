"""Trains LeNet on several ranks: mpirun -n 2 python examples/mnist_mpi.py"""

import argparse
from pathlib import Path

import digits
from mnist import LeNet

from singa_like import autograd, distributed, opt
from singa_like.tensor import Tensor

BATCH = 32
CHUNK = 50_000
OPTIONS = ["plain", "half", "partialUpdate", "sparseTopK", "sparseThreshold"]


class SharedLeNet(LeNet):
    def __init__(self, option: str, spars: float) -> None:
        super().__init__()
        self.option, self.spars = option, spars
        self.set_optimizer(opt.DistOpt(opt.SGD(momentum=0.9)))

    def train_one_batch(self, images: Tensor, labels: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(images), labels)
        if self.option == "plain":
            self.optimizer.backward_and_update(loss, CHUNK)
        elif self.option == "half":
            self.optimizer.backward_and_update_half(loss, CHUNK)
        elif self.option == "partialUpdate":
            self.optimizer.backward_and_partial_update(loss, CHUNK)
        else:
            top = self.option == "sparseTopK"
            self.optimizer.backward_and_sparse_update(loss, CHUNK, self.spars, topK=top)
        return loss


def accuracy(model: LeNet, data: digits.Digits) -> float:
    own, right = distributed.shard(len(data.labels)), 0
    model.eval()
    for start in range(0, len(own), BATCH):
        chosen = own[start : start + BATCH]
        scores = model(Tensor(data=data.images[chosen, None] / 255))
        right += int((scores.argmax(1).numpy() == data.labels[chosen]).sum())
    return float(distributed.total(right) / len(data.labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dist-option", choices=OPTIONS, default="plain")
    parser.add_argument("--spars", type=float, default=0.01, help="the share, or the magnitude")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the full MNIST's IDX files")
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    try:
        train, test = digits.from_folder(options.data) if options.data else digits.bundled()
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model, is_first = SharedLeNet(options.dist_option, options.spars), distributed.rank() == 0
    steps = options.epochs * -(-len(train.labels) // (BATCH * distributed.size()))
    model.optimizer.lr = opt.CosineDecay(0.03, steps)
    for epoch in range(1, options.epochs + 1):
        for chosen in distributed.batches(len(train.labels), BATCH, seed=epoch):
            images = Tensor(data=train.images[chosen, None] / 255)
            loss = distributed.mean(model(images, Tensor(data=train.labels[chosen])))
        if is_first:
            print(f"epoch {epoch}, loss {loss:.4f}", flush=True)
    sent = model.optimizer.bytes_sent // steps
    model.optimizer.average_parameters()
    score = accuracy(model, test)
    if is_first:
        print(f"bytes sent per step: {sent}\ntest accuracy: {score:.3f}")


if __name__ == "__main__":
    main()
