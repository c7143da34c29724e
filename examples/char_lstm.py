"""Trains an LSTM to predict a text's next character, and prints a sample of its writing."""

import argparse
from pathlib import Path
from typing import TypeAlias

import characters
import numpy as np

from singa_like import autograd, layer, module, opt
from singa_like.tensor import Tensor

BATCH, CONTEXT = 16, 32
State: TypeAlias = tuple[Tensor, Tensor]


class CharLSTM(module.Module):
    def __init__(self, alphabet: int, width: int) -> None:
        super().__init__()
        self.embedding = layer.Embedding(alphabet, width)
        self.lstm = layer.LSTM(width, width, batch_first=True)
        self.scores = layer.Linear(alphabet)
        self.set_optimizer(opt.Adam(lr=0.005, clip_norm=1))

    def forward(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, h, c = self.lstm(self.embedding(ids), state)
        # The state lives on into the next step, but gradients stop at the edge of this one.
        return self.scores(outputs), (h.detach(), c.detach())

    def train_one_batch(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        scores, state = self.forward(ids[:, :-1], state)
        loss = autograd.softmax_cross_entropy(scores, ids[:, 1:])
        self.optimizer(loss)
        return loss, state

    def blank_state(self, batch: int) -> State:
        return Tensor((batch, self.lstm.hidden_size)), Tensor((batch, self.lstm.hidden_size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, nargs="?", default=characters.DEFAULT_FILE)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args()
    try:
        text = characters.read(options.text, at_least=CONTEXT + 1)
    except (OSError, ValueError) as error:
        parser.error(str(error))

    model = CharLSTM(len(text.alphabet), options.width)
    state = model.blank_state(BATCH)
    # Each row reads on from where it stopped, which is what makes its state worth carrying.
    places = np.arange(BATCH)[:, None] * len(text.ids) // BATCH + np.arange(CONTEXT + 1)
    for step in range(1, options.steps + 1):
        loss, state = model(Tensor(data=text.ids[places % len(text.ids)]), state)
        places += CONTEXT
        if step % 50 == 0:
            print(f"step {step}: loss {loss:.3f}")

    model.eval()
    state = model.blank_state(1)

    def predict(ids: list[int]) -> Tensor:
        nonlocal state
        scores, state = model(Tensor(data=[ids[-1:]]), state)
        return autograd.reshape(scores, (-1,))

    characters.print_sample(text, predict)


if __name__ == "__main__":
    main()
