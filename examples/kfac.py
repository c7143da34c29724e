"""Races K-FAC against SGD with momentum, tuned here, to a fixed loss on handwritten digits.

Every run has the same first weights and the same batches. The loss is that of all the training
digits, taken every few steps. A time is that of the training steps, in the best of three runs.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import digits
import numpy as np

from singa_like import autograd, device, layer, module, opt
from singa_like.tensor import Tensor

STEPS_BETWEEN_CHECKS = 4
MOST_STEPS = 1000
# From the middle outwards, so that a good run comes early and cuts the others short.
RATES = [0.1 * 2 ** (n / 2) for n in (0, 1, -1, 2, -2, 3, -3, 4, -4)]


class Net(module.Module):
    def __init__(self, optimizer: opt.Optimizer) -> None:
        super().__init__()
        self.layers = layer.Sequential(
            layer.Conv2d(16, 5, stride=2, activation="RELU"),
            layer.Conv2d(16, 3, stride=2, activation="RELU"),
            layer.Flatten(),
            layer.Linear(64),
            layer.ReLU(),
            layer.Linear(10),
        )
        self.set_optimizer(optimizer)

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.layers(images)
        return scores

    def train_one_batch(self, images: Tensor, labels: Tensor) -> None:
        self.optimizer(autograd.softmax_cross_entropy(self.forward(images), labels))


class Result(NamedTuple):
    steps: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.steps} steps, {self.seconds:.2f} s"


class Race:
    def __init__(self, count: int, batch: int, target: float, seed: int) -> None:
        train, _ = digits.bundled()
        chosen = np.random.default_rng(seed).permutation(len(train.labels))[:count]
        self.images = (train.images[chosen, None] / 255).astype(np.float32)
        self.labels = train.labels[chosen]
        self.batch, self.target, self.seed = batch, target, seed

    def digits(self, chosen: Any) -> tuple[Tensor, Tensor]:
        return Tensor(data=self.images[chosen]), Tensor(data=self.labels[chosen])

    def batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        shuffler, count = np.random.default_rng(self.seed), len(self.labels)
        while True:
            order = shuffler.permutation(count)[: count - count % self.batch]
            yield from map(self.digits, order.reshape(-1, self.batch))

    def run(self, optimizer: opt.Optimizer, most_steps: int) -> Result | None:
        """None if it has not reached the target in `most_steps`."""
        device.get_default_device().SetRandSeed(self.seed)
        model, seconds = Net(optimizer), 0.0
        for step, batch in enumerate(itertools.islice(self.batches(), most_steps), 1):
            start = time.perf_counter()
            model(*batch)
            seconds += time.perf_counter() - start
            if step % STEPS_BETWEEN_CHECKS == 0 and self.has_arrived(model):
                return Result(step, seconds)
        return None

    def quickest(self, new_optimizer: Callable[[], opt.Optimizer]) -> Result | None:
        """Of three runs, which take the same steps. The first may have to compile them."""
        return min(
            filter(None, (self.run(new_optimizer(), MOST_STEPS) for _ in range(3))), default=None
        )

    def has_arrived(self, model: Net) -> bool:
        """Whether the mean loss is down to the target. A few digits may show that it is not."""
        allowance = self.target * len(self.labels)
        for start in range(0, len(self.labels), self.batch):
            images, labels = self.digits(np.s_[start : start + self.batch])
            with autograd.no_grad():
                loss = autograd.softmax_cross_entropy(model.forward(images), labels)
            allowance -= float(loss) * len(labels)
            if not allowance >= 0:
                return False
        return True


def tuned_sgd(race: Race, momenta: list[float]) -> tuple[float, float]:
    """The learning rate and momentum that take the fewest steps."""
    best, limit = None, MOST_STEPS
    for momentum, rate in itertools.product(momenta, RATES):
        result = race.run(opt.SGD(rate, momentum), limit)
        print(f"  lr {rate:.3f}, momentum {momentum}: {result or f'not within {limit} steps'}")
        if result:
            best, limit = (rate, momentum), result.steps - STEPS_BETWEEN_CHECKS
    if best is None:
        raise SystemExit(f"SGD never reached a loss of {race.target}")
    if best[0] in (min(RATES), max(RATES)):
        raise SystemExit("SGD's best learning rate is at the edge of the grid, so it is not tuned")
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loss", type=float, default=0.01, help="the target")
    parser.add_argument("--digits", type=int, default=4000, help="how many to train on")
    parser.add_argument("--batch", type=int, default=250)
    parser.add_argument("--momenta", type=float, nargs="+", default=[0.9, 0.8, 0.95], help="SGD's")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 0 < options.batch <= options.digits <= 4000:
        parser.error("the batch must be from 1 to the number of digits, and that at most 4000")

    race = Race(options.digits, options.batch, options.loss, options.seed)
    print("Tuning SGD:")
    rate, momentum = tuned_sgd(race, options.momenta)
    print(f"To a loss of {options.loss}:")
    sgd = race.quickest(lambda: opt.SGD(rate, momentum))
    print(f"  SGD, lr {rate:.3f}, momentum {momentum}: {sgd}")
    print(f"  K-FAC, with its defaults: {race.quickest(opt.KFAC) or 'not reached'}")


if __name__ == "__main__":
    main()
