"""The recurrent cells, each as one op over a whole sequence of (steps, batch, features)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from singa_like.ir.graph import Graph, Node, Op, placeholder
from singa_like.ir.types import TensorType
from singa_like.ops.activation import relu, sigmoid
from singa_like.ops.base import Gradients, require_kind, require_shape
from singa_like.ops.composite import gradients_through
from singa_like.ops.elementwise import add, tanh, where
from singa_like.ops.linalg import contract
from singa_like.ops.movement import (
    concatenate,
    full,
    identity,
    move_axis,
    reshape,
    section,
    unbroadcast,
)
from singa_like.ops.scan import after_last_step, before_each_step, scan

Nodes: TypeAlias = Sequence[Node]


class Cell(NamedTuple):
    """The gates' arguments are `x @ Wx + h @ Wh + b`, side by side. The first state is `h`."""

    activations: Sequence[Op]
    """One for each argument. Its gradient may use only its result."""
    states: int
    step: Callable[[Nodes, Nodes], Nodes]
    """From the gates and the states to the new states."""
    splits_last_gate: bool = False
    """Whether that gate takes its two products as two arguments, each with a bias."""

    @property
    def arguments(self) -> int:
        return len(self.activations)

    @property
    def gates(self) -> int:
        return self.arguments - self.splits_last_gate


def _lstm(gates: Nodes, states: Nodes) -> Nodes:
    admit, keep, candidate, emit = gates
    memory = keep * states[1] + admit * candidate
    return emit * tanh(memory), memory


def _gru(gates: Nodes, states: Nodes) -> Nodes:
    reset, keep, from_input, from_state = gates
    candidate = tanh(from_input + reset * from_state)
    return [candidate + keep * (states[0] - candidate)]


CELLS = {
    "tanh": Cell([tanh], 1, lambda gates, _: gates),
    "relu": Cell([relu], 1, lambda gates, _: gates),
    "lstm": Cell([sigmoid, sigmoid, tanh, sigmoid], 2, _lstm),
    "gru": Cell([sigmoid, sigmoid, identity, identity], 1, _gru, splits_last_gate=True),
}


class Recurrent(Op):
    """The operands are `x`, `Wx`, `Wh`, `b`, the first states and, for unequal lengths,
    a bool (steps, batch, 1) that is false where the states are to stay as they are.

    The first result is the history of `h`, followed by the last value of any other state. The rest
    are the other histories and the gates, for backward.
    Only the product with `Wh` is inside the loop; the others take all the steps at once.
    """

    multiplies = saves_operands = True

    def expand(
        self, x: Node, wx: Node, wh: Node, bias: Node, *rest: Node, kind: str, reverse: bool
    ) -> Nodes:
        cell = CELLS[kind]
        first, mask = rest[: cell.states], rest[cell.states :]
        _check(cell, x, wx, wh, bias, first)
        projected = contract(x, wx, batch=0)
        states, (own, *live) = _placeholders(first), _one_step(projected, *mask)
        weights = _placeholders([wh, bias])
        gates = _gates(cell, own, contract(states[0], weights[0], batch=0), weights[1])
        new = _step(cell, gates, states, live)
        body = Graph([*states, own, *live, *weights], [*new, concatenate(*gates, axis=1)])
        hs, *kept = scan(
            *(*first, projected, *mask, wh, bias),
            body=body,
            carried=cell.states,
            sliced=1 + len(mask),
            reverse=reverse,
        ).results()
        last = [after_last_step(history, reverse=reverse) for history in kept[:-1]]
        return [concatenate(hs, *last, axis=0) if last else hs, *kept]

    def gradient(
        self,
        dy: Node,
        y: Node,
        x: Node,
        wx: Node,
        wh: Node,
        bias: Node,
        *rest: Node,
        kind: str,
        reverse: bool,
    ) -> Gradients:
        cell, steps = CELLS[kind], x.shape[0]
        *histories, gates = section(y, 0, 0, steps + 1), *y.results()[1:]
        before = [before_each_step(history, reverse=reverse) for history in histories]
        dhs = section(dy, 0, 0, steps + 1)
        dlast = [after_last_step(dhs, reverse=reverse)]
        dlast += [section(dy, 0, steps + number, 1) for number in range(1, cell.states)]
        dlast = [reshape(d, shape=d.shape[1:]) for d in dlast]
        sequences = [before_each_step(dhs, reverse=reverse), gates, *before]
        sequences += rest[cell.states :]
        *dhistories, darguments, dproduct = scan(
            *(*dlast, *sequences, wh),
            body=_backward_step(cell, _placeholders(dlast), _one_step(*sequences), wh.type),
            carried=cell.states,
            sliced=len(sequences),
            reverse=not reverse,
        ).results()
        dprojected = section(darguments, 2, 0, wx.shape[1])
        dfirst = [after_last_step(history, reverse=not reverse) for history in dhistories]
        return [
            contract(dprojected, move_axis(wx, 0, 1), batch=0),
            contract(move_axis(x, -1, 0), dprojected, batch=0),
            contract(move_axis(before[0], -1, 0), dproduct, batch=0),
            unbroadcast(darguments, bias.shape),
            *(reshape(d, shape=d.shape[1:]) for d in dfirst),
        ]


recurrent = Recurrent("recurrent")


def _check(cell: Cell, x: Node, wx: Node, wh: Node, bias: Node, states: Nodes) -> None:
    require_kind(x.type, "f")
    if x.ndim != 3 or x.shape[0] == 0 or wh.ndim != 2:
        raise ValueError("the input must be (steps, batch, features) with a step, and Wh a matrix")
    width = wh.shape[0]
    require_shape(f"for {x.shape[2]} features, Wx", wx, (x.shape[2], cell.gates * width))
    require_shape("Wh", wh, (width, cell.gates * width))
    require_shape("the bias", bias, (cell.arguments * width,))
    for state in states:
        require_shape("a state", state, (x.shape[1], width))


def _step(cell: Cell, arguments: Nodes, states: Nodes, live: Nodes) -> Nodes:
    new = cell.step(arguments, states)
    return [where(*live, *pair) for pair in zip(new, states, strict=True)] if live else new


def _gates(cell: Cell, from_input: Node, from_state: Node, bias: Node) -> Nodes:
    (*a, last_a), (*b, last_b) = _split(from_input, cell.gates), _split(from_state, cell.gates)
    last = [last_a, last_b] if cell.splits_last_gate else [last_a + last_b]
    arguments = map(add, [*map(add, a, b), *last], _split(bias, cell.arguments))
    return [op(argument) for op, argument in zip(cell.activations, arguments, strict=True)]


def _backward_step(cell: Cell, dnew: Nodes, slices: Nodes, wh: TensorType) -> Graph:
    """From the gradients of a step's new states to those of its old ones, arguments and product."""
    doutput, joined, *states = slices[: 2 + cell.states]
    weights, gates = placeholder(wh), _split(joined, cell.arguments)
    new = _step(cell, gates, states, slices[2 + cell.states :])
    found = gradients_through([*gates, *states], dict(zip(new, dnew, strict=True)))
    gradients = [d or full(0, doutput.shape, doutput.dtype) for d in found]
    dh, *dothers = gradients[len(gates) :]
    dparts = [
        part
        for op, gate, dgate in zip(cell.activations, gates, gradients, strict=False)
        for part in op.gradient(dgate, gate, gate)
        if part
    ]
    dproduct = darguments = concatenate(*dparts, axis=1)
    if cell.splits_last_gate:
        *dshared, _, dlast = _split(darguments, cell.arguments)
        dproduct = concatenate(*dshared, dlast, axis=1)
    dh = contract(dproduct, move_axis(weights, 0, 1), batch=0) + dh + doutput
    return Graph([*dnew, *slices, weights], [dh, *dothers, darguments, dproduct])


def _split(x: Node, count: int) -> Nodes:
    width = x.shape[-1] // count
    return [section(x, x.ndim - 1, number * width, width) for number in range(count)]


def _placeholders(nodes: Nodes) -> Nodes:
    return [placeholder(node.type) for node in nodes]


def _one_step(*sequences: Node) -> Nodes:
    return [placeholder(TensorType(x.shape[1:], x.dtype)) for x in sequences]
