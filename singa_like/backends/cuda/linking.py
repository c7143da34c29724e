"""Gives every buffer an address and every step its launches, and so makes the plan."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from singa_like.backends.base import KernelReport, StageReport
from singa_like.backends.cuda.array import Span
from singa_like.backends.cuda.kernels import Kernel, Kernels
from singa_like.backends.cuda.plan import (
    ALIGNMENT,
    ARENA,
    FIRST_INPUT,
    NUMBER,
    Launch,
    Layout,
    Plan,
    Word,
)
from singa_like.backends.cuda.steps import Generated, Library, Loop, PlanStep
from singa_like.backends.variants import Pattern, arguments, generalise
from singa_like.compiler.exchanges import End, Start, parts_of_blocks
from singa_like.compiler.memory import plan_arena
from singa_like.compiler.stages import Guard, NestStage, Placement, Program, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import round_up
from singa_like.ops.exchange import Finish


def link(
    steps: Sequence[PlanStep],
    lowered: Program,
    overwrites: Mapping[Buffer, Buffer],
    kernels: Kernels,
    *,
    shapes_vary: bool,
) -> Plan:
    owners: dict[Buffer, Placement] = {}
    for placement in (*lowered.inputs, *lowered.outputs):
        owners.setdefault(placement.buffer, placement)
    addresses = {buffer: (number, 0) for number, buffer in enumerate(owners, FIRST_INPUT)}
    arena_bytes = _place_in_arena(steps, addresses)

    linker, guards = _Linker(kernels, shapes_vary), [s for s in steps if isinstance(s, Guard)]
    end = steps.index(guards[0]) if guards else 0
    checking = list(linker.launches(steps[:end], addresses))
    launches = list(linker.launches(steps[end + len(guards) :], addresses))
    kernels.load(linker.kernels)

    first_output = FIRST_INPUT + len(lowered.inputs)
    return Plan(
        checking=checking,
        faults={
            guard.number: addresses[guard.reads[0]]
            for guard in sorted(guards, key=lambda g: g.number)
        },
        launches=launches,
        allocations=[
            _layout(owners[overwrites.get(b, b)]) for b in list(owners)[len(lowered.inputs) :]
        ],
        overwritable={
            addresses[new][0] - first_output: addresses[old][0] - FIRST_INPUT
            for new, old in overwrites.items()
        },
        outputs=[
            (
                addresses[output.buffer][0],
                None if owners[output.buffer] == output else _layout(output),
            )
            for output in lowered.outputs
        ],
        arena_bytes=arena_bytes,
        stages=linker.stage_reports,
        kernels=linker.kernel_reports,
        has_transfers=any(isinstance(step, Start) for step in steps),
    )


class _Linker:
    def __init__(self, kernels: Kernels, shapes_vary: bool) -> None:
        self._store, self._shapes_vary = kernels, shapes_vary
        self._in_flight: dict[Buffer, Finish] = {}
        self.kernels: list[Kernel] = []
        self.stage_reports: list[StageReport] = []
        self.kernel_reports: list[KernelReport] = []

    def launches(
        self, steps: Sequence[PlanStep], addresses: Mapping[Buffer, Word], turns: int = 1
    ) -> Iterator[Launch]:
        for step in steps:
            if isinstance(step, Loop):
                yield from self._loop(step, addresses, turns)
            elif isinstance(step, Library):
                words = [_within(addresses, operand) for operand in step.stage.operands]
                report = self._report([step.stage], turns)
                yield Launch(step.routine.start, [*words, addresses[step.workspace]], report)
            elif isinstance(step, Generated):
                yield self._generated(step, addresses, self._report(step.stages, turns))
            elif isinstance(step, Start):
                send = functools.partial(_send, self._in_flight, step)
                yield Launch(send, [addresses[step.block]], self._report([step], turns))
            elif isinstance(step, End):
                receive = functools.partial(_receive, self._in_flight, step)
                yield Launch(receive, [], self._report([step], turns))

    def _generated(self, step: Generated, addresses: Mapping[Buffer, Word], report: int) -> Launch:
        first, *others = step.parts
        starts = list(itertools.accumulate((code.grid[0] for code in step.parts), initial=0))
        if others:
            pattern: Pattern = tuple(first.sizes)
            for code in others:
                pattern = generalise(pattern, code.sizes)
            kernel = self._store.with_pattern(
                first.template._replace(parts=len(step.parts)), pattern
            )
            numbers = [
                [*(arguments(pattern, code.sizes) or ()), start]
                for code, start in zip(step.parts, starts, strict=False)
            ]
        else:
            kernel, own = self._store.choose(
                first.template, first.sizes, shapes_vary=self._shapes_vary
            )
            numbers = [own]
        words: list[Word] = []
        for code, own in zip(step.parts, numbers, strict=True):
            words += [*(addresses[buffer] for buffer in code.buffers), *((NUMBER, n) for n in own)]
        self.kernels.append(kernel)
        return Launch(functools.partial(kernel.launch, (starts[-1], first.grid[1])), words, report)

    def _loop(self, loop: Loop, addresses: Mapping[Buffer, Word], turns: int) -> Iterator[Launch]:
        """The body is linked once, with each bound buffer as an operand of its own."""
        stage = loop.stage
        stand_ins = {buffer: (-1 - n, 0) for n, buffer in enumerate(stage.bound)}
        body = list(self.launches(loop.steps, {**addresses, **stand_ins}, turns * stage.turns))
        for turn in range(stage.turns):
            starts = [
                _within(addresses, p._replace(offset=p.offset + turn * p.strides[0]))
                for p in stage.operands
            ]
            for launch in body:
                words = [
                    (n, at) if n >= 0 else (starts[-1 - n][0], starts[-1 - n][1] + at)
                    for n, at in launch.words
                ]
                yield launch._replace(words=words)

    def _report(self, stages: Sequence[Stage], turns: int) -> int:
        names = "+".join(dict.fromkeys(stage.name for stage in stages))
        buffers = {buffer for stage in stages for buffer in (*stage.reads, *stage.writes)}
        number, flops = len(self.kernel_reports), sum(stage.flops for stage in stages)
        self.stage_reports.append(StageReport(number, names, turns * flops))
        self.kernel_reports.append(KernelReport(1, turns * sum(b.nbytes for b in buffers)))
        return number


def _send(in_flight: dict[Buffer, Finish], stage: Start, addresses: list[int], stream: int) -> None:
    block = stage.block
    in_flight[block] = stage.transfer.start(Span(addresses[0], block.size, block.dtype, stream))


def _receive(in_flight: dict[Buffer, Finish], stage: End, *_: object) -> None:
    in_flight.pop(stage.reads[0])()


def _within(addresses: Mapping[Buffer, Word], placement: Placement) -> Word:
    operand, start = addresses[placement.buffer]
    return operand, start + placement.offset.offset * placement.buffer.dtype.itemsize


def _layout(placement: Placement) -> Layout:
    dtype = placement.buffer.dtype
    return Layout(placement.shape, dtype, tuple(n * dtype.itemsize for n in placement.strides))


def _place_in_arena(steps: Sequence[PlanStep], addresses: dict[Buffer, Word]) -> int:
    """Add the buffers that pass between steps to `addresses`. Returns the arena's size."""
    used = [dict.fromkeys(_buffers(step)) for step in steps]

    def reusable(number: int, old: Buffer, new: Buffer) -> bool:
        step = steps[number]
        stage, *others = step.stages if isinstance(step, Generated) else [None]
        return isinstance(stage, NestStage) and not others and stage.can_overwrite(old, new)

    sizes = {b: round_up(b.nbytes, ALIGNMENT) for each in used for b in each if b not in addresses}
    offsets, total = plan_arena(used, sizes, reusable, parts_of_blocks(steps))
    addresses |= {buffer: (ARENA, offset) for buffer, offset in offsets.items()}
    return total


def _buffers(step: PlanStep) -> list[Buffer]:
    if isinstance(step, Generated):
        return [buffer for code in step.parts for buffer in code.buffers]
    if isinstance(step, Library):
        return [*step.stage.reads, *step.stage.writes, step.workspace]
    if isinstance(step, Loop):
        inner = [buffer for each in step.steps for buffer in _buffers(each)]
        return [*step.stage.reads, *(buffer for buffer in inner if buffer not in step.stage.bound)]
    return [*step.reads, *step.writes]
