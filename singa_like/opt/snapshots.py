"""An optimizer's state as plain data and Tensors, and back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from singa_like.opt.schedules import Setting, described, rebuilt
from singa_like.opt.state import State
from singa_like.tensor import Tensor

if TYPE_CHECKING:
    from singa_like.opt.optimizer import Optimizer

_COUNTS = {"step_counter": 0, "accumulate": 1, "batches": 0}
"""With the least that each may be."""
_SAVED_FIELDS = (*_COUNTS, "hyperparameters", "parameters")


def snapshot(optimizer: Optimizer, params: Mapping[str, Tensor]) -> dict[str, Any]:
    return {
        "kind": type(optimizer).__name__,
        "step_counter": optimizer.step_counter,
        "accumulate": optimizer.accumulate,
        "batches": optimizer._batches,
        "hyperparameters": {name: described(vars(optimizer)[name]) for name in optimizer._declared},
        "parameters": {
            name: {
                "steps": state.steps,
                "options": {key: described(value) for key, value in state.options.items()},
                "slots": _detached(state.slots),
                "gradient_sum": None if state.gradient_sum is None else state.gradient_sum.detach(),
                **({} if state.unsent is None else {"unsent": state.unsent.copy()}),
                **({"factors": _detached(state.factors)} if state.factors else {}),
            }
            for name, state in optimizer._states.by_name(params).items()
        },
    }


def restoration(
    optimizer: Optimizer, saved: Mapping[str, Any], params: Mapping[str, Tensor]
) -> tuple[list[str], Callable[[], None]]:
    """What is wrong with `saved`, and a function that restores it."""
    if saved.get("kind") != type(optimizer).__name__:
        fault = f"the state is that of {saved.get('kind')}, not {type(optimizer).__name__}"
        return [fault], lambda: None
    if missing := [field for field in _SAVED_FIELDS if field not in saved]:
        return [f"the state has no {', '.join(missing)}"], lambda: None
    faults = [
        f"{name} must be an integer of at least {least}, not {saved[name]!r}"
        for name, least in _COUNTS.items()
        if not isinstance(saved[name], int | np.integer) or saved[name] < least
    ]

    def settings(descriptions: Mapping[str, Any], present: Mapping[str, Any]) -> dict[str, Any]:
        found: dict[str, Setting] = {}
        for name, description in descriptions.items():
            try:
                setting = rebuilt(description, present.get(name))
                found |= optimizer._checked({name: setting}, shared=True)
            except (TypeError, ValueError) as error:
                faults.append(f"{name}: {error}")
        return found

    hyperparameters = settings(saved["hyperparameters"], vars(optimizer))
    present, params = optimizer._states.by_name(params), optimizer._states.known_parameters(params)
    states = {name: State() for name in saved["parameters"]}
    for (name, state), fields in zip(states.items(), saved["parameters"].values(), strict=True):
        state.steps, total = fields["steps"], fields["gradient_sum"]
        state.gradient_sum = None if total is None else total.detach()
        state.slots = _detached(fields["slots"])
        state.factors = _detached(fields.get("factors", {}))
        state.unsent = fields["unsent"].copy() if "unsent" in fields else None
        state.options = settings(fields["options"], present.get(name, state).options)
        if name in params and (misfit := state.misfit(params[name])):
            faults.append(f"the state for {name} {misfit}")
    counts = saved["step_counter"], saved["accumulate"], saved["batches"]

    def restore() -> None:
        optimizer._states.replace(states, params)
        vars(optimizer).update(hyperparameters)
        optimizer.step_counter, optimizer.accumulate, optimizer._batches = counts

    return faults, restore


def _detached(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: x.detach() for name, x in tensors.items()}
