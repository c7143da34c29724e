"""What the language models share: a text as numbered characters, and sampling from a model."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from singa_like import tensor
from singa_like.tensor import Tensor

DEFAULT_FILE = Path(__file__).parent.parent / "LICENSE"


class Text(NamedTuple):
    alphabet: list[str]
    ids: NDArray[np.int32]
    """The place in `alphabet` of each character of the text."""


def read(path: Path, at_least: int) -> Text:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if not text.strip():
        raise ValueError(f"{path} is empty")
    if len(text) < at_least:
        raise ValueError(f"{path} has {len(text)} characters, and training needs {at_least}")
    ids = {character: number for number, character in enumerate(sorted(set(text)))}
    return Text(list(ids), np.array([ids[character] for character in text], np.int32))


def print_sample(text: Text, predict: Callable[[list[int]], Tensor], length: int = 300) -> None:
    """Writes on from the text's first character. `predict` scores what may follow the ids so far.

    It should give its model the same shapes every time, since each new shape is planned anew.
    """
    random = np.random.default_rng(0)
    ids = [int(text.ids[0])]
    while len(ids) < length:
        # A temperature below 1 favours the likelier characters, and so makes fewer typos.
        chances = tensor.softmax(predict(ids) / 0.7).numpy()
        ids.append(random.choice(len(chances), p=chances))
    sample = "".join(text.alphabet[number] for number in ids)
    # The terminal may lack some of the text's characters.
    encoding = sys.stdout.encoding
    print("sample:", sample.encode(encoding, "replace").decode(encoding), sep="\n")
