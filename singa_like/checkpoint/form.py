"""Checks the form of what a file holds, since a checksum shows only that it is whole."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from singa_like.checkpoint.contents import Contents
from singa_like.ir.types import Array, kind_of
from singa_like.tensor import Tensor

Check = Callable[[Any], bool]


def malformed(contents: Contents) -> Iterator[str]:
    """Names each part that is not as it should be."""
    if contents.random_state is not None and not _is_random_state(contents.random_state):
        yield "the random state"
    if not _named(lambda saved: isinstance(saved, dict))(contents.optimizers):
        yield "the list of optimizers"
        return
    for name, saved in contents.optimizers.items():
        fields = _bad_fields(saved, _OPTIMIZER) or _misfits(saved, contents.weights)
        yield from (f"the {field} of {name}" for field in fields)


def _misfits(saved: Mapping[str, Any], weights: Mapping[str, Array]) -> Iterator[str]:
    """A DistOpt's arrays that are unlike their weights. Each rank checks all, so that all agree."""
    for name, fields in saved.get("parameters", {}).items():
        if "unsent" in fields and name in weights and fields["unsent"].shape != weights[name].shape:
            yield f"unsent gradient for {name}"
    for rank, own in enumerate(saved.get("ranks", ())):
        for name, x in own["weights"].items():
            if name in weights and (x.shape, x.dtype) != (weights[name].shape, weights[name].dtype):
                yield f"copy of {name} on rank {rank}"
        for name, fields in own["parameters"].items():
            arrays = *fields.get("slots", {}).values(), *map(fields.get, ("gradient_sum", "unsent"))
            shapes = {x.shape for x in arrays if x is not None}
            if name in weights:
                shapes.add(weights[name].shape)
            if len(shapes) > 1 or not fields.keys() <= _OWN_FIELDS:
                yield f"state for {name} on rank {rank}"


def _bad_fields(saved: Mapping[str, Any], checks: Mapping[str, Check]) -> list[str]:
    return [field for field, check in checks.items() if field in saved and not check(saved[field])]


def _record(checks: Mapping[str, Check], *required: str) -> Check:
    return lambda x: isinstance(x, dict) and x.keys() >= {*required} and not _bad_fields(x, checks)


def _named(check: Check) -> Check:
    return lambda x: isinstance(x, dict) and all(isinstance(k, str) and check(x[k]) for k in x)


def _listed(check: Check) -> Check:
    return lambda x: isinstance(x, list | tuple) and all(map(check, x))


def _is_count(x: Any) -> bool:
    return isinstance(x, int | np.integer) and 0 <= int(x) < 1 << 64


def _is_random_state(x: Any) -> bool:
    return _listed(_is_count)(x) and len(x) == 2


def _is_array(x: Any) -> bool:
    return isinstance(x, np.ndarray)


def _is_floats(x: Any) -> bool:
    return isinstance(x, Tensor) and kind_of(x.dtype) == "f"


def _is_number(x: Any) -> bool:
    if isinstance(x, Tensor | np.ndarray | np.generic):
        return not x.shape
    return isinstance(x, float) or (isinstance(x, int) and abs(x) < 1 << 64)


def _is_schedule(x: Any) -> bool:
    if not isinstance(x, dict) or "own schedule" in x:
        return isinstance(x, dict)
    checks: dict[str, Check] = {
        "schedule": lambda name: isinstance(name, str),
        "boundaries": _listed(_is_number),
        "after": lambda after: _is_number(after) or _is_schedule(after),
    }
    return "schedule" in x and all(checks.get(k, _is_number)(x[k]) for k in x)


# The optimizer checks a plain setting itself.
_SETTINGS = _named(lambda x: not isinstance(x, dict) or _is_schedule(x))
_PARAMETER: dict[str, Check] = {
    "steps": _is_count,
    "options": _SETTINGS,
    "slots": _named(_is_floats),
    "factors": _named(lambda x: isinstance(x, Tensor)),
    "gradient_sum": lambda x: x is None or _is_floats(x),
    "unsent": lambda x: _is_array(x) and kind_of(x.dtype) == "f",
}
_OWN_FIELDS = {"steps", "slots", "gradient_sum", "unsent"}
_RANK = {"weights": _named(_is_array), "parameters": _named(_record(_PARAMETER))}
_OPTIMIZER: dict[str, Check] = {
    **dict.fromkeys(("step_counter", "accumulate", "batches", "turn"), _is_count),
    "kind": lambda x: isinstance(x, str),
    "hyperparameters": _SETTINGS,
    "parameters": _named(_record(_PARAMETER, "steps", "options", "slots", "gradient_sum")),
    "random_states": _listed(_is_random_state),
    "has_diverged": lambda x: isinstance(x, bool),
    "ranks": _listed(_record(_RANK, *_RANK)),
}
