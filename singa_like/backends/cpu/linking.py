"""Gives every buffer an address and every stage its machine code, and so makes the plan."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from singa_like.backends.base import KernelReport, StageReport
from singa_like.backends.cpu.grouping import Kernel
from singa_like.backends.cpu.jit import Function, Jit
from singa_like.backends.cpu.plan import Allocation, HostStep, Plan, Receive, Reference, Send, View
from singa_like.backends.cpu.schedule import Scheduled
from singa_like.backends.cpu.segment import Address, Call, Segment, can_overwrite
from singa_like.compiler.exchanges import End, Start, parts_of_blocks
from singa_like.compiler.memory import plan_arena
from singa_like.compiler.repetition import Repetition
from singa_like.compiler.stages import Guard, HostCall, Placement, Program, Stage
from singa_like.ir.kernel import Buffer

ARENA = 0


class Loop(NamedTuple):
    stage: Repetition
    kernels: Sequence[Kernel]

    def addresses(self, outside: Mapping[Buffer, Address]) -> Mapping[Buffer, Address]:
        inside = {}
        for buffer, operand in zip(self.stage.bound, self.stage.operands, strict=True):
            whole, size = outside[operand.buffer], buffer.dtype.itemsize
            start = whole.offset + operand.offset.offset * size
            inside[buffer] = Address(whole.operand, start, per_turn=operand.strides[0] * size)
        return {**outside, **inside}


PlanStep: TypeAlias = Kernel | Loop | Stage


def link(
    steps: Sequence[PlanStep],
    lowered: Program,
    overwrites: Mapping[Buffer, Buffer],
    jit: Jit,
    *,
    shapes_vary: bool,
) -> Plan:
    owners: dict[Buffer, Placement] = {}
    for placement in (*lowered.inputs, *lowered.outputs):
        owners.setdefault(placement.buffer, placement)
    addresses = {buffer: Address(number) for number, buffer in enumerate(owners, ARENA + 1)}
    arena_bytes = _place_in_arena(steps, addresses)

    def view(placement: Placement) -> View:
        operand, offset, *_ = addresses[placement.buffer]
        dtype = placement.buffer.dtype
        strides = tuple(stride * dtype.itemsize for stride in placement.strides)
        return View(operand, placement.shape, dtype, offset, strides)

    def allocation(buffer: Buffer) -> Allocation:
        _, shape, dtype, _, strides = view(owners[overwrites.get(buffer, buffer)])
        return Allocation(buffer.nbytes, shape, dtype, strides)

    functions: list[Function] = []
    calls: dict[int, Call] = {}

    def call(member: Scheduled) -> Call:
        if id(member.code) not in calls:
            function, arguments = jit.function(member.code, shapes_vary=shapes_vary)
            calls[id(member.code)] = Call(len(functions), arguments)
            functions.append(function)
        return calls[id(member.code)]

    program: list[array[int] | HostStep] = []
    reports: list[StageReport] = []
    kernels: list[KernelReport] = []
    scratch = {1: 0}

    def add(kernel: Kernel, segment: Segment, turns: int = 1) -> None:
        needed = segment.add_kernel(kernel, call, len(reports))
        scratch[kernel.tasks] = max(needed, scratch.get(kernel.tasks, 0))
        for member in kernel.members:
            reports.append(StageReport(len(kernels), member.stage.name, turns * member.stage.flops))
        kernels.append(KernelReport(kernel.tasks, turns * kernel.memory_bytes))

    segment = Segment(addresses)
    for step in steps:
        if isinstance(step, Kernel):
            add(step, segment)
        elif isinstance(step, Loop):
            body = Segment(step.addresses(addresses))
            for kernel in step.kernels:
                add(kernel, body, step.stage.turns)
            segment.add_loop(step.stage.turns, body)
        elif isinstance(step, Guard):
            segment.add_check(step.number, step.reads[0])
        else:
            program += [segment.words()] if segment else []
            program.append(_host_step(step, view))
            segment = Segment(addresses)
    program.append(segment.words())

    first_output = ARENA + 1 + len(lowered.inputs)
    return Plan(
        steps=program,
        allocations=[*map(allocation, list(owners)[len(lowered.inputs) :])],
        overwritable={
            addresses[new].operand - first_output: addresses[old].operand - ARENA - 1
            for new, old in overwrites.items()
        },
        outputs=[
            addresses[output.buffer].operand if owners[output.buffer] == output else view(output)
            for output in lowered.outputs
        ],
        arena_bytes=arena_bytes,
        scratch=[(nbytes, tasks) for tasks, nbytes in scratch.items()],
        stages=reports,
        kernels=kernels,
        functions=functions,
        entry_points=array("Q", [function.address for function in functions]),
    )


def _host_step(stage: Stage, view: Callable[[Placement], View]) -> HostStep:
    if isinstance(stage, Start):
        return Send(stage.transfer, view(Placement(stage.block, (stage.block.size,), (1,))))
    if isinstance(stage, End):
        return Receive()
    assert isinstance(stage, HostCall)
    return Reference(stage.op, stage.attrs, [*map(view, stage.operands)], view(stage.result))


def _place_in_arena(steps: Sequence[PlanStep], addresses: dict[Buffer, Address]) -> int:
    """Add the buffers that pass between steps to `addresses`. Returns the arena's size."""
    used = [dict.fromkeys(_buffers_in_memory(step)) for step in steps]

    def reusable(number: int, old: Buffer, new: Buffer) -> bool:
        step = steps[number]
        return isinstance(step, Kernel) and can_overwrite(step, old, new)

    sizes = {b: b.nbytes for buffers in used for b in buffers if b not in addresses}
    offsets, total = plan_arena(used, sizes, reusable, parts_of_blocks(steps))
    addresses |= {b: Address(ARENA, at) for b, at in offsets.items()}
    return total


def _buffers_in_memory(step: PlanStep) -> list[Buffer]:
    if isinstance(step, Kernel):
        scratch = step.local.union(*(member.workspaces for member in step.members))
        return [b for member in step.members for b in member.buffers if b not in scratch]
    if isinstance(step, Loop):
        inner = [buffer for kernel in step.kernels for buffer in _buffers_in_memory(kernel)]
        return [*step.stage.reads, *(b for b in inner if b not in step.stage.bound)]
    return [*step.reads, *step.writes]
