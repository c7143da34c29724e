"""Sequences, which are lists that are never changed, and optionals, which are None if empty."""

from typing import Any

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import INT64, Array
from singa_like.sonnx.interpreter import Subgraph
from singa_like.sonnx.operators.common import along, integers
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import Value
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis


@operator("SequenceEmpty", kind="raw")
@operator("SequenceConstruct", kind="raw")
def construct(*items: Value, **_: Any) -> list[Value]:
    return [*items]


@operator("SequenceLength", kind="raw")
def length(sequence: list[Value]) -> Array:
    return np.array(len(sequence), INT64)


@operator("SequenceAt", kind="raw", static="position")
def item_at(sequence: list[Value], position: Value) -> Value:
    return sequence[_place(sequence, position, len(sequence) - 1)]


@operator("SequenceInsert", kind="raw", static="position")
def insert(sequence: list[Value], item: Value, position: Value = None) -> list[Value]:
    place = _place(sequence, position, len(sequence))
    return [*sequence[:place], item, *sequence[place:]]


@operator("SequenceErase", kind="raw", static="position")
def erase(sequence: list[Value], position: Value = None) -> list[Value]:
    place = _place(sequence, position, len(sequence) - 1)
    return [*sequence[:place], *sequence[place + 1 :]]


def _place(sequence: list[Value], position: Value, last: int) -> int:
    (place,) = integers(position) or (last,)
    if not -len(sequence) <= place <= last:
        raise IndexError(f"position {place} is outside a sequence of {len(sequence)}")
    return place + len(sequence) if place < 0 else place


@operator("SequenceMap", kind="raw")
def map_(first: list[Value], *others: Value, body: Subgraph) -> tuple[list[Value], ...]:
    columns = [x if isinstance(x, list) else [x] * len(first) for x in others]
    results = [body(*items) for items in zip(first, *columns, strict=True)]
    return tuple([y[n] for y in results] for n in range(len(body.program.outputs)))


@operator("ConcatFromSequence")
def join(sequence: list[Tensor], axis: int, new_axis: int = 0) -> Tensor:
    return tensor.stack(sequence, axis) if new_axis else tensor.concatenate(sequence, axis)


@operator("SplitToSequence", static="split")
def split_up(
    x: Tensor, split: Array | None = None, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    axis = checked_axis("SplitToSequence", x, axis)
    if split is not None and split.ndim:
        return [*autograd.split(x, axis, integers(split))]
    if split is None and not keepdims:
        return [along(x, axis, place) for place in range(x.shape[axis])]
    (each,) = integers(split) or (1,)
    if each < 1:
        raise ValueError(f"the length of the pieces must be positive, not {each}")
    return [along(x, axis, slice(start, start + each)) for start in range(0, x.shape[axis], each)]


@operator("Optional", kind="raw")
def optional(x: Value = None, **_: Any) -> Value:
    return x


@operator("OptionalHasElement", kind="raw")
def has_element(x: Value = None) -> Array:
    return np.array(x is not None)


@operator("OptionalGetElement", kind="raw")
def get_element(x: Value) -> Value:
    if x is None:
        raise ValueError("the optional is empty")
    return x
