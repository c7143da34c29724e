"""Runs a network without its Python, by a plan that is kept for each form of its inputs."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from singa_like.backends.base import Stored
from singa_like.backends.cpu._native import is_exclusive
from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.device.frozen import Frozen
from singa_like.device.recording import Pending
from singa_like.device.scope import current, scoped
from singa_like.device.trace import Trace, Traced, UntraceableError, tracing
from singa_like.ir.types import TensorType, as_dtype
from singa_like.sonnx.network import Network
from singa_like.sonnx.patterns import for_inference
from singa_like.sonnx.values import as_own
from singa_like.tensor import Tensor
from singa_like.tensor.base import is_tracked

_MOST_PLANS, _MOST_OPERATIONS = 64, 1 << 15
# With less data than this, NumPy is done before a compile could pay for itself.
_FEWEST_BYTES_TO_BUFFER = 1 << 16
_value = operator.attrgetter("_value")
_ANY_TENSOR = Tensor()


class _Entry(NamedTuple):
    frozen: Frozen
    types: Sequence[TensorType]


class Inference:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._weights: list[Any] = []
        self._entries: dict[Hashable, _Entry | None] = {}
        self._prepared = WeakValueDictionary[Hashable, Stored]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inference, (self._network,)

    def run(
        self,
        inputs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> list[Any]:
        """By a plan, unless this is training or part of a larger computation."""
        scope, tensors = current.scope, [x for x in inputs.values() if isinstance(x, Tensor)]
        if scope.is_training or scope.gradients or any(map(is_tracked, tensors)):
            self._weights, self._entries = [], {}  # So that the weights can be updated in place.
            return self._network.run({**weights, **inputs}, outputs, device)
        is_exported = scope.keeps_origins or isinstance(scope.recordings.get(device), Trace)
        stands_alone = not (scope.precision or is_exported)
        if stands_alone and len(tensors) == len(inputs) and not any(map(_is_buffered, tensors)):
            arguments = [x._stored() for x in tensors]
            if entry := self._entry(list(inputs), arguments, weights, outputs, device):
                results = zip(entry.frozen(arguments), entry.types, strict=True)
                return [_ANY_TENSOR._wrap(value, of, device) for value, of in results]
        return self._interpret(inputs, weights, outputs, device)

    def run_on_arrays(
        self,
        inputs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> list[Any]:
        """Inference, whatever the mode. On the CPU, a plan reads the arrays where they lie."""
        arrays = [x for x in inputs.values() if isinstance(x, np.ndarray)]
        if len(arrays) == len(inputs):
            arguments = [
                x
                if device.is_host and x.flags.carray
                else device.array(x, x.shape, as_dtype(x.dtype))
                for x in arrays
            ]
            if entry := self._entry(list(inputs), arguments, weights, outputs, device):
                results = list(entry.frozen(arguments))
                return [_handed_over(results, number) for number in range(len(results))]
        with scoped(buffering=False):
            tensors = {name: as_own(value, device) for name, value in inputs.items()}
            return [*map(_as_arrays, self._interpret(tensors, weights, outputs, device))]

    def _interpret(
        self,
        inputs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> list[Any]:
        values = {**weights, **inputs}
        nbytes = sum(x.memsize() for x in values.values() if isinstance(x, Tensor))
        buffering = current.scope.buffering or nbytes > _FEWEST_BYTES_TO_BUFFER
        with scoped(buffering=buffering, training=False, gradients=False):
            return self._network.run(values, outputs, device)

    def _entry(
        self,
        names: Sequence[str],
        arguments: Sequence[Stored],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> _Entry | None:
        values = [*map(_value, weights.values())]
        if len(values) != len(self._weights) or not all(map(operator.is_, values, self._weights)):
            for weight in weights.values():
                weight._stored()
            self._weights, self._entries = values, {}
        key = (device, outputs, *names, *[(x.shape, x.dtype, x.strides) for x in arguments])
        entries = self._entries
        if key not in entries:
            if len(entries) >= _MOST_PLANS:
                entries.pop(next(iter(entries)), None)
            given = dict(zip(names, arguments, strict=True))
            entries[key] = entry = self._frozen(given, weights, outputs, device)
            return entry
        return entries.get(key)

    def _frozen(
        self,
        arguments: Mapping[str, Stored],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> _Entry | None:
        try:
            traced = trace_network(self._network, arguments, weights, outputs, device)
        except UntraceableError:
            return None
        count = len(arguments)
        frozen = Frozen(for_inference(traced, count), count, device, self._prepared)
        return _Entry(frozen, [node.type for node in traced.graph.outputs])


def trace_network(
    network: Network,
    arguments: Mapping[str, Stored],
    weights: Mapping[str, Tensor],
    outputs: tuple[str, ...],
    device: Device,
) -> Traced:
    """Raises if what the model does depends on its inputs' values, or on random draws."""
    draws = device._random_state, cpu._random_state
    with tracing(device, _MOST_OPERATIONS) as trace, scoped(training=False, precision=None):
        inputs = {name: traced_input(trace, x, device) for name, x in arguments.items()}
        results = network.run({**weights, **inputs}, outputs, device)
        if draws != (device._random_state, cpu._random_state):
            steps = network.program.steps
            names = {s.op_type for s in steps if s.translator and s.translator.kind == "random"}
            where = " or ".join(sorted(names)) or "a subgraph"
            raise UntraceableError(f"it draws random numbers, in {where}")
        for name, y in zip(outputs, results, strict=True):
            if not isinstance(y, Tensor):
                raise UntraceableError(f"its output {name!r} is not a tensor")
        return trace.result([y._value for y in results])


def traced_input(trace: Trace, like: Stored, device: Device) -> Tensor:
    """The next input of the graph. It cannot be read, and so becomes no constant."""
    return _ANY_TENSOR._wrap(trace.argument(like), TensorType(like.shape, like.dtype), device)


def _is_buffered(x: Tensor) -> bool:
    return type(x._value) is Pending and x._value.recording is not None


def _handed_over(results: list[Any], number: int) -> Any:
    """A result that nothing else can see needs no copy, which a large one would feel."""
    is_spare = type(results[number]) is np.ndarray and is_exclusive(results, number)
    return np.array(results[number], order="C", copy=None if is_spare else True)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_as_arrays, value)]
    return None if value is None else value.numpy()
