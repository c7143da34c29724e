"""Rehearses one step of a model, and compiles and times each graph that it flushes."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from singa_like.backends.base import Plan
from singa_like.device.recording import Flush
from singa_like.device.scope import current
from singa_like.device.sites import Line, user_line
from singa_like.insight.operations import Marker
from singa_like.insight.rehearsal import Rehearsal
from singa_like.insight.timing import Timed, timed
from singa_like.ir.graph import Graph
from singa_like.layer import Layer
from singa_like.tensor.base import before_use

_SECONDS_OF_TIMING = 0.3
_IN_A_JOB = (
    "explain: a step that exchanges data with other ranks cannot be repeated and undone. "
    "Run the same program without mpirun"
)


class Part(NamedTuple):
    """One flush of the step."""

    flush: Flush
    graph: Graph
    timed: Timed
    line: Line
    """The user's, which brought it about."""


class Step(Rehearsal):
    def __init__(self, model: Any, inputs: Sequence[Any], options: Any) -> None:
        super().__init__()
        if before_use:
            raise RuntimeError(_IN_A_JOB)
        self.marker, self.parts = Marker(), list[Part]()
        with self.staged((inputs, options), trains=model.training):
            for _, layer in model._layers():
                self.snapshot.add(layer)
            model._uses_graph = True
            held = _take_step(model, inputs, options)
            current.scope.flush()
            del held  # A result that nothing holds at the flush would not be computed.
            self.layer_names = {id(layer): (name[:-1], layer) for name, layer in model._layers()}
        if not self.parts:
            raise ValueError(f"explain: this {type(model).__name__} computes nothing on Tensors")

    def entering(self, layer: Layer) -> None:
        self.snapshot.add(layer)

    def before_flush(self, flush: Flush) -> Plan:
        if flush.graph.effects:
            raise RuntimeError(_IN_A_JOB)
        super().before_flush(flush)
        graph, marked = self.marker.mark(flush)
        operands = flush.arrays, flush.replaced
        seconds = _SECONDS_OF_TIMING / (1 + len(self.parts)) ** 2  # So that many add up to little.
        result = timed(flush.device, marked, *operands, seconds, sequential=flush.sequential)
        self.parts.append(Part(flush, graph, result, user_line()))
        return result.plan


def _take_step(model: Any, inputs: Sequence[Any], options: Any) -> Any:
    """By whichever protocol it has. With none, or in evaluation mode, that is a forward pass."""
    update = getattr(model, "optim", None) or getattr(model, "optimizer", None)
    has_parts = update is not None and hasattr(model, "loss")
    if hasattr(model, "train_one_batch") or not (has_parts and model.training):
        return model(*inputs, **options)
    count = _input_count(model.forward, len(inputs))
    output = model(*inputs[:count], **options)
    loss = model.loss(output, *inputs[count:] or inputs[:1])
    update(loss)  # type: ignore[misc]
    return output, loss


def _input_count(forward: Any, given: int) -> int:
    """As many as `forward` requires, or all but the last if it takes any number."""
    parameters = inspect.signature(forward).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        return max(given - 1, 1)
    return sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)
