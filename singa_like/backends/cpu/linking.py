"""Gives every buffer an address and every stage its machine code, and so makes the plan."""

from collections.abc import Mapping, Sequence

from singa_like.backends.cpu.grouping import Kernel
from singa_like.backends.cpu.jit import Function, Jit
from singa_like.backends.cpu.plan import HostStep, KernelReport, Plan, StageReport, View
from singa_like.backends.cpu.schedule import Scheduled
from singa_like.backends.cpu.segment import Address, Segment, can_overwrite
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.memory import plan_arena
from singa_like.compiler.stages import Guard, HostCall, Placement, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import Array

ARENA = 0


def link(
    steps: Sequence[Kernel | Stage],
    lowered: Lowering,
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

    functions: dict[int, Function] = {}

    def function(member: Scheduled) -> Function:
        if id(member.code) not in functions:
            functions[id(member.code)] = jit.function(member.code, shapes_vary=shapes_vary)
        return functions[id(member.code)]

    program: list[Array | HostStep] = []
    reports: list[StageReport] = []
    kernels: list[KernelReport] = []
    scratch = {1: 0}
    segment = Segment(addresses)
    for step in steps:
        if isinstance(step, Kernel):
            needed = segment.add_kernel(step, function, len(reports))
            scratch[step.tasks] = max(needed, scratch.get(step.tasks, 0))
            reports += [
                StageReport(len(kernels), m.stage.name, m.stage.flops) for m in step.members
            ]
            kernels.append(KernelReport(step.tasks, step.memory_bytes))
        elif isinstance(step, Guard):
            segment.add_check(step.number, step.reads[0])
        else:
            assert isinstance(step, HostCall)
            program += [segment.words()] if segment else []
            program.append(
                HostStep(step.op, step.attrs, [*map(view, step.operands)], view(step.result))
            )
            segment = Segment(addresses)
    program.append(segment.words())

    first_output = ARENA + 1 + len(lowered.inputs)
    return Plan(
        steps=program,
        allocations=[view(owners[overwrites.get(b, b)]) for b in owners][len(lowered.inputs) :],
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
        libraries=[function.library for function in functions.values()],
    )


def _place_in_arena(steps: Sequence[Kernel | Stage], addresses: dict[Buffer, Address]) -> int:
    """Add the buffers that pass between steps to `addresses`. Returns the arena's size."""
    used: list[dict[Buffer, None]] = []
    for step in steps:
        if isinstance(step, Kernel):
            scratch = step.local.union(*(member.workspaces for member in step.members))
            buffers = [b for member in step.members for b in member.buffers if b not in scratch]
        else:
            buffers = [*step.reads, *step.writes]
        used.append(dict.fromkeys(buffers))

    def reusable(number: int, old: Buffer, new: Buffer) -> bool:
        step = steps[number]
        return isinstance(step, Kernel) and can_overwrite(step, old, new)

    sizes = {b: b.nbytes for buffers in used for b in buffers if b not in addresses}
    offsets, total = plan_arena(used, sizes, reusable)
    addresses |= {b: Address(ARENA, at) for b, at in offsets.items()}
    return total
