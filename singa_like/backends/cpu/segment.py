"""Writes kernels and checks as the words that native/runner.h describes."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.grouping import Kernel
from singa_like.backends.cpu.prefetch import plan_ranges
from singa_like.backends.cpu.schedule import Scheduled
from singa_like.compiler.memory import plan_arena
from singa_like.compiler.stages import NestStage
from singa_like.ir.kernel import Buffer

SCRATCH = -1
_KERNEL, _LOOP = -1, -2


class Address(NamedTuple):
    operand: int
    offset: int = 0
    per_unit: int = 0
    per_period: int = 0
    per_task: int = 0
    per_turn: int = 0


class Call(NamedTuple):
    function: int
    """Its number among the plan's."""
    arguments: Sequence[int]


class Segment:
    def __init__(self, addresses: Mapping[Buffer, Address]) -> None:
        self._addresses = addresses
        self._words = [0]

    def __bool__(self) -> bool:
        return self._words[0] > 0

    def words(self) -> "array[int]":
        return array("q", self._words)

    def add_check(self, number: int, fault: Buffer) -> None:
        self._add([number, 0, 0, 0, 0, 0, 0, *self._addresses[fault]])

    def add_loop(self, turns: int, body: "Segment") -> None:
        self._add([_LOOP, turns, 0, 0, 0, 0, 0, *body._words])

    def add_kernel(
        self, kernel: Kernel, call: Callable[[Scheduled], Call], first_timer: int
    ) -> int:
        """Returns the bytes of scratch memory that each thread needs for it."""
        scratch, scratch_bytes = _plan_scratch(kernel)
        words = [_KERNEL, kernel.units, kernel.task_units, kernel.block_units, kernel.period]
        words += [scratch_bytes, len(kernel.members)]
        planned = plan_ranges(kernel, lambda buffer: self._addresses[buffer].per_turn)
        prefetches = zip(kernel.members, planned, strict=True)
        for timer, (member, (stride, ranges)) in enumerate(prefetches, first_timer):
            function, arguments = call(member)
            words += [function, *kernel.ranges[member], len(arguments), len(member.buffers)]
            words += [len(ranges), stride, timer, *arguments]
            for buffer in member.buffers:
                place = scratch.get(buffer) or self._addresses[buffer]
                if buffer in member.partials:
                    place = place._replace(per_task=buffer.nbytes // kernel.tasks)
                words += place
            for buffer, start, nbytes in ranges:
                whole, per_unit = self._addresses[buffer], buffer.nbytes // kernel.units
                words += [*whole._replace(offset=whole.offset + start, per_unit=per_unit), nbytes]
        self._add(words)
        return scratch_bytes

    def _add(self, words: list[int]) -> None:
        self._words[0] += 1
        self._words += [len(words) + 1, *words]


def can_overwrite(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    """Whether each block is done with its part of `old` when it writes the same part of `new`."""
    reading = [m for m in kernel.members if old in m.uses]
    writing = [m for m in kernel.members if new in m.uses]
    if not reading or not writing or any(out is new for out, _ in writing[0].partials.values()):
        return False
    if any(kernel.ranges[m].skip or kernel.ranges[m].halo for m in reading):
        return False
    uses = [m.uses[old] for m in reading] + [m.uses[new] for m in writing]
    if kernel.block_units < kernel.units and any(use.slices % kernel.units for use in uses):
        return False
    if reading[-1] is writing[0]:
        return _overwrites_in_place(writing[0], old, new)
    return kernel.members.index(reading[-1]) < kernel.members.index(writing[0])


def _overwrites_in_place(member: Scheduled, old: Buffer, new: Buffer) -> bool:
    return isinstance(member.stage, NestStage) and member.stage.can_overwrite(old, new)


def _plan_scratch(kernel: Kernel) -> tuple[dict[Buffer, Address], int]:
    """A local buffer holds one block. Its address slides back so that indices need no change."""
    sizes = {buffer: buffer.nbytes for member in kernel.members for buffer in member.workspaces}
    slides = dict.fromkeys(sizes, (0, 0))
    for member in kernel.members:
        mapped = kernel.ranges[member]
        for buffer in kernel.local.intersection(member.stage.writes):
            if mapped.skip or mapped.halo:
                pitch = buffer.nbytes // member.units
                sizes[buffer] = pitch * mapped.most_units(
                    kernel.block_units, kernel.task_units, kernel.period
                )
                slides[buffer] = (-pitch * mapped.scale, -pitch * mapped.skip)
            else:
                sizes[buffer] = buffer.nbytes // kernel.units * kernel.block_units
                slides[buffer] = (-buffer.nbytes // kernel.units, 0)
    offsets, total = plan_arena(
        [dict.fromkeys(member.buffers) for member in kernel.members],
        sizes,
        lambda step, old, new: _overwrites_in_place(kernel.members[step], old, new),
    )
    return {buffer: Address(SCRATCH, at, *slides[buffer]) for buffer, at in offsets.items()}, total
