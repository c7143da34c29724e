"""Traces a Module or an ONNX model, and refuses what no fixed graph stands for."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto

from singa_like.backends.base import Stored, element_strides
from singa_like.device.device import cpu
from singa_like.device.scope import UntraceableError
from singa_like.device.trace import Traced
from singa_like.ir.types import Array, is_dense
from singa_like.ops import random
from singa_like.sonnx import ExportError
from singa_like.sonnx.exporting.tracing import Subject
from singa_like.sonnx.files import as_model
from singa_like.sonnx.network import Network
from singa_like.sonnx.patterns import for_inference
from singa_like.sonnx.tracing import traced_input, tracing_inference
from singa_like.tensor import Tensor


class Captured(NamedTuple):
    traced: Traced
    """Its named inputs come first. They and its outputs are row-major, and no array has gaps."""
    input_names: Sequence[str]
    output_names: Sequence[str]


def capture(model: Any, example_inputs: Any) -> Captured:
    is_onnx = isinstance(model, ModelProto | str | os.PathLike)
    traced, inputs, outputs = (_from_onnx if is_onnx else _from_function)(model, example_inputs)
    for node in traced.graph.nodes:
        if node.op in (random.uniform, random.gaussian, random.dropout):
            raise ExportError(f"the op {node.op.name} draws random numbers; make them an input")
        if node.op.has_effects:
            raise ExportError(
                f"the op {node.op.name} exchanges values between ranks, which needs Python at run "
                "time. Load the model's checkpoint in a single process, and export it there"
            )
    arrays = [*map(_blank, traced.graph.inputs[: len(inputs)])]
    arrays += map(_without_gaps, traced.arrays[len(inputs) :])
    return Captured(for_inference(traced._replace(arrays=arrays), len(inputs)), inputs, outputs)


def _from_function(function: Any, example_inputs: Any) -> Captured:
    subject = Subject(function, example_inputs)
    traced, outputs = subject.traced({name: x.shape for name, x in subject.examples.items()})
    return Captured(traced, [*subject.examples], outputs)


def _from_onnx(model: Any, example_inputs: Any) -> Captured:
    network = Network(as_model(model))
    weights, examples = network.take_weights(cpu), network.inputs.checked(example_inputs)
    for name, example in examples.items():
        if not isinstance(example, Tensor | np.ndarray):
            raise ExportError(f"the input {name!r} is not a tensor")
    outputs = network.outputs(None, ())
    with tracing_inference(cpu) as trace:
        inputs = {name: traced_input(trace, _blank(x), cpu) for name, x in examples.items()}
        try:
            results = network.run({**weights, **inputs}, outputs, cpu)
        except UntraceableError as error:
            raise ExportError(f"the model cannot be exported: {error}") from error
        for name, y in zip(outputs, results, strict=True):
            if not isinstance(y, Tensor):
                raise ExportError(f"the output {name!r} is not a tensor")
        return Captured(trace.result([y._value for y in results]), [*inputs], outputs)


def _blank(like: Any) -> Array:
    return np.empty(like.shape, like.dtype)


def _without_gaps(stored: Stored) -> Array:
    """On the host, with its axes in the same order in memory."""
    array = np.asarray(stored)
    return array if is_dense(array.shape, element_strides(array)) else array.copy("K")
