"""The CPU pipeline, from a graph to a plan."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import cast

from singa_like.backends.base import Outline
from singa_like.backends.cpu.attention import attention_by_runs
from singa_like.backends.cpu.contraction import lower_contraction, suits_matrix_kernel
from singa_like.backends.cpu.convolution import quicker_input_gradient
from singa_like.backends.cpu.gemm_schedule import Product, schedule_product
from singa_like.backends.cpu.grouping import Context, Kernel, group
from singa_like.backends.cpu.jit import Jit
from singa_like.backends.cpu.linking import Loop, PlanStep, link
from singa_like.backends.cpu.loop_schedule import schedule_nest
from singa_like.backends.cpu.pairs import by_pairs, pair_contract
from singa_like.backends.cpu.plan import Plan
from singa_like.backends.cpu.running_sum import RunningSum, lower_running_sum, schedule_running_sum
from singa_like.backends.cpu.schedule import Scheduled
from singa_like.backends.cpu.target import Target, host
from singa_like.backends.cpu.winograd import (
    lower_convolution,
    patch_gradients,
    suits_winograd,
)
from singa_like.backends.disk_cache import default_cache
from singa_like.compiler.dag import Dag
from singa_like.compiler.exchanges import hurried
from singa_like.compiler.fusion import fuse_loops
from singa_like.compiler.lowering import Lowering, Rule
from singa_like.compiler.memory import plan_overwrites
from singa_like.compiler.passes import optimize
from singa_like.compiler.rematerialise import rematerialise
from singa_like.compiler.repetition import Repetition, lower_scan
from singa_like.compiler.stages import NestStage, Placement, Program, Stage
from singa_like.compiler.storage import Policy
from singa_like.ir.graph import Graph, Node, Op, placeholder
from singa_like.ir.index import axes, flatten
from singa_like.ir.kernel import Body, Buffer, Nest, Store
from singa_like.ops.composite import decompose
from singa_like.ops.convolution import conv, conv_filter_gradient
from singa_like.ops.linalg import contract
from singa_like.ops.movement import worth_keeping
from singa_like.ops.reduction import cumsum
from singa_like.ops.scan import scan

_RULES: dict[Op, Callable[[Target, Lowering, Node], Placement]] = {
    contract: lower_contraction,
    pair_contract: lower_contraction,
    cumsum: lower_running_sum,
    conv: lower_convolution,
    patch_gradients: lower_convolution,
    conv_filter_gradient: lower_convolution,
}


class Compiler:
    def __init__(self, target: Target | None = None) -> None:
        self.target = target or host()
        self.jit = Jit(self.target, default_cache())
        self._rules: dict[Op, Rule] = {
            op: functools.partial(rule, self.target) for op, rule in _RULES.items()
        }
        self._rules[scan] = functools.partial(lower_scan, self._optimize, self._rules)

    def lower(
        self,
        graph: Graph,
        inputs: Sequence[Placement],
        replaced: Mapping[int, int],
        steady: Iterable[int],
    ) -> Program:
        simple = self._optimize(graph)
        policy = Policy(needed=[node.args[0] for node in simple.nodes if node.op is worth_keeping])
        unchanging = [simple.inputs[number] for number in steady]
        return Lowering(simple, inputs, replaced, self._rules, unchanging, policy).program(graph)

    def plan(self, program: Program, *, sequential: bool) -> Plan:
        return self.outlined_plan(program, sequential=sequential)[0]

    def outlined_plan(self, program: Program, *, sequential: bool) -> tuple[Plan, Outline]:
        outputs, external = {placement.buffer for placement in program.outputs}, program.external
        stages = fuse_loops(rematerialise(program.stages, external), outputs)
        dag = Dag(stages)
        overwrites = plan_overwrites(stages, dag, program.replacements)
        steps = self._steps(stages, dag, external, overwrites, sequential=sequential)
        shapes_vary = self.jit.variants.has_seen(program.ops)
        plan = link(steps, program, overwrites, self.jit, shapes_vary=shapes_vary)
        return plan, list(_outline(steps))

    def _optimize(self, graph: Graph) -> Graph:
        return optimize(graph, self._decompose)

    def _steps(
        self,
        stages: Sequence[Stage],
        dag: Dag,
        external: Iterable[Buffer],
        overwrites: Mapping[Buffer, Buffer],
        *,
        sequential: bool = False,
    ) -> list[PlanStep]:
        """`stages` grouped into kernels, and put in order."""
        users = Counter(buffer for stage in stages for buffer in {*stage.reads, *stage.writes})
        users.update(external)
        context = Context(self.target, users, overwrites)
        kernels = group([self._schedule(stage) for stage in stages], dag, context)
        steps = self._in_order(stages, kernels, dag, context, sequential=sequential)
        return [self._loop(step) if isinstance(step, Repetition) else step for step in steps]

    def _loop(self, repetition: Repetition) -> Loop:
        stages = fuse_loops(repetition.body, repetition.bound)
        steps = self._steps(stages, Dag(stages), repetition.bound, {})
        return Loop(repetition, cast("list[Kernel]", steps))

    def _decompose(self, node: Node) -> Graph | None:
        if suits_winograd(node, self.target):
            return None
        parts = (
            quicker_input_gradient(node, self.target)
            or attention_by_runs(node, self.target)
            or by_pairs(node)
            or decompose(node)
        )
        if parts is None and node.op is contract and not suits_matrix_kernel(node):
            a, b = (placeholder(arg.type) for arg in node.args)
            return Graph([a, b], [contract.elementwise(a, b, **node.attrs)])
        return parts

    def _schedule(self, stage: Stage) -> Scheduled | None:
        if isinstance(stage, Product):
            return schedule_product(stage, self.target)
        if isinstance(stage, RunningSum):
            return schedule_running_sum(stage, self.target)
        return schedule_nest(stage, self.target) if isinstance(stage, NestStage) else None

    def _in_order(
        self,
        stages: Sequence[Stage],
        kernels: Mapping[int, Kernel],
        dag: Dag,
        context: Context,
        *,
        sequential: bool,
    ) -> Iterator[Kernel | Stage]:
        """As recorded, except that a kernel that can only free memory runs as soon as it may."""
        position = {stage: number for number, stage in enumerate(stages)}

        def due(vertex: int) -> float:
            members = [m.stage for m in kernels[vertex].members] if vertex in kernels else []
            own = [position[stage] for stage in members if not stage.private]
            return min(own, default=math.inf if members else vertex)

        def only_frees(kernel: Kernel) -> bool:
            written = {buffer for member in kernel.members for buffer in member.stage.writes}
            return not written - kernel.local - context.overwrites.keys()

        urgent = {
            v
            for v in dag.after
            if (only_frees(kernels[v]) if v in kernels else not stages[v].writes)
        }
        for vertex in dag.ordered(due, hurried(stages, dag) | (set() if sequential else urgent)):
            yield kernels.get(vertex) or stages[vertex]
            for member in kernels[vertex].members if vertex in kernels else ():
                for partial, (result, combine) in member.partials.items():
                    yield self._combination(
                        partial, kernels[vertex].tasks, result, combine, context
                    )

    def _combination(
        self, partial: Buffer, copies: int, result: Buffer, combine: str, context: Context
    ) -> Kernel:
        """Combines the tasks' copies of `partial`, which this grows to hold them all."""
        partial.size *= copies
        extents = (copies, result.size)
        at, body = axes(extents), Body()
        value = body.load(partial, flatten(at, (result.size, 1)))
        nest = Nest(
            extents, tuple(body.steps), (Store(result, at[1], value, combine),), frozenset([0])
        )
        scheduled = schedule_nest(
            NestStage("combine", nest), self.target, may_split_reduction=False
        )
        return Kernel.of_one(scheduled, context._replace(user_counts=Counter()))


def _outline(steps: Iterable[PlanStep]) -> Iterator[list[Stage]]:
    for step in steps:
        if isinstance(step, Kernel):
            yield [member.stage for member in step.members]
        elif isinstance(step, Loop):
            yield from ([*stages, step.stage] for stages in _outline(step.kernels))
