"""The GPU pipeline, from a graph to a plan."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from singa_like.backends.base import Outline
from singa_like.backends.cuda.attention import lower_attention
from singa_like.backends.cuda.calls import Call, Matmul, Prepare, Routine
from singa_like.backends.cuda.convolution import WANTED, lower_convolution
from singa_like.backends.cuda.cublas import Cublas
from singa_like.backends.cuda.decomposition import decompose_for_gpu
from singa_like.backends.cuda.dnn import Dnn
from singa_like.backends.cuda.gpu import Gpu
from singa_like.backends.cuda.kernels import Kernels
from singa_like.backends.cuda.linking import link
from singa_like.backends.cuda.operands import under_views
from singa_like.backends.cuda.plan import Plan
from singa_like.backends.cuda.products import biased_product, lower_product
from singa_like.backends.cuda.sorting import lower_sort
from singa_like.backends.cuda.steps import Generated, Library, Loop, PlanStep, plan_steps
from singa_like.backends.disk_cache import default_cache
from singa_like.compiler.lowering import Lowering, Rule
from singa_like.compiler.passes import optimize
from singa_like.compiler.rematerialise import rematerialise
from singa_like.compiler.repetition import lower_scan
from singa_like.compiler.stages import Guard, Placement, Program, Stage
from singa_like.compiler.storage import Policy
from singa_like.ir.graph import Graph, Node, Op
from singa_like.ops.attention import attention, attention_gradient
from singa_like.ops.linalg import contract
from singa_like.ops.scan import scan
from singa_like.ops.sorting import least, places_of_least

_LIBRARY_RULES: dict[Op, Callable[[Prepare, Lowering, Node], Placement]] = {
    **dict.fromkeys((contract, biased_product), lower_product),
    **dict.fromkeys(WANTED, lower_convolution),
    **dict.fromkeys((attention, attention_gradient), lower_attention),
}
_MOST_ROUTINES = 4096
# A GPU does about this many operations in the time that it takes to write and read an element.
_RECOMPUTE_COST = 64


class Compiler:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.kernels = gpu, Kernels(gpu, default_cache())
        self.prepare = functools.lru_cache(_MOST_ROUTINES)(self._prepare)
        self._rules: dict[Op, Rule] = {
            op: functools.partial(rule, self.prepare) for op, rule in _LIBRARY_RULES.items()
        }
        self._rules |= dict.fromkeys((least, places_of_least), lower_sort)
        self._rules[scan] = functools.partial(lower_scan, _optimize_loop_body, self._rules)

    def lower(
        self,
        graph: Graph,
        inputs: Sequence[Placement],
        replaced: Mapping[int, int],
        steady: Iterable[int],
    ) -> Program:
        simple = optimize(graph, functools.partial(decompose_for_gpu, dnn=self.prepare))
        # What a library reads must be in memory, and once there it serves backward too.
        calls = [node for node in simple.nodes if node.op in _LIBRARY_RULES]
        needed = [under_views(operand)[-1] for node in calls for operand in node.args]
        policy = Policy(_RECOMPUTE_COST, needed, shares_inputs=True)
        return Lowering(simple, inputs, replaced, self._rules, policy=policy).program(graph)

    def plan(self, program: Program, *, sequential: bool) -> Plan:
        return self.outlined_plan(program, sequential=sequential)[0]

    def outlined_plan(self, program: Program, *, sequential: bool) -> tuple[Plan, Outline]:
        stages = rematerialise(program.stages, program.external, self.gpu.total_bytes // 2)
        steps, overwrites = plan_steps(stages, program, self.prepare, sequential=sequential)
        shapes_vary = self.kernels.variants.has_seen(program.ops)
        plan = link(steps, program, overwrites, self.kernels, shapes_vary=shapes_vary)
        return plan, list(_outline(steps))

    def _prepare(self, call: Call) -> Routine | None:
        with self.gpu.lock, self.gpu.current():
            return (
                self._cublas.prepare(call) if isinstance(call, Matmul) else self._dnn.prepare(call)
            )

    @functools.cached_property
    def _cublas(self) -> Cublas:
        return Cublas()

    @functools.cached_property
    def _dnn(self) -> Dnn:
        return Dnn()


def _outline(steps: Iterable[PlanStep]) -> Iterator[list[Stage]]:
    for step in steps:
        if isinstance(step, Loop):
            yield from ([*stages, step.stage] for stages in _outline(step.steps))
        elif isinstance(step, Generated):
            yield list(step.stages)
        elif not isinstance(step, Guard):
            yield [step.stage if isinstance(step, Library) else step]


def _optimize_loop_body(body: Graph) -> Graph:
    """A step of a sequence may not be aligned as cuDNN needs."""
    return optimize(body, functools.partial(decompose_for_gpu, dnn=lambda _: None))
