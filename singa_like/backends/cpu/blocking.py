"""The cost model: how long a kernel takes, and the sizes of block and task that make that least.

It looks at the machine but never at the thread count, so results do not depend on that.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from singa_like.backends.cpu.partition import Mapped
from singa_like.backends.cpu.target import Target
from singa_like.ir.types import ceil_div, round_up

_MEMORY_BYTES_PER_CYCLE = 4
_SHARED_CACHE_BYTES_PER_CYCLE = 10
# What a core can count on having of the shared cache, in sizes of its own.
_SHARED_CACHE_RATIO = 4
_LAUNCH_CYCLES, _HANDOVER_CYCLES = 300, 4000
_SMALLEST_BLOCK_CYCLES = 4000
# The share of a task by which the last thread is expected to finish late.
_STRAGGLE = 0.15
# The share of the cache that can be used before lines start to evict each other.
_CACHE_FILL = 0.55


class StageWork(NamedTuple):
    """See `Scheduled`."""

    cycles: float
    block_cycles: float
    units: int
    step: int
    mapped: Mapped


class Traffic(NamedTuple):
    """In bytes, for the whole kernel."""

    memory: int
    local: int
    streaming_peak: int
    """The most that is alive at once, of what each block has its own share of."""
    revisited: tuple[tuple[int, int], ...]
    """What blocks come back to, each with the number of parts that it falls into."""
    partials: int
    """For one task."""


class Work(NamedTuple):
    units: int
    quantum: int
    """A task is a multiple of this many units."""
    stages: tuple[StageWork, ...]
    traffic: Traffic


class Blocking(NamedTuple):
    cycles: float
    block_units: int
    task_units: int


@functools.lru_cache(maxsize=4096)
def best_blocking(work: Work, target: Target) -> Blocking:
    return Blocking(*min(_blockings(work, target)))


def _blockings(work: Work, target: Target) -> Iterator[tuple[float, int, int]]:
    units, cores, partials = work.units, target.cores, work.traffic.partials
    compute = sum(stage.cycles for stage in work.stages)
    each_block = sum(
        s.block_cycles + s.cycles * max(s.mapped.halo, 0) / s.units for s in work.stages
    )
    stepped = [s for s in work.stages if s.mapped.scale % s.step]
    step = math.lcm(*(s.step // math.gcd(s.step, s.mapped.scale) for s in stepped))
    for block in _block_sizes(units, step, cores, compute + work.traffic.memory):
        blocks = ceil_div(units, block)
        cycles = compute + blocks * each_block + _waiting(work, block, blocks, target.cache_bytes)
        for stage in stepped:
            own = block * stage.mapped.scale
            cycles += stage.cycles * (-own % stage.step) / own
        for blocks_in_task in {ceil_div(blocks, n * cores) for n in (1, 2, 4)} if partials else [1]:
            task = round_up(block * blocks_in_task, work.quantum)
            tasks = ceil_div(units, task)
            total = cycles + 3 * tasks * partials / _SHARED_CACHE_BYTES_PER_CYCLE
            if tasks > 1:
                rounds = min(ceil_div(tasks, cores) * task, units) + _STRAGGLE * task
                total = total * rounds / units + _HANDOVER_CYCLES
            yield total + _LAUNCH_CYCLES, block, task


def _block_sizes(units: int, step: int, cores: int, cycles: float) -> set[int]:
    most = min(units, int(cycles / _SMALLEST_BLOCK_CYCLES))
    counts = {n << k for n in (cores, cores + cores // 2) for k in range(most.bit_length())}
    # Work that cannot fill every core may still be worth sharing among some.
    counts |= {min(most, cores), *(1 << k for k in range(1, cores.bit_length()))}
    sizes = {units}
    for even in {ceil_div(units, count) for count in counts if 0 < count <= 2 * most}:
        sizes.add(min(round_up(even, step), units) if 2 * even >= step else even)
    return sizes


def _waiting(work: Work, block: int, blocks: int, cache_bytes: int) -> float:
    """The cycles spent on memory and the shared cache."""
    traffic = work.traffic
    streaming = traffic.streaming_peak * block / work.units
    resident = largest = fetched_again = 0.0
    for nbytes, spread in traffic.revisited:
        part = nbytes / (spread if spread < blocks else blocks)
        resident += part
        fetched_again += part * blocks - nbytes
        largest = part if part > largest else largest
    spilled = 2 * traffic.local * _misses((streaming + largest / 2) / cache_bytes)
    # Work hides part of the wait for operands that are read in order.
    spilled += fetched_again * _misses((streaming + resident) / cache_bytes) / 2
    # Other things being equal, the less scratch memory the better.
    spilled += streaming / 16
    far = 2 * traffic.local * _misses(streaming / _SHARED_CACHE_RATIO / cache_bytes)
    return (
        spilled / _SHARED_CACHE_BYTES_PER_CYCLE + (traffic.memory + far) / _MEMORY_BYTES_PER_CYCLE
    )


def _misses(caches: float) -> float:
    """The share of accesses that miss, for a working set of so many times the cache's size."""
    return 0 if caches <= _CACHE_FILL else min(caches - _CACHE_FILL, 1)
