"""Records a computation to get its graph, and never runs it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from singa_like.backends.base import Stored
from singa_like.device.device import Device
from singa_like.device.recording import Pending, Recording, Trie, Value
from singa_like.device.scope import UntraceableError, scoped
from singa_like.ir.graph import Graph, Node
from singa_like.ir.types import DType, Shape


class Traced(NamedTuple):
    graph: Graph
    arrays: Sequence[Stored]
    """What each input of the graph was. Arguments and weights are told apart by identity."""
    errors: Sequence[Callable[[int], Exception]]
    """For each of the graph's checks."""


@dataclass(eq=False)
class _Argument:
    shape: Shape
    strides: Shape
    dtype: DType
    nbytes: int


class Trace(Recording):
    def flush(self) -> None:
        if self._is_open:
            is_full = self._operations == self.most_operations
            raise UntraceableError(
                f"it has more than {self.most_operations} operations"
                if is_full
                else "it reads a value that it computes, or makes a shape from one"
            )

    def argument(self, like: Stored) -> Pending:
        """An input that lies as `like` does, and cannot be read. It is the next of the graph's."""
        standin = _Argument(like.shape, like.strides, like.dtype, like.nbytes)
        self._results.append(weakref.ref(pending := Pending()))
        pending.node, pending.array, pending.recording = self._node(standin), None, self
        return pending

    def result(self, outputs: Sequence[Value]) -> Traced:
        nodes = [*map(self._node, outputs)]
        graph = Graph(self._inputs, nodes, [node for node, _ in self._checks])
        return Traced(graph, list(self._arrays), [error for _, error in self._checks])

    def _holds_too_much(self) -> bool:
        return False

    def _node(self, value: Value) -> Node:
        if isinstance(value, Pending) and value.recording is self:
            return value.node
        array = Device.stored(value)
        number = self._input_numbers.get(id(array))
        number = self._keep(array) if number is None else number
        return self._inputs[number]


@contextmanager
def tracing(device: Device, most_operations: int) -> Iterator[Trace]:
    """Operations on `device` are only noted. Afterwards, whatever they changed is as it was."""
    recordings: dict[object, Recording] = {}
    trace = recordings[device] = Trace(device, recordings, Trie())
    trace.most_operations = most_operations
    try:
        with scoped(recordings=recordings, buffering=True, gradients=False):
            yield trace
    finally:
        trace.abandon(UntraceableError("it was only traced"))
