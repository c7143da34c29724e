"""Turns a graph of this library's ops into ONNX steps, by a table of translators."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import helper

from singa_like.backends.base import Stored
from singa_like.compiler.precision import Narrowed
from singa_like.ir.graph import PICK, Graph, Node, Op
from singa_like.ir.types import DType, is_bfloat16
from singa_like.ops.composite import decompose
from singa_like.sonnx.exporting.draft import Draft, Ends, ExportError, Wire

Translator: TypeAlias = Callable[..., Wire | None]
"""Called as `(draft, node, *operands, **attrs)`. It gives the first result, or None to decline."""

_TRANSLATORS: dict[Op, Translator] = {}


class Computation(NamedTuple):
    """A graph, and what each of its inputs is."""

    graph: Graph
    inputs: dict[str, Node]
    output_names: Sequence[str]
    arrays: dict[Node, Stored]
    """For the graph's other inputs."""


def translates(*ops: Op) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        _TRANSLATORS.update(dict.fromkeys(ops, translator))
        return translator

    return register


def translate(computation: Computation, weights: Mapping[int, Wire], draft: Draft) -> Ends:
    """`weights` are by the id of their array. Any other array is a constant."""
    graph = computation.graph
    inputs = {name: Wire(x.shape, x.dtype, name) for name, x in computation.inputs.items()}
    wires = {computation.inputs[name]: wire for name, wire in inputs.items()}
    for node, array in computation.arrays.items():
        if node in graph.live:
            wires[node] = weights.get(id(array)) or draft.constant(np.asarray(array))
    outputs = _translated(draft, graph, wires)
    return Ends(inputs, dict(zip(computation.output_names, outputs, strict=True)))


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def cast(draft: Draft, x: Wire, dtype: DType) -> Wire:
    return draft("Cast", x, to=element_type(dtype))


def reshape(draft: Draft, x: Wire, shape: Sequence[int]) -> Wire:
    return draft("Reshape", x, shape, allowzero=1)


def section(draft: Draft, x: Wire, axis: int, start: int, end: int, step: int = 1) -> Wire:
    return draft("Slice", x, [start], [end], [axis], [step])


def nothing(draft: Draft, node: Node) -> Wire:
    """The result of an op that has no elements, for operators that runtimes cannot run so."""
    return draft.constant(np.zeros(node.shape, node.dtype))


def number(x: Wire) -> Any:
    """The value of a scalar constant, or else None."""
    return x.constant.item() if x.constant is not None and x.shape == () else None


def _translated(draft: Draft, graph: Graph, wires: dict[Node, Wire]) -> list[Wire]:
    picked = {node.args[0] for node in graph.nodes if node.op is PICK}
    results: dict[Node, list[Wire]] = {}
    for node in graph.nodes:
        if node.op is PICK:
            wire = results[node.args[0]][node.attrs["number"]]
        else:
            operands = [wires[arg] for arg in node.args]
            results[node] = _results(draft, node, operands, needs_all=node in picked)
            wire = results[node][0]
        wire.shape, wire.dtype = node.shape, node.dtype
        wires[node] = wire
    return [wires[node] for node in graph.outputs]


def _results(draft: Draft, node: Node, operands: list[Wire], *, needs_all: bool) -> list[Wire]:
    if isinstance(node.op, Narrowed):
        node = Node(node.op.op, node.args, node.attrs, node.types)
    # Runtimes store bfloat16, but few compute in it. Its decomposition is the float32 op.
    is_widened = node.op.arithmetic and any(is_bfloat16(arg.dtype) for arg in node.args)
    translator = None if needs_all or is_widened else _TRANSLATORS.get(node.op)
    if wire := translator and translator(draft, node, *operands, **node.attrs):
        return [wire]
    described = f"{node.op.name}({', '.join(str(arg.type) for arg in node.args)})"
    parts = decompose(node)
    if parts is None:
        raise ExportError(f"ONNX has no operator for {described}")
    parts = parts if needs_all else Graph(parts.inputs, parts.outputs[:1])
    try:
        return _translated(draft, parts, dict(zip(parts.inputs, operands, strict=True)))
    except ExportError as error:
        raise ExportError(f"{error}, which is part of {described}") from None
