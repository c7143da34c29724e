"""Trains a small GPT to predict a text's next character, and prints a sample of its writing."""

import argparse
from pathlib import Path

import characters
import numpy as np

from singa_like import autograd, layer, module, opt
from singa_like.tensor import Tensor

BATCH, CONTEXT, HEADS = 16, 32, 4


class Block(layer.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = layer.Sequential(
            layer.LayerNorm(), layer.MultiHeadAttention(HEADS, causal=True)
        )
        self.feed_forward = layer.Sequential(
            layer.LayerNorm(), layer.Linear(4 * width), layer.GELU(), layer.Linear(width)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attend(x)
        y: Tensor = x + self.feed_forward(x)
        return y


class GPT(module.Module):
    def __init__(self, alphabet: int, width: int, blocks: int) -> None:
        super().__init__()
        self.embedding = layer.Embedding(alphabet, width)
        self.positions = Tensor((CONTEXT, width), stores_grad=True).gaussian(0, 1)
        self.blocks = layer.Sequential(*(Block(width) for _ in range(blocks)))
        self.scores = layer.Sequential(layer.LayerNorm(), layer.Linear(alphabet))

    def forward(self, ids: Tensor) -> Tensor:
        scores: Tensor = self.scores(self.blocks(self.embedding(ids) + self.positions))
        return scores

    def train_one_batch(self, ids: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(ids[:, :-1]), ids[:, 1:])
        self.optimizer(loss)
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=characters.DEFAULT_FILE)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--blocks", type=int, default=2)
    parser.add_argument("--width", type=int, default=96, help=f"a multiple of {HEADS}")
    options = parser.parse_args()
    try:
        text = characters.read(options.text, at_least=CONTEXT + 1)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model = GPT(len(text.alphabet), options.width, options.blocks)
    schedule = opt.WarmUp(opt.CosineDecay(0.005, options.steps), warmup_steps=20)
    model.set_optimizer(opt.AdamW(lr=schedule, weight_decay=0.1, clip_norm=1))
    random = np.random.default_rng(0)
    for step in range(1, options.steps + 1):
        starts = random.integers(len(text.ids) - CONTEXT, size=(BATCH, 1))
        loss = model(Tensor(data=text.ids[starts + np.arange(CONTEXT + 1)]))
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}")

    model.eval()

    def predict(ids: list[int]) -> Tensor:
        recent = ids[-CONTEXT:]
        # Padding keeps the shape fixed, and causal attention never looks ahead at it.
        scores: Tensor = model(Tensor(data=[recent + [0] * (CONTEXT - len(recent))]))
        return scores[0, len(recent) - 1]

    characters.print_sample(text, predict)


if __name__ == "__main__":
    main()
