"""Turns stages into kernels and library calls, and puts them in order."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from singa_like.backends.cuda.calls import LibraryCall, Matmul, Prepare, Routine
from singa_like.backends.cuda.emitter import emit
from singa_like.backends.cuda.grouping import Group, merge_rows, with_split_reductions
from singa_like.backends.cuda.scatter import SortedScatter, with_sorted_scatters
from singa_like.backends.cuda.schedule import PACK_BYTES, Alignment
from singa_like.backends.cuda.sorting import MergePass
from singa_like.backends.cuda.source import Code
from singa_like.compiler.dag import Dag
from singa_like.compiler.exchanges import End, Start, hurried
from singa_like.compiler.fusion import fuse_loops
from singa_like.compiler.memory import plan_overwrites
from singa_like.compiler.repetition import Repetition
from singa_like.compiler.stages import Guard, Placement, Program, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import DType, as_dtype

_BYTES: DType = as_dtype("uint8")
_MOST_ARGUMENT_WORDS = 4000
_SMALL_BYTES = 256 << 10


class Generated(NamedTuple):
    """One launch. Several `parts` are the same template, on different tensors."""

    stages: Sequence[Stage]
    parts: Sequence[Code]


class Library(NamedTuple):
    stage: LibraryCall
    routine: Routine
    workspace: Buffer


class Loop(NamedTuple):
    stage: Repetition
    steps: Sequence[PlanStep]


PlanStep: TypeAlias = Generated | Library | Loop | Guard | Start | End


def plan_steps(
    stages: Sequence[Stage], lowered: Program, prepare: Prepare, *, sequential: bool
) -> tuple[list[PlanStep], dict[Buffer, Buffer]]:
    """Also gives the outputs that may be written over inputs. The guards come together."""
    outputs = {placement.buffer for placement in lowered.outputs}
    planner = _Planner(stages, outputs, lambda _: PACK_BYTES, prepare)
    overwrites = plan_overwrites(planner.stages, planner.dag, lowered.replacements)
    steps = planner.steps(overwrites, sequential=sequential)
    guards: list[PlanStep] = [step for step in steps if isinstance(step, Guard)]
    end = steps.index(guards[-1]) if guards else 0
    checking, rest = (
        [step for step in part if not isinstance(step, Guard)]
        for part in (steps[:end], steps[end:])
    )
    return [*checking, *guards, *rest], overwrites


class _Planner:
    def __init__(
        self,
        stages: Sequence[Stage],
        outputs: Collection[Buffer],
        alignment: Alignment,
        prepare: Prepare,
    ) -> None:
        self.alignment, self.prepare = alignment, prepare
        fused = with_sorted_scatters(fuse_loops(stages, outputs))
        self.stages, self.groups = with_split_reductions(fused, alignment)
        self.dag = Dag(self.stages)

    def steps(
        self, overwrites: Mapping[Buffer, Buffer], *, sequential: bool = False
    ) -> list[PlanStep]:
        """Checks come early, since the host waits for them.

        Unless `sequential`, nests that do the same to many tensors are gathered into one launch.
        Narrow copies of inputs go first. Updates in place go last, after the small nests that only
        they wait for.
        """
        dag, layers = self.dag, list[dict[int, Group]]()

        def take(is_wanted: Callable[[int, Group], bool]) -> dict[int, Group]:
            chosen = [v for v, g in self.groups.items() if g.team.splits == 1 and is_wanted(v, g)]
            return {} if sequential else {vertex: self.groups.pop(vertex) for vertex in chosen}

        first = take(lambda v, g: not dag.before[v] and _narrows(g.stages[0], overwrites))
        layer = take(lambda v, g: not dag.after[v] and overwrites.keys() >= {*g.stages[0].writes})
        merge_rows(self.groups, dag, overwrites, self.alignment)
        late = set[int]()
        while layer:
            layers.insert(0, layer)
            late.update(layer)
            layer = take(lambda v, g: dag.after[v] <= late and _is_small(g))

        def due(vertex: int) -> float:
            stage = self.stages[vertex]
            return -1 if isinstance(stage, Guard) else math.inf if stage.private else vertex

        order = dag.ordered(due, hurried(self.stages, dag))
        others = [self._step(v) for v in order if v not in first and v not in late]
        return [*_together(first), *others, *(step for each in layers for step in _together(each))]

    def _step(self, vertex: int) -> PlanStep:
        stage = self.stages[vertex]
        if group := self.groups.get(vertex):
            return Generated(group.stages, [emit(group.phases, group.team)])
        if isinstance(stage, MergePass | SortedScatter):
            return Generated([stage], [stage.code()])
        if isinstance(stage, LibraryCall):
            return self._library(stage)
        if isinstance(stage, Repetition):
            return self._loop(stage)
        if isinstance(stage, Guard | Start | End):
            return stage
        raise NotImplementedError(f"{stage.name} has no kernel for a GPU")

    def _library(self, stage: LibraryCall) -> Library:
        call = stage.call
        if isinstance(call, Matmul):
            a, b, *_, d = (self._aligned(operand) for operand in stage.operands)
            call = call._replace(alignments=(a, b, d))
        routine = self.prepare(call)
        if routine is None:
            raise RuntimeError(f"the library has no kernel for {call}")
        return Library(stage, routine, Buffer(routine.workspace_bytes, _BYTES))

    def _loop(self, stage: Repetition) -> Loop:
        bound = dict(zip(stage.bound, map(self._aligned, stage.operands), strict=True))
        for buffer, operand in zip(stage.bound, stage.operands, strict=True):
            bound[buffer] = math.gcd(bound[buffer], operand.strides[0] * buffer.dtype.itemsize)
        body = _Planner(stage.body, stage.bound, lambda b: bound.get(b, PACK_BYTES), self.prepare)
        return Loop(stage, body.steps({}))

    def _aligned(self, placement: Placement) -> int:
        offset = placement.offset.offset * placement.buffer.dtype.itemsize
        return math.gcd(self.alignment(placement.buffer), offset)


def _narrows(stage: Stage, overwrites: Mapping[Buffer, Buffer]) -> bool:
    if stage.private or len(stage.reads) != 1 or len(stage.writes) != 1:
        return False
    (old,), (new,) = stage.reads, stage.writes
    return old.size == new.size and old.nbytes > new.nbytes and new not in overwrites


def _is_small(group: Group) -> bool:
    """Whether what it reads can be kept for long at little cost."""
    return sum(b.nbytes for stage in group.stages for b in stage.reads) <= _SMALL_BYTES


def _together(groups: Mapping[int, Group]) -> Iterator[Generated]:
    """Those that differ only in their tensors share a launch. None may wait for another."""
    alike: dict[object, list[tuple[Group, Code]]] = defaultdict(list)
    for group in groups.values():
        code = emit(group.phases, group.team)
        alike[code.template].append((group, code))
    for members in alike.values():
        _, code = members[0]
        most = max(_MOST_ARGUMENT_WORDS // (len(code.buffers) + len(code.sizes) + 1), 1)
        for start in range(0, len(members), most):
            part = members[start : start + most]
            yield Generated([s for group, _ in part for s in group.stages], [c for _, c in part])
