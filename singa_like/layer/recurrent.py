"""Recurrent layers, which may be stacked and bidirectional."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from singa_like import autograd, tensor
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import positive, require_axes
from singa_like.ops.recurrent import CELLS
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import beside, floating, require_tensor

Steps: TypeAlias = Tensor | Sequence[Tensor]
Lengths: TypeAlias = Tensor | Sequence[int] | None


class _Weights(Layer):
    """Of a layer and direction: `Wx` is (in, gates * hidden) and `Wh` (hidden, gates * hidden)."""

    def __init__(
        self, kind: str, inputs: int, hidden: int, bias: bool, like: Tensor | None
    ) -> None:
        cell, limit = CELLS[kind], 1 / math.sqrt(hidden)
        self.Wx = parameter((inputs, cell.gates * hidden), like).uniform(-limit, limit)
        self.Wh = parameter((hidden, cell.gates * hidden), like).uniform(-limit, limit)
        self._bias_shape = (cell.arguments * hidden,)
        self.b = parameter(self._bias_shape, like) if bias else None

    def operands(self) -> list[Tensor]:
        if self.b is None:
            return [self.Wx, self.Wh, Tensor(self._bias_shape, self.Wx.device, self.Wx.dtype)]
        return [self.Wx, self.Wh, self.b]


class _Stack(Layer):
    """`cells` holds the weights by layer, and within a layer forwards before backwards."""

    def __init__(
        self,
        kind: str,
        input_size: int | None,
        hidden_size: int,
        num_layers: int,
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
    ) -> None:
        name = type(self).__name__
        if not 0 <= dropout <= 1:
            raise ValueError(f"{name}: the dropout must be from 0 to 1, not {dropout}")
        self.hidden_size, self.num_layers = positive(name, (hidden_size, num_layers))
        self.kind, self.bias, self.batch_first, self.dropout = kind, bias, batch_first, dropout
        self.directions = 2 if bidirectional else 1
        if input_size is not None:
            self._build_now(self._build, *positive(name, (input_size,)))

    def initialize(self, xs: Steps, *_: Any, **__: Any) -> None:
        x = self._by_step(xs)
        self._build(x.shape[-1], x)

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        widths = [inputs, *[self.hidden_size * self.directions] * (self.num_layers - 1)]
        self.cells = [
            _Weights(self.kind, width, self.hidden_size, self.bias, like)
            for width in widths
            for _ in range(self.directions)
        ]

    def _by_step(self, xs: Steps) -> Tensor:
        """As (steps, batch, features)."""
        is_list = isinstance(xs, list | tuple)
        x = require_axes(type(self).__name__, tensor.stack(xs) if is_list else xs, 3, exactly=True)  # type: ignore[arg-type]
        return floating(x.transpose((1, 0, 2)) if self.batch_first and not is_list else x)

    def _run(self, xs: Steps, given: Sequence[Tensor | None], lengths: Lengths) -> tuple[Any, ...]:
        """The outputs, in the form of `xs`; and each last state, in the form of the first."""
        x = self._by_step(xs)
        first = [self._first_states(state, x) for state in given]
        last: list[Sequence[Tensor]] = []
        for layer in range(self.num_layers):
            x, outputs = autograd.dropout(x, self.dropout) if layer else x, []
            for direction in range(self.directions):
                weights = self.cells[len(last)].operands()
                states = [each[len(last)] for each in first]
                y, *states = autograd.recurrent(
                    x, weights, states, self.kind, direction == 1, lengths
                )
                outputs.append(y)
                last.append(states)
            x = tensor.concatenate(outputs, -1) if len(outputs) > 1 else outputs[0]
        finals = [
            states[0]
            if len(states) == 1 and (start is None or start.ndim() == 2)
            else tensor.stack(states)
            for start, states in zip(given, zip(*last, strict=True), strict=True)
        ]
        if not isinstance(xs, Tensor):
            return [step.clone() for step in x], *finals
        return x.transpose((1, 0, 2)) if self.batch_first else x, *finals

    def _first_states(self, state: Tensor | None, x: Tensor) -> Sequence[Tensor]:
        count, shape = len(self.cells), (x.shape[1], self.hidden_size)
        if state is None:
            return [Tensor(shape, x.device, x.dtype)] * count
        require_tensor(state)
        if count == 1 and state.shape == shape:
            return [state]
        if state.shape != (count, *shape):
            raise ValueError(
                f"{type(self).__name__}: a first state must have shape {(count, *shape)}"
                f"{f' or {shape}' if count == 1 else ''}, not {state.shape}"
            )
        return list(state)


class RNN(_Stack):
    """`h = nonlinearity(x @ Wx + h @ Wh + b)`, with tanh or relu. `(xs, h0)` gives `(outs, h)`."""

    def __init__(
        self,
        input_size: int | None,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: the nonlinearity must be tanh or relu, not {nonlinearity!r}")
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(nonlinearity, input_size, hidden_size, *options)

    def forward(self, xs: Steps, h0: Tensor | None = None, seq_lengths: Lengths = None) -> Any:
        return self._run(xs, [h0], seq_lengths)


class GRU(_Stack):
    """The gates are reset, update and candidate. `(xs, h0)` gives `(outs, h)`.

    The reset gate scales the candidate's product with `Wh`, whose own bias is the last part of `b`.
    """

    def __init__(
        self,
        input_size: int | None,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("gru", input_size, hidden_size, *options)

    def forward(self, xs: Steps, h0: Tensor | None = None, seq_lengths: Lengths = None) -> Any:
        return self._run(xs, [h0], seq_lengths)


class LSTM(_Stack):
    """The gates are input, forget, candidate and output. `(xs, (h0, c0))` gives `(outs, h, c)`."""

    def __init__(
        self,
        input_size: int | None,
        hidden_size: int,
        nonlinearity: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        if nonlinearity != "tanh":
            raise ValueError(
                f"LSTM: the third argument is the nonlinearity, which must be tanh, not "
                f"{nonlinearity!r}. Give num_layers by name"
            )
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__("lstm", input_size, hidden_size, *options)

    def forward(
        self, xs: Steps, h0_c0: Sequence[Tensor] | None = None, seq_lengths: Lengths = None
    ) -> Any:
        if h0_c0 is not None and (isinstance(h0_c0, Tensor) or len(h0_c0) != 2):
            raise TypeError("LSTM: the first states must be a pair, (h0, c0)")
        return self._run(xs, h0_c0 or (None, None), seq_lengths)


class CudnnRNN(_Stack):
    """Any of the cells, on any device. Gives only the outputs, or each sequence's last output."""

    def __init__(
        self,
        hidden_size: int,
        activation: str = "tanh",
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = True,
        dropout: float = 0,
        bidirectional: bool = False,
        rnn_mode: str = "lstm",
        use_mask: bool = False,
        return_sequences: bool = True,
    ) -> None:
        kind = activation if rnn_mode == "vanilla" else rnn_mode
        if kind not in CELLS or activation not in ("tanh", "relu"):
            raise ValueError(
                "CudnnRNN: rnn_mode must be lstm, gru or vanilla, and the activation tanh or relu, "
                f"not {rnn_mode!r} and {activation!r}"
            )
        self.use_mask, self.return_sequences = use_mask, return_sequences
        options = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(kind, None, hidden_size, *options)

    def initialize(self, x: Steps, *_: Any, **__: Any) -> None:  # type: ignore[override]
        super().initialize(x)

    def forward(
        self,
        x: Tensor,
        hx: Tensor | None = None,
        cx: Tensor | None = None,
        seq_lengths: Lengths = None,
    ) -> Any:
        if self.use_mask and seq_lengths is None:
            raise ValueError("CudnnRNN: use_mask needs seq_lengths")
        require_tensor(x)
        y, *_ = self._run(x, (hx, cx)[: CELLS[self.kind].states], seq_lengths)
        if self.return_sequences:
            return y
        y = y.transpose((1, 0, 2)) if self.batch_first else y
        if seq_lengths is None:
            return y[-1].clone()
        return y[beside(seq_lengths, y).as_type(np.int64) - 1, np.arange(y.shape[1])].clone()
