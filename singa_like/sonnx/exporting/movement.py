"""Translators for the ops that make, move and address elements."""

from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import INT64, DType, Shape
from singa_like.ops import along, indexing
from singa_like.ops import movement as ops
from singa_like.ops.padding import pad_with_copies
from singa_like.sonnx.exporting.draft import Draft, Wire
from singa_like.sonnx.exporting.table import nothing, number, reshape, section, translates

_LIMITS = np.iinfo(INT64)


@translates(ops.constant)
def _constant(draft: Draft, node: Node, *, value: float, shape: Shape, dtype: DType) -> Wire:
    return draft("Expand", np.asarray(value, dtype), shape)


@translates(ops.iota)
def _iota(draft: Draft, node: Node, *, shape: Shape) -> Wire:
    positions = draft("Range", 0, node.size, 1)
    return positions if len(shape) == 1 else reshape(draft, positions, shape)


@translates(ops.identity, ops.row_major, ops.afresh, ops.worth_keeping)
def _hint(draft: Draft, node: Node, x: Wire) -> Wire:
    return x


@translates(ops.reshape)
def _reshape(draft: Draft, node: Node, x: Wire, *, shape: Shape) -> Wire:
    return reshape(draft, x, shape)


@translates(ops.transpose)
def _transpose(draft: Draft, node: Node, x: Wire, *, axes: Shape) -> Wire:
    return draft("Transpose", x, perm=list(axes))


@translates(ops.broadcast)
def _broadcast(draft: Draft, node: Node, x: Wire, *, shape: Shape) -> Wire:
    return draft("Expand", x, shape) if node.size else nothing(draft, node)


@translates(ops.concatenate)
def _concatenate(draft: Draft, node: Node, *parts: Wire, axis: int) -> Wire:
    return draft("Concat", *parts, axis=axis)


@translates(ops.slice_)
def _slice(
    draft: Draft, node: Node, x: Wire, start: Wire, *, axis: int, length: int, step: int
) -> Wire | None:
    if (lowest := number(start)) is None:
        return None
    if step == 1 or not length:
        return section(draft, x, axis, lowest, lowest + length)
    highest = lowest + (length - 1) * abs(step)
    # An open end stays open, since where a strided slice stops is no simple formula.
    if step < 0:
        return section(
            draft, x, axis, highest, lowest - 1 if lowest >= -step else _LIMITS.min, step
        )
    is_open = highest + step >= node.args[0].shape[axis]
    return section(draft, x, axis, lowest, _LIMITS.max if is_open else highest + 1, step)


@translates(ops.set_slice)
def _set_slice(
    draft: Draft, node: Node, x: Wire, part: Wire, start: Wire, *, axis: int, step: int
) -> Wire | None:
    if (lowest := number(start)) is None:
        return None
    shape = node.args[1].shape
    if step == 1:
        before = section(draft, x, axis, 0, lowest)
        after = section(draft, x, axis, lowest + shape[axis], _LIMITS.max)
        return draft("Concat", before, part, after, axis=axis)
    places = (lowest + np.arange(shape[axis], dtype=INT64) * abs(step))[:: 1 if step > 0 else -1]
    column = places.reshape(ops.with_extent((1,) * node.ndim, axis, shape[axis]))
    return draft("ScatterElements", x, draft("Expand", column, shape), part, axis=axis)


@translates(ops.pad)
def _pad(draft: Draft, node: Node, x: Wire, *, widths: tuple[Shape, ...], fill: float) -> Wire:
    return draft("Pad", x, as_pads(widths), np.asarray(fill, node.dtype)) if widths else x


@translates(pad_with_copies)
def _pad_with_copies(
    draft: Draft, node: Node, x: Wire, *, widths: tuple[Shape, ...], mode: str
) -> Wire | None:
    # Some runtimes reflect only once. With dynamic axes, they may refuse the smallest sizes.
    margins = zip(widths, node.args[0].shape, strict=True)
    if mode == "reflect" and draft.has_fixed_sizes and any(0 < n <= max(w) for w, n in margins):
        return None
    return draft("Pad", x, as_pads(widths), mode=mode) if widths else x


def as_pads(widths: tuple[Shape, ...]) -> list[int]:
    """ONNX lists all the beginnings, and then all the ends."""
    return [pair[side] for side in (0, 1) for pair in widths]


@translates(indexing.take)
def _take(draft: Draft, node: Node, table: Wire, rows: Wire) -> Wire:
    return draft("Gather", table, rows)


@translates(indexing.set_rows, indexing.add_rows, indexing.scatter_add)
def _scatter_rows(draft: Draft, node: Node, table: Wire, rows: Wire, updates: Wire) -> Wire:
    reduction = "none" if node.op is indexing.set_rows else "add"
    return draft("ScatterND", table, draft("Unsqueeze", rows, [-1]), updates, reduction=reduction)


@translates(along.take_along)
def _take_along(draft: Draft, node: Node, x: Wire, indices: Wire, *, axis: int, **_: Any) -> Wire:
    return draft("GatherElements", x, indices, axis=axis)


@translates(along.set_along, along.add_along, along.scatter_add_along)
def _scatter_along(draft: Draft, node: Node, *operands: Wire, axis: int) -> Wire:
    reduction = "none" if node.op is along.set_along else "add"
    return draft("ScatterElements", *operands, axis=axis, reduction=reduction)
