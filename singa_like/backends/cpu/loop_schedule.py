"""Schedules a loop nest: which loops threads share, which is vectorised, which are unrolled."""

import copy
import functools
import math
from collections.abc import Sequence

from singa_like.backends.cpu.evaluator import SHORT_STRIDES
from singa_like.backends.cpu.loop_emitter import LoopCode, LoopStore
from singa_like.backends.cpu.prefetch import CYCLES_PER_STEP
from singa_like.backends.cpu.schedule import Scheduled, Use, use_of
from singa_like.backends.cpu.sizes import Size, sized_body, sized_index
from singa_like.backends.cpu.target import Target
from singa_like.compiler.loops import simplify_loops, split_loop
from singa_like.compiler.stages import NestStage
from singa_like.compiler.steady import stand_in
from singa_like.ir.index import AXIS, Index
from singa_like.ir.kernel import Buffer, Nest, axes_used, stride_along
from singa_like.ir.types import BOOL, FLOAT32, FLOAT64, ceil_div

# Leading loops are shared among threads until they have this many turns together.
_ENOUGH_UNITS = 256
# A reduction over the outermost loop is split among tasks from this length.
_LONG_REDUCTION = 128
# A float32 sum of more terms than this in one chain accumulates in float64.
_LONGEST_NARROW_SUM = 512
# Turns between a split reduction's updates of its partial results.
_ROWS_IN_A_RUN = 32
_LONG_FORMULA = 16
_MOST_PREFETCHES = 16
_MOST_UNROLLED_TURNS = 32
_MOST_WOVEN = 4
_MOST_UNROLLED_STEPS = 400


def schedule_nest(
    stage: NestStage, target: Target, *, may_split_reduction: bool = True
) -> Scheduled:
    """Scheduled with stand-ins for its buffers, so that a model's equal layers share the work."""
    buffers = dict.fromkeys((*stage.reads, *stage.writes))
    stand_ins = {b: stand_in(number, b.size, b.dtype) for number, b in enumerate(buffers)}
    found = _schedule(stage.nest.renamed(stand_ins), target, may_split_reduction)
    actual = {new: buffer for buffer, new in stand_ins.items()}
    actual |= {partial: Buffer(partial.size, partial.dtype) for partial in found.partials}
    scheduled = copy.copy(found)
    scheduled.stage, scheduled.buffers = stage, [actual[buffer] for buffer in found.buffers]
    scheduled.uses = {actual[buffer]: use for buffer, use in found.uses.items()}
    scheduled.partials = {actual[p]: (actual[out], how) for p, (out, how) in found.partials.items()}
    return scheduled


@functools.lru_cache(maxsize=1024)
def _schedule(nest: Nest, target: Target, may_split_reduction: bool) -> Scheduled:
    stage = NestStage("", nest)
    scheduler = _Scheduler(stage, simplify_loops(nest), target)
    partial = may_split_reduction and scheduler.splits_reduction()
    if (found := scheduler.sliding_loop(partial=partial)) is None:
        return scheduler.scheduled(partial=partial)
    scheduler = _Scheduler(stage, split_loop(scheduler.nest, *found), target)
    return scheduler.scheduled(partial=partial, sliding=found[0] + 1)


class _Scheduler:
    def __init__(self, stage: NestStage, nest: Nest, target: Target) -> None:
        self.stage, self.nest, self.target = stage, nest, target
        self.extents, self.reduced = self.nest.extents, self.nest.reduced
        self.used = axes_used(self.nest.body)
        self.kept = [axis for axis in range(len(self.extents)) if axis not in self.reduced]
        self.loads = {
            p: s.index for p, s in enumerate(self.nest.body) if s.op == "load" and s.index
        }
        moved = [buffer.dtype for buffer in (*stage.reads, *stage.writes)]
        self.lanes = max(map(target.lanes, moved))
        self.costs = [step.cost for step in self.nest.body]
        candidates = list(range(len(self.extents)))
        if self.nest.scatters:
            target_index = self.nest.stores[0].index
            candidates = [a for a in self.kept if stride_along(target_index, a, self.used) == 1]
        self.vector = min(reversed(candidates), key=self.cycles, default=None)
        self.across, self.transposed = self.transposition(self.vector)

    def turns(self, axes: Sequence[int] | frozenset[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def vectors_read(self, load: int, vector: int) -> int | None:
        """For one vector of the loop `vector`; None if its lanes have to be fetched one by one."""
        stride = stride_along(self.loads[load], vector, self.used)
        is_whole = self.extents[vector] >= self.lanes and not self.nest.body[load].args
        return abs(stride) if stride in (0, 1) or (is_whole and stride in SHORT_STRIDES) else None

    def transposition(self, vector: int | None) -> tuple[int | None, tuple[int, ...]]:
        """A loop, and the loads contiguous along it, that are worth reading as square tiles."""
        if vector is None or self.reduced or 2 * self.extents[vector] < self.lanes:
            return None, ()
        apart = [position for position in self.loads if self.vectors_read(position, vector) is None]
        for axis in self.kept if apart else ():
            found = tuple(p for p in apart if stride_along(self.loads[p], axis, self.used) == 1)
            dtypes = [self.nest.body[position].dtype for position in found]
            found = tuple(p for p, d in zip(found, dtypes, strict=True) if d == dtypes[0] != BOOL)
            if found and 2 * self.extents[axis] >= self.lanes:
                return axis, found
        return None, ()

    def woven_loop(self, vector: int | None) -> int | None:
        """A short loop whose turns alternate in memory along `vector`, as a pixel's colours do."""
        last, nest = len(self.extents) - 1, self.nest
        if vector is None or vector != last - 1 or self.reduced or nest.scatters:
            return None
        count = self.extents[last]
        alternate = all(
            store.guard is None
            and [stride_along(store.index, a, self.used) for a in (vector, last)] == [count, 1]
            for store in nest.stores
        )
        is_short = count <= _MOST_WOVEN and count * len(nest.body) <= _MOST_UNROLLED_STEPS
        return last if alternate and is_short and self.transposition(vector)[0] is None else None

    def cycles(self, vector: int | None) -> float:
        """A rough time for the whole nest, were that loop vectorised."""
        if vector is None:
            return self.turns(range(len(self.extents))) * (1 + len(self.nest.body))
        _, transposed = self.transposition(vector)
        each = 1 + sum(c for c, used in zip(self.costs, self.used, strict=True) if len(used)) / 2
        for position in self.loads:
            if (count := self.vectors_read(position, vector)) is None:
                each += 6 if position in transposed else self.lanes
            else:
                each += 1.5 * count if count > 1 else 0.5
        woven = self.woven_loop(vector)
        for store in self.nest.stores:
            if woven is not None:
                each += 1 + self.extents[woven]
                continue
            apart = stride_along(store.index, vector, self.used) not in (0, 1)
            each += 1 if store.combine or not apart else 1.5 * self.lanes
            if store.index.terms and vector == 0 and apart and not store.combine:
                each += self.lanes  # Each lane writes to a page of its own.
        across_lanes = 16 * self.turns(self.kept) if vector in self.reduced else 0
        return self.vector_count(vector) * each + across_lanes

    def vector_count(self, vector: int | None) -> int:
        counts = (ceil_div(n, self.lanes) if a == vector else n for a, n in enumerate(self.extents))
        return math.prod(counts)

    def splits_reduction(self) -> bool:
        if self.nest.scatters or self.turns(self.reduced) < _LONG_REDUCTION:
            return False
        few_long_rows = self.turns(self.kept) < 16 and self.turns(self.reduced) >= 1 << 16
        mapped = any(not store.combine for store in self.nest.stores)
        return few_long_rows or (0 in self.reduced and (mapped or self.extents[0] >= 4))

    def shared_loops(self, *, partial: bool) -> list[int]:
        """The leading loops that are all kept, or else all reduced."""
        split: list[int] = []
        loops = sorted(self.reduced) if partial else self.kept
        if self.nest.scatters:
            loops = [axis for axis in loops if axis < min(self.reduced, default=len(self.extents))]
        for axis in loops:
            if self.turns(split) >= _ENOUGH_UNITS or (partial and split and split[-1] != axis - 1):
                break
            if axis == self.vector and split and self.extents[axis] < 64 * self.lanes:
                break
            split.append(axis)
            if axis in (self.vector, self.across):
                break
        return split

    def unrolled_loops(self, loops: list[int], split: list[int]) -> list[int]:
        """The innermost of `loops`, while they are short."""
        unrolled: list[int] = []
        for axis in reversed(loops):
            turns = self.turns([axis, *unrolled])
            if axis == self.vector:
                continue
            most = _MOST_UNROLLED_TURNS if axis in self.reduced else self.target.registers - 4
            if axis in split or self.extents[axis] > 7 or turns > most:
                break
            if turns * len(self.nest.body) <= _MOST_UNROLLED_STEPS:
                unrolled.insert(0, axis)
        return unrolled

    def sliding_loop(self, *, partial: bool) -> tuple[int, int] | None:
        """A loop along which windows overlap, and how many of its turns share their loads."""
        split = self.shared_loops(partial=partial)
        if len(split) > 2 and self.turns(split[:-1]) >= _ENOUGH_UNITS // 8:
            split.pop()  # Sliding along it is worth more than finer units.
        taps = self.unrolled_loops(self.kept if partial else sorted(self.reduced), split)
        others = [a for a in range(len(self.extents)) if a not in (*split, *taps, self.vector)]
        if not taps or not others or others[-1] < max(split, default=0) or self.nest.scatters:
            return None
        loop, tap = others[-1], taps[-1]
        steps = [[stride_along(i, a, self.used) for a in (loop, tap)] for i in self.loads.values()]
        overlaps = any(a and b and abs(a) < abs(b) * self.extents[tap] for a, b in steps)
        room = _MOST_UNROLLED_STEPS // (self.turns(taps) * len(self.nest.body))
        factors = [n for n in (4, 5, 3, 7, 2) if self.extents[loop] % n == 0 and n <= room]
        guarded = any(self.nest.body[position].args for position in self.loads)
        return (loop, factors[0]) if overlaps and factors and not guarded else None

    def kept_order(self, loops: list[int], *, partial: bool) -> list[int]:
        """The vector loop goes innermost, unless many loads would stay in registers outside."""
        if self.vector is None or self.vector not in loops:
            return loops
        others = [axis for axis in loops if axis not in (self.vector, self.across)]
        if self.across is not None:
            return [*others, self.across, self.vector]
        if others and not partial:
            hoisted = sum(
                self.turns(self.used[position] & self.reduced)
                for position in self.loads
                if self.vector in self.used[position] and others[-1] not in self.used[position]
            )
            if 6 <= hoisted <= self.target.registers - 6:
                return [*others[:-1], self.vector, others[-1]]
        return [*others, self.vector]

    def vectors_at_once(self, unrolled: list[int]) -> int:
        """Several hide the latency of a running total, or of a long formula."""
        if self.vector is None or self.across is not None or self.nest.scatters or unrolled:
            return 1
        if any(stride_along(i, self.vector, self.used) not in (0, 1) for i in self.nest.indices()):
            return 1
        totals = [self.nest.body[s.value].dtype for s in self.nest.stores if s.combine]
        registers = sum(ceil_div(self.lanes, self.target.lanes(dtype)) for dtype in totals)
        cost = sum(c for c, used in zip(self.costs, self.used, strict=True) if self.vector in used)
        is_long = cost >= _LONG_FORMULA and len(self.nest.body) <= _MOST_UNROLLED_STEPS // 8
        if registers > 4 or not (registers or is_long):
            return 1
        count = 4 if registers <= 2 and cost < 3 * _LONG_FORMULA else 2
        extent = self.extents[self.vector]
        while count > 1 and extent % (count * self.lanes) and extent < 8 * count * self.lanes:
            count //= 2
        return count

    def scheduled(self, *, partial: bool, sliding: int | None = None) -> Scheduled:
        nest, split = self.nest, self.shared_loops(partial=partial)
        split = [axis for axis in split if sliding is None or axis < sliding - 1]
        outer = [axis for axis in self.kept if axis not in (*split[:-1], sliding)]
        inner = [axis for axis in sorted(self.reduced) if axis not in (*split[:-1], sliding)]
        unrolled: list[int] = []
        if (woven := self.woven_loop(self.vector)) is not None:
            unrolled = [woven]
        elif nest.scatters:
            outer, inner = sorted(inner + outer), []
        elif partial:  # Separate accumulators hide the latency of each.
            unrolled = self.unrolled_loops(outer, split)
        else:
            unrolled = self.unrolled_loops(inner, split)
        if sliding is not None:
            unrolled = sorted([*unrolled, sliding])
        outer = self.kept_order([a for a in outer if a not in unrolled], partial=partial)
        inner = sorted((a for a in inner if a not in unrolled), key=lambda a: a == self.vector)

        count = self.vectors_at_once(unrolled)
        lanes = count * self.lanes
        chain = self.turns(self.reduced.difference(split[:-1]))
        longest = _LONGEST_NARROW_SUM * (lanes if self.vector in self.reduced else 1)
        run = None
        if partial:
            each_turn = chain // self.extents[split[-1]]
            run = _ROWS_IN_A_RUN * (8 * lanes if split[-1] == self.vector else 1)
            if split[-1] != self.vector and each_turn <= longest:
                run = min(run, longest // each_turn)
            chain = each_turn * min(run, self.extents[split[-1]])
        wide = chain > longest

        partials = {}
        buffers = list(dict.fromkeys((*self.stage.reads, *self.stage.writes)))
        stores = []
        for buffer, index, value, combine, guard in nest.stores:
            number, dtype = buffers.index(buffer), buffer.dtype
            sums = combine == "add" and dtype == FLOAT32 and not nest.scatters
            if partial and combine:
                buffers[number] = Buffer(buffer.size, FLOAT64 if sums else dtype)
                partials[buffers[number]] = (buffer, combine)
            accumulator = FLOAT64 if sums and wide else nest.body[value].dtype
            copy_size = Size(buffer.size) if partial and combine else None
            where = number, buffers[number].dtype, sized_index(index), guard
            stores.append(LoopStore(*where, value, combine, accumulator, copy_size))

        cycles = self.cycles(self.vector)
        innermost_turns = ceil_div(self.vector_count(self.vector), count * self.turns(unrolled))
        prefetch_steps = min(round(cycles / innermost_turns / CYCLES_PER_STEP), _MOST_PREFETCHES)

        code = LoopCode(
            len(buffers),
            tuple(n if axis in unrolled else Size(n) for axis, n in enumerate(self.extents)),
            sized_body(nest.body, buffers, self.vector),
            tuple(stores),
            split=tuple(split),
            outer=tuple(outer),
            inner=tuple(inner),
            unrolled=tuple(unrolled),
            jammed=tuple(axis for axis in unrolled if axis not in self.reduced),
            vector=self.vector,
            lanes=lanes,
            run=run and Size(run),
            across=self.across,
            transposed=self.transposed,
            weaves=woven is not None,
            scatters=nest.scatters,
            prefetch_steps=prefetch_steps,
        )
        ranged = split[-1] if split else -1
        return Scheduled(
            self.stage,
            code,
            buffers,
            self.uses(split),
            self.turns(split),
            cycles,
            prefetch_steps=prefetch_steps * innermost_turns,
            step=lanes if ranged in (self.vector, self.across) else 1,
            partials=partials,
        )

    def uses(self, split: list[int]) -> dict[Buffer, Use]:
        found: dict[Buffer, Use] = {}
        accesses = [*self.nest.loads(), *((s.buffer, s.index) for s in self.nest.stores)]
        for buffer, index in dict.fromkeys(accesses):
            use = self.use(buffer, index, split)
            found[buffer] = found[buffer].joined(use, buffer) if buffer in found else use
        return found

    def use(self, buffer: Buffer, index: Index, split: list[int]) -> Use:
        exact = {atom.of: weight for atom, weight in index.terms if atom.kind == AXIS}
        moving = [a for a in range(len(self.extents)) if stride_along(index, a, self.used) != 0]
        # A loop that moves the index in any other way than by a plain stride cuts no slices.
        levels = [(self.extents[a], exact.get(a, -1 if a in moving else 0)) for a in split]
        return use_of(buffer, levels, index.low, index.high, self.turns(moving))
