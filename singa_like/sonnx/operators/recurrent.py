"""RNN, GRU and LSTM. The usual cells are one op for each direction; the rest are unrolled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from singa_like import autograd, tensor
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast, widened

Activation: TypeAlias = Callable[[Tensor], Tensor]
States: TypeAlias = Sequence[Tensor]

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (autograd.relu, ()),
    "tanh": (autograd.tanh, ()),
    "sigmoid": (autograd.sigmoid, ()),
    "softsign": (autograd.softsign, ()),
    "softplus": (autograd.softplus, ()),
    "elu": (autograd.elu, (1,)),
    "leakyrelu": (autograd.leakyrelu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: autograd.where(x, 0, x > alpha), (1,)),
    "hardsigmoid": (autograd.hardsigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1, 0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * autograd.tanh(beta * x), (1, 1)),
}
_USUAL = {"RNN": ("tanh",), "GRU": ("sigmoid", "tanh"), "LSTM": ("sigmoid", "tanh", "tanh")}
_OWN_CELLS = {("tanh",): "tanh", ("relu",): "relu", _USUAL["GRU"]: "gru", _USUAL["LSTM"]: "lstm"}
# Where ONNX keeps each gate of the library's cells.
_GATE_ORDERS = {"gru": (1, 0, 2), "lstm": (0, 2, 3, 1)}
_REVERSALS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


class _Cell(NamedTuple):
    """One direction of a layer, with its weights as ONNX lays them out."""

    w: Tensor
    r: Tensor
    input_bias: Tensor
    state_bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]
    clip: float | None
    input_forget: int
    linear_before_reset: int

    def gate(self, number: int, argument: Tensor) -> Tensor:
        limit = self.clip
        bounded = argument if limit is None else autograd.clip(argument, -limit, limit)
        return self.activations[number](bounded)

    def from_state(self, h: Tensor, gates: slice = slice(None)) -> Tensor:
        return autograd.linear(h, self.r[gates].T(), self.state_bias[gates])


def _rnn_step(cell: _Cell, from_input: Tensor, h: Tensor) -> States:
    return [cell.gate(0, from_input + cell.from_state(h))]


def _gru_step(cell: _Cell, from_input: Tensor, h: Tensor) -> States:
    first, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
    keep, reset = _parts(cell.gate(0, from_input[:, first] + cell.from_state(h, first)), 2, 1)
    if cell.linear_before_reset:
        recalled = reset * cell.from_state(h, last)
    else:
        recalled = cell.from_state(reset * h, last)
    candidate = cell.gate(1, from_input[:, last] + recalled)
    return [candidate + keep * (h - candidate)]


def _lstm_step(cell: _Cell, from_input: Tensor, h: Tensor, memory: Tensor) -> States:
    *arguments, candidate = _parts(from_input + cell.from_state(h), 4, 1)
    peepholes = () if cell.peepholes is None else _parts(cell.peepholes, 3)

    def gate(number: int, seen: Tensor) -> Tensor:
        argument = arguments[number]
        return cell.gate(0, argument + peepholes[number] * seen if peepholes else argument)

    admit = gate(0, memory)
    keep = 1 - admit if cell.input_forget else gate(2, memory)
    memory = keep * memory + admit * cell.gate(1, candidate)
    return [gate(1, memory) * cell.activations[2](memory), memory]


_STEPS: dict[str, Callable[..., States]] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


def _layer(
    name: str,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    first_h: Tensor | None = None,
    first_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    hidden_size: int | None = None,
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> tuple[Tensor, ...]:
    reversals, width, count = _REVERSALS[direction], r.shape[-1], len(_USUAL[name])
    names = tuple(each.lower() for each in activations) or _USUAL[name] * len(reversals)
    if len(w) != len(reversals) or hidden_size not in (None, width) or len(names) < count * len(w):
        raise ValueError("the direction, hidden_size and activations must fit the weights")
    functions = _bound(names, activation_alpha, activation_beta)
    is_plain = clip is None and peepholes is None and not input_forget
    is_plain &= name != "GRU" or bool(linear_before_reset)
    x = x.transpose((1, 0, 2)) if layout else x
    bias = tensor.zeros((len(w), 2 * w.shape[1]), x.device, x.dtype) if bias is None else bias
    results = []
    for number, reverse in enumerate(reversals):
        own = slice(number * count, (number + 1) * count)
        input_bias, state_bias = _parts(bias[number], 2)
        cell = _Cell(
            *(w[number], r[number], input_bias, state_bias),
            None if peepholes is None else peepholes[number],
            *(functions[own], clip, input_forget, linear_before_reset),
        )
        states = [
            tensor.zeros((x.shape[1], width), x.device, x.dtype)
            if first is None
            else autograd.gather(first, layout, number)
            for first in ((first_h, first_c) if name == "LSTM" else (first_h,))
        ]
        if is_plain and (kind := _OWN_CELLS.get(names[own])):
            weights = _own_weights(cell, kind)
            results.append(autograd.recurrent(x, weights, states, kind, reverse, lengths))
        else:
            results.append(_unrolled(_STEPS[name], cell, x, states, reverse, lengths))
    histories, *last_states = zip(*results, strict=True)
    y = tensor.stack(histories, 1)
    last = (tensor.stack(each, layout) for each in last_states)
    return y.transpose((2, 0, 1, 3)) if layout else y, *last


def _bound(names: Sequence[str], *alphas_and_betas: Sequence[float]) -> list[Activation]:
    """Each function takes the next alpha and beta only if it has a use for them."""
    supplies = [*map(iter, alphas_and_betas)]

    def bind(function: Callable[..., Tensor], defaults: Sequence[float]) -> Activation:
        numbers = [*map(next, supplies, defaults)]
        return lambda x: function(x, *numbers)

    return [bind(*_ACTIVATIONS[name]) for name in names]


def _own_weights(cell: _Cell, kind: str) -> list[Tensor]:
    def gates(x: Tensor) -> list[Tensor]:
        order = _GATE_ORDERS.get(kind, (0,))
        parts = _parts(x, len(order))
        return [parts[number] for number in order]

    biases = gates(cell.input_bias + cell.state_bias)
    if kind == "gru":
        biases[-1:] = gates(cell.input_bias)[-1], gates(cell.state_bias)[-1]
    return [autograd.cat(gates(cell.w)).T(), autograd.cat(gates(cell.r)).T(), autograd.cat(biases)]


def _unrolled(
    step: Callable[..., States],
    cell: _Cell,
    x: Tensor,
    states: States,
    reverse: bool,
    lengths: Tensor | None,
) -> tuple[Tensor, ...]:
    """Gives what `autograd.recurrent` does."""
    projected = widened(autograd.linear(x, cell.w.T(), cell.input_bias))
    history = {}
    for time in range(len(x))[:: -1 if reverse else 1]:
        new = step(cell, projected[time], *states)
        if lengths is None:
            history[time], states = new[0], new
        else:
            live = lengths.reshape((-1, 1)) > time
            history[time] = autograd.where(new[0], 0, live)
            states = [autograd.where(a, b, live) for a, b in zip(new, states, strict=True)]
    outputs = tensor.stack([history[time] for time in range(len(x))])
    return tuple(cast(each, x.dtype) for each in (outputs, *states))


def _parts(x: Tensor, count: int, axis: int = 0) -> tuple[Tensor, ...]:
    return autograd.split(x, axis, num_output=count)


def _refusal(direction: str, activations: Sequence[str] = (), **_: Any) -> str | None:
    if direction not in _REVERSALS:
        return f"the direction {direction!r}"
    unknown = [name for name in activations if name.lower() not in _ACTIVATIONS]
    return f"the activation {unknown[0]!r}" if unknown else None


for _name in _STEPS:
    operator(_name, refusal=_refusal)(functools.partial(_layer, _name))
