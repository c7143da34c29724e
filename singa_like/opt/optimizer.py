"""What all optimizers share: state for each parameter, and the update as one atomic op."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from singa_like import autograd
from singa_like.device import Device
from singa_like.device.scope import current
from singa_like.device.signature import Signature, known, remember
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT32, FLOAT64, TensorType, promote
from singa_like.ops.elementwise import to
from singa_like.ops.movement import reshape, section
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor


class _State:
    __slots__ = ("of", "owner", "slots", "steps")

    def __init__(self, parameter: Tensor, owner: weakref.ref[Tensor]) -> None:
        self.owner = owner
        self.of = parameter._type
        self.slots: dict[str, Tensor] = {}
        self.steps = 0


class Hyperparameter:
    """An attribute that takes only numbers in `[0, limit)`."""

    def __init__(self, limit: float = math.inf) -> None:
        self._limit = limit

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Optimizer, owner: type) -> float:
        if optimizer is None:
            return self
        return float(vars(optimizer)[self._name])

    def __set__(self, optimizer: Optimizer, value: float) -> None:
        subject = f"{type(optimizer).__name__}: {self._name}"
        if not isinstance(value, int | float | np.number):
            raise TypeError(f"{subject} must be a number, not {value!r}")
        if not 0 <= value < self._limit:
            raise ValueError(f"{subject} must be in [0, {self._limit}), not {value}")
        vars(optimizer)[self._name] = value


class Optimizer:
    """A subclass gives `numbers`, `slot_names` and `rule`.

    Hyperparameters are plain attributes. They reach the kernels as run-time inputs, so changing one
    takes effect on the next step and compiles nothing.
    """

    lr = Hyperparameter()

    def __init__(self, lr: float) -> None:
        self.lr = lr
        self.step_counter = 0
        self._states: dict[int, _State] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy's parameters have new ids, so each state travels beside its parameter."""
        kept = [(state.owner(), state.slots, state.steps) for state in self._states.values()]
        return vars(self) | {"_states": kept}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _states={})
        for parameter, slots, steps in attributes["_states"]:
            state = self._state(parameter, ())
            state.slots, state.steps = slots, steps

    def numbers(self, step: int) -> dict[str, float]:
        """What `rule` needs for a parameter's update number `step`, counted from 1."""
        raise NotImplementedError

    def slot_names(self) -> Sequence[str]:
        """The values, zero at first, that are kept for each parameter."""
        raise NotImplementedError

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        """The new parameter and the new slots."""
        raise NotImplementedError

    @property
    def lr_value(self) -> float:
        return self.lr

    def __call__(self, loss: Tensor, params: Iterable[Tensor] | None = None) -> None:
        self.backward_and_update(loss, params)

    def backward_and_update(self, loss: Tensor, params: Iterable[Tensor] | None = None) -> None:
        """One step, on every parameter that `loss` reaches, or on those of them in `params`."""
        pairs = list(autograd.backward(loss))
        if params is not None:
            chosen = list(params.values() if isinstance(params, Mapping) else params)
            require_tensor(*chosen)
            ids = set(map(id, chosen))
            pairs = [pair for pair in pairs if id(pair[0]) in ids]
        if not pairs:
            raise RuntimeError(
                f"{type(self).__name__}: the loss depends on no parameter"
                f"{'' if params is None else ' among params'}. Was it computed in evaluation mode, "
                "under no_grad(), or from detached values?"
            )
        self._record_update(loss.device, pairs, counts_step=True)
        # A gradient that nothing holds at the flush never needs memory of its own.
        del pairs
        self._end_step()

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Update one parameter. Call `step` after the last."""
        require_tensor(param, grad)
        param = getattr(param, "_owner", param)
        if grad._type != param._type or grad.device is not param.device:
            raise ValueError(
                f"update: a {grad._type} gradient does not fit a {param._type} parameter"
            )
        waits = param.device.defers([param._value, grad._value])
        self._record_update(param.device, [(param, grad)], counts_step=False)
        if not waits:
            param.device.Sync()

    def apply(self, name: str, param: Tensor, grad: Tensor) -> None:
        self.update(param, grad)

    def step(self) -> None:
        for recording in current.scope.recordings.values():
            recording.will_change(self, "step_counter")
        self.step_counter += 1
        self._end_step()

    @staticmethod
    def _end_step() -> None:
        if not current.scope.buffering:
            current.scope.flush()

    def _record_update(
        self, device: Device, pairs: Sequence[tuple[Tensor, Tensor]], *, counts_step: bool
    ) -> None:
        """Recorded in eager mode too, which makes it one pass over memory, and all or nothing."""
        names = self.slot_names()
        states = [self._state(parameter, names) for parameter, _ in pairs]
        numbers = {steps: self.numbers(steps + 1) for steps in {state.steps: 0 for state in states}}
        ages = {steps: position for position, steps in enumerate(numbers)}
        table = np.array([list(age.values()) for age in numbers.values()], FLOAT64)
        targets = [parameter for parameter, _ in pairs]
        targets += [state.slots[name] for name in names for state in states]
        values = [table, *[g._value for _, g in pairs], *[target._value for target in targets]]
        layout = tuple([(state.of, ages[state.steps]) for state in states])
        key = (self.rule, tuple(numbers[states[0].steps]), len(names), layout)
        results = device.record(known.get(key) or remember(key, _trace(*key)), values)
        recording = device.recording()
        try:
            recording.update(targets, results)
            for state in states:
                recording.will_change(state, "steps")
                state.steps += 1
            recording.will_change(self, "step_counter")
            self.step_counter += counts_step
        except KeyboardInterrupt as interrupt:
            recording.abandon(interrupt)
            raise

    def _state(self, parameter: Tensor, names: Sequence[str]) -> _State:
        states, key = self._states, id(parameter)
        state = states.get(key)
        if state is None or state.of != parameter._type:
            forget = weakref.ref(parameter, lambda _: states.pop(key, None))
            state = states[key] = _State(parameter, forget)
        for name in names:
            if name not in state.slots:
                state.slots[name] = parameter._zeros_in_own_layout(
                    promote(parameter.dtype, FLOAT32)
                )
        return state


def _trace(
    rule: Any, names: Sequence[str], slot_count: int, layout: Sequence[tuple[TensorType, int]]
) -> Signature:
    """Half-precision parameters are updated, and keep their slots, in float32."""
    table = placeholder(TensorType((len({age for _, age in layout}), len(names)), FLOAT64))
    inputs, outputs = [], []
    for of, age in layout:
        wide = promote(of.dtype, FLOAT32)
        g, p = placeholder(of), placeholder(of)
        slots = [placeholder(TensorType(of.shape, wide)) for _ in range(slot_count)]
        row = to(section(table, 0, age, 1), wide)
        numbers = {name: reshape(section(row, 1, n, 1), shape=()) for n, name in enumerate(names)}
        new_p, *new_slots = rule(to(p, wide), to(g, wide), slots, numbers)
        inputs.append([g, p, *slots])
        outputs.append([to(new_p, of.dtype), *new_slots])
    return Signature.of_graph("update", Graph([table, *_by_role(inputs)], _by_role(outputs)))


def _by_role(nodes: Sequence[Sequence[Node]]) -> list[Node]:
    return [node for role in zip(*nodes, strict=True) for node in role]
