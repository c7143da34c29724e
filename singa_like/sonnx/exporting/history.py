"""Makes a computation from the history of Tensors: their origins, or else their tape."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

from singa_like.device.device import Device
from singa_like.device.signature import Signature
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import TensorType
from singa_like.ops.normalization import batch_norm, fixed_batch_norm
from singa_like.sonnx.exporting.draft import ExportError, Wire
from singa_like.sonnx.exporting.protos import Names
from singa_like.sonnx.exporting.table import Computation
from singa_like.tensor import Tensor
from singa_like.tensor.base import Creator, Custom, Note
from singa_like.tensor.history import Origin, note_of, origins

_ADVICE = "Compute it inside `with sonnx.recording():`, or use sonnx.export"
_STATISTICS = (3, 4)


class _Call(NamedTuple):
    signature: Signature
    operands: Sequence[Note]
    statistics: Sequence[int]
    """The operands that are a batch norm's running statistics."""


def from_history(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[Computation, dict[int, Wire]]:
    """Also gives the weights, by the id of their array."""
    names = Names()
    nodes = {names.like(x.name or "input"): placeholder(x._type) for x in inputs}
    output_names = [names.like(y.name or "output") for y in outputs]
    walk = _Walk(inputs, [*nodes.values()])
    results = [
        walk.node_of(note_of(y), name) for y, name in zip(outputs, output_names, strict=True)
    ]
    sources = [*nodes.values(), *walk.arrays]
    for name, result in zip(output_names, results, strict=True):
        if Graph(sources, [result]).live.isdisjoint(nodes.values()):
            raise ExportError(f"{name!r} cannot be traced to the inputs. {_ADVICE}")
    return Computation(Graph(sources, results), nodes, output_names, walk.arrays), walk.weights


class _Walk:
    """A value is known by the id of what its note holds: itself, its origin or its creator."""

    def __init__(self, inputs: Sequence[Tensor], nodes: Sequence[Node]) -> None:
        self.arrays: dict[Node, Any] = {}
        self.weights: dict[int, Wire] = {}
        self._inputs = inputs
        self._nodes: dict[int, Node] = {}
        self._calls: dict[int, Node] = {}
        for x, node in zip(inputs, nodes, strict=True):
            if id(x._value) in self._nodes:
                raise ExportError("two of the inputs are the same value")
            for alias in (x._value, x.creator, note_of(x)[0]):
                if alias is not None:
                    self._nodes[id(_held((alias, weakref.ref(x))))] = node

    def node_of(self, last: Note, name: str) -> Node:
        """Without recursion, since a history may be thousands of ops deep."""
        unvisited = [(last, f"{name!r}")]
        while unvisited:
            note, subject = unvisited[-1]
            held = _held(note)
            if id(held) in self._nodes:
                unvisited.pop()
            elif held is None or (isinstance(note[0], weakref.ref) and held is note[0]()):
                raise ExportError(
                    f"{subject} cannot be traced to the inputs: an op computed it and kept no "
                    f"history. {_ADVICE}"
                )
            elif not isinstance(held, Origin | Creator):
                self._leaf(held, note[1]())
            else:
                call = _call_of(held)
                subject = f"an operand of {call.signature.op.name}"
                missing = [
                    (operand, subject)
                    for number, operand in enumerate(call.operands)
                    if number not in call.statistics and id(_held(operand)) not in self._nodes
                ]
                if not missing:
                    self._nodes[id(held)] = self._result(held, call)
                unvisited += missing[::-1]
        return self._nodes[id(_held(last))]

    def _result(self, held: Origin | Creator, call: _Call) -> Node:
        key, number = (held.operands, held.number) if isinstance(held, Origin) else (held, 0)
        if id(key) not in self._calls:
            args = [
                self._statistic(note)
                if position in call.statistics
                else self._nodes[id(_held(note))]
                for position, note in enumerate(call.operands)
            ]
            self._calls[id(key)] = call.signature.node(args)
        return self._calls[id(key)].result(number)

    def _statistic(self, note: Note) -> Node:
        """As it is now, which is what evaluation would use."""
        tensor = note[1]()
        if tensor is not None:
            return self._leaf(tensor._value, tensor, is_weight=True)
        if isinstance(note[0], weakref.ref | Origin | Creator):
            raise ExportError("the running statistics of a batch norm no longer exist")
        return self._leaf(note[0], None, is_weight=True)

    def _leaf(self, value: Any, tensor: Any, *, is_weight: bool = False) -> Node:
        if id(value) not in self._nodes:
            if any(tensor is x for x in self._inputs):
                raise ExportError("an input has been changed in place since it was used")
            is_weight |= tensor is not None and tensor._is_parameter
            # A weight may have been trained since.
            array = tensor._stored() if is_weight and tensor is not None else Device.stored(value)
            node = self._nodes[id(value)] = placeholder(TensorType(array.shape, array.dtype))
            self.arrays[node] = array
            if is_weight:
                name = getattr(tensor, "name", None) or "weight"
                self.weights.setdefault(id(array), Wire(node.shape, node.dtype, name, array))
        return self._nodes[id(value)]


def _held(note: Note) -> Any:
    """None for a computed value that is gone."""
    if not isinstance(note[0], weakref.ref):
        return note[0]
    value = note[0]()
    return origins[id(value)][0] if id(value) in origins else value


def _call_of(held: Origin | Creator) -> _Call:
    signature, operands = held[:2] if isinstance(held, Origin) else _from_tape(held)
    has_statistics = signature.op in (batch_norm, fixed_batch_norm)
    # Statistics that have a history of their own were computed by the model, and are not state.
    statistics = [n for n in _STATISTICS if has_statistics and _is_state(signature, operands[n])]
    return _Call(signature, operands, statistics)


def _is_state(signature: Signature, note: Note) -> bool:
    tensor: Any = note[1]()
    is_named = tensor is not None and tensor.name is not None
    return signature.op is batch_norm or is_named


def _from_tape(entry: Creator) -> tuple[Signature, list[Note]]:
    if entry.saved is None:
        raise ExportError(f"backward has released the history of {entry.name}. {_ADVICE}")
    if isinstance(entry, Custom):
        raise ExportError(f"the tape does not hold what {entry.name} computes. {_ADVICE}")
    signature, targets = entry.pullback.origin, entry.pullback.targets
    operands = list(zip(entry.others[::2], entry.others[1::2], strict=True))
    if len(targets) + len(operands) != len(signature.operands):
        raise ExportError(f"the tape does not hold every operand of {entry.name}. {_ADVICE}")
    for position, parent in zip(targets, entry.parents, strict=True):
        note: Any = (parent, lambda: None) if isinstance(parent, Creator) else note_of(parent)
        operands.insert(position, note)
    return signature, operands
