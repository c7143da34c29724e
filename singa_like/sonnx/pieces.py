"""Runs a network as frozen graphs, with a cut at each step that no fixed graph stands for.

Such a step reads a computed value or draws random numbers, and is interpreted. Most models have
none, and so are one piece. In a detector, only the tail is planned anew for each number of boxes.
"""

from __future__ import annotations

import bisect
import functools
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from singa_like.backends.base import Stored
from singa_like.backends.undisturbed import undisturbed
from singa_like.device import Device
from singa_like.device.frozen import Frozen
from singa_like.device.scope import UntraceableError, current, scoped
from singa_like.ir.types import TensorType
from singa_like.sonnx.interpreter import Subgraph, blamed, inferring, run_step, steps_for
from singa_like.sonnx.patterns import for_inference
from singa_like.sonnx.program import Program, Step
from singa_like.sonnx.tracing import traced_input, tracing_inference
from singa_like.sonnx.values import Value, as_result, as_tensor, settled, wrapped
from singa_like.tensor import Tensor

# Each span keeps so many forms, and more while all of them together have room.
_FEWEST_FORMS, _ROOM = 64, 256 << 20
_BYTES_FOR_A_NODE = 1024


class _Piece(NamedTuple):
    frozen: Frozen
    results: Mapping[str, Any]
    """Their values, with a type in the place of each Tensor."""
    nbytes: int
    """Roughly, of its plan and of the constants that it does not share."""


@dataclass
class _Span:
    """The steps between two cuts."""

    start: int
    stop: int
    reads: Callable[[str], bool]
    pieces: dict[Hashable, _Piece] = field(default_factory=dict)


class _CutError(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


class Pieces:
    """`fixed` has the weights and constants. Plans share what is `prepared` from them."""

    def __init__(
        self,
        steps: Sequence[Step],
        fixed: Mapping[str, Value],
        outputs: tuple[str, ...],
        device: Device,
        prepared: MutableMapping[Hashable, Stored],
    ) -> None:
        self._steps, self._fixed, self._outputs = steps, fixed, outputs
        self._device, self._prepared = device, prepared
        readers = defaultdict(list)
        for number, names in enumerate([*(step.reads for step in steps), outputs]):
            for name in names:
                readers[name].append(number)
        self._readers = dict(readers)
        made = {name for step in steps for name in step.outputs}
        self._are_new = {n for n, count in Counter(outputs).items() if count == 1 and n in made}
        self._spans: dict[int, _Span] = {}
        """By their first steps. A span reaches to the end until tracing it finds a cut."""
        self._branches: dict[int, Pieces] = {}
        self._nbytes = 0

    def run(self, values: dict[str, Value]) -> list[Any]:
        """From the inputs, whose Tensors have their values. This uses up the dict."""
        start, count = 0, len(self._steps)
        while start < count:
            span = self._spans.get(start) or self._new_span(start, count)
            try:
                if span.stop > start:
                    self._run_span(span, values)
            except _CutError as cut:
                self._new_span(start, cut.number)
                self._new_span(cut.number + 1, span.stop)
                continue
            if (start := span.stop + 1) <= count:
                self._run_cut(self._steps[span.stop], values)
                for name in [name for name in values if not self._lasts(name, start)]:
                    del values[name]
        return [self._result(name, values) for name in self._outputs]

    def _lasts(self, name: str, number: int) -> bool:
        """Whether the step of that number or a later one reads it, or it is an output."""
        return name in self._readers and self._readers[name][-1] >= number

    def _new_span(self, start: int, stop: int) -> _Span:
        readers = self._readers

        @functools.cache
        def reads(name: str) -> bool:
            numbers = readers.get(name, ())
            return bisect.bisect_left(numbers, start) < bisect.bisect_left(numbers, stop)

        span = self._spans[start] = _Span(start, stop, reads)
        return span

    def _result(self, name: str, values: Mapping[str, Value]) -> Any:
        if name in self._are_new:
            return as_tensor(values[name], self._device)
        with scoped(buffering=False, gradients=False):
            return as_result(values[name] if name in values else self._fixed[name], self._device)

    def _run_span(self, span: _Span, values: dict[str, Value]) -> None:
        arguments: list[Stored] = []
        form = tuple([(n, _form(x, arguments)) for n, x in values.items() if span.reads(n)])
        piece = span.pieces.get(form)
        if piece is None:
            piece = self._traced(span, {name: values[name] for name, _ in form})
            self._keep(span, form, piece)
        stored = iter(piece.frozen(arguments))
        for name, result in piece.results.items():
            values[name] = _filled(result, stored, self._device)

    def _keep(self, span: _Span, form: Hashable, piece: _Piece) -> None:
        with undisturbed():
            self._nbytes += piece.nbytes
            while self._nbytes > _ROOM and len(span.pieces) >= _FEWEST_FORMS:
                self._nbytes -= span.pieces.pop(next(iter(span.pieces))).nbytes
            span.pieces[form] = piece

    def _run_cut(self, step: Step, values: dict[str, Value]) -> None:
        """Its results are Tensors, so that their values are no part of a later piece's form."""
        own = {name: values[name] if name in values else self._fixed[name] for name in step.reads}

        def branch(program: Program, *_: object) -> Callable[[], list[Value]]:
            given = {name: values[name] for name in program.free if name in values}
            return lambda: self._branch(program).run(given)

        # Apart from whatever the caller is recording.
        with scoped(buffering=False, recordings={}, precision=None), inferring(own.values()):
            run_step(step, own, self._device, branch if step.op_type == "If" else Subgraph)
            current.scope.flush()
            for name in filter(None, step.outputs):
                values[name] = _each_tensor(settled, as_tensor(own[name], self._device))

    def _branch(self, program: Program) -> Pieces:
        """Some models are all inside an If. A loop's body often has new shapes on each turn."""
        if id(program) not in self._branches:
            if program.inputs:
                raise ValueError(f"a branch takes no values, not {len(program.inputs)}")
            steps = [step for step, _ in steps_for(program.steps, program.outputs)]
            fixed = ChainMap[str, Value](program.constants, self._fixed)  # type: ignore[arg-type]
            own = Pieces(steps, fixed, program.outputs, self._device, self._prepared)
            self._branches[id(program)] = own
        return self._branches[id(program)]

    def _traced(self, span: _Span, given: Mapping[str, Value]) -> _Piece:
        device = self._device
        arguments: list[Tensor] = []
        outputs: list[Tensor] = []
        checkers: list[Step] = []

        def argument(x: Tensor) -> Tensor:
            arguments.append(traced_input(trace, x._stored(), device))
            return arguments[-1]

        def output(y: Tensor) -> TensorType:
            outputs.append(as_tensor(y, device))
            return y._type

        with tracing_inference(device) as trace:
            values = {name: _each_tensor(argument, x) for name, x in given.items()}
            for number in range(span.start, span.stop):
                step = self._steps[number]
                values |= {name: self._fixed[name] for name in step.reads if name not in values}
                try:
                    run_step(step, values, device)
                except UntraceableError:
                    raise _CutError(number) from None
                checkers += [step] * (trace.check_count - len(checkers))
            steps = self._steps[span.start : span.stop]
            made = (name for step in steps for name in step.outputs)
            lasting = [name for name in made if self._lasts(name, span.stop)]
            results = {name: _each_tensor(output, values[name]) for name in lasting}
            traced = trace.result([y._value for y in outputs])
        traced = traced._replace(errors=[*map(_blaming, checkers, traced.errors)])
        count, older = len(arguments), [*self._prepared.values()]
        frozen = Frozen(for_inference(traced, count), count, device, self._prepared)
        read = (self._fixed.get(name) for step in steps for name in step.reads)
        shared = {id(x._value if isinstance(x, Tensor) else x) for x in (*read, *older)}
        own = [x for x in (*frozen.fixed, *results.values()) if id(x) not in shared]
        nbytes = sum(getattr(x, "nbytes", 0) for x in own)
        return _Piece(frozen, results, nbytes + _BYTES_FOR_A_NODE * (8 + len(traced.graph.nodes)))


def _blaming(step: Step, error: Callable[[int], Exception]) -> Callable[[int], Exception]:
    return lambda fault: blamed(error(fault), step)


def _each_tensor(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    return [_each_tensor(change, item) for item in value] if isinstance(value, list) else value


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
