"""The one collective op. What the processes do with its operands is up to a `Transfer`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from singa_like.ir.graph import Op, Types
from singa_like.ir.types import Array, Shape, TensorType, dense_strides, round_up
from singa_like.ops.base import require_same_dtype

Finish: TypeAlias = Callable[[], object]
"""Waits for a transfer that has been started."""

_ALIGNMENT = 64


class Transfer(Protocol):
    """It is an attribute of an op, and so must be hashable."""

    def start(self, block: Any, /) -> Finish:
        """Begins to change `block` in place. That is a flat array, or a span of a GPU's memory."""


class Packing(NamedTuple):
    """Where values lie in one block: end to end but aligned, each with its axes in its order."""

    types: Sequence[TensorType]
    orders: Sequence[Shape]

    @property
    def bounds(self) -> list[int]:
        """The first element of each value, and then the end of the last."""
        *others, last = self.types
        sizes = [round_up(of.size, _ALIGNMENT // last.dtype.itemsize) for of in others]
        return list(itertools.accumulate([*sizes, last.size], initial=0))

    def views(self, block: Array) -> list[Array]:
        size = block.itemsize
        return [
            np.ndarray(
                of.shape,
                of.dtype,
                block.view(np.uint8),
                start * size,
                [stride * size for stride in dense_strides(of.shape, order)],
            )
            for of, order, start in zip(self.types, self.orders, self.bounds, strict=False)
        ]


class Exchange(Op):
    """Packs its operands in a block, and gives what they are after the transfer."""

    arithmetic = False
    has_effects = True

    def infer(self, *parts: TensorType, transfer: Transfer, orders: Sequence[Shape]) -> Types:
        require_same_dtype(*parts)
        return parts


exchange = Exchange("exchange")
