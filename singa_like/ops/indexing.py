"""Ops that address rows by the values of another tensor.

Negative indices count from the end. Kernels clamp what is still out of range, so they never touch
foreign memory; `out_of_range` is what turns such an index into an error.
"""

from typing import Any

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.index import VALUE, Index
from singa_like.ir.types import BOOL, FLOAT32, FLOAT64, INT64, Array, Shape, TensorType
from singa_like.ops.base import (
    Coordinates,
    Gradients,
    Pointwise,
    Reader,
    Structured,
    require_same_dtype,
    require_shape,
)
from singa_like.ops.elementwise import equal, floor_divide, to, where
from singa_like.ops.movement import full, iota, reshape, section
from singa_like.ops.reduction import cumsum, max_, min_

LONGEST_NARROW_SUM = 512
# For each index that NumPy follows.
ROW_WORK = 24


class Take(Pointwise):
    """`table[rows]`, for int64 `rows`."""

    arithmetic = False
    cost = 4

    def infer(self, table: TensorType, rows: TensorType) -> TensorType:
        return TensorType(rows.shape + table.shape[1:], table.dtype)

    def reference(self, table: Array, rows: Array) -> Array:
        return table[clamped(rows, len(table)), ...]

    def work(self, node: Node) -> int:
        return node.size + ROW_WORK * node.args[1].size

    def gradient(self, dy: Node, y: Node, table: Node, rows: Node) -> Gradients:
        return [add_rows(full(0, table.shape, dy.dtype), rows, dy)]

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        table, rows = node.args
        row = safe_row(reader, reader.read(rows, at[: rows.ndim], guard), table.shape[0])
        return reader.read(table, (row, *at[rows.ndim :]), guard)


class Scatter(Structured):
    """`table`, after `table[rows] = updates` or an unbuffered `+=`, in the order of `rows`."""

    def __init__(self, name: str, combine: str | None) -> None:
        super().__init__(name)
        self.combine = combine

    def work(self, node: Node) -> int:
        return node.size + ROW_WORK * node.args[-1].size

    def infer(self, table: TensorType, rows: TensorType, updates: TensorType) -> TensorType:
        require_same_dtype(table, updates)
        require_shape("the updates", updates, rows.shape + table.shape[1:])
        return table

    def key(self, table: Array, rows: Array, **attrs: int) -> Any:
        return clamped(rows, len(table))

    def place(self, reader: Reader, node: Node, at: Coordinates) -> tuple[Coordinates, Shape]:
        """Where the update `at` goes, and the axes along which updates may go to one place."""
        table, rows, _ = node.args
        row = safe_row(reader, reader.read(rows, at[: rows.ndim]), table.shape[0])
        return (row, *at[rows.ndim :]), tuple(range(rows.ndim))

    def reference(self, table: Array, rows: Array, updates: Array, **attrs: int) -> Array:
        result, key = np.array(table), self.key(table, rows, **attrs)
        if self.combine:
            np.add.at(result, key, updates)
        else:
            result[key] = updates
        return result

    def gradient(self, dy: Node, y: Node, *operands: Any, **attrs: Any) -> Gradients:
        return [dy, None, take(dy, operands[1])]


class SetRows(Scatter):
    def gradient(self, dy: Node, y: Node, table: Node, rows: Node, updates: Node) -> Gradients:
        survived = equal(_last_turns(rows, table.shape[0]), iota(shape=rows.shape))
        survived = reshape(survived, shape=rows.shape + (1,) * (table.ndim - 1))
        return [
            set_rows(dy, rows, full(0, updates.shape, dy.dtype)),
            None,
            where(survived, take(dy, rows), 0),
        ]


class AddRows(Op):
    """`table[rows] += updates`, unbuffered. Many updates of one row are summed in float64."""

    def expand(self, table: Node, rows: Node, updates: Node) -> Node:
        if table.dtype != FLOAT32 or rows.size <= LONGEST_NARROW_SUM:
            return scatter_add(table, rows, updates)
        if 2 * table.size <= updates.size:
            return to(scatter_add(to(table, FLOAT64), rows, to(updates, FLOAT64)), FLOAT32)
        return _widening_busy_rows(table, rows, updates)

    def gradient(self, dy: Node, y: Node, table: Node, rows: Node, updates: Node) -> Gradients:
        return [dy, None, take(dy, rows)]


class OutOfRange(Op):
    """An element of `indices` outside `[low, high)`, or 0. The range must hold 0."""

    def reference(self, indices: Array, *, low: int, high: int) -> Any:
        least, most = indices.min(), indices.max()
        return most if most >= high else least if least < low else np.int64(0)

    def expand(self, indices: Node, *, low: int, high: int) -> Node:
        every = tuple(range(indices.ndim))
        least, most = min_(indices, axes=every), max_(indices, axes=every)
        return reshape(where(most >= high, most, where(least < low, least, 0)), shape=())


take = Take("take")
scatter_add = Scatter("scatter_add", "add")
add_rows = AddRows("add_rows")
set_rows = SetRows("set_rows", None)
out_of_range = OutOfRange("out_of_range")


def safe_row(reader: Reader, row: int, count: int) -> Index:
    """The step `row` as an index into `count` rows."""
    body = reader.body
    zero, last = body.constant(0, INT64), body.constant(count - 1, INT64)
    from_end = body.apply("add", row, body.constant(count, INT64))
    row = body.apply("where", body.apply("less", row, zero, dtype=BOOL), from_end, row)
    return Index.of(VALUE, body.apply("minimum", body.apply("maximum", row, zero), last), count - 1)


def _widening_busy_rows(table: Node, rows: Node, updates: Node) -> Node:
    """Few rows can have many updates. Each of those is summed in a slot of a small, wide table."""
    uses = scatter_add(full(0, table.shape[:1], INT64), rows, full(1, rows.shape, INT64))
    is_busy, most = uses > LONGEST_NARROW_SUM, rows.size // LONGEST_NARROW_SUM
    busy = take(is_busy, rows)
    # The others go to spare slots, spread out so that no sum takes long.
    spare = floor_divide(iota(shape=rows.shape), LONGEST_NARROW_SUM) + most
    slots = where(busy, take(cumsum(to(is_busy, INT64), axis=0, reverse=False), rows) - 1, spare)
    zeros = full(0, (2 * most + 1, *table.shape[1:]), FLOAT64)
    sums = section(scatter_add(zeros, slots, to(updates, FLOAT64)), 0, 0, most)
    # A slot that no row has adds its zeros to row 0.
    owners = section(set_rows(full(0, zeros.shape[:1], INT64), slots, rows), 0, 0, most)
    others = where(reshape(busy, shape=rows.shape + (1,) * (table.ndim - 1)), 0, updates)
    return scatter_add(scatter_add(table, rows, others), owners, to(sums, FLOAT32))


def _last_turns(rows: Node, count: int) -> Node:
    """For each of `rows`, the position of the last that names the same row."""
    return take(set_rows(full(0, (count,), INT64), rows, iota(shape=rows.shape)), rows)


def clamped(rows: Array, count: int) -> Array:
    return np.asarray(np.minimum(np.maximum(rows, -count), count - 1))
