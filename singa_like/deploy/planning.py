"""Compiles a captured model to the same kind of plan that Python runs."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.plan import Plan
from singa_like.backends.cpu.portable import stand_in
from singa_like.backends.cpu.target import Target
from singa_like.backends.undisturbed import undisturbed
from singa_like.compiler.stages import HostCall
from singa_like.deploy.capture import Captured
from singa_like.device import Device
from singa_like.device.frozen import without_steady_work
from singa_like.ir.graph import Graph, Op
from singa_like.ir.types import Array, dense_strides
from singa_like.ops.composite import decompose, expand_all
from singa_like.sonnx import ExportError


class Planned(NamedTuple):
    plan: Plan
    """It is one native segment."""
    weights: Sequence[Array]
    """The plan's inputs after the model's own: packed, folded, or as they were."""


def plan_for(captured: Captured, target: Target) -> Planned:
    (graph, arrays, _), count = captured.traced, len(captured.input_names)
    # This machine may be unable to run the target's code, so a stand-in prepares the weights.
    there, here = Device(CpuBackend(target)), Device(CpuBackend(stand_in(target)))
    with undisturbed():
        program = there.lower(graph, arrays, {}, range(count, len(arrays)))
        program, weights = without_steady_work(program, arrays[count:], here, {})
        for stage in program.stages:
            if isinstance(stage, HostCall):
                raise ExportError(
                    f"the op {_origin(stage.op, graph).name} needs Python at run time, "
                    "because NumPy does part of it"
                )
        assert all(output.has(dense_strides(output.shape)) for output in program.outputs)
        return Planned(cast("Plan", there.plan(program)), cast("list[Array]", weights))


def _origin(part: Op, graph: Graph) -> Op:
    """The op of `graph` whose decomposition has `part`."""
    for node in graph.nodes:
        if (parts := decompose(node)) and any(n.op is part for n in expand_all(parts).nodes):
            return node.op
    return part
