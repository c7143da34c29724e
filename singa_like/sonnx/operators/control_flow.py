"""Branches and loops. They run in Python, so a plan holds the steps that were taken."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TypeProto

from singa_like import autograd, tensor
from singa_like.ir.types import INT64, Array
from singa_like.sonnx.interpreter import Subgraph
from singa_like.sonnx.operators.common import along, integers
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import Value, as_known, as_tensor, computed, dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis


@operator("If", kind="raw", static="condition")
def if_(condition: Value, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if as_known(condition).item() else else_branch())


@operator("Loop", kind="raw", static="limit")
def loop(
    limit: Value = None, condition: Value = None, *carried: Value, body: Subgraph
) -> tuple[Value, ...]:
    """The body can end a loop that has no `condition`: exporters rely on that for a `break`."""
    condition = np.array(True) if condition is None else as_known(condition)
    count, turns = len(carried), []
    for turn in itertools.count() if limit is None else range(*integers(limit)):
        if not as_known(condition).item():
            break
        condition, *results = body(np.array(turn, INT64), condition, *carried)
        carried = tuple(results[:count])
        turns.append(results[count:])
    types = body.program.output_types[1 + count :]
    return *carried, *(_stacked([y[n] for y in turns], 0, of) for n, of in enumerate(types))


@operator("Scan", since=9, kind="raw")
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    count = len(inputs) - num_scan_inputs
    carried, types, turns = inputs[:count], body.program.output_types[count:], []
    sequences = [
        _unstacked(as_tensor(x, body.device), axis)[:: -1 if is_reversed else 1]
        for x, axis, is_reversed in _each(inputs[count:], scan_input_axes, scan_input_directions)
    ]
    if len(lengths := set(map(len, sequences))) != 1:
        raise ValueError(f"the scanned inputs must have one length, not {sorted(lengths)}")
    for items in zip(*sequences, strict=True):
        results = body(*carried, *items)
        carried = tuple(results[:count])
        turns.append(results[count:])
    outputs = _each(types, scan_output_axes, scan_output_directions)
    return *carried, *(
        _stacked([y[n] for y in turns][:: -1 if is_reversed else 1], axis, of)
        for n, (of, axis, is_reversed) in enumerate(outputs)
    )


@operator("Scan", since=8, kind="raw", static="lengths")
def scan_batch(
    lengths: Value,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Value, ...]:
    """Each sample is scanned by itself, and its outputs are filled up with zeros."""
    count, batches = len(inputs) - num_scan_inputs, as_tensor([*inputs], body.device)
    size, longest = batches[-1].shape[:2]
    samples = []
    for sample, length in enumerate(integers(lengths) or [longest] * size):
        results = scan(
            *(along(x, 0, sample) for x in batches[:count]),
            *(along(along(x, 0, sample), 0, slice(length)) for x in batches[count:]),
            body=body,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        scanned = as_tensor([*results[count:]], body.device)
        samples.append([*results[:count], *(_lengthened(y, longest) for y in scanned)])
    types = body.program.output_types
    return tuple(_stacked([y[n] for y in samples], 0, of) for n, of in enumerate(types))


def _lengthened(x: Tensor, length: int) -> Tensor:
    pads = [0] * (2 * x.ndim())
    pads[x.ndim()] = length - len(x)
    return autograd.pad(x, "constant", pads)


def _each(items: Sequence[Any], *settings: Sequence[int]) -> list[tuple[Any, ...]]:
    """Each item with its settings, which are 0 where they are left out."""
    return [*zip(items, *(given or [0] * len(items) for given in settings), strict=True)]


def _unstacked(x: Tensor, axis: int) -> list[Tensor]:
    axis = checked_axis("Scan", x, axis)
    return [along(x, axis, place) for place in range(x.shape[axis])]


def _stacked(items: Sequence[Value], axis: int, declared: TypeProto) -> Tensor | Array:
    if items:
        return computed(lambda *parts: tensor.stack(parts, axis), items)
    if not declared.tensor_type.elem_type:
        raise ValueError("the body never ran, and does not declare the types of its outputs")
    extents = [max(each.dim_value, 0) for each in declared.tensor_type.shape.dim]
    return np.moveaxis(np.zeros((0, *extents), dtype_of(declared.tensor_type.elem_type)), 0, axis)
