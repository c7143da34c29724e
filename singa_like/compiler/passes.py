"""Graph passes. Dead code needs none: a `Graph` holds only the nodes that its results use."""

import functools
import math
from collections.abc import Callable

import numpy as np

from singa_like.ir.graph import Graph, Node
from singa_like.ir.kernel import bit_pattern, identity_of
from singa_like.ir.types import FLOAT32, is_half
from singa_like.ir.verify import verify
from singa_like.ops.base import View
from singa_like.ops.composite import Joint, expand_all
from singa_like.ops.elementwise import Elementwise, add, cast, div, mul
from singa_like.ops.indexing import Scatter
from singa_like.ops.linalg import contract
from singa_like.ops.movement import (
    broadcast,
    concatenate,
    constant,
    full,
    reshape,
    set_slice,
    slice_,
    transpose,
    write_slice,
)
from singa_like.ops.reduction import Reduce, sum_

_SMALL_SLICE = 8


def optimize(graph: Graph, decompose: Callable[[Node], Graph | None]) -> Graph:
    """Reduce `graph` to the ops that the back end's `decompose` leaves whole, and simplify it."""
    expanded = expand_all(graph, lambda node: None if _stays_whole(node) else decompose(node))
    # After expansion, so that a gradient's formulas meet the equal ones of the forward pass.
    simplified = simplify(expanded)
    verify(simplified, graph)
    return simplified


@functools.lru_cache(maxsize=1024)
def formula_of(op: Joint) -> Graph:
    return simplify(expand_all(op.graph))


def _stays_whole(node: Node) -> bool:
    return isinstance(node.op, Joint) and node.size > 0


def simplify(graph: Graph) -> Graph:
    """Apply the rules below to each node, and share common subexpressions."""
    known: dict[object, Node] = {}

    def simplest(node: Node) -> Node:
        if node.op.has_effects:
            return node
        for rule in _RULES:
            better = rule(node)
            if better is not None:
                return simplest_of_new(better, node.serial)
        return known.setdefault(_identity(node), node)

    def simplest_of_new(node: Node, last_old: int) -> Node:
        if node.serial < last_old:
            return node
        return simplest(node.with_args([simplest_of_new(arg, last_old) for arg in node.args]))

    return graph.rewrite(simplest)


def _identity(node: Node) -> object:
    if node.op is constant:  # By its bits, since 0.0 == -0.0.
        return node.type, bit_pattern(node.attrs["value"], node.dtype)
    return (node.op, *node.args, *node.attrs.items())


def _skip_empty_work(node: Node) -> Node | None:
    if node.size == 0 and node.op is not constant:
        return full(0, node.shape, node.dtype)
    if isinstance(node.op, Reduce) and node.args[0].size == 0:
        return full(identity_of(node.op.combine.name, node.dtype), node.shape, node.dtype)
    if node.op is contract and node.args[0].size == 0:
        return full(0, node.shape, node.dtype)
    if node.op is concatenate and len(node.args) == 1:
        return node.args[0]
    if isinstance(node.op, Scatter) and node.args[1].size == 0:
        return node.args[0]
    return None


def _fold_constants(node: Node) -> Node | None:
    if not node.args or node.args[0].op is not constant:
        return None
    first = node.args[0]
    if isinstance(node.op, View):
        return full(first.attrs["value"], node.shape, node.dtype)
    if node.op is sum_ and node.kind == "f":
        count = math.prod(first.shape[axis] for axis in node.attrs["axes"])
        return full(float(first.attrs["value"]) * count, node.shape, node.dtype)
    if isinstance(node.op, Elementwise) and all(arg.op is constant for arg in node.args):
        with np.errstate(all="ignore"):
            scalars = [np.asarray(arg.attrs["value"], arg.dtype) for arg in node.args]
            return full(node.op.reference(*scalars, **node.attrs).item(), node.shape, node.dtype)
    return None


def _drop_identities(node: Node) -> Node | None:
    """Not `x + 0`, which turns -0.0 into 0.0, nor `x * 0`, which keeps a NaN."""
    op, args = node.op, node.args
    if op is transpose and node.attrs["axes"] == tuple(range(node.ndim)):
        return args[0]
    if (op in (reshape, broadcast, cast) or isinstance(op, Reduce)) and node.type == args[0].type:
        return args[0]
    for kept, one in {mul: (args, args[::-1]), div: (args,)}.get(op, ()):  # type: ignore[call-overload]
        if one.op is constant and one.attrs["value"] == 1:
            return broadcast(kept, shape=node.shape)
    return None


def _compose_views(node: Node) -> Node | None:
    if node.op not in (reshape, broadcast, transpose) or node.args[0].op is not node.op:
        return None
    (inner,) = node.args
    if node.op is transpose:
        axes = tuple(inner.attrs["axes"][axis] for axis in node.attrs["axes"])
        return transpose(inner.args[0], axes=axes)
    return node.op(inner.args[0], shape=node.shape)


def _narrow_early(node: Node) -> Node | None:
    """So that all the views of a value share one 16-bit copy, or the one that it was made from."""
    if node.op is not cast or not is_half(node.dtype):
        return None
    (inner,) = (base,) = node.args
    while isinstance(base.op, View):
        base = base.args[0]
    is_widened = base.op is cast and base.args[0].dtype == node.dtype and base.dtype == FLOAT32
    if is_widened and inner is base:
        return base.args[0]
    if inner.op in (reshape, transpose, broadcast) or (is_widened and inner.op is slice_):
        return inner.op(cast(inner.args[0], dtype=node.dtype), *inner.args[1:], **inner.attrs)
    return None


def _write_small_slices(node: Node) -> Node | None:
    """So that filling a sequence step by step, or the gradient of reading one so, is linear."""
    if node.op is set_slice and 0 < _SMALL_SLICE * node.args[1].size <= node.size:
        return write_slice(*node.args, **node.attrs, adds=False)
    for total, padded in (node.args, node.args[::-1]) if node.op is add else ():
        if padded.op is write_slice and total.type == padded.type:
            under, *rest = padded.args
            if under.op is constant and under.attrs["value"] == 0:
                return write_slice(total, *rest, **{**padded.attrs, "adds": True})
    return None


_RULES = (
    _skip_empty_work,
    _write_small_slices,
    _fold_constants,
    _drop_identities,
    _compose_views,
    _narrow_early,
)
