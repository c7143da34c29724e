"""What an optimizer keeps for each parameter: by the object in training, by name when saved."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

from singa_like.device import Device
from singa_like.device.scope import current
from singa_like.ir.types import BOOL, FLOAT32, Array, TensorType, promote
from singa_like.ops.movement import row_major
from singa_like.opt.schedules import Setting
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast

_UNCLAIMED = TensorType((0,), BOOL)
"""In place of the type of a parameter that has no name yet, and so may have a state waiting."""


class State:
    __slots__ = (
        *("device", "factors", "gradient_sum", "is_foreign", "is_narrow", "of"),
        *("options", "owner", "slots", "steps", "unsent"),
    )
    owner: weakref.ref[Tensor]
    of: TensorType
    device: Device
    is_narrow: bool
    """Whether the parameter has 16 bits."""

    def __init__(self) -> None:
        self.slots: dict[str, Tensor] = {}
        self.factors: dict[str, Tensor] = {}
        """K-FAC's curvature, which unlike a slot does not have the parameter's shape."""
        self.steps = 0
        self.options: Mapping[str, Setting] = {}
        """The hyperparameters that are this parameter's own."""
        self.gradient_sum: Tensor | None = None
        """Of the gradients that wait for the next update."""
        self.is_foreign = False
        """Set while a step is recorded in which another rank makes the update."""
        self.unsent: Array | None = None
        """What sparse updates have held back of this rank's gradients."""

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        kept = ("factors", "gradient_sum", "is_foreign", "options", "slots", "steps", "unsent")
        return None, {name: getattr(self, name) for name in kept}

    def tensors(self) -> list[Tensor]:
        return [*self.slots.values(), *([] if self.gradient_sum is None else [self.gradient_sum])]

    def slot(self, name: str, parameter: Tensor) -> Tensor:
        """Zeros at first. Those of a 16-bit parameter are float32."""
        if name not in self.slots:
            self.slots[name] = parameter._zeros_in_own_layout(promote(parameter.dtype, FLOAT32))
        return self.slots[name]

    def sum_with(self, gradient: Tensor) -> Tensor:
        total = cast(gradient.detach(), promote(gradient.dtype, FLOAT32))
        if self.gradient_sum is not None:
            total = self.gradient_sum.to_device(gradient.device) + total
        # As it comes back from a file. The layout decides the order in which a norm adds up.
        return apply(row_major, total)

    def misfit(self, parameter: Tensor) -> str | None:
        held: list[Tensor | Array] = [
            *self.tensors(),
            *([] if self.unsent is None else [self.unsent]),
        ]
        shapes = {t.shape for t in held} - {parameter.shape}
        return f"has shape {shapes.pop()}, not {parameter.shape}" if shapes else None


class States:
    def __init__(self) -> None:
        self._by_id: dict[int, State] = {}
        self.waiting: dict[str, State] = {}
        """Restored by name, for parameters that have not come by yet."""

    def __getstate__(self) -> Any:
        """A copy's parameters have new ids, or, if their model is not copied too, only names."""
        return [(name, state.owner(), state) for name, state in self._named({})], self.waiting

    def __setstate__(self, saved: Any) -> None:
        self._by_id, (attached, self.waiting) = {}, saved
        names, orphans, waiting = {state: name for name, _, state in attached}, set(), self.waiting

        def orphan(state: State) -> None:
            # If any parameter lives on, the model was copied too, and has only replaced this one.
            orphans.add(state)
            if len(orphans) == len(names):
                waiting.update({name: each for each, name in names.items()})

        for _, parameter, state in attached:
            self._attach(state, parameter, orphan)

    def __iter__(self) -> Iterator[tuple[Tensor, State]]:
        owners = [(state.owner(), state) for state in list(self._by_id.values())]
        return ((owner, state) for owner, state in owners if owner is not None)

    def of(self, parameter: Tensor) -> State:
        state = self._by_id.get(id(parameter))
        if state is None:
            return self.adopt(self._claim(parameter) if self.waiting else State(), parameter)
        if state.of is not parameter._type or state.device is not parameter.device:
            if state.of is _UNCLAIMED:
                del self._by_id[id(parameter)]
                options, state = state.options, self.of(parameter)
                state.options = {**state.options, **options}
                return state
            if state.of.shape != parameter.shape:
                state.slots, state.steps, state.gradient_sum, state.unsent = {}, 0, None, None
                state.factors = {}
            self.adopt(state, parameter)
        return state

    def set_options(self, parameter: Tensor, options: Mapping[str, Setting]) -> None:
        state = self.of(parameter)
        state.options = {**state.options, **options}
        if self.waiting and parameter.name is None and not (state.steps or state.tensors()):
            state.of = _UNCLAIMED

    def has_sums(self) -> bool:
        return any(state.gradient_sum is not None for state in list(self._by_id.values()))

    def by_name(self, params: Mapping[str, Tensor]) -> dict[str, State]:
        """`params` may give names; others go by `Tensor.name`, with `#1` and so on for repeats."""
        return self.waiting | dict(self._named(params))

    def replace(self, states: Mapping[str, State], params: Mapping[str, Tensor]) -> None:
        self._by_id.clear()
        self.waiting = {name: state for name, state in states.items() if name not in params}
        for name, state in states.items():
            if name in params:
                self.adopt(state, params[name])

    def known_parameters(self, params: Mapping[str, Tensor]) -> dict[str, Tensor]:
        owners = {name: state.owner() for name, state in self._named(params)}
        return {name: owner for name, owner in owners.items() if owner is not None} | dict(params)

    def adopt(self, state: State, parameter: Tensor) -> State:
        given, state.slots = state.slots, {}
        for name, value in given.items():  # To the parameter's device, precision and layout.
            slot = state.slot(name, parameter)
            slot._value = slot.device.array(
                value._read(), slot.shape, slot.dtype, slot._layout(slot.dtype)
            )
        wide = promote(parameter.dtype, FLOAT32)
        state.factors = {
            name: parameter._from_array(parameter.device.array(x._read(), x.shape, wide))
            for name, x in state.factors.items()
        }
        self._attach(state, parameter)
        return state

    def _attach(
        self, state: State, parameter: Tensor, orphan: Callable[[State], None] | None = None
    ) -> None:
        by_id, key = self._by_id, id(parameter)

        def forget(_: object) -> None:
            gone = by_id.pop(key, None)
            if gone is not None and orphan is not None:
                orphan(gone)

        state.device = parameter.device
        state.is_narrow = parameter.dtype.itemsize < FLOAT32.itemsize
        state.owner, state.of, by_id[key] = weakref.ref(parameter, forget), parameter._type, state

    def _claim(self, parameter: Tensor) -> State:
        for layer in current.scope.layers[:1]:  # In its first step, a model has yet to name them.
            layer._name_tensors()
        name = _free_name(parameter, dict(self._named({})))
        if name in self.waiting and (misfit := self.waiting[name].misfit(parameter)):
            raise ValueError(f"the optimizer's restored state for {name} {misfit}")
        return self.waiting.pop(name, None) or State()

    def _named(self, params: Mapping[str, Tensor]) -> Sequence[tuple[str, State]]:
        given = {id(parameter): name for name, parameter in params.items()}
        taken, found = set(params), []
        for parameter, state in self:
            found.append((given.get(id(parameter)) or _free_name(parameter, taken), state))
            taken.add(found[-1][0])
        return found


def _free_name(parameter: Tensor, taken: Container[str]) -> str:
    numbered = (f"{parameter.name or ''}#{number}" for number in itertools.count(1))
    return next(n for n in itertools.chain([parameter.name], numbered) if n and n not in taken)
