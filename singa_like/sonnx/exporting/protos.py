"""Writes a finished graph as a ModelProto."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, TensorProto, helper

from singa_like.backends.base import Stored
from singa_like.sonnx.exporting.draft import Ends, Wire
from singa_like.sonnx.exporting.table import element_type

Extents: TypeAlias = Sequence[int | str]

_USUAL_OPSET = 20
_LATER_OPSETS = {"GroupNormalization": 21, "RMSNormalization": 23, "Attention": 23}


class Names:
    """Gives out names, none of them twice."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counts: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def like(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            name = f"{wanted}_{next(self._counts[wanted])}"
        self._taken.add(name)
        return name


def as_proto(ends: Ends, name: str, shapes: Mapping[str, Extents] | None = None) -> ModelProto:
    """`shapes` are those of any inputs and outputs that have named axes."""
    steps = ends.steps()
    version = max([_USUAL_OPSET, *(_LATER_OPSETS.get(step.op_type, 0) for step in steps)])
    opsets = [helper.make_opsetid("", version)]
    model = ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets),
        opset_import=opsets,
        producer_name="singa_like",
    )
    # Built in place, since adding a finished message copies it, and fails above 2 GB.
    graph = model.graph
    graph.name = name
    for infos, wires in ((graph.input, ends.inputs), (graph.output, ends.outputs)):
        for label, wire in wires.items():
            assert wire.dtype is not None
            shape = (shapes or {}).get(label, wire.shape)
            infos.append(helper.make_tensor_value_info(label, element_type(wire.dtype), shape))
    writer = _Writer(graph, ends)
    for step in steps:
        inputs = [*map(writer.name_of, step.inputs)]
        label = writer.names.like(step.op_type)
        outputs = [writer.name_result(wire, label) for wire in step.outputs]
        graph.node.append(helper.make_node(step.op_type, inputs, outputs, label, **step.attrs))
    for label, wire in ends.outputs.items():
        if (source := writer.name_of(wire)) != label:
            node = helper.make_node("Identity", [source], [label], writer.names.like("Identity"))
            graph.node.append(node)
    return model


class _Writer:
    def __init__(self, graph: GraphProto, ends: Ends) -> None:
        self.names = Names([*ends.inputs, *ends.outputs])
        self._graph = graph
        self._known = {wire: name for name, wire in ends.inputs.items()}
        self._known |= {wire: name for name, wire in reversed(ends.outputs.items()) if wire.step}

    def name_result(self, wire: Wire, label: str) -> str:
        if wire not in self._known:
            self._known[wire] = self.names.like(f"{label}_output")
        return self._known[wire]

    def name_of(self, wire: Wire | None) -> str:
        """Adds a weight or a constant to the graph when it is first used."""
        if wire is None:
            return ""
        if wire not in self._known:
            name = self._known[wire] = self.names.like(wire.name or "constant")
            if wire.weight is not None:
                _fill(self._graph.initializer.add(name=name), wire.weight)
            else:
                assert wire.constant is not None
                node = self._graph.node.add(op_type="Constant", name=name, output=[name])
                _fill(node.attribute.add(name="value", type=AttributeProto.TENSOR).t, wire.constant)
        return self._known[wire]


def _fill(tensor: TensorProto, stored: Stored) -> None:
    array = np.asarray(stored)
    tensor.dims.extend(array.shape)
    tensor.data_type, tensor.raw_data = element_type(array.dtype), array.tobytes()
