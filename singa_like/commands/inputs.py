"""Reads what an ONNX model declares of its inputs, and makes up values that fit."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, TensorProto, TypeProto, ValueInfoProto

from singa_like.ir.types import Shape, kind_of
from singa_like.sonnx.values import dtype_of

Dims: TypeAlias = Sequence[tuple[str, int]]
Shapes: TypeAlias = Sequence[tuple[str, Shape]]


def required_inputs(model: ModelProto) -> list[ValueInfoProto]:
    graph = model.graph
    weights = {t.name for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}
    return [value for value in graph.input if value.name not in weights]


def declaration(value: ValueInfoProto) -> str:
    wrappers, tensor = _unwrapped(value.type)
    names = {number: name.lower() for name, number in TensorProto.DataType.items()}
    names |= {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
    extents = _extents(tensor)
    shape = "of any shape" if extents is None else f"[{', '.join(map(str, extents))}]"
    return " ".join([f"{value.name}:", *wrappers, names.get(tensor.elem_type, "unknown"), shape])


def example_inputs(
    model: ModelProto, dims: Mapping[str, int], shapes: Mapping[str, Shape]
) -> dict[str, Any]:
    """Floats are uniform in [0, 1), and other types zero, which any axis has as an index."""
    declared = {value.name: _unwrapped(value.type) for value in required_inputs(model)}
    extents = {name: _extents(tensor) for name, (_, tensor) in declared.items()}
    symbols = {n for each in extents.values() for n in each or () if isinstance(n, str)} - {"?"}
    for kind, given, own in (("dynamic dimension", dims, symbols), ("input", shapes, declared)):
        if unknown := [name for name in given if name not in own]:
            raise ValueError(f"the model has no {kind} {unknown[0]!r}; its own are {sorted(own)}")
    random, inputs = np.random.default_rng(0), dict[str, Any]()
    for name, (wrappers, tensor) in declared.items():
        if (wanted := shapes.get(name, extents[name])) is None:
            raise ValueError(f"the input {name!r} has no shape; give one as --shape {name}=N,N")
        shape = [dims.get(n, 1) if isinstance(n, str) else n for n in wanted]
        dtype = dtype_of(tensor.elem_type or TensorProto.FLOAT)
        values = random.random(shape, np.float32) if kind_of(dtype) == "f" else np.zeros(shape)
        inputs[name] = np.asarray(values, dtype)
        for _ in range(wrappers.count("sequence of")):
            inputs[name] = [inputs[name]]
    return inputs


def _unwrapped(of: TypeProto) -> tuple[list[str], TypeProto.Tensor]:
    for field, words in (("sequence_type", "sequence of"), ("optional_type", "optional")):
        if of.WhichOneof("value") == field:
            wrappers, tensor = _unwrapped(getattr(of, field).elem_type)
            return [words, *wrappers], tensor
    return [], of.tensor_type


def _extents(tensor: TypeProto.Tensor) -> list[int | str] | None:
    if not tensor.HasField("shape"):
        return None
    return [
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or "?"
        for d in tensor.shape.dim
    ]
