"""Trains a GAN to draw points from eight clusters on a circle, and counts those that it finds."""

import argparse

import numpy as np

from singa_like import autograd, layer, module, opt, tensor
from singa_like.tensor import Tensor

BATCH, NOISE, SPREAD = 256, 8, 0.1
ANGLES = np.arange(8) * np.pi / 4
CENTRES = 2 * np.stack([np.cos(ANGLES), np.sin(ANGLES)], axis=1)


def network(outputs: int) -> layer.Layer:
    return layer.Sequential(
        layer.Linear(64), layer.ReLU(), layer.Linear(64), layer.ReLU(), layer.Linear(outputs)
    )


class GAN(module.Module):
    def __init__(self, lr: opt.DecayScheduler) -> None:
        super().__init__()
        self.generator, self.discriminator = network(2), network(1)
        self.generator_optimizer = opt.Adam(lr, beta_1=0.5)
        self.discriminator_optimizer = opt.Adam(lr, beta_1=0.5)

    def forward(self, count: int) -> Tensor:
        points: Tensor = self.generator(Tensor((count, NOISE)).gaussian(0, 1))
        return points

    def verdict_loss(self, points: Tensor, is_real: bool) -> Tensor:
        scores = self.discriminator(points)
        return autograd.sigmoid_cross_entropy(scores, tensor.full(scores.shape, float(is_real)))

    def train_one_batch(self, real: Tensor) -> None:
        fake = self.forward(len(real))
        loss = self.verdict_loss(real, True) + self.verdict_loss(fake.detach(), False)
        self.discriminator_optimizer(loss, params=self.discriminator.get_params())
        # This loss reaches both networks. Without params, the discriminator would learn to lose.
        loss = self.verdict_loss(fake, True)
        self.generator_optimizer(loss, params=self.generator.get_params())


def report(step: int, model: GAN) -> None:
    points = model.eval()(2000).numpy()
    near = np.linalg.norm(points[:, None] - CENTRES, axis=-1) < 3 * SPREAD
    # A cluster counts as found once it gets a quarter of its fair share.
    found = np.sum(near.mean(axis=0) > 0.25 / len(CENTRES))
    print(f"step {step}: {near.any(axis=1).mean():.0%} of points in a cluster, {found} of 8 found")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    options = parser.parse_args()

    model = GAN(opt.CosineDecay(0.003, options.steps))
    random = np.random.default_rng(0)
    report(0, model)
    for step in range(1, options.steps + 1):
        real = random.normal(random.choice(CENTRES, BATCH), SPREAD)
        model.train()
        model(Tensor(data=real))
        if step % 500 == 0:
            report(step, model)


if __name__ == "__main__":
    main()
