"""Emits a scheduled loop nest."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from singa_like.backends.cpu import scalar
from singa_like.backends.cpu.builder import Builder, Integer, Value, Variable
from singa_like.backends.cpu.evaluator import Evaluator, Point
from singa_like.backends.cpu.prefetch import Prefetcher
from singa_like.ir.index import Index
from singa_like.ir.kernel import Step, bit_pattern, identity_of
from singa_like.ir.types import DType


class LoopStore(NamedTuple):
    buffer: int
    dtype: DType
    index: Index  # type: ignore[assignment]
    guard: int | None
    value: int
    combine: str | None
    accumulator: DType
    partial_size: int | None
    """If given, the buffer holds this task's results so far, and has this many elements."""


class LoopCode(NamedTuple):
    """The units are the turns of the `split` loops. The last is also in `outer` or `inner`.

    Accumulators live inside the `outer` loops and around the `inner` ones. The `unrolled` loops
    are innermost.
    """

    buffer_count: int
    extents: tuple[int, ...]
    body: tuple[Step, ...]
    stores: tuple[LoopStore, ...]
    split: tuple[int, ...]
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    unrolled: tuple[int, ...]
    jammed: tuple[int, ...]
    """The unrolled loops that are not reduced. Each of their turns has its own accumulators."""
    vector: int | None
    lanes: int
    run: int | None
    """The most turns of the last split loop to take at once."""
    across: int | None
    """The loop, just outside the vector loop, along which the `transposed` loads are contiguous."""
    transposed: tuple[int, ...]
    weaves: bool
    """Whether the turns of the one unrolled loop alternate in memory, and are stored at once."""
    scatters: bool
    prefetch_steps: int
    """For each turn of the innermost loop."""

    def emit(self, b: Builder) -> None:
        _Emitter(self, b).emit()


class _Emitter:
    def __init__(self, code: LoopCode, b: Builder) -> None:
        self.code, self.b = code, b
        self.steps = Evaluator(b, code.body, [b.buffer(n) for n in range(code.buffer_count)])
        self.bounds: list[tuple[Integer, Integer]] = [(0, extent) for extent in code.extents]
        self.prefetcher = Prefetcher(b)
        self.reductions = [s for s in code.stores if s.combine and not code.scatters]
        self.turns = self.turns_of(code.unrolled)
        self.partial = any(store.partial_size is not None for store in code.stores)

    def turns_of(self, axes: Sequence[int]) -> list[dict[int, int]]:
        ranges = [range(self.code.extents[axis]) for axis in axes]
        return [dict(zip(axes, turn, strict=True)) for turn in itertools.product(*ranges)]

    def emit(self) -> None:
        code, b, point = self.code, self.b, Point()
        if self.partial:
            with b.when(b.starts_task):
                self.clear_partials()
        if not code.split:
            self.loops(code.outer, point, self.reduce)
            return
        self.hoist(point)
        extents = [code.extents[axis] for axis in code.split]
        with b.runs(extents, b.begin, b.end, code.run) as (leading, start, stop):
            self.bounds[code.split[-1]] = (start, stop)
            point = point.entering(dict(zip(code.split, leading, strict=False)))
            self.loops(code.outer, point, self.reduce)

    def clear_partials(self) -> None:
        lanes = self.code.lanes
        for store in self.reductions:
            assert store.partial_size is not None
            element = scalar.memory_element_of(store.dtype)
            with self.b.loop(0, store.partial_size, lanes) as start:
                address = self.b.address(self.steps.buffers[store.buffer], element, start)
                mask = self.b.first_lanes(self.b.least(store.partial_size - start, lanes), lanes)
                self.steps.write(self.identity(store, store.dtype), address, lanes, mask)

    def hoist(self, point: Point) -> None:
        self.steps.evaluate_ready(point)
        if self.code.unrolled and point.vector is not None:
            for turn in self.turns:
                self.steps.evaluate_ready(point.entering(turn))

    def loops(self, axes: Sequence[int], point: Point, inside: Callable[[Point], None]) -> None:
        if not axes:
            inside(point)
            return
        self.hoist(point)
        axis, rest = axes[0], axes[1:]
        if axis == self.code.across:
            self.transposing_loops(point, inside)
        elif axis == self.code.vector:
            self.vector_loop(point, lambda vector, _: self.loops(rest, vector, inside))
        else:
            with self.b.loop(*self.bounds[axis]) as turn:
                self.loops(rest, point.entering({axis: turn}), inside)

    def vector_loop(self, point: Point, inside: Callable[[Point, Integer], None]) -> None:
        """Whole vectors, then a masked one. `inside` is also given the number of live lanes."""
        b, axis, lanes = self.b, self.code.vector, self.code.lanes
        assert axis is not None
        start, stop = self.bounds[axis]
        left_over = (stop - start) % lanes
        whole = stop - left_over
        if whole != start:
            with b.loop(start, whole, lanes) as first:
                inside(point.vectorised(axis, first, lanes, None), lanes)
        if left_over != 0:
            with self.unless_zero(left_over):
                mask = b.first_lanes(left_over, lanes)
                inside(point.vectorised(axis, whole, lanes, mask), left_over)

    @contextmanager
    def unless_zero(self, count: Integer) -> Iterator[None]:
        if isinstance(count, int):
            yield
        else:
            with self.b.when(self.b.compare("icmp ne", count, 0)):
                yield

    def transposing_loops(self, point: Point, inside: Callable[[Point], None]) -> None:
        b, across, lanes = self.b, self.code.across, self.code.lanes
        assert across is not None
        start, stop = self.bounds[across]
        with b.loop(start, stop, lanes) as first:
            count = b.least(stop - first, lanes)
            column = point.vectorised(across, first, lanes, b.first_lanes(count, lanes))

            def square(row: Point, width: Integer) -> None:
                tiles = self.transposed_tiles(column, row, width)
                with b.loop(0, count) as turn:
                    here = row.entering({across: first + turn})
                    for number, position in enumerate(self.code.transposed):
                        line = self.tile_line(tiles, number, turn)
                        here.values[position] = b.load(line, self.tile_element, lanes, changes=True)
                    inside(here)

            self.vector_loop(point, square)

    @property
    def tile_element(self) -> str:
        return scalar.element_of(self.code.body[self.code.transposed[0]].dtype)

    def tile_line(self, tiles: Value, tile: Integer, line: Integer) -> Value:
        lanes = self.code.lanes
        return self.b.address(tiles, self.tile_element, (tile * lanes + line) * lanes)

    def transposed_tiles(self, column: Point, row: Point, width: Integer) -> Value:
        """Reads a square of each load along its contiguous axis, and turns it on the stack."""
        b, lanes, vector, positions = (
            self.b,
            self.code.lanes,
            self.code.vector,
            self.code.transposed,
        )
        assert vector is not None
        tiles = b.stack(f"[{len(positions) * lanes * lanes} x {self.tile_element}]")
        with b.loop(0, width) as lane:
            point = column.entering({vector: row.axes[vector] + lane})
            for number, position in enumerate(positions):
                b.store(self.steps.value(position, point), self.tile_line(tiles, number, lane))
        half = lanes // 2
        zips = [[low + i // 2 + i % 2 * lanes for i in range(lanes)] for low in (0, half)]
        with b.loop(0, len(positions)) as tile:
            addresses = [self.tile_line(tiles, tile, line) for line in range(lanes)]
            lines = [b.load(at, self.tile_element, lanes, changes=True) for at in addresses]
            for _ in range(lanes.bit_length() - 1):
                lines = [b.shuffle(lines[i], lines[i + half], z) for i in range(half) for z in zips]
            for line, address in zip(lines, addresses, strict=True):
                b.store(line, address)
        return tiles

    def reduce(self, point: Point) -> None:
        """Everything inside the outer loops."""
        lanes = 1 if self.code.vector is None else self.code.lanes
        kept_turns = self.turns_of(self.code.jammed)
        totals = [
            [
                Variable(self.b, self.b.splat(self.identity(store, store.accumulator), lanes))
                for store in self.reductions
            ]
            for _ in kept_turns
        ]

        def innermost(inner: Point) -> None:
            if self.code.weaves:
                self.woven_body(inner)
            else:
                for turn in self.turns:
                    kept = kept_turns.index({axis: turn[axis] for axis in self.code.jammed})
                    self.body(inner.entering(turn), totals[kept])
            for _ in range(self.code.prefetch_steps):
                self.prefetcher.step()
            if self.code.prefetch_steps:
                self.prefetcher.turn_to_next_range()

        self.loops(self.code.inner, point, innermost)
        for turn, variables in zip(kept_turns, totals, strict=True):
            for store, variable in zip(self.reductions, variables, strict=True):
                total = variable.get()
                if point.vector is None:
                    total = self.across_lanes(store, total)
                total = scalar.cast(self.b, total, store.accumulator, store.dtype)
                self.write(store, total, point.entering(turn), combines=self.partial)

    def body(self, point: Point, totals: Sequence[Variable]) -> None:
        maps = [store for store in self.code.stores if self.code.scatters or not store.combine]
        # Every load comes before any store, since a store may overwrite what a load reads.
        values = [self.steps.value(store.value, point) for store in maps]
        for store, total in zip(self.reductions, totals, strict=True):
            total.set(self.accumulated(store, total.get(), point))
        for store, value in zip(maps, values, strict=True):
            self.write(store, value, point, combines=store.combine is not None)

    def woven_body(self, point: Point) -> None:
        b, lanes, count = self.b, self.code.lanes, len(self.turns)
        assert self.code.vector is not None
        start, stop = self.bounds[self.code.vector]
        live = count * (lanes if point.mask is None else (stop - start) % lanes)
        points = [point.entering(turn) for turn in self.turns]
        values = [
            [self.steps.value(store.value, at) for at in points] for store in self.code.stores
        ]
        for store, strands in zip(self.code.stores, values, strict=True):
            element = scalar.memory_element_of(store.dtype)
            first = self.steps.index(store.index, points[0])
            vectors = b.alike(*strands, lanes=lanes)
            for done in range(0, count * lanes, lanes):
                picks = [n % count * lanes + n // count for n in range(done, done + lanes)]
                address = b.address(self.steps.buffers[store.buffer], element, first + done)
                mask = point.mask and b.first_lanes(live - done, lanes)
                self.steps.write(b.picked(vectors, picks), address, lanes, mask)

    def accumulated(self, store: LoopStore, total: Value, point: Point) -> Value:
        assert store.combine
        b, step, dtype = self.b, self.code.body[store.value], store.accumulator
        if (store.combine, step.op, dtype.kind) == ("add", "mul", "f") and step.dtype == dtype:
            first, second = (self.steps.value(arg, point) for arg in step.args)
            updated = b.multiply_add(first, second, total)
        else:
            value = scalar.cast(b, self.steps.value(store.value, point), step.dtype, dtype)
            updated = scalar.apply(b, store.combine, dtype, total, value)
        if point.mask is not None and self.code.vector in self.code.inner:
            return b.select(point.mask, updated, total)
        return updated

    def across_lanes(self, store: LoopStore, total: Value) -> Value:
        assert store.combine
        while total.lanes > 1:
            half = total.lanes // 2
            low, high = (self.b.shuffle(total, total, range(n, n + half)) for n in (0, half))
            total = scalar.apply(self.b, store.combine, store.accumulator, low, high)
        return total

    def write(self, store: LoopStore, value: Value, point: Point, *, combines: bool) -> None:
        address, lanes = self.steps.locate(store.buffer, store.index, store.dtype, point)
        mask = self.steps.mask(store.guard, point, vector=point.vector is not None)
        if combines and store.combine:
            before = self.steps.read(address, store.dtype, lanes, mask, changes=True)
            value = scalar.apply(self.b, store.combine, store.dtype, before, value)
        self.steps.write(value, address, lanes, mask)

    def identity(self, store: LoopStore, dtype: DType) -> Value:
        assert store.combine
        return scalar.from_bits(
            self.b, bit_pattern(identity_of(store.combine, dtype), dtype), dtype
        )
