"""Ops that address single elements along one axis by the values of another tensor."""

from typing import Any

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT32, FLOAT64, INT64, Array, Shape, TensorType
from singa_like.ops.base import (
    Coordinates,
    Gradients,
    Pointwise,
    Reader,
    require_same_dtype,
    require_shape,
)
from singa_like.ops.elementwise import equal, to, where
from singa_like.ops.indexing import LONGEST_NARROW_SUM, ROW_WORK, Scatter, clamped, safe_row
from singa_like.ops.movement import broadcast, full
from singa_like.ops.reduction import positions_among


class TakeAlong(Pointwise):
    """NumPy's `take_along_axis`, for `indices` that are longer than `x` only along `axis`."""

    arithmetic = False
    cost = 4

    def infer(self, x: TensorType, indices: TensorType, *, axis: int, distinct: bool) -> TensorType:
        _require_within(indices.shape, x.shape, axis)
        return TensorType(indices.shape, x.dtype)

    def reference(self, x: Array, indices: Array, *, axis: int, distinct: bool) -> Array:
        return x[_key_along(x, indices, axis)]

    def work(self, node: Node) -> int:
        return ROW_WORK * node.size

    def gradient(
        self, dy: Node, y: Node, x: Node, indices: Node, *, axis: int, distinct: bool
    ) -> Gradients:
        put = set_along if distinct else add_along
        return [put(full(0, x.shape, x.dtype), indices, dy, axis=axis)]

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        return reader.read(node.args[0], _place_along(reader, node, at, guard), guard)


class ScatterAlong(Scatter):
    """The counterpart of `take_along`."""

    def infer(  # type: ignore[override]
        self, x: TensorType, indices: TensorType, updates: TensorType, *, axis: int
    ) -> TensorType:
        require_same_dtype(x, updates)
        _require_within(indices.shape, x.shape, axis)
        require_shape("the updates", updates, indices.shape)
        return x

    def key(self, table: Array, rows: Array, **attrs: int) -> Any:
        return _key_along(table, rows, attrs["axis"])

    def place(self, reader: Reader, node: Node, at: Coordinates) -> tuple[Coordinates, Shape]:
        return _place_along(reader, node, at, None), (node.attrs["axis"],)

    def gradient(
        self, dy: Node, y: Node, table: Node, indices: Node, updates: Node, **attrs: int
    ) -> Gradients:
        found = take_along(dy, indices, distinct=False, **attrs)
        if self.combine:
            return [dy, None, found]
        turns = broadcast(positions_among(indices.shape, (attrs["axis"],)), shape=indices.shape)
        last_turns = self(full(0, dy.shape, INT64), indices, turns, **attrs)
        survived = equal(take_along(last_turns, indices, distinct=False, **attrs), turns)
        return [
            self(dy, indices, full(0, updates.shape, dy.dtype), **attrs),
            None,
            where(survived, found, 0),
        ]


class AddAlong(Op):
    """As `AddRows`. Only the updates that lie along the axis can meet."""

    def expand(self, x: Node, indices: Node, updates: Node, *, axis: int) -> Node:
        _require_within(indices.shape, x.shape, axis)
        if x.dtype != FLOAT32 or indices.shape[axis] <= LONGEST_NARROW_SUM:
            return scatter_add_along(x, indices, updates, axis=axis)
        return to(
            scatter_add_along(to(x, FLOAT64), indices, to(updates, FLOAT64), axis=axis), FLOAT32
        )

    def gradient(
        self, dy: Node, y: Node, x: Node, indices: Node, _: Node, *, axis: int
    ) -> Gradients:
        return [dy, None, take_along(dy, indices, axis=axis, distinct=False)]


take_along = TakeAlong("gather_elements")
set_along = ScatterAlong("scatter_elements", None)
scatter_add_along = ScatterAlong("scatter_add_along", "add")
add_along = AddAlong("scatter_add")


def _require_within(indices: Shape, whole: Shape, axis: int) -> None:
    others = [pair for n, pair in enumerate(zip(indices, whole, strict=False)) if n != axis]
    if len(indices) != len(whole) or any(taken > extent for taken, extent in others):
        raise ValueError(f"the indices must have the input's axes, and only axis {axis} longer")


def _key_along(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    grid = np.indices(indices.shape, sparse=True)
    return (*grid[:axis], clamped(indices, x.shape[axis]), *grid[axis + 1 :])


def _place_along(reader: Reader, node: Node, at: Coordinates, guard: int | None) -> Coordinates:
    (x, indices, *_), axis = node.args, node.attrs["axis"]
    return (
        *at[:axis],
        safe_row(reader, reader.read(indices, at, guard), x.shape[axis]),
        *at[axis + 1 :],
    )
