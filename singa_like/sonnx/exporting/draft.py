"""An ONNX graph before it is a proto. It is cheap to make and to compare, and copies no weights."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa_like.backends.base import Stored
from singa_like.ir.types import INT64, Array, DType, Shape

_RESULT_COUNTS = {"TopK": 2, "RNN": 2, "GRU": 2, "LSTM": 3}
_serials = itertools.count()


class ExportError(ValueError):
    """The computation has no faithful ONNX model."""


@dataclass(eq=False)
class Wire:
    """An input, a weight, a constant, or a result of a step."""

    shape: Shape | None = None
    """Not known for what only passes between the steps of one op."""
    dtype: DType | None = None
    name: str | None = None
    weight: Stored | None = None
    constant: Array | None = None
    step: Step | None = None


@dataclass(eq=False)
class Step:
    op_type: str
    inputs: Sequence[Wire | None]
    attrs: dict[str, Any]
    outputs: list[Wire] = field(default_factory=list)
    serial: int = field(default_factory=lambda: next(_serials))


class Ends(NamedTuple):
    """A finished graph."""

    inputs: dict[str, Wire]
    outputs: dict[str, Wire]

    def steps(self) -> list[Step]:
        """Those that the outputs need, in order."""
        found: set[Step] = set()
        unvisited: list[Wire | None] = [*self.outputs.values()]
        while unvisited:
            wire = unvisited.pop()
            if wire and wire.step and wire.step not in found:
                found.add(wire.step)
                unvisited += wire.step.inputs
        return sorted(found, key=lambda step: step.serial)


Operand: TypeAlias = Wire | Array | Sequence[int] | int | None
"""Python's integers become int64 constants."""


class Draft:
    """Makes steps. It leaves out any that changes nothing, and makes none twice."""

    def __init__(self, *, has_fixed_sizes: bool = True) -> None:
        self.has_fixed_sizes = has_fixed_sizes
        self._steps: dict[object, Step] = {}
        self._constants: dict[object, Wire] = {}

    def __call__(self, op_type: str, *operands: Operand, **attrs: Any) -> Wire:
        return self.add(op_type, operands, attrs)[0]

    def add(self, op_type: str, operands: Iterable[Operand], attrs: dict[str, Any]) -> list[Wire]:
        inputs = [x if x is None or isinstance(x, Wire) else self.constant(x) for x in operands]
        first = inputs[0]
        effect = first and _effect(op_type, first, inputs[1:], attrs)
        if first and effect is _NOTHING:
            return [first]
        key = (op_type, first, effect) if effect else (op_type, *inputs, repr(attrs))
        if key not in self._steps:
            step = self._steps[key] = Step(op_type, inputs, attrs)
            count = attrs.get("num_outputs") or _RESULT_COUNTS.get(op_type, 1)
            step.outputs = [Wire(step=step) for _ in range(count)]
        return self._steps[key].outputs

    def constant(self, value: Array | Sequence[int] | int) -> Wire:
        array = value if isinstance(value, np.ndarray) else np.array(value, INT64)
        key = array.shape, array.dtype, hashlib.sha256(array.tobytes()).digest()
        return self._constants.setdefault(key, Wire(array.shape, array.dtype, constant=array))


_NOTHING = object()


def _effect(op_type: str, x: Wire, others: Sequence[Wire | None], attrs: dict[str, Any]) -> object:
    """What a step that moves elements does to `x`, however that is spelled. None for other steps.

    The library skips or respells such ops at some sizes, which must not pass for a branch.
    """
    if op_type == "Transpose":
        return _NOTHING if attrs["perm"] == sorted(attrs["perm"]) else None
    if x.shape is None or op_type not in ("Reshape", "Expand", "Resize", "Slice"):
        return None
    numbers = [wire.constant.tolist() for wire in others if wire and wire.constant is not None]
    if len(numbers) < sum(map(bool, others)):
        return None
    if op_type == "Slice":
        (start,), (end,), (axis,), (step,) = numbers
        taken = range(x.shape[axis])[start:end:step]
        return _NOTHING if taken == range(x.shape[axis]) else (axis, taken)
    (shape,) = numbers
    if known := -math.prod(shape) if -1 in shape else 0:
        shape = [math.prod(x.shape) // known if extent == -1 else extent for extent in shape]
    if tuple(shape) == x.shape:
        return _NOTHING
    # Every way to resize agrees on a single element.
    has_mode = op_type == "Resize" and any(1 != a != b for a, b in zip(x.shape, shape, strict=True))
    return (*shape, repr(attrs) if has_mode else None)
