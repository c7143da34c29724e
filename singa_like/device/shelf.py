"""Keeps plans compressed, for a program with more shapes than the trie of recordings has room for.

Here a shape takes about a twentieth of the room, but its graph has to be recorded and hashed anew.
"""

import dataclasses
import hashlib
import io
import pickle
import threading
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from singa_like.backends.base import Plan
from singa_like.ir.graph import Graph
from singa_like.ir.locks import free_after_fork
from singa_like.ops.composite import Call

_MOST_BYTES = 64 << 20
_BYTES_FOR_AN_OBJECT = 256
_PLAIN = (int, float, str, bytes, tuple, list, dict, array, np.generic, type(None))
_lock = free_after_fork(threading.Lock())


class _Packed(NamedTuple):
    data: bytes
    objects: list[object]
    """What is not plain data, such as loaded code. `data` refers to each by its position."""

    @property
    def nbytes(self) -> int:
        return len(self.data) + _BYTES_FOR_AN_OBJECT * len(self.objects)


class Shelf:
    def __init__(self) -> None:
        self._plans: OrderedDict[Hashable, _Packed] = OrderedDict()
        self._nbytes = 0

    def plan(self, graph: Graph, conditions: object, make: Callable[[], Plan]) -> Plan:
        """The plan for an equal graph under equal `conditions`, or else a new one."""
        key = _Fingerprints().key(graph, conditions)
        with _lock:
            if packed := self._plans.get(key):
                self._plans.move_to_end(key)
                return _unpack(packed)
        packed = _pack(plan := make())
        with _lock:
            if self._plans.setdefault(key, packed) is packed:
                self._nbytes += packed.nbytes
            while self._nbytes > _MOST_BYTES:
                self._nbytes -= self._plans.popitem(last=False)[1].nbytes
        return plan


class _Fingerprints:
    """Graphs are compared by their contents, as equal ones are traced anew once forgotten."""

    def __init__(self) -> None:
        self._objects: dict[object, int] = {}
        self._digests: dict[Graph, bytes] = {}

    def key(self, graph: Graph, conditions: object) -> Hashable:
        return self._digest((graph, conditions)), *self._objects

    def _digest(self, value: object) -> bytes:
        return hashlib.sha256(_pickled(value, self._name, may_share=False)).digest()

    def _name(self, value: object) -> object:
        if isinstance(value, Call):
            return type(value).__name__, value.name, self._name(value.graph)
        if not isinstance(value, Graph):
            return self._objects.setdefault(value, len(self._objects))
        if value not in self._digests:
            number = {node: n for n, node in enumerate((*value.inputs, *value.nodes))}.__getitem__
            nodes = [(n.op, [*n.attrs.items()], [*map(number, n.args)]) for n in value.nodes]
            ends = [[*map(number, part)] for part in (value.outputs, value.checks, value.effects)]
            self._digests[value] = self._digest(([n.type for n in value.inputs], nodes, ends))
        return self._digests[value]


def _pack(plan: Any) -> _Packed:
    objects: dict[int, tuple[int, object]] = {}
    fields = {f.name: getattr(plan, f.name) for f in dataclasses.fields(plan) if f.init}
    data = _pickled((type(plan), fields), lambda x: objects.setdefault(id(x), (len(objects), x))[0])
    return _Packed(zlib.compress(data, 1), [each for _, each in objects.values()])


def _unpack(packed: _Packed) -> Plan:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> object:
            return packed.objects[position]

    kind, fields = Unpickler(io.BytesIO(zlib.decompress(packed.data))).load()
    return kind(**fields)  # type: ignore[no-any-return]


def _pickled(value: object, name: Callable[[object], object], *, may_share: bool = True) -> bytes:
    """With a `name` in place of whatever is not plain data."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> object:
            return None if isinstance(part, _PLAIN) else name(part)

    pickler = Pickler(file := io.BytesIO())
    pickler.fast = not may_share
    pickler.dump(value)
    return file.getvalue()
