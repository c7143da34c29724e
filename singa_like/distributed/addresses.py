"""Describes weights so that another rank can find its own copies of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from singa_like.device.scope import current, live_layers
from singa_like.tensor import Tensor
from singa_like.tensor.tensor import live_parameters


class _InModel(NamedTuple):
    """By their dotted names, in the layer that is number `place` of the `kin` of its class."""

    kind: str
    place: int
    kin: int
    labels: Sequence[str]
    builds: Mapping[str, Any]

    def resolve(self, asker: Any) -> list[Tensor | None]:
        """If this rank has more or fewer such layers, it takes the one that it is asking about."""
        layers = _layers_of_kind(self.kind)
        if len(layers) == self.kin:
            model = layers[self.place]
        elif asker in layers:
            model = asker
        else:
            trained = [each for each in layers if any(is_numbered(t) for _, t in each._tensors())]
            model = trained[-1] if trained else None
        if model is None:
            return [None] * len(self.labels)
        model._build_like(self.builds)
        return [*map(dict(model._tensors()).get, self.labels)]


class _Loose(NamedTuple):
    """A parameter outside any layer, by its place among those of its type with no number yet."""

    of: str
    place: int

    @property
    def labels(self) -> list[str]:
        return [f"a parameter of {self.of} outside any layer"]

    def resolve(self, asker: Any) -> list[Tensor | None]:
        return [*_loose_parameters(self.of)[self.place : self.place + 1]] or [None]


Address: TypeAlias = _InModel | _Loose


def is_numbered(tensor: Tensor) -> bool:
    return tensor._replica is not None and tensor._replica.number is not None


def companions(weight: Tensor) -> tuple[Any, list[Tensor]]:
    """The outermost layer that holds `weight`, if any does, and all its weights with no number."""
    for layers in (current.scope.layers[:1], list(live_layers.values())):
        each = [(layer, [tensor for _, tensor in layer._tensors()]) for layer in layers]
        if holders := [pair for pair in each if any(tensor is weight for tensor in pair[1])]:
            model, tensors = max(holders, key=lambda pair: len(pair[1]))
            return model, [tensor for tensor in tensors if not is_numbered(tensor)]
    return None, [weight]


def address_of(model: Any, tensors: Sequence[Tensor]) -> Address:
    """With no `model`, there is one Tensor."""
    if model is None:
        of = str(tensors[0]._type)
        return _Loose(of, [*map(id, _loose_parameters(of))].index(id(tensors[0])))
    kind, wanted = type(model).__qualname__, set(map(id, tensors))
    names = [name for name, tensor in model._tensors() if id(tensor) in wanted]
    layers = _layers_of_kind(kind)
    return _InModel(kind, layers.index(model), len(layers), names, model._builds())


def _layers_of_kind(kind: str) -> list[Any]:
    return [layer for layer in list(live_layers.values()) if type(layer).__qualname__ == kind]


def _loose_parameters(of: str) -> list[Tensor]:
    held = {id(t) for layer in list(live_layers.values()) for _, t in layer._tensors()}
    free = [t for t in list(live_parameters.values()) if not (id(t) in held or is_numbered(t))]
    return [tensor for tensor in free if str(tensor._type) == of]
