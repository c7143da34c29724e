"""Finds, names, reads and sets the layers and Tensors that a Layer holds."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from singa_like.ir.types import FLOAT32, Array, as_dtype, kind_of, promote
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import as_array

if TYPE_CHECKING:
    from singa_like.layer.base import Layer


class Holder:
    """The half of a Layer that does not depend on its being called."""

    state_names: ClassVar[Sequence[str]] = ()
    """Attributes that are saved with the parameters but not trained."""

    weight_names: ClassVar[Sequence[str]] = ()
    """Attributes that `initialize` makes, but that keep any value assigned before it."""

    _adopted: Sequence[weakref.ref[Layer]] = ()
    """Layers that it calls, and that no attribute holds."""
    _unnamed = True

    def get_params(self) -> dict[str, Tensor]:
        """The parameters themselves, by their dotted names."""
        self._name_tensors()
        return {name: t for name, t in self._tensors() if t._is_parameter}

    def get_states(self) -> dict[str, Tensor]:
        """A snapshot of the parameters and running statistics, which training leaves alone."""
        return {name: t.detach() for name, t in self._tensors()}

    def set_params(self, values: Mapping[str, Tensor | Array]) -> None:
        _set_all("set_params", self.get_params(), values)

    def set_states(self, values: Mapping[str, Tensor | Array]) -> None:
        _set_all("set_states", {**self._other_tensors(), **dict(self._tensors())}, values)

    def to_type(self, dtype: Any) -> Self:
        """Gives the weights made so far another floating-point dtype. Statistics keep 32 bits."""
        dtype = as_dtype(dtype)
        if kind_of(dtype) != "f":
            raise TypeError(f"to_type: weights must be floating-point, not {dtype}")
        for _, t in self._tensors():
            if t._type.kind == "f":
                t.to_type(dtype if t._is_parameter else promote(dtype, FLOAT32))
        return self

    def _name_tensors(self) -> None:
        self._unnamed = False
        for name, tensor in self._tensors():
            # A part that is called by itself leaves the paths from the whole as they are.
            if not (tensor.name or "").endswith(f".{name}"):
                tensor.name = name
        for name, tensor in self._other_tensors().items():  # SINGA's layers list them by name.
            tensor.name = tensor.name or name

    def _layers(self) -> list[tuple[str, Layer]]:
        """This and the layers within it, each with the prefix of its members' names."""
        inner = [(f"{name}.", part) for name, part in self._parts() if isinstance(part, Holder)]
        return cast("list[tuple[str, Layer]]", [("", self), *inner])

    def _other_tensors(self) -> dict[str, Tensor]:
        """Those in attributes, apart from parameters."""
        return {
            prefix + name: value
            for prefix, layer in self._layers()
            for name, value in vars(layer).items()
            if isinstance(value, Tensor) and not value._is_parameter
        }

    def _tensors(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, part) for name, part in self._parts() if isinstance(part, Tensor))

    def _parts(self, *kinds: type) -> Iterator[tuple[str, Any]]:
        """Each layer, weight, statistic and object of `kinds` in this, under its first name."""
        seen = {id(self)}
        unvisited = self._members("", kinds)
        while unvisited:
            name, value = unvisited.pop()
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Holder):
                yield name, value
                unvisited += value._members(f"{name}.", kinds)
            elif isinstance(value, list | tuple | dict):
                items = value.items() if isinstance(value, dict) else enumerate(value)
                unvisited += [(f"{name}.{k}", v) for k, v in items if _is_part(v, kinds)][::-1]
            else:
                yield name, value

    def _members(self, prefix: str, kinds: tuple[type, ...]) -> list[tuple[str, Any]]:
        """Last first."""
        kept = (*self.state_names, *self.weight_names)
        members = [
            (prefix + name, value)
            for name, value in vars(self).items()
            if _is_part(value, kinds) or (name in kept and isinstance(value, Tensor))
        ]
        counts: Counter[str] = Counter()
        for layer in [ref() for ref in self._adopted]:
            if layer is not None:
                kind = type(layer).__name__
                members.append((f"{prefix}{kind}_{counts[kind]}", layer))
                counts[kind] += 1
        return members[::-1]


def _is_part(value: object, kinds: tuple[type, ...]) -> bool:
    if isinstance(value, Tensor):
        return value._is_parameter
    return isinstance(value, (Holder, list, tuple, dict, *kinds))


def _set_all(
    action: str, targets: Mapping[str, Tensor], values: Mapping[str, Tensor | Array]
) -> None:
    """All of `values` or, if any does not fit, none."""
    faults = []
    for name, value in values.items():
        shape = value.shape if isinstance(value, Tensor) else as_array(value).shape
        if name not in targets:
            faults.append(f"there is no {name}")
        elif shape != targets[name].shape:
            faults.append(f"{name} has shape {targets[name].shape}, not {shape}")
    if faults:
        hint = "" if targets else " (weights are made by the first call, or by compile)"
        raise ValueError(f"{action}: {'; '.join(faults)}{hint}")
    # Detached first, as a value may itself be one of the targets.
    for name, value in [(n, v.detach() if isinstance(v, Tensor) else v) for n, v in values.items()]:
        targets[name].copy_from(value)
