"""Counter-based random numbers: Philox 4x32-10, written in integer ops.

An element depends only on the seed, the number of the draw and its own position, so it is the same
in every mode, on every device and with any number of threads. `seed` and `draw` are uint64 scalars.
"""

import math

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT32, FLOAT64, INT32, UINT32, UINT64, DType, Shape, is_bfloat16
from singa_like.ops.elementwise import cos, log, shift_right, sqrt, to, where
from singa_like.ops.movement import iota

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_INCREMENTS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


class Uniform(Op):
    """In [0, 1)."""

    def expand(self, seed: Node, draw: Node, *, shape: Shape, dtype: DType) -> Node:
        return _unit_interval(philox(seed, draw, shape)[:2], dtype)


class Gaussian(Op):
    """Standard normal, by the Box-Muller transform."""

    def expand(self, seed: Node, draw: Node, *, shape: Shape, dtype: DType) -> Node:
        words, wide = philox(seed, draw, shape), FLOAT64 if dtype == FLOAT64 else FLOAT32
        radius = sqrt(log(1 - _unit_interval(words[:2], wide)) * -2)
        return to(radius * cos(_unit_interval(words[2:], wide) * math.tau), dtype)


class Dropout(Op):
    def expand(self, x: Node, ratio: Node, seed: Node, draw: Node) -> Node:
        kept = uniform(seed, draw, shape=x.shape, dtype=FLOAT32) >= to(ratio, FLOAT32)
        return where(kept, x * where(ratio < 1, 1 / (1 - ratio), 0), 0)


uniform = Uniform("uniform")
gaussian = Gaussian("gaussian")
dropout = Dropout("dropout")


def philox(seed: Node, draw: Node, shape: Shape) -> list[Node]:
    """Four random uint32 words for each element."""
    words = [*_halves(to(iota(shape=shape), UINT64)), *_halves(draw)]
    key = _halves(seed)
    for _ in range(_ROUNDS):
        low_0, high_0 = _halves(to(words[0], UINT64) * _MULTIPLIERS[0])
        low_1, high_1 = _halves(to(words[2], UINT64) * _MULTIPLIERS[1])
        words = [high_1 ^ words[1] ^ key[0], low_1, high_0 ^ words[3] ^ key[1], low_0]
        key = (key[0] + _KEY_INCREMENTS[0], key[1] + _KEY_INCREMENTS[1])
    return words


def _halves(x: Node) -> tuple[Node, Node]:
    return to(x, UINT32), to(shift_right(x, 32), UINT32)


def _unit_interval(words: list[Node], dtype: DType) -> Node:
    """As many leading bits as `dtype` holds exactly, so that the result never rounds up to 1."""
    (first, second), bits = words, 8 if is_bfloat16(dtype) else np.finfo(dtype).nmant + 1
    if bits < 32:
        return to(to(shift_right(first, 32 - bits), INT32), dtype) * 2.0**-bits
    tail = to(shift_right(second, 64 - bits), dtype)
    return to(first, dtype) * 2.0**-32 + tail * 2.0**-bits
