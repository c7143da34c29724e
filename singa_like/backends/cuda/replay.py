"""Runs a plan as one CUDA graph.

A graph holds its addresses. Those of weights stay put, but a batch or a loss may lie somewhere new
on each step. So a plan's first runs are watched, and an operand that moves is given a fixed place,
which it is copied to or from.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from singa_like.backends.cuda.array import GpuArray
from singa_like.backends.cuda.gpu import Gpu

Enqueue: TypeAlias = Callable[[Sequence[int], int], None]

_FEWEST_LAUNCHES = 3
_SHORTEST_WATCH, _LONGEST_WATCH = 3, 96
_RUNS_OF_A_GOOD_GRAPH = 256
# Copies may move this many bytes, and this share of what the plan's kernels move.
_FREE_BYTES, _SHARE_OF_TRAFFIC = 1 << 20, 1 / 32


class Replay:
    def __init__(
        self, gpu: Gpu, addresses: Sequence[int], sizes: dict[int, int], enqueue: Enqueue
    ) -> None:
        """`sizes` are the bytes of the operands that move."""
        self._places = {number: gpu.allocate(nbytes) for number, nbytes in sizes.items()}
        self.addresses = list(addresses)
        for number, place in self._places.items():
            self.addresses[number] = place.ptr
        self._fixed = operator.itemgetter(*(n for n in range(len(addresses)) if n not in sizes))
        self._expected = self._fixed(addresses)
        self.launch = gpu.capture(self, functools.partial(enqueue, self.addresses))
        self.runs = 0

    def fits(self, addresses: Sequence[int], operands: Sequence[Any]) -> bool:
        are_on_gpu = all(type(operands[number]) is GpuArray for number in self._places)
        return are_on_gpu and self._fixed(addresses) == self._expected

    def copy_in(self, gpu: Gpu, operands: Sequence[Any], first_output: int) -> None:
        for number, place in self._places.items():
            if number < first_output:
                gpu.copy(place.ptr, operands[number].address, operands[number].nbytes)

    def copy_out(self, gpu: Gpu, operands: Sequence[Any], first_output: int) -> None:
        for number, place in self._places.items():
            if number >= first_output:
                gpu.copy(operands[number].address, place.ptr, operands[number].nbytes)


class Replayer:
    def __init__(self, launches: int, traffic: int) -> None:
        self._launches, self._most_bytes = launches, _FREE_BYTES + traffic * _SHARE_OF_TRAFFIC
        self._is_wanted = launches >= _FEWEST_LAUNCHES
        self._replay: Replay | None = None
        self._watch = _SHORTEST_WATCH
        self._watched: list[Sequence[int]] = []

    def choose(
        self, gpu: Gpu, addresses: Sequence[int], operands: Sequence[Any], enqueue: Enqueue
    ) -> Replay | None:
        """The graph for a run with these operands, or None if it is to launch each kernel."""
        if not self._is_wanted:
            return None
        if self._replay is not None and not self._replay.fits(addresses, operands):
            # A longer watch sees rarer moves, and bounds the time that capturing can waste.
            was_good = self._replay.runs >= _RUNS_OF_A_GOOD_GRAPH
            self._watch = _SHORTEST_WATCH if was_good else min(2 * self._watch, _LONGEST_WATCH)
            self._replay = None
        if self._replay is None:
            self._watched = [*self._watched[1 - self._watch :], addresses]
            if len(self._watched) == self._watch:
                self._replay = self._capture(gpu, operands, enqueue)
        if self._replay is not None:
            self._replay.runs += 1
        return self._replay

    def _capture(self, gpu: Gpu, operands: Sequence[Any], enqueue: Enqueue) -> Replay | None:
        places = enumerate(zip(*self._watched, strict=True))
        moving = {n: operands[n] for n, seen in places if seen.count(seen[0]) < len(seen)}
        if any(type(operand) is not GpuArray for operand in moving.values()):
            return None
        sizes = {number: operand.nbytes for number, operand in moving.items()}
        if sum(sizes.values()) > self._most_bytes or len(sizes) >= self._launches:
            return None
        addresses, self._watched = self._watched[-1], []
        try:
            gpu.dispose_of_retired()
            return Replay(gpu, addresses, sizes, enqueue)
        except MemoryError:
            return None
        except Exception as error:
            # Capturing runs nothing, so the step is none the worse.
            self._is_wanted = False
            warnings.warn(f"a step will run without a CUDA graph: {error}", stacklevel=1)
            return None
