"""Runs a network as frozen graphs, with a cut at each step that no fixed graph stands for.

Such a step reads a computed value or draws random numbers, and is interpreted. Most models have
none, and so are one piece. In a detector, only the tail is planned anew for each number of boxes.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from singa_like.backends.base import Stored
from singa_like.device import Device
from singa_like.device.frozen import Frozen
from singa_like.device.scope import scoped
from singa_like.device.trace import UntraceableError
from singa_like.ir.types import TensorType
from singa_like.sonnx.interpreter import inferring, run_step
from singa_like.sonnx.network import Network
from singa_like.sonnx.patterns import for_inference
from singa_like.sonnx.tracing import trace_step, traced_input, tracing_inference
from singa_like.sonnx.values import Value, as_result, as_tensor, wrapped
from singa_like.tensor import Tensor

_MOST_FORMS = 64


class _Piece(NamedTuple):
    frozen: Frozen
    results: Mapping[str, Any]
    """Their values, with a type in the place of each Tensor."""


@dataclass
class _Span:
    """The steps between two cuts."""

    numbers: range
    reads: set[str]
    results: Sequence[str]
    finished: Sequence[str]
    """What nothing reads after it and the cut that ends it."""
    pieces: dict[Hashable, _Piece] = field(default_factory=dict)


class _CutError(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


class Pieces:
    """For one device, and for weights that do not change. All forms share what is `prepared`."""

    def __init__(
        self,
        network: Network,
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
        prepared: MutableMapping[Hashable, Stored],
    ) -> None:
        self._steps, self._fixed = network.steps(outputs), {**network.constants, **weights}
        self._outputs, self._device, self._prepared = outputs, device, prepared
        made = {name for step, _ in self._steps for name in step.outputs}
        self._are_new = {n for n, count in Counter(outputs).items() if count == 1 and n in made}
        self._spans: dict[int, _Span] = {}
        """By their first steps. A span reaches to the end until tracing it finds a cut."""

    def run(self, values: dict[str, Value]) -> list[Any]:
        """From the inputs, whose Tensors have their values. This uses up the dict."""
        start, count = 0, len(self._steps)
        while start <= count:
            span = self._spans.get(start) or self._new_span(range(start, count))
            try:
                self._run_span(span, values)
            except _CutError as cut:
                self._new_span(range(start, cut.number))
                if span.numbers.stop < count:
                    self._new_span(range(cut.number + 1, span.numbers.stop))
                continue
            if (start := span.numbers.stop + 1) <= count:
                self._run_cut(span.numbers.stop, values)
                for name in span.finished:
                    values.pop(name, None)
        return [self._result(name, values) for name in self._outputs]

    def _result(self, name: str, values: Mapping[str, Value]) -> Any:
        if name in self._are_new:
            return as_tensor(values[name], self._device)
        with scoped(buffering=False, gradients=False):
            return as_result(values[name] if name in values else self._fixed[name], self._device)

    def _new_span(self, numbers: range) -> _Span:
        own = self._steps[numbers.start : numbers.stop]
        made = dict.fromkeys(name for step, _ in own for name in step.outputs if name)
        reads = {name for step, _ in own for name in step.reads}
        inner = {name for _, finished in own for name in finished}
        with_cut = self._steps[numbers.start : numbers.stop + 1]
        finished = [name for _, names in with_cut for name in names]
        span = _Span(numbers, reads, [name for name in made if name not in inner], finished)
        self._spans[numbers.start] = span
        return span

    def _run_span(self, span: _Span, values: dict[str, Value]) -> None:
        if not span.numbers:
            return
        arguments: list[Stored] = []
        form = tuple([(n, _form(x, arguments)) for n, x in values.items() if n in span.reads])
        piece = span.pieces.get(form)
        if piece is None:
            piece = self._traced(span, {name: values[name] for name, _ in form})
            if len(span.pieces) >= _MOST_FORMS:
                span.pieces.pop(next(iter(span.pieces)), None)
            span.pieces[form] = piece
        stored, device = iter(piece.frozen(arguments)), self._device
        for name, result in piece.results.items():
            values[name] = _filled(result, stored, device)

    def _run_cut(self, number: int, values: dict[str, Value]) -> None:
        """Its results are Tensors, so that their values are no part of a later piece's form."""
        step, _ = self._steps[number]
        own = {name: values[name] if name in values else self._fixed[name] for name in step.reads}
        with inferring(own.values()):
            run_step(step, own, self._device)
            results = {name: as_tensor(own[name], self._device) for name in step.outputs if name}
        for name, result in results.items():
            values[name] = _each(Tensor, _settled, result)

    def _traced(self, span: _Span, given: Mapping[str, Value]) -> _Piece:
        device = self._device
        with tracing_inference(device) as trace:
            arguments: list[Tensor] = []

            def argument(x: Tensor) -> Tensor:
                arguments.append(traced_input(trace, x._stored(), device))
                return arguments[-1]

            values = self._fixed | {name: _each(Tensor, argument, x) for name, x in given.items()}
            for number in span.numbers:
                try:
                    trace_step(self._steps[number][0], values, device)
                except UntraceableError:
                    raise _CutError(number) from None
            outputs: list[Tensor] = []

            def output(y: Tensor) -> TensorType:
                outputs.append(as_tensor(y, device))
                return y._type

            results = {name: _each(Tensor, output, values[name]) for name in span.results}
            traced = trace.result([y._value for y in outputs])
        count = len(arguments)
        return _Piece(Frozen(for_inference(traced, count), count, device, self._prepared), results)


def _each(kind: type, change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, changed if it is of that kind; or each such item of a sequence."""
    if isinstance(value, kind):
        return change(value)
    return [_each(kind, change, item) for item in value] if isinstance(value, list) else value


def _form(value: Any, arguments: list[Stored]) -> Hashable:
    """All that a trace can see of `value`. The rest is added to `arguments`."""
    if isinstance(value, Tensor):
        arguments.append(stored := value._stored())
        return value._type, stored.strides
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return None if value is None else tuple([_form(item, arguments) for item in value])


def _filled(result: Any, stored: Iterator[Stored], device: Device) -> Any:
    if isinstance(result, TensorType):
        return wrapped(next(stored), result, device)
    return [_filled(item, stored, device) for item in result] if type(result) is list else result


def _settled(x: Tensor) -> Tensor:
    return wrapped(x._stored(), x._type, x.device)
