"""Groups stages into kernels that run block by block, passing their data through the cache.

Two stages can share a kernel when each part of one's work needs only the same part of the other's:
the same rows of a matrix, or the same images of a batch. What passes between them then needs only a
block's worth of scratch memory. A cost model decides which stages to group and how large a block
is. It looks at the machine but never at the thread count, so results do not depend on that.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.partition import Mapped, Partition, partition
from singa_like.backends.cpu.schedule import Scheduled
from singa_like.backends.cpu.target import Target
from singa_like.compiler.dag import Dag
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import ceil_div, round_up

_MEMORY_BYTES_PER_CYCLE = 6
_SHARED_CACHE_BYTES_PER_CYCLE = 10
_LAUNCH_CYCLES, _HANDOVER_CYCLES = 300, 4000
# The share of a task by which the last thread is expected to finish late.
_STRAGGLE = 0.15
_CACHE_FILL = 0.55
_MOST_STAGES = 48
_MOST_BETWEEN = 4


class Blocking(NamedTuple):
    cycles: float
    block_units: int
    task_units: int


class Context(NamedTuple):
    target: Target
    user_counts: Counter[Buffer]
    """How many stages use each buffer; the caller counts as one more."""
    overwrites: Mapping[Buffer, Buffer]


class Kernel:
    """Stages whose work is cut into `units` equal parts."""

    def __init__(self, members: Sequence[Scheduled], parts: Partition, context: Context) -> None:
        self.members, self.target = members, context.target
        self.units, self.period, self.ranges = parts
        counts = Counter(buffer for member in members for buffer in member.uses)
        finished_later = {out for member in members for out, _ in member.partials.values()}
        self.local = {b for b, n in counts.items() if n == context.user_counts[b]} - finished_later
        self.partial_bytes = sum(b.nbytes for member in members for b in member.partials)
        self.quantum = self.units // math.gcd(self.units, *(member.owners for member in members))
        self._measure(finished_later)
        self.cycles, self.block_units, self.task_units = min(self._blockings())

    @staticmethod
    def of_one(stage: Scheduled, context: Context) -> Kernel:
        return Kernel([stage], Partition(stage.units, stage.units, {stage: Mapped(1)}), context)

    @property
    def tasks(self) -> int:
        return ceil_div(self.units, self.task_units)

    def _measure(self, finished_later: Collection[Buffer]) -> None:
        """The bytes that stream through the stages, and those that every block comes back to."""
        first: dict[Buffer, int] = {}
        last: dict[Buffer, int] = {}
        nbytes: dict[Buffer, int] = {}
        self.revisited: dict[Buffer, tuple[int, int]] = {}
        for position, member in enumerate(self.members):
            for buffer, use in member.uses.items():
                first.setdefault(buffer, position)
                last[buffer], nbytes[buffer] = position, max(use.nbytes, nbytes.get(buffer, 0))
                if use.spread < self.units:
                    self.revisited[buffer] = (use.nbytes, use.spread)
        changes = [0] * (len(self.members) + 1)
        for buffer in nbytes.keys() - self.revisited.keys():
            changes[first[buffer]] += nbytes[buffer]
            changes[last[buffer] + 1] -= nbytes[buffer]
        self.streaming_peak = live = 0
        for change in changes:
            live += change
            self.streaming_peak = max(self.streaming_peak, live)
        self.local_bytes = sum(nbytes[buffer] for buffer in self.local)
        self.memory_bytes = sum(nbytes.values()) - self.local_bytes

    def _blockings(self) -> Iterator[Blocking]:
        units, cores = self.units, self.target.cores
        step = math.lcm(*(m.step // math.gcd(m.step, self.ranges[m].scale) for m in self.members))
        work = sum(member.cycles for member in self.members)
        sizes, count = {units}, cores
        while count < 2 * units and count * 2000 < work + self.memory_bytes:
            for even in (ceil_div(units, count), ceil_div(units, count + count // 2)):
                sizes.add(min(round_up(even, step), units) if 2 * even >= step else even)
            count *= 2
        for block in sizes:
            cycles = self._cycles(block)
            task_sizes = {round_up(block, self.quantum)}
            if self.partial_bytes:
                blocks = ceil_div(units, block)
                task_sizes = {block * ceil_div(blocks, n * cores) for n in (1, 2, 4)}
                task_sizes = {round_up(size, self.quantum) for size in task_sizes}
            for task in task_sizes:
                tasks = ceil_div(units, task)
                total = cycles + 3 * tasks * self.partial_bytes / _SHARED_CACHE_BYTES_PER_CYCLE
                if tasks > 1:
                    rounds = min(ceil_div(tasks, cores) * task, units) + _STRAGGLE * task
                    total = total * rounds / units + _HANDOVER_CYCLES
                yield Blocking(total + _LAUNCH_CYCLES, block, task)

    def _cycles(self, block: int) -> float:
        """The time for one thread to do it all."""
        blocks, cycles = ceil_div(self.units, block), 0.0
        for member in self.members:
            mapped = self.ranges[member]
            own = block * mapped.scale
            cycles += member.cycles * max(mapped.halo, 0) * blocks / member.units
            cycles += (
                member.cycles * round_up(own, member.step) / own + blocks * member.block_cycles
            )
        streaming = self.streaming_peak * block / self.units
        resident = [nbytes / min(spread, blocks) for nbytes, spread in self.revisited.values()]
        fetched_again = sum(resident) * blocks - sum(n for n, _ in self.revisited.values())
        spilled = 2 * self.local_bytes * self._misses(streaming + max(resident, default=0) / 2)
        # Work hides part of the wait for operands that are read in order.
        spilled += fetched_again * self._misses(streaming + sum(resident)) / 2
        spilled += streaming / 16
        cycles += spilled / _SHARED_CACHE_BYTES_PER_CYCLE
        return cycles + self.memory_bytes / _MEMORY_BYTES_PER_CYCLE

    def _misses(self, working_bytes: float) -> float:
        return min(max(working_bytes / self.target.cache_bytes - _CACHE_FILL, 0), 1)


def group(scheduled: Sequence[Scheduled | None], dag: Dag, context: Context) -> dict[int, Kernel]:
    """Merge the vertices of `dag` that are better off together. Gives each vertex's kernel."""
    kernels = {v: Kernel.of_one(s, context) for v, s in enumerate(scheduled) if s is not None}
    position = {stage: dag.rank[vertex] for vertex, stage in enumerate(scheduled)}
    tried: set[tuple[Kernel, Kernel]] = set()
    for edge in _edges(scheduled, dag):
        first, last = map(dag.find, edge)
        if first == last or (kernels[first], kernels[last]) in tried:
            continue
        tried.add((kernels[first], kernels[last]))
        # What must run between the two, such as a row's statistics, can only join with both.
        between = dag.between(first, last, _MOST_BETWEEN)
        if between is None or not kernels.keys() >= set(between):
            continue
        apart = [kernels[vertex] for vertex in (first, *between, last)]
        members = sorted((m for kernel in apart for m in kernel.members), key=position.__getitem__)
        if len(members) > _MOST_STAGES:
            continue
        if (parts := partition(members, context.user_counts, context.overwrites)) is None:
            continue
        joined = Kernel(members, parts, context)
        if joined.cycles <= sum(kernel.cycles for kernel in apart):
            for vertex in (*between, last):
                dag.merge(first, vertex)
                del kernels[vertex]
            kernels[first] = joined
    return kernels


def _edges(scheduled: Sequence[Scheduled | None], dag: Dag) -> list[tuple[int, int]]:
    """Producers and consumers: operands being prepared first, then by the bytes between them."""
    edges = []
    read_before: set[Buffer] = set()
    for vertex, consumer in enumerate(scheduled):
        if consumer is None:
            continue
        for source in dag.before[vertex]:
            if (producer := scheduled[source]) is None:
                continue
            passed = [buffer for buffer in producer.stage.writes if buffer in consumer.uses]
            # A late recomputation is there to save memory, and must not move up to its source.
            if passed and not (consumer.stage.private and read_before.issuperset(passed)):
                nbytes = sum(buffer.nbytes for buffer in passed)
                edges.append((-nbytes, not producer.stage.private, vertex, source))
        read_before.update(consumer.stage.reads)
    return [(source, vertex) for *_, vertex, source in sorted(edges)]
