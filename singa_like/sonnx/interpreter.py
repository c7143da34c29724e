"""Runs a program's translators on Tensors, and folds what is known on the way."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
from onnx import TypeProto, helper

from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.device.scope import current, scoped
from singa_like.sonnx.program import Program, Step
from singa_like.sonnx.registry import Translator
from singa_like.sonnx.values import ModelError, Value, as_known, as_tensor, is_known
from singa_like.tensor import Tensor

# With less data than this, NumPy is done before a compile could pay for itself.
_FEWEST_BYTES_TO_BUFFER = 1 << 16
_ERRORS_OF_A_NODE = (IndexError, NotImplementedError, TypeError, ValueError)
_SIGNS_OF_BAD_OPERANDS = (ArithmeticError, AttributeError, KeyError)

Bind: TypeAlias = Callable[[Program, Mapping[str, Value], Device], Callable[..., list[Value]]]
"""Makes a function of a graph attribute, given the values around its node."""


class Subgraph:
    """The value of a graph attribute. It can see the names around its node."""

    def __init__(self, program: Program, outside: Mapping[str, Value], device: Device) -> None:
        self.program, self.device, self._outside = program, device, outside

    def __call__(self, *arguments: Value) -> list[Value]:
        program = self.program
        if len(arguments) != len(program.inputs):
            raise ValueError(f"a subgraph takes {len(program.inputs)} values, not {len(arguments)}")
        own = program.constants | dict(zip(program.inputs, arguments, strict=True))
        values = ChainMap[str, Value](own, self._outside)  # type: ignore[arg-type]
        for step in program.steps:
            run_step(step, values, self.device)
        return [values[name] if name else None for name in program.outputs]


def steps_for(steps: Sequence[Step], outputs: Sequence[str]) -> list[tuple[Step, list[str]]]:
    """Those that `outputs` need, each with the values that nothing reads after it."""
    needed, found = set(outputs), []
    for step in reversed(steps):
        if not needed.isdisjoint(step.outputs):
            found.append((step, [n for n in (*step.reads, *step.outputs) if n and n not in needed]))
            needed.update(step.reads)
    return found[::-1]


def inferring(values: Iterable[Value]) -> AbstractContextManager[Any]:
    """The mode in which to interpret steps on `values`."""
    nbytes = sum(x.memsize() for x in values if isinstance(x, Tensor))
    buffering = current.scope.buffering or nbytes > _FEWEST_BYTES_TO_BUFFER
    return scoped(buffering=buffering, training=False, gradients=False)


def blamed(error: Exception, step: Step) -> Exception:
    error.args = (f"in the {step}: {error}",)
    return error


def run_step(
    step: Step, values: MutableMapping[str, Value], device: Device, bind: Bind = Subgraph
) -> None:
    inputs = [values[name] if name else None for name in step.inputs]
    try:
        results = _results(step, inputs, values, device, bind)
    except _ERRORS_OF_A_NODE as error:
        blamed(error, step)
        raise
    except _SIGNS_OF_BAD_OPERANDS as error:
        raise ModelError(
            f"the {step} has inputs or attributes that are not valid: {error}"
        ) from error
    if any(step.outputs[len(results) :]):
        raise NotImplementedError(f"the {step} has outputs that are not supported")
    values.update((name, y) for name, y in zip(step.outputs, results, strict=False) if name)


def _results(
    step: Step, inputs: list[Value], values: Mapping[str, Value], device: Device, bind: Bind
) -> Sequence[Value]:
    if step.translator is not None:
        results = _translated(step, step.translator, inputs, values, device, bind)
        if not (results and results[0] is NotImplemented):
            return results
    body = _body(step, inputs)
    absent = [None] * (len(body.inputs) - len(inputs))
    return Subgraph(body, {}, device)(*inputs, *absent)


def _translated(
    step: Step,
    translator: Translator,
    inputs: list[Value],
    values: Mapping[str, Value],
    device: Device,
    bind: Bind,
) -> Sequence[Any]:
    if translator.kind == "raw":
        options = {
            name: bind(option, values, device) if isinstance(option, Program) else option
            for name, option in step.options.items()
        }
        return _as_tuple(translator.function(*inputs, **options))
    folds = translator.kind == "pure" and all(map(is_known, inputs))
    arguments = [
        as_known(x)
        if number in translator.static or (number in translator.if_known and is_known(x))
        else as_tensor(x, cpu if folds else device)
        for number, x in enumerate(inputs)
    ]
    if not folds:
        return _as_tuple(translator.function(*arguments, **step.options))
    with scoped(buffering=False, precision=None):
        return [*map(as_known, _as_tuple(translator.function(*arguments, **step.options)))]


def _as_tuple(results: Any) -> Sequence[Value]:
    several = results if isinstance(results, tuple) else (results,)
    return [np.asarray(y) if isinstance(y, np.generic) else y for y in several]


def _body(step: Step, inputs: Sequence[Any]) -> Program:
    if None in step.bodies:
        return step.bodies[None]
    key = tuple(None if x is None or isinstance(x, list) else (x.dtype, x.shape) for x in inputs)
    if key not in step.bodies:
        step.bodies.clear()
        body = step.parser.function(step.proto, [*map(_type_of, inputs)])
        step.parser.raise_if_unsupported()
        step.bodies[key] = body
    return step.bodies[key]


def _type_of(value: Any) -> TypeProto:
    if value is None:
        return TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else None))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
