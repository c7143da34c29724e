"""Lowers `contract` to a matrix product, choosing how threads share it and what is packed."""

import math
from collections.abc import Sequence
from typing import TypeVar

from singa_like.backends.cpu.gemm_emitter import Loop
from singa_like.backends.cpu.gemm_schedule import Product, Split, Tile, choose_tile
from singa_like.backends.cpu.target import Target
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node
from singa_like.ir.types import Shape, TensorType, ceil_div
from singa_like.ops.linalg import contract, split_axes
from singa_like.ops.movement import move_axis

T = TypeVar("T")

# Columns that one thread takes together, so that the left operand is not read for each panel.
_COLUMN_GROUP = 256


def suits_matrix_kernel(node: Node) -> bool:
    """A product with very few columns would leave most vector lanes idle."""
    return node.dtype.kind == "f" and node.shape[-1] >= 3


def lower_contraction(target: Target, lowering: Lowering, node: Node) -> Placement:
    a, b = node.args
    batch, rows, depth = split_axes(a.shape, b.shape, node.attrs["batch"])
    row_count, steps, columns = math.prod(rows), math.prod(depth), node.shape[-1]
    tile = choose_tile(row_count, columns, node.dtype, target)
    panel_count = ceil_div(columns, tile.width)
    order = lowering.orders.get(node)
    right = lowering.find(b)
    if right is not None and right.strides[-1] != 1:
        is_plain = a.ndim == b.ndim == 2 and "triangle" not in node.attrs
        if is_plain and row_count >= target.lanes(node.dtype) and b.size > 2 * (a.size + node.size):
            # Only the left operand can be read transposed in place, and `b` is the one to spare.
            swapped = contract(move_axis(b, 0, 1), move_axis(a, 0, 1), batch=0)
            lowering.placed[swapped] = lower_contraction(target, lowering, swapped)
            return lowering.compute(move_axis(swapped, 0, 1), (0, 1))
        right = None
    left = lowering.strided(a)
    out = lowering.allocate(node.type, order if order and order[-1] == node.ndim - 1 else None)

    split, group, packs = Split.ROWS, panel_count, right is None
    if math.prod(batch) == 1:
        small_right = b.size * b.dtype.itemsize <= target.cache_bytes // 2
        many_rows, along_depth = row_count >= 48 * target.cores, left.strides[-1] == 1
        walks_rows = along_depth or steps <= 512
        if not (many_rows and along_depth) and _suits_depth_split(
            row_count, columns, steps, target
        ):
            split, packs = Split.DEPTH, False
            right = right or lowering.staged(b, tuple(range(b.ndim)))
        elif many_rows and (small_right or (row_count >= columns and walks_rows)):
            packs = True
        elif packs or row_count < 128:
            group = 1
        else:
            group = ceil_div(panel_count, ceil_div(columns, _COLUMN_GROUP))
    if packs or right is None:
        right = _packed(lowering, b, len(batch), tile)
        panel_stride, right_strides = right.strides[len(batch)], _without(right.strides, len(batch))
    else:
        panel_stride, right_strides = tile.width, right.strides

    first_row, first_step = len(batch), len(batch) + len(rows)
    one_panel = (0, panel_stride, tile.width, tile.width)
    groups = Loop(ceil_div(panel_count, group), *(group * step for step in one_panel))
    product = Product(
        "matmul",
        (left, right, out),
        tile,
        columns,
        outer=[*_loops(batch, left.strides, right_strides, out.strides), groups],
        rows=_loops(rows, left.strides[first_row:], (), out.strides[first_row:]),
        depth=_loops(depth, left.strides[first_step:], right_strides[first_row:], ()),
        panels=Loop(group, *one_panel),
        split=split,
        packed=packs,
        triangle=node.attrs.get("triangle"),
    )
    lowering.stages.append(product)
    return out


def _suits_depth_split(rows: int, columns: int, steps: int, target: Target) -> bool:
    """Whether the tasks' partial results would be small, beside the operands and the cache."""
    fits = 4 * rows * columns <= target.cache_bytes // 2
    return fits and steps >= 256 and 3 * target.cores * rows * columns <= steps * (rows + columns)


def _packed(lowering: Lowering, b: Node, batch: int, tile: Tile) -> Placement:
    """`b` as (batch..., panels, depth..., a panel's columns)."""
    panels = ceil_div(b.shape[-1], tile.width)
    shape = (*b.shape[:batch], panels, *b.shape[batch:-1], tile.width)
    nest, packed = lowering.nest(shape), lowering.allocate(TensorType(shape, b.dtype))
    *leading, lane = _without(nest.at, batch)
    value = nest.read_or(b, (*leading, nest.at[batch] * tile.width + lane), None, 0)
    nest.store(packed, nest.at, value)
    nest.finish("pack", private=True)
    return packed


def _loops(extents: Shape, *strides: Sequence[int]) -> list[Loop]:
    return [
        Loop(extent, *(each[axis] if each else 0 for each in strides))
        for axis, extent in enumerate(extents)
    ]


def _without(items: tuple[T, ...], position: int) -> tuple[T, ...]:
    return items[:position] + items[position + 1 :]
