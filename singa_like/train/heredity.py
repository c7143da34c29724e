"""What passes from one trainer's model to another's, and how it mutates on the way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa_like.checkpoint.nesting import flatten, unflatten
from singa_like.checkpoint.states import inner_of, optimizers_of, tensors_of
from singa_like.ir.types import Array
from singa_like.module import Module
from singa_like.opt import Optimizer

Settings: TypeAlias = dict[str, Any]
Mutation: TypeAlias = Callable[[Settings, np.random.Generator], Settings]


class Perturb:
    """A mutation that multiplies each named setting by one of `factors`, within its `limits`.

    With no names it changes each optimizer's `lr`, or its `lr_scale` if `lr` is a schedule.
    """

    def __init__(
        self,
        *names: str,
        factors: Sequence[float] = (0.8, 1.25),
        limits: Mapping[str, tuple[float, float]] | None = None,
    ) -> None:
        self.names, self.factors, self.limits = names, factors, limits or {}

    def __call__(self, settings: Settings, random: np.random.Generator) -> Settings:
        mutated = dict(settings)
        owners = [name.removesuffix("lr_scale") for name in settings if name.endswith("lr_scale")]
        rates = [f"{own}lr" if f"{own}lr" in settings else f"{own}lr_scale" for own in owners]
        for name in self.names or rates or ["lr"]:
            if name not in settings:
                raise ValueError(f"Perturb: {name} is not among the numbers {', '.join(settings)}")
            low, high = self.limits.get(name, (-np.inf, np.inf))
            value = min(max(settings[name] * float(random.choice(self.factors)), low), high)
            mutated[name] = round(value) if isinstance(settings[name], int) else value
        return mutated


class Snapshot(NamedTuple):
    """This rank's part of a model and its optimizers, in the host's memory."""

    weights: Mapping[str, Array]
    optimizers: Any
    arrays: Mapping[str, Array]

    @classmethod
    def of(cls, model: Module) -> "Snapshot":
        tensors, arrays = tensors_of(model), dict[str, Array]()
        states = {name: each.get_states(tensors) for name, each in optimizers_of(model).items()}
        weights = {name: tensor._read() for name, tensor in tensors.items()}
        return cls(weights, flatten(states, "optimizers", arrays), arrays)

    def restore(self, model: Module) -> None:
        if self.weights.keys() != tensors_of(model).keys():
            raise ValueError(
                "the trainers' models have different weights; give the contest `settings` that "
                "describe each, and a `build` function"
            )
        model.set_states(self.weights)
        self._restore_optimizers(model, set())

    def bequeath(self, model: Module) -> None:
        """To another architecture. A weight takes as much of its namesake as there is room for."""
        tensors, values = tensors_of(model), {}
        for name in tensors.keys() & self.weights.keys():
            old, values[name] = self.weights[name], tensors[name].numpy()
            if old.ndim == values[name].ndim:
                common = tuple(map(slice, map(min, old.shape, values[name].shape)))
                values[name][common] = old[common]
        model.set_states(values)
        alike = {name for name, new in values.items() if new.shape == self.weights[name].shape}
        self._restore_optimizers(model, self.weights.keys() - alike)

    def _restore_optimizers(self, model: Module, dropped: set[str]) -> None:
        saved = unflatten(self.optimizers, self.arrays)
        for name, optimizer in optimizers_of(model).items():
            states = saved.get(name, {})
            if states.get("kind") == type(inner_of(optimizer)).__name__:
                kept = {key: x for key, x in states["parameters"].items() if key not in dropped}
                optimizer.set_states({**states, "parameters": kept}, tensors_of(model))


def hyperparameters(model: Module) -> Settings:
    """Those that are numbers, and not schedules."""
    values = {name: getattr(*place) for name, place in _places(model).items()}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def set_hyperparameters(model: Module, settings: Settings) -> None:
    for name in hyperparameters(model).keys() & settings.keys():
        setattr(*_places(model)[name], settings[name])


def _places(model: Module) -> dict[str, tuple[Optimizer, str]]:
    """Any optimizer but the model's `optimizer` has its name in front, as in "critic.lr"."""
    return {
        name if optimizer is model.optimizer else f"{owner}.{name}": (inner_of(optimizer), name)
        for owner, optimizer in optimizers_of(model).items()
        for name in inner_of(optimizer)._declared
    }
