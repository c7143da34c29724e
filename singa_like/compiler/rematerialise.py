"""Lowers a large program's peak memory by computing some values twice.

A value that the forward pass makes and only the backward pass reads again can be dropped between
them, and made anew from what is kept. The cheapest by the byte go first, while they lower the peak.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from singa_like.compiler.stages import Stage
from singa_like.ir.kernel import Buffer

# Below this peak, memory is not worth any time. Above it, it is worth this share of the step's.
_LARGE_PEAK_BYTES = 256 << 20
_TIME_ALLOWED = 0.12
_FLOPS_PER_BYTE = 16
"""How much arithmetic takes as long as moving a byte."""
_SMALL_BYTES = 64 << 10
"""A buffer smaller than this is simply kept."""
_MOST_TRIALS = 128


def rematerialise(
    stages: list[Stage], external: Collection[Buffer], large_bytes: int | None = None
) -> list[Stage]:
    """`external` buffers are the caller's, and live throughout."""
    large_bytes = large_bytes or _LARGE_PEAK_BYTES
    if sum(b.nbytes for stage in stages for b in stage.writes) < large_bytes:
        return stages
    program = _Program(stages, external)
    if program.peak < large_bytes:
        return stages
    dropped: set[Buffer] = set()
    peak, allowed = program.peak, _TIME_ALLOWED * sum(map(program.cost, stages))
    candidates = program.candidates()
    # Each trial walks the whole program, so a long one tries several candidates at once.
    count = 1 + len(candidates) * len(stages) // (_MOST_TRIALS * 2048)
    for start in range(0, len(candidates), count):
        trial = dropped.union(candidates[start : start + count])
        order = list(program.order(trial))
        extra = sum(program.cost(stage) for stage, is_copy in order if is_copy)
        if extra <= allowed and (lower := max(program.live_bytes(order))) < peak:
            peak, dropped = lower, trial
    return list(_with_new_buffers(program.order(dropped)))


class _Program:
    def __init__(self, stages: Sequence[Stage], external: Collection[Buffer]) -> None:
        self.stages, self.external = stages, external
        self.writers: dict[Buffer, list[Stage]] = defaultdict(list)
        self.readers: dict[Buffer, list[Stage]] = defaultdict(list)
        self.positions = {stage: position for position, stage in enumerate(stages)}
        self.last_read: dict[Buffer, int] = {}
        for position, stage in enumerate(stages):
            for buffer in stage.writes:
                self.writers[buffer].append(stage)
            for buffer in stage.reads:
                self.readers[buffer].append(stage)
                self.last_read[buffer] = position
        live = self.live_bytes([(stage, False) for stage in stages])
        self.peak = max(live)
        self.turn = live.index(self.peak)
        self.early = {buffer for stage in stages[: self.turn] for buffer in stage.writes}

    def is_counted(self, buffer: Buffer) -> bool:
        """A gradient that only updates the caller's weights will be used up as it is made."""
        return any(b not in self.external for stage in self.readers[buffer] for b in stage.writes)

    def live_bytes(self, order: Sequence[tuple[Stage, bool]]) -> list[int]:
        changes, live = [0] * (len(order) + 1), set[Buffer]()
        for position in reversed(range(len(order))):
            stage, _ = order[position]
            for buffer in stage.writes:
                if buffer in live:
                    live.remove(buffer)
                    changes[position] += buffer.nbytes
            for buffer in stage.reads:
                if buffer not in live and buffer not in self.external and self.is_counted(buffer):
                    live.add(buffer)
                    changes[position + 1] -= buffer.nbytes
        return list(itertools.accumulate(changes))

    def cost(self, stage: Stage) -> float:
        """In bytes moved. What a private stage prepares will mostly stay in the cache."""
        moved = [b for b in (*stage.reads, *stage.writes) if not self.is_prepared(b)]
        return sum(buffer.nbytes for buffer in moved) + stage.flops / _FLOPS_PER_BYTE

    def is_prepared(self, buffer: Buffer) -> bool:
        return any(stage.private for stage in self.writers.get(buffer, ()))

    def can_remake(self, buffer: Buffer) -> bool:
        writers = self.writers.get(buffer, ())
        if buffer in self.external or len(writers) != 1 or len(writers[0].writes) != 1:
            return False
        if any(len(self.writers.get(source, ())) > 1 for source in writers[0].reads):
            return False  # That may have been written again since.
        return writers[0].can_repeat and (writers[0].private or buffer.nbytes > _SMALL_BYTES)

    def candidates(self) -> list[Buffer]:
        def cost_per_byte(buffer: Buffer) -> float:
            return sum(map(self.cost, self.recipe(buffer, {buffer}, set()))) / buffer.nbytes

        waiting = [
            b for b in self.writers if b in self.early and self.last_read.get(b, 0) > self.turn
        ]
        return sorted(filter(self.can_remake, waiting), key=cost_per_byte)

    def recipe(self, buffer: Buffer, dropped: set[Buffer], remade: set[Buffer]) -> list[Stage]:
        """The stages that bring `buffer` back, in order. Adds what they write to `remade`."""
        found, unvisited = [], [buffer]
        while unvisited:
            needed = unvisited.pop()
            is_gone = needed in dropped or self.last_read[needed] <= self.turn
            if is_gone and needed not in remade and self.can_remake(needed):
                remade.add(needed)
                found += self.writers[needed]
                unvisited += found[-1].reads
        return sorted(found, key=self.positions.__getitem__)

    def order(self, dropped: set[Buffer]) -> Iterator[tuple[Stage, bool]]:
        """The stages, with those that are run a second time marked."""
        remade: set[Buffer] = set()
        for position, stage in enumerate(self.stages):
            for buffer in stage.reads if position > self.turn else ():
                if buffer in dropped:
                    yield from ((again, True) for again in self.recipe(buffer, dropped, remade))
            yield stage, False


def _with_new_buffers(order: Iterator[tuple[Stage, bool]]) -> Iterator[Stage]:
    renamed: dict[Buffer, Buffer] = {}
    for stage, is_copy in order:
        if is_copy:
            renamed.update({old: Buffer(old.size, old.dtype) for old in stage.writes})
        if is_copy or not renamed.keys().isdisjoint(stage.reads):
            stage = stage.renamed(renamed)  # noqa: PLW2901
            # A private stage stays with its readers, however early its operands are ready.
            stage.private |= is_copy
        yield stage
