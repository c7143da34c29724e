"""Chooses the order of a value's axes in memory, which is also the order of its loops.

A value follows its largest operand, so a layout spreads from the kernels that insist on one, such
as channels-last convolutions, through the elementwise work between them.
"""

import functools
import math
from collections.abc import Sequence

from singa_like.ir.graph import Graph, Node
from singa_like.ir.index import AXIS, DIV, MOD, VALUE, Index
from singa_like.ir.kernel import Step, axes_used, values_in
from singa_like.ir.types import Shape
from singa_like.ops.convolution import conv, conv_filter_gradient, conv_input_gradient
from singa_like.ops.elementwise import Elementwise
from singa_like.ops.exchange import exchange
from singa_like.ops.linalg import contract
from singa_like.ops.movement import Hint, reshape, row_major, transpose


def requested_orders(graph: Graph) -> dict[Node, Shape]:
    """The orders in which values should lie, for the sake of those that read them."""
    orders: dict[Node, Shape] = {}
    for node in reversed(graph.nodes):
        order, operand = orders.get(node), node.args[0] if node.args else node
        if node.op is row_major:
            orders[operand] = tuple(range(node.ndim))
        elif node.op in (conv, conv_input_gradient, conv_filter_gradient):
            images = node.args[: 2 if node.op is conv_filter_gradient else 1]
            orders |= dict.fromkeys(images, (0, *range(2, node.ndim), 1))
        elif node.op is exchange:
            orders |= zip(node.args, node.attrs["orders"], strict=True)
        elif node.op is contract and operand.op is reshape and operand.args[0].op is transpose:
            # Only in this order can the merged axes be read where they lie.
            orders[operand.args[0]] = tuple(range(operand.args[0].ndim))
        elif order is None:
            continue
        elif isinstance(node.op, Hint):
            orders[operand] = order
        elif node.op is transpose:
            orders[operand] = tuple(node.attrs["axes"][axis] for axis in order)
        elif node.op is reshape and operand.shape[: node.ndim] == node.shape:
            orders[operand] = (*order, *range(node.ndim, operand.ndim))
        elif isinstance(node.op, Elementwise):
            # A fold follows the gradient that it gathers, which may be in any order.
            orders |= {
                arg: order for arg in node.args if arg.op is reshape and arg.shape == node.shape
            }
    return orders


def natural_order(extents: Shape, body: Sequence[Step]) -> Shape:
    """The loops, outermost first, in the order that walks the largest loads through memory."""
    indices = {step.index: None for step in body if step.op == "load" and step.index is not None}
    gathers = any(map(values_in, indices))
    return _walking_order(extents, tuple(indices), tuple(axes_used(body)) if gathers else ())


@functools.lru_cache(maxsize=1024)
def _walking_order(
    extents: Shape, indices: tuple[Index, ...], used: tuple[frozenset[int], ...]
) -> Shape:
    moves = ({a: abs(_first_move(i, a, used)) for a in range(len(extents))} for i in indices)
    loads = [{axis: move for axis, move in each.items() if move} for each in moves]
    loads.sort(key=lambda strides: -math.prod(extents[axis] for axis in strides))

    def belongs_outside(first: int, second: int) -> bool | None:
        for strides in loads:
            if strides.get(first) and strides.get(second) and strides[first] != strides[second]:
                return strides[first] > strides[second]
        return None

    order: list[int] = []
    for axis in range(len(extents)):
        place = len(order)
        for candidate in reversed(range(len(order))):
            verdict = belongs_outside(axis, order[candidate])
            if verdict is False:
                break
            if verdict:
                place = candidate
        order.insert(place, axis)
    return tuple(order)


def _first_move(index: Index, axis: int, used: Sequence[frozenset[int]]) -> int:
    """How far `index` moves when loop `axis` takes its first turns."""

    def evaluate(part: Index, turn: int) -> int:
        total = part.offset
        for atom, weight in part.terms:
            if atom.kind in (AXIS, VALUE):
                moves = atom.of == axis if atom.kind == AXIS else axis in used[atom.of]
                total += weight * turn * moves
            else:
                inner = evaluate(atom.of, turn)
                if atom.kind in (DIV, MOD):
                    inner = inner // atom.by if atom.kind == DIV else inner % atom.by
                total += weight * inner
        return total

    start = evaluate(index, 0)
    # A division may take some turns to move at all.
    return next(filter(None, (evaluate(index, turn) - start for turn in (1, 2, 4, 1 << 20))), 0)
