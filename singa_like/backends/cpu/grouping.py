"""Groups stages into kernels that run block by block, passing their data through the cache.

Two stages can share a kernel when each part of one's work needs only the same part of the other's:
the same rows of a matrix, or the same images of a batch. What passes between them then needs only a
block's worth of scratch memory. Stages are grouped where `blocking` expects that to be quicker.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.blocking import StageWork, Traffic, Work, best_blocking
from singa_like.backends.cpu.partition import Mapped, Partition, partition
from singa_like.backends.cpu.schedule import Scheduled, Use
from singa_like.backends.cpu.target import Target
from singa_like.compiler.dag import Dag
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import ceil_div

_NEGLIGIBLE_BYTES = 4096
_MOST_STAGES = 48
_MOST_BETWEEN = 4


class Context(NamedTuple):
    target: Target
    user_counts: Counter[Buffer]
    """How many stages use each buffer; the caller counts as one more."""
    overwrites: Mapping[Buffer, Buffer]


class Kernel:
    """Stages whose work is cut into `units` equal parts."""

    def __init__(self, members: Sequence[Scheduled], parts: Partition, context: Context) -> None:
        self.members = members
        self.units, self.period, self.ranges = parts
        self.local, traffic = _traffic(members, self.units, context.user_counts)
        self.memory_bytes = traffic.memory
        stages = [
            StageWork(m.cycles, m.block_cycles, m.units, m.step, self.ranges[m]) for m in members
        ]
        quantum = self.units // math.gcd(self.units, *[member.owners for member in members])
        work = Work(self.units, quantum, tuple(stages), traffic)
        self.cycles, self.block_units, self.task_units = best_blocking(work, context.target)

    @staticmethod
    def of_one(stage: Scheduled, context: Context) -> Kernel:
        return Kernel([stage], Partition(stage.units, stage.units, {stage: Mapped(1)}), context)

    @property
    def tasks(self) -> int:
        return ceil_div(self.units, self.task_units)


def _traffic(
    members: Sequence[Scheduled], units: int, user_counts: Counter[Buffer]
) -> tuple[set[Buffer], Traffic]:
    """The buffers that nothing outside the kernel uses, and the bytes that the kernel touches."""
    uses: dict[Buffer, list[tuple[int, Use]]] = {}
    for position, member in enumerate(members):
        for buffer, use in member.uses.items():
            uses.setdefault(buffer, []).append((position, use))
    local, revisited = set(), []
    local_bytes = memory_bytes = 0
    changes = [0] * (len(members) + 1)
    for buffer, found in uses.items():
        (first, use), (last, _) = found[0], found[-1]
        nbytes, spread = use.nbytes, use.spread
        for _, other in found[1:]:
            nbytes, spread = max(nbytes, other.nbytes), min(spread, other.spread)
        if 1 < len(found) == user_counts[buffer]:
            local.add(buffer)
            local_bytes += nbytes
        else:
            memory_bytes += nbytes
        if spread >= units:
            changes[first] += nbytes
            changes[last + 1] -= nbytes
        elif nbytes > _NEGLIGIBLE_BYTES:
            revisited.append((nbytes, spread))
    peak = max(itertools.accumulate(changes))
    partials = sum([buffer.nbytes for member in members for buffer in member.partials])
    return local, Traffic(memory_bytes, local_bytes, peak, tuple(revisited), partials)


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
