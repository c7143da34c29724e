"""Shares a nest's loops among threads.

The `outer` loops are cut into units, and each unit goes to a team of threads, which take the turns
of the `inner` loops in rotation. No choice depends on the GPU at hand, so all give the same sums.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from singa_like.ir.index import AXIS, Index
from singa_like.ir.kernel import Buffer, Nest, axes_used, stride_along
from singa_like.ir.types import ceil_div

Alignment: TypeAlias = Callable[[Buffer], int]
"""What a buffer's address is a multiple of."""

PACK_BYTES = 16
_WARP, _BLOCK, _LARGEST_BLOCK = 32, 256, 1024
# About what a large GPU keeps in flight.
_ENOUGH_THREADS = 1 << 18
# One thread takes a reduction of up to this length alone.
_SHORT_REDUCTION = 32
_FEWEST_TURNS_OF_A_SPLIT, _MOST_SPLITS = 8, 1024
_LONG_BODY = 96


class Team(NamedTuple):
    size: int = 1
    is_adjacent: bool = True
    """Whether its threads are neighbours. If not, neighbours work on adjacent units."""
    splits: int = 1
    """How many teams, in different blocks, share each unit."""

    @property
    def threads(self) -> int:
        return max(self.size, _BLOCK)

    @property
    def in_block(self) -> int:
        return self.threads // self.size


class Loops(NamedTuple):
    """Along `vector`, which is last in `outer` or `inner`, a thread takes `lanes` turns at once."""

    nest: Nest
    outer: tuple[int, ...]
    inner: tuple[int, ...]
    vector: int | None
    lanes: int
    alignment: Alignment

    def counts(self, axes: Iterable[int]) -> dict[int, int]:
        extents = self.nest.extents
        return {a: ceil_div(extents[a], self.lanes if a == self.vector else 1) for a in axes}

    @property
    def units(self) -> int:
        return math.prod(self.counts(self.outer).values())

    @property
    def turns(self) -> int:
        return math.prod(self.counts(self.inner).values())

    def is_packed(self, buffer: Buffer, index: Index, guard: int | None) -> bool:
        """Whether one aligned access serves all the lanes."""
        return self.vector is not None and _Accesses(self.nest, self.alignment).packs(
            _Access(buffer, index, guard), self.vector, self.lanes
        )


class _Access(NamedTuple):
    buffer: Buffer
    index: Index  # type: ignore[assignment]
    guard: int | None


class _Accesses:
    def __init__(self, nest: Nest, alignment: Alignment) -> None:
        self.nest, self.alignment, self.used = nest, alignment, axes_used(nest.body)

    def adjacent_along(self, axis: int) -> Mapping[_Access, int]:
        """Those whose elements are adjacent along that loop, with the bytes that they reach."""
        found = [
            _Access(step.detail, step.index, step.args[0] if step.args else None)
            for step in self.nest.body
            if step.op == "load" and step.index is not None
        ]
        found += [_Access(store.buffer, store.index, store.guard) for store in self.nest.stores]
        return {a: self._bytes(a) for a in found if stride_along(a.index, axis, self.used) == 1}

    def packs(self, access: _Access, axis: int, lanes: int) -> bool:
        buffer, index, guard = access
        if stride_along(index, axis, self.used) != 1 or (
            guard is not None and axis in self.used[guard]
        ):
            return False
        index, nbytes = index.loosened(), min(lanes * buffer.dtype.itemsize, PACK_BYTES)
        steps = [weight for atom, weight in index.terms if (atom.kind, atom.of) != (AXIS, axis)]
        alignment = math.gcd(index.offset, *steps) * buffer.dtype.itemsize
        return math.gcd(alignment, self.alignment(buffer)) % nbytes == 0

    def fastest(self, axes: Sequence[int]) -> int | None:
        return max(reversed(axes), key=lambda a: sum(self.adjacent_along(a).values()), default=None)

    def lanes(self, axis: int) -> int:
        """As many as make 16 bytes of the narrowest large operand, if most can be packed."""
        accesses, extent = self.adjacent_along(axis), self.nest.extents[axis]
        large = [a.buffer for a, n in accesses.items() if 8 * n >= max(accesses.values())]
        lanes = PACK_BYTES // min((buffer.dtype.itemsize for buffer in large), default=PACK_BYTES)
        lanes = min(lanes, 4 if len(self.nest.body) > _LONG_BODY else 8)
        while lanes > 1:
            packed = sum(n for access, n in accesses.items() if self.packs(access, axis, lanes))
            wastes_little = (
                extent % lanes == 0 or extent >= 16 * lanes or len(self.nest.extents) == 1
            )
            if 2 * packed >= sum(accesses.values()) and wastes_little:
                break
            lanes //= 2
        return lanes

    def _bytes(self, access: _Access) -> int:
        moving = (
            extent
            for axis, extent in enumerate(self.nest.extents)
            if stride_along(access.index, axis, self.used) != 0
        )
        return min(math.prod(moving), access.buffer.size) * access.buffer.dtype.itemsize


def schedule(nest: Nest, alignment: Alignment) -> tuple[Loops, Team]:
    """For a nest that has a kernel to itself."""
    every = range(len(nest.extents))
    kept = [axis for axis in every if axis not in nest.reduced]
    is_short = math.prod(nest.extents[axis] for axis in nest.reduced) <= _SHORT_REDUCTION
    loops = _loops(nest, kept, alignment, kept if is_short and kept else every)
    if is_short:
        return loops, Team()
    units, turns = loops.units, loops.turns
    wanted = _power_of_two(ceil_div(_ENOUGH_THREADS, units))
    if loops.vector in nest.reduced:
        size = max(wanted, _WARP, _power_of_two(ceil_div(turns, 8)))
        team = Team(min(size, _power_of_two(turns), _LARGEST_BLOCK if units > 1 else _BLOCK))
    else:
        most = _BLOCK // min(_power_of_two(units), _WARP)
        team = Team(min(wanted, most, _power_of_two(ceil_div(turns, 4))), is_adjacent=False)
    splits = min(wanted // team.size, turns // (team.size * _FEWEST_TURNS_OF_A_SPLIT), _MOST_SPLITS)
    # A second kernel costs about as much as a few dozen turns.
    return loops, team._replace(splits=splits) if splits >= 4 else team


def schedule_by_rows(nest: Nest, row_axes: int, alignment: Alignment) -> Loops:
    """For a nest that shares a kernel, in which each turn of its leading loops is a unit."""
    return _loops(nest, range(row_axes), alignment, range(row_axes, len(nest.extents)))


def _loops(nest: Nest, outer: Sequence[int], alignment: Alignment, vectors: Sequence[int]) -> Loops:
    accesses = _Accesses(nest, alignment)
    vector = accesses.fastest(vectors)
    order = sorted(range(len(nest.extents)), key=lambda axis: axis == vector)
    return Loops(
        nest,
        tuple(axis for axis in order if axis in outer),
        tuple(axis for axis in order if axis not in outer),
        vector,
        1 if vector is None else accesses.lanes(vector),
        alignment,
    )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
