"""Has the backward pass add up a batch's second moments, as if they were gradients.

A weight's gradient is a product of its op's inputs and the gradients of its outputs. So both can be
read off the traced gradient, even where they exist only inside it, as in a loop over time. Their
moments become further results, for further leaves of the tape, and backward sums over the uses.
"""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from singa_like.device.signature import Signature, known, remember
from singa_like.ir.graph import Graph, Node
from singa_like.ir.types import FLOAT32, Shape, promote
from singa_like.ops.composite import Call
from singa_like.ops.convolution import by_group, conv_filter_gradient, patches_by_group
from singa_like.ops.elementwise import cast, square, to
from singa_like.ops.linalg import contract
from singa_like.ops.movement import broadcast, full, move_axis, pad, reshape, row_major
from singa_like.ops.reduction import sum_
from singa_like.opt.kfac.blocks import Use
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply


class Moments(NamedTuple):
    """Sums over a batch: of outer products, and of how many went into them."""

    inputs: Tensor
    outputs: Tensor
    rows: Tensor
    samples: Tensor
    """A convolution has a row for each position in each. Elsewhere every row is a sample."""


def new_probes(weight: Tensor, shapes: Sequence[Shape]) -> Moments:
    """Zeros that take no memory, whose gradients will be the moments."""
    zero = Tensor((), weight.device, promote(weight.dtype, FLOAT32))
    return Moments(*(apply(broadcast, zero, shape=shape) for shape in (*shapes, (), ())))


def attach(uses: Iterable[Use], probes: Mapping[Tensor, Moments]) -> None:
    """Alters the entries of the weights that have `probes`. Backward must come next."""
    for entry, position, block in uses:
        if own := probes.get(block.weight):
            key = (_measuring, entry.pullback.call, position, own.inputs.shape, own.outputs.shape)
            call = known.get(key) or remember(key, _measuring(*key[1:]))
            entry.pullback = dataclasses.replace(entry.pullback, call=call)
            entry.parents += own


def _measuring(call: Signature, position: int, *shapes: Shape) -> Signature:
    """`call`, which also gives the moments behind its result number `position`."""
    assert isinstance(call.op, Call)
    graph = call.op.graph
    gradient = graph.outputs[position]
    dtype = promote(gradient.dtype, FLOAT32)
    *sides, samples = _multiplied(gradient)
    moments = [_moment(to(x, dtype), shape) for x, shape in zip(sides, shapes, strict=True)]
    counts = [full(count, (), dtype) for count in (sides[0].shape[1], samples)]
    return Signature.of_graph(
        call.op.name, Graph(graph.inputs, [*graph.outputs, *moments, *counts])
    )


def _multiplied(gradient: Node) -> tuple[Node, Node, int]:
    """The inputs and the outputs' gradients, as (groups, rows, width); and how many samples."""
    while gradient.op is cast:
        gradient = gradient.args[0]
    x, dy = gradient.args
    if gradient.op is conv_filter_gradient:
        groups, samples = gradient.attrs["groups"], dy.shape[0]
        rows, inputs = samples * math.prod(dy.shape[2:]), math.prod(gradient.shape[1:])
        x, dy = patches_by_group(x, gradient.attrs["window"], groups), by_group(dy, groups)
    else:
        assert gradient.op is contract
        groups, rows, inputs = 1, math.prod(dy.shape[:-1]), x.shape[0]
        x, samples = move_axis(x, 0, -1), rows
    return (
        reshape(x, shape=(groups, rows, inputs)),
        reshape(dy, shape=(groups, rows, dy.shape[-1])),
        samples,
    )


def _moment(x: Node, shape: Shape) -> Node:
    if shape[1] > x.shape[2]:  # The input that a bias multiplies.
        x = pad(x, widths=((0, 0), (0, 0), (0, 1)), fill=1)
    if len(shape) == 2:
        return reshape(sum_(square(x), axes=(1,)), shape=shape)
    x = row_major(x)
    return contract(move_axis(x, 1, 2), x, batch=1)
