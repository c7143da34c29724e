"""Eager mode: NumPy for light work on the CPU, and a cached one-op plan for the rest."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from singa_like.backends.base import Plan, Stored
from singa_like.backends.quiet import quiet
from singa_like.compiler.passes import simplify
from singa_like.device.signature import Signature, picker
from singa_like.ir.graph import Graph, Node
from singa_like.ir.types import Array, Shape, is_bfloat16, is_half
from singa_like.ops.base import View
from singa_like.ops.composite import decompose, expand_all
from singa_like.ops.movement import reshape

if TYPE_CHECKING:
    from singa_like.device.device import Device

Runner: TypeAlias = Callable[[Sequence[Any]], Sequence[Stored]]

# Below this many element operations, NumPy is done before a compile could pay for itself.
_LIGHT_WORK = 1 << 16
_MOST_LAYOUTS = 16


def runner_for(signature: Signature, device: Device) -> Runner:
    graph = signature.graph()
    is_large_reshape = signature.op is reshape and signature.types[0].size >= _LIGHT_WORK
    if (runner := numpy_runner(graph, device)) and not is_large_reshape:
        return runner
    plans: dict[tuple[Shape, ...], Plan] = {}

    def compiled(arrays: Sequence[Stored]) -> Sequence[Stored]:
        if graph.effects:  # Any that are buffered came first.
            device.flush()
        layouts = tuple([array.strides for array in arrays])
        plan = plans.get(layouts)
        if plan is None:
            if len(plans) >= _MOST_LAYOUTS:
                plans.clear()
            plan = plans[layouts] = device.compile(graph, arrays, {})
        run = device.backend.run(plan, list(arrays))
        device.launch(plan, run)
        return run.outputs

    def viewed_if_possible(arrays: Sequence[Stored]) -> Sequence[Stored]:
        try:
            return [np.reshape(arrays[0], signature.types[0].shape, copy=False)]  # type: ignore[call-overload]
        except ValueError:  # NumPy's own copy of a transposed array misses the cache.
            return compiled(arrays)

    return viewed_if_possible if runner else compiled


def numpy_runner(graph: Graph, device: Device, limit: int = _LIGHT_WORK) -> Runner | None:
    """If the graph has less work than `limit`, so that NumPy is the quicker way."""
    if graph.effects or not device.is_host:
        return None
    simple = expand_all(graph, _without_reference)
    return _interpreter(simplify(simple)) if _work(expand_all(simple)) < limit else None


def _without_reference(node: Node) -> Graph | None:
    # NumPy's own float16 ufuncs round just as a widened op does.
    is_widened = is_bfloat16 if isinstance(node.op.reference, np.ufunc) else is_half
    narrow = node.op.arithmetic and any(is_widened(arg.dtype) for arg in node.args)
    return decompose(node) if narrow or not node.op.defines("reference") else None


def _work(graph: Graph) -> int:
    return sum(node.op.work(node) for node in graph.nodes if not isinstance(node.op, View))


def _interpreter(graph: Graph) -> Runner:
    numbers = {node: number for number, node in enumerate((*graph.inputs, *graph.nodes))}
    steps = [(_reference(node), picker([numbers[a] for a in node.args])) for node in graph.nodes]
    outputs = picker([numbers[node] for node in graph.outputs])
    if len(steps) == 1 and graph.nodes[0].args == graph.inputs and graph.outputs == (*graph.nodes,):
        function = steps[0][0]
        return lambda arrays: (quiet.run(function, *arrays),)

    def interpret(values: list[Array]) -> Sequence[Array]:
        for function, operands in steps:
            values.append(function(*operands(values)))
        return outputs(values)

    return lambda arrays: quiet.run(interpret, [*arrays])


def _reference(node: Node) -> Callable[..., Any]:
    function = (
        functools.partial(node.op.reference, **node.attrs) if node.attrs else node.op.reference
    )
    if not node.args:
        value = quiet.run(function)
        return lambda: value
    # NumPy gives scalars in place of 0-d arrays.
    return function if node.shape else lambda *arrays: np.asarray(function(*arrays))
