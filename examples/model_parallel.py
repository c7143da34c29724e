"""Shares two models among the ranks: mpirun -n 2 python examples/model_parallel.py

Each is first trained by every rank alone, to compare the losses and the memory.
"""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import characters
import numpy as np

from singa_like import autograd, device, distributed, layer, module, opt, parallel
from singa_like.tensor import Tensor

CONTEXT, HEADS = 32, 4


class Block(layer.Layer):
    def __init__(self, width: int) -> None:
        attention = parallel.MultiHeadAttention(HEADS, causal=True)
        up, down = parallel.ColumnLinear(4 * width), parallel.RowLinear(width)
        self.attend = layer.Sequential(layer.LayerNorm(), attention)
        self.feed_forward = layer.Sequential(layer.LayerNorm(), up, layer.GELU(), down)

    def forward(self, x: Tensor) -> Any:
        x = x + self.attend(x)
        return x + self.feed_forward(x)


class Transformer(module.Module):
    """Each rank has a part of every large weight."""

    def __init__(self, alphabet: int, width: int) -> None:
        self.embedding = parallel.Embedding(alphabet, width)
        self.positions = Tensor((CONTEXT, width), stores_grad=True).gaussian(0, 1)
        scores = parallel.ColumnLinear(alphabet, gather=True)
        self.body = layer.Sequential(Block(width), Block(width), layer.LayerNorm(), scores)

    def forward(self, ids: Tensor) -> Any:
        return self.body(self.embedding(ids) + self.positions)

    def loss(self, scores: Tensor, following: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(scores, following)


class UNet(module.Module):
    """Each rank has a slab of every volume. It learns to take the noise out."""

    def __init__(self, width: int) -> None:
        def block(channels: int) -> list[layer.Layer]:
            return [parallel.Conv3d(channels, 3, padding=1, activation="RELU") for _ in range(2)]

        down, up = parallel.MaxPool3d(2), parallel.ConvTranspose3d(width, 2, stride=2)
        self.encoder = layer.Sequential(*block(width))
        self.bottom = layer.Sequential(down, *block(2 * width), up)
        self.decoder = layer.Sequential(*block(width), parallel.Conv3d(1, 1))

    def forward(self, volumes: parallel.Slab) -> Any:
        skip = self.encoder(volumes)
        return self.decoder(parallel.cat([skip, self.bottom(skip)]))

    def loss(self, result: parallel.Slab, clean: parallel.Slab) -> Tensor:
        error = result - clean
        return (error * error).mean()


class Outcome(NamedTuple):
    losses: list[float]
    sizes: dict[str, int]


def train(model: Transformer | UNet, batch: Callable[[int], Sequence[Any]], steps: int) -> Outcome:
    cpu, optimizer = device.get_default_device(), opt.Adam(0.002)

    def loss_of(inputs: Any, targets: Any) -> Tensor:
        return model.loss(model(inputs), targets)

    def step(inputs: Any, targets: Any) -> float:
        optimizer(loss := loss_of(inputs, targets))
        return float(loss)

    losses, last = [step(*batch(number)) for number in range(steps)], batch(steps)
    slots = [each["slots"].values() for each in optimizer.get_states()["parameters"].values()]
    state = sum(t.memsize() for part in (model.get_params().values(), *slots) for t in part)
    del slots
    cpu.ResetGraph()
    before = cpu.stats()["live_bytes"]
    losses.append(step(*last))
    peak = cpu.stats()["peak_bytes"] - before

    # In eager mode, the loss's history holds just the values that backward needs.
    model.graph(False)
    cpu.ResetGraph()
    before, loss = cpu.stats()["live_bytes"], loss_of(*last)
    cpu.ResetGraph()
    kept = cpu.stats()["live_bytes"] - before
    del loss
    names = "parameters and optimizer state", "activations", "a step's peak beyond that state"
    return Outcome(losses, dict(zip(names, (state, kept, peak), strict=True)))


def train_transformer(options: argparse.Namespace) -> Outcome:
    text = characters.read(characters.DEFAULT_FILE, at_least=CONTEXT + 1)

    def batch(step: int) -> list[Tensor]:
        starts = np.random.default_rng(step).integers(len(text.ids) - CONTEXT, size=(16, 1))
        return [Tensor(data=text.ids[starts + np.arange(CONTEXT) + ahead]) for ahead in (0, 1)]

    return train(Transformer(len(text.alphabet), options.width), batch, options.steps)


def train_unet(options: argparse.Namespace) -> Outcome:
    side = options.side

    def batch(step: int) -> list[parallel.Slab]:
        random, rows = np.random.default_rng(step), parallel.own_rows(side)
        offsets = np.indices((side,) * 3) - random.uniform(0, side, (3, 1, 1, 1))
        ball = np.linalg.norm(offsets, axis=0) < side / 2
        volumes = ball + random.normal(0, 0.5, ball.shape), ball * 1.0
        return [parallel.Slab(Tensor(data=each[None, None, rows]), side) for each in volumes]

    return train(UNet(8), batch, options.steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--width", type=int, default=256, help=f"a multiple of {HEADS}")
    parser.add_argument("--side", type=int, default=48, help="of the volumes; an even number")
    options = parser.parse_args()

    for name, run in {"transformer": train_transformer, "U-Net": train_unet}.items():
        outcomes = []
        for ranks_per_model in (1, distributed.size()):
            device.get_default_device().SetRandSeed(0)
            distributed.grid(ranks_per_model)
            outcomes.append(run(options))
        alone, shared = outcomes
        sizes = distributed.all_gather(Tensor(data=[list(shared.sizes.values())])).numpy()
        if distributed.rank() == 0:
            print(f"{name}: loss {shared.losses[0]:.4f} -> {shared.losses[-1]:.4f}", end="")
            print(f", and {alone.losses[0]:.4f} -> {alone.losses[-1]:.4f} in one process")
            for (what, whole), most in zip(alone.sizes.items(), sizes.max(0), strict=True):
                print(f"  {what}: {most / whole:.2f} of {whole / 1e6:.1f} MB on each rank")


if __name__ == "__main__":
    main()
