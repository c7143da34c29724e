"""Schedules a matrix product: its register tile, its cache blocks and what it copies."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from singa_like.backends.cpu.gemm_emitter import GemmCode, Loop, Origin
from singa_like.backends.cpu.prefetch import CACHE_LINE
from singa_like.backends.cpu.schedule import Scheduled, Use, use_of
from singa_like.backends.cpu.sizes import Size, sized_body, sized_index, stride
from singa_like.backends.cpu.target import Target
from singa_like.compiler.stages import Placement, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import DType, ceil_div, even_share, round_up
from singa_like.ops.linalg import Triangle

# A block of a panel that is copied should stay in the first-level cache while the tiles pass over
# it. One that lies packed streams from the second as quickly, and deep blocks save on the sums.
_COPIED_PANEL_SHARE, _PACKED_PANEL_BYTES = 2 / 3, 128 << 10
# So many tiles make up for copying a panel whose rows merely have gaps between them.
_MANY_TILES = 12
_SHORT_BLOCK_STEPS, _MOST_BLOCK_STEPS = 100, 512
_LONG_ROW_RUN, _ROW_BLOCK = 96, 240
# Each row of a tile takes a general register.
_MOST_TILE_ROWS = 10
_MOST_TILE_VECTORS = 4
# Unaligned stores to rows this far apart miss the cache, and can wait for it one after another.
_FAR_BYTES = 32 << 10


class Tile(NamedTuple):
    rows: int
    vectors: int
    width: int
    last_vectors: int


class Split(enum.Enum):
    """What threads share, after the outer loops."""

    ROWS = enum.auto()
    DEPTH = enum.auto()
    """With no outer loop, each task has a partial result. With one, a task owns its turn."""


@functools.lru_cache(maxsize=1024)
def choose_tile(rows: int, columns: int, dtype: DType, target: Target, panels: int = 1) -> Tile:
    """The quickest tile, among those that make at least so many `panels` if any do."""
    lanes = target.lanes(dtype)

    needed = ceil_div(columns, lanes)
    # Besides the tile and the right operand's row: a factor, and a product that is not fused.
    spare = 1 if dtype.kind == "f" else 2

    def tile(vectors: int) -> Tile:
        tallest = min((target.registers - vectors - spare) // vectors, _MOST_TILE_ROWS)
        left_over = needed % vectors
        # A second width of tile doubles the code, which a small saving does not pay for.
        is_worth_it = 20 * (vectors - left_over) >= needed or not target.has_mask_registers
        last_vectors = left_over if left_over and needed > vectors and is_worth_it else vectors
        return Tile(even_share(rows, tallest), vectors, vectors * lanes, last_vectors)

    def step_cycles(height: int, vectors: int) -> float:
        splits_lines = vectors > 1 and vectors * target.vector_bytes % CACHE_LINE != 0
        return _step_cycles(height, vectors) + splits_lines

    def cycles(tile: Tile) -> float:
        whole = (ceil_div(needed, tile.vectors) - 1) * step_cycles(tile.rows, tile.vectors)
        return (whole + step_cycles(tile.rows, tile.last_vectors)) * ceil_div(rows, tile.rows)

    widest = min(max(needed // panels, 1), _MOST_TILE_VECTORS)
    return min(map(tile, range(1, widest + 1)), key=cycles)


def with_best_height(tile: Tile, rows: int) -> Tile:
    """No taller than it is."""

    def cycles(height: int) -> float:
        return ceil_div(rows, height) * _step_cycles(height, tile.vectors)

    return tile._replace(rows=min(range(1, tile.rows + 1), key=cycles))


def _step_cycles(height: int, vectors: int) -> float:
    """Two multiply-adds and two loads issue in a cycle, and an addition takes four."""
    return max(height * vectors, height + vectors, 8) + 0.4 * (height + vectors) + 1


def merged(loops: Sequence[Loop]) -> tuple[Loop, ...]:
    """The fewest loops that visit the same places in the same order."""
    result: list[Loop] = []
    for loop in loops:
        if result and result[-1][1:] == tuple(step * loop.extent for step in loop[1:]):
            result[-1] = loop._replace(extent=result[-1].extent * loop.extent)
        elif loop.extent > 1:
            result.append(loop)
    return tuple(result)


class Product(Stage):
    """`out = left @ right`. The loops give all strides; the placements, only where each starts."""

    def __init__(
        self,
        name: str,
        operands: tuple[Placement, Placement, Placement],
        tile: Tile,
        columns: int,
        *,
        outer: Sequence[Loop] = (),
        inner: Sequence[Loop] = (),
        rows: Sequence[Loop],
        depth: Sequence[Loop],
        panels: Loop,
        split: Split = Split.ROWS,
        packed: bool,
        triangle: Triangle | None = None,
    ) -> None:
        """`packed` says that the right operand lies in compact panels, padded with zeros."""
        left, right, out = operands
        scalars = [step.detail for p in operands for step in p.body if step.op == "load"]
        super().__init__(name, [left.buffer, right.buffer, *scalars], [out.buffer])
        self.operands, self.tile, self.columns, self.panels = operands, tile, columns, panels
        self.split, self.packed, self.triangle = split, packed, triangle
        self.outer, self.inner, self.depth = merged(outer), merged(inner), merged(depth)
        self.rows = merged(rows) or (Loop(1),)
        if (
            split is Split.ROWS
            and self.rows[-1].left == 1
            and self.rows[-1].extent >= _LONG_ROW_RUN
        ):
            # Only rows that are one run of memory can be copied.
            self.outer, self.rows = (*self.outer, *self.rows[:-1]), self.rows[-1:]
        repeats = [loop for loop in (*outer, *inner, *rows, *depth) if not loop.column]
        self.flops = 2 * _turns(repeats) * columns


def schedule_product(product: Product, target: Target) -> Scheduled:
    tile, outer, rows = product.tile, product.outer, product.rows
    out = product.operands[2].buffer
    dtype, lanes = out.dtype, target.lanes(out.dtype)
    row_count, steps = _turns(rows), _turns(product.depth)
    innermost = product.depth[-1] if product.depth else Loop(1)
    is_transposed = len(rows) == 1 and rows[0].left == 1 and innermost.left > tile.rows
    panel_bytes = int(_COPIED_PANEL_SHARE * target.first_cache_bytes)
    if product.packed and innermost.left == 1:
        panel_bytes = _PACKED_PANEL_BYTES
    most_steps = min(panel_bytes // (tile.width * dtype.itemsize), _MOST_BLOCK_STEPS)
    depth, whole_depth, depth_block = _depth_blocking(product.depth or (Loop(1),), most_steps)
    block_steps = depth_block * _turns(whole_depth)
    row_block = round_up(even_share(row_count, _ROW_BLOCK), tile.rows)

    def is_scattered(step: int) -> bool:
        """Whether a block's rows, `step` apart, would share too few cache sets."""
        return block_steps > 16 and step * dtype.itemsize % (8 * CACHE_LINE) == 0

    straddles_lines = innermost.right % lanes != 0 and row_count > 6 * tile.rows
    has_gaps = innermost.right > tile.width and row_count >= _MANY_TILES * tile.rows
    copies_right = not product.packed and row_count > 2 * tile.rows
    copies_right = copies_right and (is_scattered(innermost.right) or straddles_lines or has_gaps)
    copies_left = is_transposed and (is_scattered(innermost.left) or product.panels.extent >= 4)
    pitch = (ceil_div(block_steps * tile.rows + 16, lanes) | 1) * lanes if copies_left else None
    workspaces = [
        Buffer(row_block // tile.rows * (pitch or 0), dtype),
        Buffer(block_steps * tile.width * copies_right, dtype),
    ]

    is_ragged = product.columns % tile.width and product.columns > tile.width
    has_last_panel = tile.last_vectors < tile.vectors or (
        is_ragged and not target.has_mask_registers
    )
    splits_depth = product.split is Split.DEPTH
    partial = splits_depth and not outer
    is_large = product.operands[1].buffer.nbytes > target.cache_bytes // 2
    # As Winograd's planes are, so that each block is still in the cache.
    is_made_in_blocks = splits_depth and bool(product.inner)
    result = Buffer(out.size, dtype) if partial else out
    buffers = [*product.reads[:2], result, *workspaces, *product.reads[2:]]
    code = GemmCode(
        dtype,
        len(buffers),
        tuple(Origin(sized_index(p.offset), sized_body(p.body, buffers)) for p in product.operands),
        tile.rows,
        tile.vectors,
        tile.last_vectors if has_last_panel else None,
        outer=_all_sized(outer),
        inner=_all_sized(product.inner),
        rows=_all_sized(rows),
        depth=_all_sized(depth),
        whole_depth=_all_sized(whole_depth),
        panels=_sized(product.panels),
        columns=Size(product.columns),
        row_block=Size(row_block),
        depth_block=Size(depth_block),
        splits_depth=splits_depth,
        partial=partial,
        right_is_padded=product.packed,
        copies_right=copies_right,
        prefetches_right=is_large and not is_made_in_blocks,
        prefetches_out=rows[-1].out % lanes != 0 and rows[-1].out * dtype.itemsize >= _FAR_BYTES,
        triangle=product.triangle,
        left_copy_pitch=pitch and Size(pitch),
    )

    shared = [*outer, *(depth if splits_depth else rows)]
    planes = _turns(outer) * _turns(product.inner)
    tiles = planes * product.panels.extent * ceil_div(row_count, tile.rows)
    tile_cycles = tile.rows * tile.vectors * (steps / 2 + 1.5 * ceil_div(steps, block_steps))
    if splits_depth:  # Each range reads and writes the result.
        block_cycles = tiles / _turns(outer) * tile.rows * tile.vectors * 2
    else:  # Each range brings the right operand into the first-level cache.
        block_cycles = _turns(product.inner) * product.panels.extent * tile.vectors * steps * 2
    return Scheduled(
        product,
        code,
        buffers,
        _uses(product, shared, [*outer, *product.inner, *rows, *product.depth, product.panels]),
        _turns(shared),
        tiles * tile_cycles,
        prefetch_steps=tiles * steps,
        step=1 if splits_depth or (outer and row_count % tile.rows) else tile.rows,
        block_cycles=100 + block_cycles,
        owners=_turns(outer) if splits_depth and outer else 0,
        partials={result: (out, "add")} if partial else {},
        workspaces=workspaces,
    )


def _depth_blocking(
    loops: Sequence[Loop], most_steps: int
) -> tuple[Sequence[Loop], Sequence[Loop], int]:
    """The loops that blocks cut, those that run whole, and a block's turns of the last cut."""
    cut = len(loops) - (len(loops) > 1 and loops[-1].extent <= most_steps)
    # Each block adds to the result in memory, which a short one does not make up for.
    while cut > 1 and _turns(loops[cut - 1 :]) < min(_SHORT_BLOCK_STEPS, most_steps):
        cut -= 1
    blocked, most_turns = loops[cut - 1].extent, max(most_steps // _turns(loops[cut:]), 1)
    return loops[:cut], loops[cut:], even_share(blocked, most_turns)


def _uses(product: Product, shared: Sequence[Loop], loops: Sequence[Loop]) -> dict[Buffer, Use]:
    uses = {buffer: Use(1, 1, buffer.nbytes) for buffer in product.reads[2:]}
    widths = (1, product.tile.width, product.tile.width)
    for field, (operand, width) in enumerate(zip(product.operands, widths, strict=True), 1):
        reaches = [(loop.extent - 1) * loop[field] for loop in loops]
        low = operand.offset.low + sum(min(reach, 0) for reach in reaches)
        high = operand.offset.high + sum(max(reach, 0) for reach in reaches) + width - 1
        if width > 1 and product.panels[field] == width and not (field == 2 and product.packed):
            # The columns stop short of the end of the last panel.
            high -= sum((loop.extent - 1) * loop.column for loop in loops) + width - product.columns
        count = width * math.prod(loop.extent for loop in loops if loop[field])
        use = use_of(
            operand.buffer, [(loop.extent, loop[field]) for loop in shared], low, high, count
        )
        buffer = operand.buffer
        uses[buffer] = uses[buffer].joined(use, buffer) if buffer in uses else use
    return uses


def _turns(loops: Sequence[Loop]) -> int:
    return math.prod(loop.extent for loop in loops)


def _sized(loop: Loop) -> Loop:
    return Loop(*map(stride, loop))


def _all_sized(loops: Sequence[Loop]) -> tuple[Loop, ...]:
    return tuple(map(_sized, loops))
