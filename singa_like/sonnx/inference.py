"""Chooses whether a network runs as frozen pieces, or step by step like any other Python."""

import operator
from collections.abc import Hashable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from singa_like.backends.base import Stored
from singa_like.backends.cpu._native import is_exclusive
from singa_like.device import Device
from singa_like.device.recording import Pending
from singa_like.device.scope import current
from singa_like.device.trace import Trace
from singa_like.sonnx.interpreter import inferring
from singa_like.sonnx.network import Network
from singa_like.sonnx.pieces import Pieces
from singa_like.sonnx.values import as_own, as_tensor, settled
from singa_like.tensor import Tensor
from singa_like.tensor.base import is_tracked

_MOST_SETS_OF_OUTPUTS = 16
_value = operator.attrgetter("_value")


class Inference:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._weights: list[Any] = []
        self._pieces: dict[Hashable, Pieces] = {}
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
        """By plans, unless this is training or part of a larger computation."""
        scope, tensors = current.scope, [x for x in inputs.values() if isinstance(x, Tensor)]
        if scope.is_training or scope.gradients or any(map(is_tracked, tensors)):
            self._weights, self._pieces = [], {}  # So that the weights can be updated in place.
            return self._network.run({**weights, **inputs}, outputs, device)
        is_exported = scope.keeps_origins or isinstance(scope.recordings.get(device), Trace)
        stands_alone = not (scope.precision or is_exported)
        if stands_alone and len(tensors) == len(inputs) and not any(map(_is_buffered, tensors)):
            return self._frozen(weights, outputs, device).run(dict(inputs))
        values = {**weights, **inputs}
        with inferring(values.values()):
            return self._network.run(values, outputs, device)

    def run_on_arrays(
        self,
        inputs: Mapping[str, Any],
        weights: Mapping[str, Tensor],
        outputs: tuple[str, ...],
        device: Device,
    ) -> list[Any]:
        """Inference, whatever the mode. On the CPU, a plan reads the arrays where they lie."""
        tensors = {
            name: as_tensor(x, device) if _is_plain(x) else as_own(x, device)
            for name, x in inputs.items()
        }
        results = [*map(_stored, self._frozen(weights, outputs, device).run(tensors))]
        tensors.clear()
        return [_handed_over(results, number) for number in range(len(results))]

    def _frozen(
        self, weights: Mapping[str, Tensor], outputs: tuple[str, ...], device: Device
    ) -> Pieces:
        values = [*map(_value, weights.values())]
        if len(values) != len(self._weights) or not all(map(operator.is_, values, self._weights)):
            for weight in weights.values():
                weight._stored()
            self._weights, self._pieces = values, {}
        known, key = self._pieces, (device, outputs)
        if (pieces := known.get(key)) is None:
            if len(known) >= _MOST_SETS_OF_OUTPUTS:
                known.pop(next(iter(known)), None)
            steps = [step for step, _ in self._network.steps(outputs)]
            fixed = self._network.constants | {name: settled(w) for name, w in weights.items()}
            pieces = known[key] = Pieces(steps, fixed, outputs, device, self._prepared)
        return pieces


def _is_buffered(x: Tensor) -> bool:
    return type(x._value) is Pending and x._value.recording is not None


def _is_plain(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.flags.carray and x.dtype.isnative


def _stored(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value._stored()
    return [*map(_stored, value)] if isinstance(value, list) else value


def _handed_over(results: list[Any], number: int) -> Any:
    """A result that nothing else can see needs no copy, which a large one would feel."""
    if type(results[number]) is np.ndarray:
        is_spare = is_exclusive(results, number)
        return np.array(results[number], order="C", copy=None if is_spare else True)
    if isinstance(result := results[number], list):
        return [_handed_over(result, place) for place in range(len(result))]
    return None if result is None else np.array(result, order="C")
