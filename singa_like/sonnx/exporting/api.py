"""The two ways to an ONNX model: from a function, and from the history of its results."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from onnx import ModelProto

from singa_like.ops.resampling import resample
from singa_like.sonnx.exporting.axes import Axes, DynamicAxes
from singa_like.sonnx.exporting.draft import Draft, Wire
from singa_like.sonnx.exporting.dynamic import for_all_sizes
from singa_like.sonnx.exporting.history import from_history
from singa_like.sonnx.exporting.protos import as_proto
from singa_like.sonnx.exporting.table import Computation, translate
from singa_like.sonnx.exporting.tracing import Subject
from singa_like.sonnx.files import save
from singa_like.tensor import Tensor
from singa_like.tensor.history import keeping_origins
from singa_like.tensor.promotion import require_tensor


def export(
    module: Callable[..., Any],
    inputs: Any,
    path: str | os.PathLike[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
) -> ModelProto:
    """What a Module, Layer or function computes in evaluation mode. It is saved if given a `path`.

    `inputs` are example arguments: a Tensor, a list, or a dict of keywords. `dynamic_axes` is
    `{input name or position: {axis: name}}`, or a list of the axes that vary in all the inputs.
    """
    subject = Subject(module, inputs)
    axes = Axes(subject, dynamic_axes)
    first = axes.trace(axes.example)
    if unknown := [key for key in axes.other_keys if key not in first.output_names]:
        raise ValueError(
            f"dynamic_axes: there is no input {unknown[0]!r}; they are {[*subject.examples]}"
        )
    traces = axes.samples()
    weights = _weights([first, *traces.values()], subject.weight_names())
    if axes.names:
        ends, shapes = for_all_sizes(axes, traces, weights)
    else:
        ends, shapes = translate(traces[()], weights, Draft()), {}
    model = as_proto(ends, subject.name, shapes)
    if path is not None:
        save(model, path)
    return model


def to_onnx(
    inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor], model_name: str = "sonnx"
) -> ModelProto:
    """How `outputs` were computed from `inputs`, with batch norm and dropout in inference form."""
    given, wanted = ([each] if isinstance(each, Tensor) else [*each] for each in (inputs, outputs))
    require_tensor(*given, *wanted)
    if not given or not wanted:
        raise ValueError("to_onnx: needs at least one input and one output")
    return as_proto(translate(*from_history(given, wanted), Draft()), model_name)


def recording() -> AbstractContextManager[None]:
    """Within this, every op keeps its history for `to_onnx`, whether or not it has a gradient."""
    return keeping_origins()


def _weights(traces: Sequence[Computation], names: Mapping[int, str]) -> dict[int, Wire]:
    """The arrays that are the same object in every call, and are floats or held by a layer."""
    first = traces[0]
    lasting = set.intersection(*({*map(id, trace.arrays.values())} for trace in traces))
    # Resizing caches its tables, which are no weights for all that.
    tables = {x for node in first.graph.nodes if node.op is resample for x in node.args[1:]}
    return {
        id(array): Wire(node.shape, node.dtype, names.get(id(array), "weight"), array)
        for node, array in first.arrays.items()
        if id(array) in lasting and node not in tables and (id(array) in names or node.kind == "f")
    }
