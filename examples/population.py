"""Bad learning rates die out in a population: mpirun -n 4 python examples/population.py"""

import argparse

import digits
import numpy as np

from singa_like import autograd, distributed, layer, module, opt, train
from singa_like.tensor import Tensor

RATES = [0.05, 1e-5, 0.01, 300.0]
CONTESTS = {
    "truncation": train.TruncationSelection,
    "evolution": train.RegularizedEvolution,
    "ltfb": train.LTFB,
}


class Perceptron(module.Module):
    def __init__(self, lr: float) -> None:
        super().__init__()
        self.layers = layer.Sequential(layer.Flatten(), layer.Linear(128), layer.ReLU())
        self.scores = layer.Linear(10)
        self.set_optimizer(opt.DistOpt(opt.SGD(lr, momentum=0.9)))

    def forward(self, images: Tensor) -> Tensor:
        scores: Tensor = self.scores(self.layers(images / 255))
        return scores

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(scores, labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--contest", choices=CONTESTS, default="truncation")
    parser.add_argument("--ranks-per-trainer", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()

    population = train.Population(options.ranks_per_trainer)
    (images, labels), test = digits.bundled()
    is_held_out = np.arange(len(labels)) % 10 == 0
    tournament = images[is_held_out], labels[is_held_out]
    contest = CONTESTS[options.contest](population, tournament, "accuracy")
    first_rate = RATES[population.index % len(RATES)]
    model, own = Perceptron(first_rate), (images[~is_held_out], labels[~is_held_out])
    train.fit(
        model, own, options.epochs, seed=population.index, callbacks=[contest], progress=False
    )
    accuracy = train.evaluate(model, tuple(test), "accuracy")["accuracy"]

    results = population.gather((first_rate, model.optimizer.lr, accuracy))
    if population.index == distributed.rank() == 0:
        for event in contest.log:
            print(
                f"step {event.step}: trainer {event.trainer} ({event.score:.3f}) is replaced by "
                f"trainer {event.source} ({event.source_score:.3f}), lr {event.settings['lr']:.3g}"
            )
        for trainer, (first, last, score) in enumerate(results):
            print(f"trainer {trainer}: lr {first:g} -> {last:.3g}, test accuracy {score:.3f}")


if __name__ == "__main__":
    main()
