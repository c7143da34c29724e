"""An imported model: its program, and its weights as Tensors."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.ir.types import Array, Shape
from singa_like.sonnx import operators  # noqa: F401
from singa_like.sonnx.arguments import Inputs
from singa_like.sonnx.interpreter import run_step, steps_for
from singa_like.sonnx.program import Step, parse_model
from singa_like.sonnx.values import Value, array_of, as_result, blaming_the_model
from singa_like.sonnx.weights import Role, roles
from singa_like.tensor import Tensor

# These give a constant a name of its own. Exporters make equal weights share one in this way.
_SOURCES = ("Constant", "Identity")
# A result of these can be as large as the product of their operands' sizes.
_MULTIPLYING = ("Conv", "ConvTranspose", "Einsum", "Gather", "GatherND", "Gemm")
_MOST_FOLDED = 1 << 24


class Network:
    """It holds no weights. Those are passed to each run, so that a Module can own them."""

    @blaming_the_model()
    def __init__(self, model: ModelProto) -> None:
        self._read(_outline(model))
        self.constants: dict[str, Any] = dict(self.program.constants)
        self.constants |= {proto.name: array_of(proto) for proto in model.graph.initializer}
        self._fold(lambda step: step.op_type in _SOURCES)

    def __getstate__(self) -> Any:
        return self._outline, self.constants, [step in self._folded for step in self.program.steps]

    def __setstate__(self, state: Any) -> None:
        outline, self.constants, folded = state
        self._read(outline)
        self._folded.update(itertools.compress(self.program.steps, folded))

    def _read(self, outline: ModelProto) -> None:
        self._outline, self.program = outline, parse_model(outline)
        self.inputs = Inputs(outline.graph.input, self.program.constants)
        self._folded: set[Step] = set()
        self.steps = functools.lru_cache(16)(self.steps)  # type: ignore[method-assign]

    @blaming_the_model()
    def take_weights(self, device: Device) -> dict[str, Tensor]:
        """Makes Tensors of the weights and statistics, and folds what the other constants give."""
        program = self.program._replace(
            steps=[s for s in self.program.steps if s not in self._folded]
        )
        arrays = {n: x for n, x in self.constants.items() if isinstance(x, np.ndarray)}
        weights = {
            name: _weight(name, self.constants.pop(name), role, device)
            for name, role in roles(program, arrays).items()
        }
        for step in self._folded:
            step.options = {}
        self._fold(lambda step: _is_pure(step) and not self._may_be_huge(step))
        return weights

    def outputs(self, last_layers: int | None, aux_output: Sequence[str]) -> tuple[str, ...]:
        """The outputs of the graph, or of the last of `nodes[:last_layers]`; then the others."""
        if last_layers is None and not aux_output:
            return self.program.outputs
        steps = self.program.steps[:last_layers]
        if last_layers is not None and not steps:
            raise ValueError(f"last_layers={last_layers} leaves none of the model's nodes")
        own = self.program.outputs if last_layers is None else filter(None, steps[-1].outputs)
        return (*own, *([aux_output] if isinstance(aux_output, str) else aux_output))

    def run(
        self, given: Mapping[str, Value], outputs: tuple[str, ...], device: Device
    ) -> list[Any]:
        """`given` has the inputs and the weights. The results are Tensors, or lists of them."""
        values: dict[str, Value] = {**self.constants, **given}
        for step, finished in self.steps(outputs):
            run_step(step, values, device)
            for name in finished:
                values.pop(name, None)
        return [as_result(values[name], device) for name in outputs]

    def steps(self, outputs: tuple[str, ...]) -> list[tuple[Step, list[str]]]:
        """Those that are left to run, each with the values that nothing reads after it."""
        program = self.program
        made = (name for step in program.steps for name in step.outputs if name)
        names = {*program.inputs, *program.constants, *made}
        if unknown := [name for name in outputs if name not in names]:
            raise ValueError(f"the model has no value named {unknown[0]!r}")
        return steps_for([step for step in program.steps if step not in self._folded], outputs)

    def _fold(self, is_wanted: Callable[[Step], bool]) -> None:
        """Not from an initializer that is also an input, since a caller may replace that."""
        for step in self.program.steps:
            fixed = (n in self.constants and n not in self.inputs.optional for n in step.reads)
            if step not in self._folded and all(fixed) and is_wanted(step):
                run_step(step, self.constants, cpu)
                self._folded.add(step)

    def _may_be_huge(self, step: Step) -> bool:
        """A few bytes can ask for any size. That waits for a run, so that loading stays cheap."""
        assert step.translator is not None
        shapes = [
            x.shape for x in map(self.constants.get, step.inputs) if isinstance(x, np.ndarray)
        ]
        if _may_grow_huge(shapes):
            return True
        if step.op_type in _MULTIPLYING and math.prod(map(math.prod, shapes)) > _MOST_FOLDED:
            return True
        static = [
            name for n, name in enumerate(step.inputs) if name and n in step.translator.static
        ]
        settings = [*map(self.constants.get, static), *step.options.values()]
        numbers = [np.ravel(x) for x in settings if isinstance(x, int | tuple | np.ndarray)]
        sizes = (abs(n) for x in numbers if x.dtype.kind in "iuf" for n in x.tolist())
        # The ends of a Slice are often the largest integers, and it cannot grow.
        return step.op_type != "Slice" and math.prod(max(float(n), 1) for n in sizes) > _MOST_FOLDED


def _may_grow_huge(shapes: Sequence[Shape]) -> bool:
    """By broadcasting operands of these shapes together, or by joining them."""
    sizes = [*map(math.prod, shapes)]
    spread = math.prod(map(max, itertools.zip_longest(*map(reversed, shapes), fillvalue=1)))
    # A scale for each channel adds next to nothing to a weight.
    return max(spread, 2 * sum(sizes) // 3) > max([_MOST_FOLDED, *sizes])


def _outline(model: ModelProto) -> ModelProto:
    """A copy whose initializers are empty. Any part of the original would keep all of it alive."""
    if not model.HasField("graph"):
        return model
    graph, parts = model.graph, ("node", "input", "output", "sparse_initializer")
    empty = [TensorProto(name=t.name, data_type=t.data_type, dims=[0]) for t in graph.initializer]
    outline = GraphProto(initializer=empty, **{part: getattr(graph, part) for part in parts})
    return ModelProto(graph=outline, opset_import=model.opset_import, functions=model.functions)


def _is_pure(step: Step) -> bool:
    return step.translator is not None and step.translator.kind == "pure"


def _weight(name: str, array: Array, role: Role, device: Device) -> Tensor:
    weight = Tensor((), device, array.dtype, stores_grad=role != "statistic", name=name)
    weight._is_filter = role == "filter" and array.ndim > 2
    strides = device.filter_strides(array.shape, array.dtype) if weight._is_filter else None
    weight._restore(device.array(array, array.shape, array.dtype, strides))
    return weight
