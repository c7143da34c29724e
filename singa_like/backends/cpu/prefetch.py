"""Hides memory behind arithmetic: a busy stage fetches what the stages after it will touch.

A kernel's stages take turns on a block, so the memory system would idle during a matrix product and
the arithmetic units during the pass that follows. Each stage is therefore given address ranges,
and moves through them by a few bytes for each step of its own work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from singa_like.backends.cpu.builder import Builder, Value, Variable
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import ceil_div

if TYPE_CHECKING:
    from singa_like.backends.cpu.grouping import Kernel

CACHE_LINE = 64
CYCLES_PER_STEP = 12
# How much faster than the kernel's average a stage may fetch, so as to be done in time.
_HURRY = 1.5


class Range(NamedTuple):
    """Bytes of `buffer`, counted from where the present block's share of it starts."""

    buffer: Buffer
    start: int
    nbytes: int


def plan_ranges(kernel: Kernel, per_turn: Callable[[Buffer], int]) -> list[tuple[int, list[Range]]]:
    """For each stage, the bytes to advance by in a step, and the ranges to go through.

    In a loop, where buffers move by `per_turn`, a thread's next block is its own of the next turn.
    """
    members, share = kernel.members, kernel.block_units / kernel.units
    first_user: dict[Buffer, int] = {}
    for position, member in enumerate(members):
        for buffer, use in member.uses.items():
            streams = (
                use.slices > 1 and use.spread >= kernel.units and 2 * use.nbytes > buffer.nbytes
            )
            if streams and buffer not in kernel.local:
                first_user.setdefault(buffer, position)
    steps = [member.prefetch_steps * share for member in members]
    ranges: list[list[Range]] = [[] for _ in members]
    if share < 1 and any(steps):
        wanted = sum(buffer.nbytes for buffer in first_user) * share
        room = [int(count * min(_HURRY * wanted / sum(steps), CACHE_LINE)) for count in steps]
        for buffer, user in first_user.items():
            left = block_bytes = int(buffer.nbytes * share)
            # Backwards from the user, and then round to the block before.
            for position in range(user - 1, user - 1 - len(members), -1):
                if taken := min(left, room[position]):
                    room[position] -= taken
                    left -= taken
                    onward = (per_turn(buffer) or block_bytes) if position < 0 else 0
                    start = block_bytes - left - taken + onward
                    ranges[position].append(Range(buffer, start, taken))
    return [
        (ceil_div(sum(each.nbytes for each in found), max(int(count), 1)), found)
        for found, count in zip(ranges, steps, strict=True)
    ]


class Prefetcher:
    """Emits the walk through a stage's `struct hint`s, which native/runner.h describes."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._hint = Variable(b, b.hints)
        self._next, self._end, self._stride = (Variable(b, word) for word in self._words(b.hints))

    def step(self) -> None:
        b, address = self._b, self._next.get()
        b.prefetch(b.convert("inttoptr", address, "ptr"), level=2)
        self._next.set(address + self._stride.get())

    def turn_to_next_range(self) -> None:
        """If this one is done. Call it often enough that `step` does not overshoot by much."""
        b = self._b
        with b.when(b.compare("icmp uge", self._next.get(), self._end.get())):
            hint = b.address(self._hint.get(), "i64", 3)
            self._hint.set(hint)
            for variable, word in zip(
                (self._next, self._end, self._stride), self._words(hint), strict=True
            ):
                variable.set(word)

    def _words(self, hint: Value) -> list[Value]:
        return [self._b.load(self._b.address(hint, "i64", n), "i64") for n in range(3)]
