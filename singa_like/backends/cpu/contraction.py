"""Lowers `contract` to a matrix product, choosing how threads share it and what is packed."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from singa_like.backends.cpu.gemm_emitter import Loop
from singa_like.backends.cpu.gemm_schedule import (
    Product,
    Split,
    Tile,
    choose_tile,
    with_best_height,
)
from singa_like.backends.cpu.target import Target
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node
from singa_like.ir.types import Shape, TensorType, ceil_div
from singa_like.ops.linalg import contract, split_axes
from singa_like.ops.movement import move_axis, reshape, row_major

T = TypeVar("T")

# Columns that one thread takes together, so that the left operand is not read for each panel.
_COLUMN_GROUP = 256
# With fewer, a core would wait for the packed operand, so the cores share its columns.
_ROWS_FOR_A_CORE = 12
# With so many, packing the right operand once beats copying it for each block of rows.
_ROWS_TO_PACK_FOR = 500
# So few need a wide tile to keep the multipliers busy.
_FEW_ROWS = 3
_LARGE_WEIGHT_BYTES = 512 << 10


def suits_matrix_kernel(node: Node) -> bool:
    """A product with very few columns would leave most vector lanes idle."""
    return node.dtype.kind == "f" and node.shape[-1] >= 3


class _Sharing(NamedTuple):
    split: Split
    panels_in_group: int
    packs: bool


def lower_contraction(target: Target, lowering: Lowering, node: Node) -> Placement:
    a, b = node.args
    right = lowering.find(b)
    # In the body of a loop, packing an operand that never changes costs nothing.
    is_steady = lowering.base_of(b) in lowering.steady
    if right is not None and right.strides[-1] != 1 and not is_steady:
        if (result := _without_transposing(target, lowering, node)) is not None:
            return result
        right = None
    batch, rows, depth = split_axes(a.shape, b.shape, node.attrs["batch"])
    tile = choose_tile(math.prod(rows), node.shape[-1], node.dtype, target)
    is_large = b.size * node.dtype.itemsize > _LARGE_WEIGHT_BYTES
    if is_steady and is_large and math.prod(rows) > _FEW_ROWS:
        # So that plans for all numbers of rows can share one packed copy of a large weight.
        tile = choose_tile(_ROWS_TO_PACK_FOR, node.shape[-1], node.dtype, target)
        tile = with_best_height(tile, math.prod(rows))
    left, order = lowering.strided(a), lowering.orders.get(node)
    out = lowering.allocate(node.type, order if order and order[-1] == node.ndim - 1 else None)

    split, group, packs = _sharing(node, tile, left, right is not None, target)
    if is_steady:
        # Every core reads all of the operand that they do not share out.
        is_smaller = (
            b.size <= 2 * left.buffer.size + node.size
            or b.size * node.dtype.itemsize <= target.cache_bytes
        )
        by_rows = math.prod(rows) >= _ROWS_FOR_A_CORE * target.cores and is_smaller
        split, group, packs = Split.ROWS, ceil_div(b.shape[-1], tile.width) if by_rows else 1, True
    if packs:
        right = _packed(lowering, b, len(batch), tile)
        panel_stride, right_strides = right.strides[len(batch)], _without(right.strides, len(batch))
    else:
        right = right or lowering.staged(b, tuple(range(b.ndim)))
        panel_stride, right_strides = tile.width, right.strides

    first_row, first_step = len(batch), len(batch) + len(rows)
    one_panel = (0, panel_stride, tile.width, tile.width)
    groups = Loop(ceil_div(node.shape[-1], group * tile.width), *(group * n for n in one_panel))
    batches = _loops(batch, left.strides, right_strides, out.strides)
    # The groups of a convolution lie within its pixels, and so must their loop for it to be fused.
    are_inner = split is Split.ROWS and any(
        0 < loop.out < out.strides[-2] and loop.left < left.strides[first_step - 1]
        for loop in batches
    )
    product = Product(
        "matmul",
        (left, right, out),
        tile,
        node.shape[-1],
        outer=[groups] if are_inner else [*batches, groups],
        inner=batches if are_inner else [],
        rows=_loops(rows, left.strides[first_row:], (), out.strides[first_row:]),
        depth=_loops(depth, left.strides[first_step:], right_strides[first_row:], ()),
        panels=Loop(group, *one_panel),
        split=split,
        packed=packs,
        triangle=node.attrs.get("triangle"),
    )
    lowering.stages.append(product)
    return out


def _without_transposing(target: Target, lowering: Lowering, node: Node) -> Placement | None:
    """A way to spare a large right operand whose columns are not adjacent from being packed."""
    a, b = node.args
    is_plain = node.op is contract and "triangle" not in node.attrs
    if b.ndim != 2 or not is_plain or b.size <= 2 * (a.size + node.size):
        return None
    if 2 * a.size // a.shape[-1] <= target.lanes(node.dtype):
        dots = contract.elementwise(row_major(a), b, batch=0)
        lowering.lower(dots.args[0])
        return lowering.compute(dots, tuple(range(node.ndim)))
    # The left operand can be read transposed where it lies.
    rows = reshape(a, shape=(-1, a.shape[-1]))
    swapped = contract(move_axis(b, 0, 1), move_axis(rows, 0, 1), batch=0)
    lowering.lower(swapped)
    return lowering.compute(
        reshape(move_axis(swapped, 0, 1), shape=node.shape), tuple(range(node.ndim))
    )


def _sharing(
    node: Node, tile: Tile, left: Placement, is_in_place: bool, target: Target
) -> _Sharing:
    """`is_in_place` says that the right operand has memory, with its columns adjacent."""
    a, b = node.args
    batch, rows, steps = map(math.prod, split_axes(a.shape, b.shape, node.attrs["batch"]))
    columns, along_depth = node.shape[-1], left.strides[-1] == 1
    panels, half_cache = (
        ceil_div(columns, tile.width),
        target.cache_bytes // 2 // node.dtype.itemsize,
    )
    if batch > 1:
        # Long attention: taking the left operand as it is made keeps it out of memory.
        streams_left = not along_depth and rows * columns <= half_cache < 2 * rows * steps
        if streams_left and batch >= target.cores:
            return _Sharing(Split.DEPTH, panels, packs=False)
        return _Sharing(Split.ROWS, panels, not is_in_place)
    many_rows = rows >= 48 * target.cores
    if not (many_rows and along_depth) and _suits_depth_split(rows, columns, steps, target):
        return _Sharing(Split.DEPTH, panels, packs=False)
    is_tall = rows >= columns and (along_depth or steps <= 512)
    is_reused = rows >= _ROWS_TO_PACK_FOR and b.size <= 2 * (left.buffer.size + node.size)
    if many_rows and (b.size <= half_cache or is_tall or is_reused):
        return _Sharing(Split.ROWS, panels, packs=True)
    if not is_in_place or rows < 128:
        return _Sharing(Split.ROWS, 1, not is_in_place)
    return _Sharing(Split.ROWS, ceil_div(panels, ceil_div(columns, _COLUMN_GROUP)), packs=False)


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
