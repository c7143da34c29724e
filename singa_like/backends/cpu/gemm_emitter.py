"""The one matrix-product generator, behind matmul, convolution and attention.

Its core keeps a tile of the result in vector registers. For each step of depth it loads a row of
the right operand's panel, and adds it in times one broadcast element from each row of the left.
Each row of the tile has a pointer of its own, so the left operand may be any strided view.
"""

import math
import operator
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple, TypeAlias

from singa_like.backends.cpu import scalar
from singa_like.backends.cpu.builder import Builder, Integer, Value, Variable
from singa_like.backends.cpu.evaluator import Evaluator, Point
from singa_like.backends.cpu.prefetch import CACHE_LINE, Prefetcher
from singa_like.ir.index import Index
from singa_like.ir.kernel import Step
from singa_like.ir.types import DType, ceil_div
from singa_like.ops.linalg import Triangle

LEFT, RIGHT, OUT, LEFT_COPY, RIGHT_COPY = range(5)

_FRACTION_BITS = 16

Masks: TypeAlias = Sequence[Value | None]


class Loop(NamedTuple):
    """How far each turn moves in the three operands, and in the numbering of the columns."""

    extent: int
    left: int = 0
    right: int = 0
    out: int = 0
    column: int = 0


class Origin(NamedTuple):
    """Where an operand starts. `body` loads any run-time scalars that `offset` needs."""

    offset: Index
    body: tuple[Step, ...]


class GemmCode(NamedTuple):
    """Runs `outer`, `inner`, blocks of `depth`, `panels`, then tiles of `rows`.

    The units are the turns of `outer` and `rows`; or, if it `splits_depth`, those of `outer` and
    `depth`. Columns are adjacent in the right operand and in the result.
    """

    dtype: DType
    """If it is int32, each element of an operand is a pair of int16 factors."""
    buffer_count: int
    origins: tuple[Origin, ...]
    tile_rows: int
    tile_vectors: int
    last_vectors: int | None
    """If given, the last panel has code of its own, with tiles this wide. Only it needs masks."""
    outer: tuple[Loop, ...]
    inner: tuple[Loop, ...]
    rows: tuple[Loop, ...]
    depth: tuple[Loop, ...]
    whole_depth: tuple[Loop, ...]
    """Further loops of depth, which are never cut into blocks."""
    panels: Loop
    columns: int
    row_block: int
    depth_block: int
    splits_depth: bool
    partial: bool
    """Whether each task sums its share of the depth into a result of its own."""
    right_is_padded: bool
    copies_right: bool
    prefetches_right: bool
    prefetches_out: bool
    left_copy_pitch: int | None
    """If given, each block of the left operand is first copied, with its tiles this far apart."""

    triangle: Triangle | None
    """Only with one loop each for rows and depth."""

    def emit(self, b: Builder) -> None:
        _Emitter(self, b).emit()


class _Cursor(NamedTuple):
    left: Integer = 0
    right: Integer = 0
    out: Integer = 0
    column: Integer = 0

    def moved(self, loops: Sequence[Loop], turns: Sequence[Integer]) -> "_Cursor":
        parts = list(self)
        for loop, turn in zip(loops, turns, strict=False):
            parts = [part + turn * stride for part, stride in zip(parts, loop[1:], strict=True)]
        return _Cursor(*parts)


class _Operand(NamedTuple):
    """A pointer, and its strides along the last `depth` loop and those of `whole_depth`."""

    pointer: Value
    strides: Sequence[Integer]


class _Step(NamedTuple):
    """The turns of the last `depth` loop, and of those of `whole_depth`."""

    major: Integer
    minor: Sequence[Integer]

    def offset(self, operand: _Operand) -> Integer:
        return sum(map(operator.mul, (self.major, *self.minor), operand.strides))  # type: ignore[no-any-return]


class _Fetch(NamedTuple):
    """On turn `n` of its depth, a tile prefetches turn `start + n * pace`, both in fixed point."""

    operand: _Operand
    start: Integer
    pace: Value


class _DepthBlock(NamedTuple):
    first: Integer
    turns: Integer
    is_fresh: Value
    """Whether the result holds nothing yet."""


class _Emitter:
    def __init__(self, code: GemmCode, b: Builder) -> None:
        self.code, self.b = code, b
        self.element = scalar.element_of(code.dtype)
        self.lanes = b.target.lanes(code.dtype)
        self.width = code.tile_vectors * self.lanes
        self.lines = ceil_div(self.width * code.dtype.itemsize, CACHE_LINE)
        self.prefetcher = Prefetcher(b)
        self.buffers = [b.buffer(number) for number in range(code.buffer_count)]
        for number, (offset, body) in enumerate(code.origins):
            start = Evaluator(b, body, self.buffers).index(offset, Point())
            self.buffers[number] = self.at(self.buffers[number], start)

    def at(self, pointer: Value, offset: Integer) -> Value:
        return self.b.address(pointer, self.element, offset)

    def operand(self, buffer: int, offset: Integer) -> _Operand:
        loops = (self.code.depth[-1], *self.code.whole_depth)
        strides = [loop.left if buffer == LEFT else loop.right for loop in loops]
        return _Operand(self.at(self.buffers[buffer], offset), strides)

    def emit(self) -> None:
        code, b = self.code, self.b
        row_count = math.prod(loop.extent for loop in code.rows)
        outer = [loop.extent for loop in code.outer]
        if code.splits_depth:
            with (
                self.depth_blocks(_Cursor(), code.outer, b.begin, b.end) as (cursor, depth),
                self.inner_loops(cursor) as plane,
                b.runs([row_count], 0, row_count, code.row_block) as (_, start, stop),
            ):
                self.block(plane, start, stop, depth)
            return
        steps = math.prod(loop.extent for loop in code.depth)
        with (
            b.runs([*outer, row_count], b.begin, b.end, code.row_block) as (leading, start, stop),
            self.inner_loops(_Cursor().moved(code.outer, leading)) as plane,
            self.depth_blocks(plane, (), 0, steps) as (cursor, depth),
        ):
            self.block(cursor, start, stop, depth)

    @contextmanager
    def nested(self, loops: Sequence[Loop]) -> Iterator[list[Integer]]:
        with ExitStack() as stack:
            yield [stack.enter_context(self.b.loop(0, loop.extent)) for loop in loops]

    @contextmanager
    def inner_loops(self, cursor: _Cursor) -> Iterator[_Cursor]:
        with self.nested(self.code.inner) as turns:
            yield cursor.moved(self.code.inner, turns)

    @contextmanager
    def depth_blocks(
        self, cursor: _Cursor, outer: Sequence[Loop], begin: Integer, end: Integer
    ) -> Iterator[tuple[_Cursor, _DepthBlock]]:
        code, b = self.code, self.b
        loops = [*outer, *code.depth]
        untouched = Variable(b, b.starts_task)
        with b.runs([loop.extent for loop in loops], begin, end, code.depth_block) as run:
            leading, start, stop = run
            if code.partial:
                fresh = untouched.get()
                untouched.set(b.constant(0, "i1"))
            else:
                fresh = b.compare("icmp eq", b.integer(sum(leading[len(outer) :], start)), 0)
            yield cursor.moved(loops, [*leading, start]), _DepthBlock(start, stop - start, fresh)

    def block(self, cursor: _Cursor, start: Integer, stop: Integer, depth: _DepthBlock) -> None:
        """Rows `[start, stop)` times every panel, over one block of depth."""
        code, b = self.code, self.b
        left = self.operand(LEFT, cursor.left)
        if code.left_copy_pitch is not None:
            left = self.copy_rows(left, depth.turns, start, stop, code.left_copy_pitch)
        remaining = code.columns - cursor.column
        count = b.least(code.panels.extent, (remaining + (self.width - 1)) // self.width)

        def panel(number: Integer, masks: Masks) -> None:
            place = cursor.moved([code.panels], [number])
            upcoming = self.next_panel(cursor, number + 1, count, depth.turns)
            self.panel(place, left, upcoming, masks, start, stop, depth)

        if code.last_vectors is None:
            with b.loop(0, count) as number:
                ragged = code.columns % self.width != 0
                valid = (
                    b.least(remaining - number * self.width, self.width) if ragged else self.width
                )
                panel(number, self.masks(code.tile_vectors, valid))
            return
        whole = b.least(count, remaining // self.width)
        with b.loop(0, whole) as number:
            panel(number, [None] * code.tile_vectors)
        with b.loop(whole, count):
            *others, ragged_end = self.masks(code.last_vectors, code.columns % self.width)
            panel(whole, [*[None] * len(others), ragged_end])

    def panel(
        self,
        place: _Cursor,
        left: _Operand,
        upcoming: _Operand | None,
        masks: Masks,
        start: Integer,
        stop: Integer,
        depth: _DepthBlock,
    ) -> None:
        code, b = self.code, self.b
        right = self.operand(RIGHT, place.right)
        readable: Masks = [None] * len(masks)
        if code.copies_right:
            right = self.copy_panel(right, depth.turns, masks)
        elif not code.right_is_padded:
            readable = masks
        tiles = (stop - start + (code.tile_rows - 1)) // code.tile_rows
        with b.loop(start, stop, code.tile_rows) as first:
            number = (first - start) // code.tile_rows
            # A short last tile repeats its last row, and so stores the same values twice.
            rows = [b.least(first + row, stop - 1) for row in range(code.tile_rows)]
            extents = [loop.extent for loop in code.rows]
            places = [_Cursor().moved(code.rows, b.unflatten(row, extents)) for row in rows]
            offsets = [row.left for row in places]
            if code.left_copy_pitch is not None:
                offsets = [number * code.left_copy_pitch + (row - first) for row in rows]
            ahead = upcoming and self.share_to_fetch(upcoming, number, tiles, depth.turns)
            turns = self.needed_turns(depth, rows, place.column)
            out = self.at(self.buffers[OUT], place.out)
            for row in places if code.prefetches_out else ():
                for column in (0, self.width - 1):
                    b.prefetch(self.at(out, row.out + column), level=1)
            totals = self.tile(left, offsets, right, ahead, turns, readable)
            self.store_tile(
                totals, [self.at(out, row.out) for row in places], masks, depth.is_fresh
            )

    def next_panel(
        self, cursor: _Cursor, number: Integer, count: Integer, turns: Integer
    ) -> _Operand | None:
        """Where the right operand is likely to be read next."""
        code, b = self.code, self.b
        if not code.prefetches_right:
            return None
        blocked = code.depth[-1]
        onward = code.inner[-1].right if code.inner else turns * blocked.right
        if code.outer and not code.inner:
            is_last = b.compare("icmp eq", b.integer(turns), blocked.extent)
            onward = b.select(is_last, b.integer(code.outer[-1].right), onward)
        has_more = b.compare("icmp slt", b.integer(number), count)
        offset = b.select(has_more, b.integer(number * code.panels.right), onward)
        return self.operand(RIGHT, offset + cursor.right)

    def share_to_fetch(
        self, upcoming: _Operand, tile: Integer, tiles: Integer, turns: Integer
    ) -> _Fetch:
        """The tiles take equal shares, since a burst of cache misses would stall one of them."""
        b = self.b
        for_each_line = b.intrinsic("smax", b.integer(tiles // self.lines), 1)
        line = b.least(tile // for_each_line, self.lines - 1) * CACHE_LINE
        pace = (1 << _FRACTION_BITS) // for_each_line
        start = tile % for_each_line * turns * pace
        return _Fetch(
            upcoming._replace(pointer=b.address(upcoming.pointer, "i8", line)), start, pace
        )

    def needed_turns(
        self, depth: _DepthBlock, rows: Sequence[Integer], column: Integer
    ) -> tuple[Integer, Integer]:
        """The part of a block of depth that can matter to one tile."""
        b, last_row = self.b, self.b.integer(rows[-1])
        match self.code.triangle:
            case Triangle.LOWER_RESULT:
                is_above = b.compare("icmp slt", last_row, column)
                return 0, b.select(is_above, 0, b.integer(depth.turns))
            case Triangle.LOWER_LEFT:
                return 0, b.least(last_row + 1 - depth.first, depth.turns)
            case Triangle.UPPER_LEFT:
                return b.intrinsic("smax", b.integer(rows[0]) - depth.first, 0), depth.turns
        return 0, depth.turns

    def masks(self, vectors: int, valid: Integer) -> Masks:
        """For each vector of a row that has `valid` columns."""
        return [
            None
            if isinstance(valid, int) and start + self.lanes <= valid
            else self.b.first_lanes(valid - start, self.lanes)
            for start in range(0, vectors * self.lanes, self.lanes)
        ]

    def vectors(self, row: Value, masks: Masks) -> list[Value]:
        return [
            self.b.load(self.at(row, n * self.lanes), self.element, self.lanes, mask, changes=True)
            for n, mask in enumerate(masks)
        ]

    @contextmanager
    def depth_steps(self, start: Integer, stop: Integer) -> Iterator[_Step]:
        with self.b.loop(start, stop) as major, self.nested(self.code.whole_depth) as minor:
            yield _Step(major, minor)

    def compact(self, buffer: int, pitch: Integer) -> _Operand:
        strides = [pitch]
        for loop in reversed(self.code.whole_depth):
            strides.insert(0, strides[0] * loop.extent)
        return _Operand(self.buffers[buffer], strides)

    def copy_panel(self, source: _Operand, turns: Integer, masks: Masks) -> _Operand:
        """Strided rows would evict each other from the cache while the tiles reuse them."""
        copy = self.compact(RIGHT_COPY, self.width)
        with self.depth_steps(0, turns) as step:
            row = self.at(source.pointer, step.offset(source))
            for n, vector in enumerate(self.vectors(row, masks)):
                self.b.store(
                    vector, self.at(self.at(copy.pointer, step.offset(copy)), n * self.lanes)
                )
        return copy

    def copy_rows(
        self, source: _Operand, turns: Integer, start: Integer, stop: Integer, pitch: int
    ) -> _Operand:
        """Gathers each tile's rows, which lie side by side in memory, into a piece of its own."""
        b, height = self.b, self.code.tile_rows
        copy, lanes = self.compact(LEFT_COPY, height), 2 ** (height - 1 | 1).bit_length()
        count = (stop - start + (height - 1)) // height
        last_rows = b.first_lanes(stop - start - (count - 1) * height, lanes)
        with self.depth_steps(0, turns) as step:
            rows, pieces = (
                self.at(source.pointer, step.offset(source) + start),
                self.at(copy.pointer, step.offset(copy)),
            )

            def move(tile: Integer, mask: Value) -> None:
                # The lanes beyond the tile are overwritten by the next step's.
                loaded = b.load(
                    self.at(rows, tile * height), self.element, lanes, mask, changes=True
                )
                b.store(loaded, self.at(pieces, tile * pitch))

            with b.loop(0, count - 1) as tile:
                move(tile, b.first_lanes(height, lanes))
            move(count - 1, last_rows)
        return copy

    def tile(
        self,
        left: _Operand,
        rows: Sequence[Integer],
        right: _Operand,
        ahead: _Fetch | None,
        turns: tuple[Integer, Integer],
        masks: Masks,
    ) -> list[list[Variable]]:
        b = self.b
        zero = b.constant(0, self.element, self.lanes)
        multiply_add = b.multiply_add if self.code.dtype.kind == "f" else b.multiply_add_pairs
        totals = [[Variable(b, zero) for _ in masks] for _ in rows]
        pointers = [b.opaque(self.at(left.pointer, row)) for row in rows]
        with self.depth_steps(*turns) as step:
            vectors = self.vectors(self.at(right.pointer, step.offset(right)), masks)
            self.prefetcher.step()
            if ahead:
                turn = b.binary(
                    "lshr", b.integer(ahead.pace * step.major + ahead.start), _FRACTION_BITS
                )
                later = step._replace(major=turn).offset(ahead.operand)
                b.prefetch(self.at(ahead.operand.pointer, later), level=2)
            for pointer, line in zip(pointers, totals, strict=True):
                factor = b.load(self.at(pointer, step.offset(left)), self.element, changes=True)
                for vector, total in zip(vectors, line, strict=True):
                    total.set(multiply_add(factor, vector, total.get()))
        self.prefetcher.turn_to_next_range()
        return totals

    def store_tile(
        self, totals: list[list[Variable]], rows: Sequence[Value], masks: Masks, fresh: Value
    ) -> None:
        b = self.b
        with b.when(b.binary("xor", fresh, 1)):
            for row, line in zip(rows, totals, strict=True):
                for before, total in zip(self.vectors(row, masks), line, strict=True):
                    total.set(scalar.apply(b, "add", self.code.dtype, total.get(), before))
        for row, line in zip(rows, totals, strict=True):
            for n, (total, mask) in enumerate(zip(line, masks, strict=True)):
                b.store(total.get(), self.at(row, n * self.lanes), mask)
