"""Graph mode: operations wait in a recording, and a flush runs them as one transaction.

Recordings follow a trie of those before them, so an op that comes where it came last time costs one
lookup, and the place where a recording ends identifies its graph.
"""

from __future__ import annotations

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

from singa_like.backends.base import CheckFailedError, Plan, Run, Stored
from singa_like.backends.cpu._native import is_exclusive
from singa_like.device.places import Place, PlanKey
from singa_like.device.reasons import log, why_compiled
from singa_like.device.scope import current
from singa_like.device.shelf import Shelf
from singa_like.device.signature import Signature
from singa_like.device.sites import user_line
from singa_like.device.timeline import note, timelines
from singa_like.ir.graph import INPUT, Graph, Node, placeholder
from singa_like.ir.types import TensorType
from singa_like.ops.base import View
from singa_like.ops.indexing import take

if TYPE_CHECKING:
    from singa_like.device.device import Device

_MOST_HELD_BYTES = 128 << 20
_MOST_TRIE_ENTRIES = 1 << 17


class Pending:
    """A recorded value. After its flush it has an `array`, or else a `failure`.

    Its maker sets the fields, as a call of `__init__` would slow every op.
    """

    __slots__ = ("__weakref__", "array", "failure", "node", "recording")
    node: Node
    array: Stored | None
    recording: Recording | None
    failure: str

    def result(self) -> Stored:
        if (recording := self.recording) is not None:
            recording.log_split("a value is read")
            recording.flush()
        if self.array is None:
            raise RuntimeError(f"this Tensor has no value, because its step failed: {self.failure}")
        return self.array


Value: TypeAlias = Stored | Pending


class Holder(Protocol):
    """Something that can be given a new value in place."""

    _value: Value

    def _restore(self, array: Stored) -> None: ...


class Flush(NamedTuple):
    """What a recording is about to run, as `Device.compile` takes it."""

    device: Device
    graph: Graph
    arrays: Sequence[Stored]
    replaced: Mapping[int, int]
    sequential: bool
    results: Sequence[Pending]
    """What will hold the outputs."""
    changes: Sequence[tuple[object, str, object]]
    """Each object, attribute and earlier value that the flush makes final."""


class Trie:
    """Starts afresh when it is full. From then on, plans are also kept on a `shelf`."""

    def __init__(self) -> None:
        self.clear()

    def clear(self, shelf: Shelf | None = None) -> None:
        self.shelf = shelf
        self.root, self.entries = Place(), 0
        self.logged_splits: set[tuple[Place, object]] = set()

    def grow(self, entries: int) -> None:
        self.entries += entries
        if self.entries > _MOST_TRIE_ENTRIES:
            self.clear(self.shelf or Shelf())


class Recording:
    most_operations = 8192

    def __init__(self, device: Device, registry: dict[object, Recording], trie: Trie) -> None:
        self.sequential = self.has_backward = False
        self.callers: set[int] = set()
        """The ids of the Modules that have recorded here."""
        self._unchecked_bytes = 0
        self._operations = 0
        self._device, self._registry, self._trie = device, registry, trie
        self._lock = threading.RLock()
        self._is_open = True
        self._root = self._place = trie.root
        self._arrays: list[Stored] = []
        self._inputs: list[Node] = []
        self._input_numbers: dict[int, int] = {}
        self._results: list[weakref.ref[Pending]] = []
        self._checks: list[tuple[Node, Callable[[int], Exception]]] = []
        self._updated: dict[int, tuple[weakref.ref[Holder], int]] = {}
        self._counters: list[tuple[object, str, object]] = []

    @property
    def check_count(self) -> int:
        return len(self._checks)

    @property
    def has_effects(self) -> bool:
        return bool(self._place.effects)

    @property
    def has_held_results(self) -> bool:
        return any(ref() is not None for ref in self._results)

    def record(self, signature: Signature, values: Sequence[Value]) -> list[Pending] | None:
        """None if this has been flushed: by another thread, or because it is full."""
        numbers, count = self._input_numbers, len(self._arrays)
        # An operand is known by its node, its number as an input or, the first time, its strides.
        key: list[Any] = [signature]
        arrays, nbytes = [], 0
        try:
            for value in values:
                if type(value) is Pending:
                    if value.recording is self:
                        key.append(value.node)
                        continue
                    # Before the lock is taken, as this may flush another thread's recording.
                    value = value.result() if value.array is None else value.array  # noqa: PLW2901
                number = numbers.setdefault(id(value), count)
                if number == count:
                    count += 1
                    arrays.append(value)
                    nbytes += value.nbytes  # type: ignore[union-attr]
                    key.append(value.strides)  # type: ignore[union-attr]
                else:
                    key.append(number)
            with self._lock:
                if self._operations == self.most_operations or (
                    self._unchecked_bytes > _MOST_HELD_BYTES and self._holds_too_much()
                ):
                    self.log_split("the buffer is full")
                    self.flush()
                if not self._is_open:
                    return None
                path = tuple(key)
                place = self._place = self._place.next.get(path) or self._extend(path)
                self._operations += 1
                self._unchecked_bytes += nbytes
                self._arrays += arrays  # type: ignore[arg-type]
                self._inputs += place.inputs
                results = []
                for node in place.results:
                    results.append(pending := Pending())
                    pending.node, pending.array, pending.recording = node, None, self
                    self._results.append(weakref.ref(pending))
                return results
        except KeyboardInterrupt as interrupt:
            self.abandon(interrupt)
            raise
        except Exception:
            for array in arrays:
                del numbers[id(array)]
            raise

    def require_zero(self, fault: Pending, error: Callable[[int], Exception]) -> bool:
        """False if it is too late, as `fault` has been computed."""
        with self._lock:
            if self._is_open:
                self._checks.append((fault.node, error))
            return self._is_open

    def source(self, pending: Pending) -> Stored | None:
        """The input that all the elements of `pending` are taken from, if there is one."""
        node = pending.node
        while isinstance(node.op, View) or node.op is take:
            node = node.args[0]
        with self._lock:
            is_input = self._is_open and node.op is INPUT
            return self._arrays[self._inputs.index(node)] if is_input else None

    def update(self, holders: Iterable[Holder], values: Iterable[Value]) -> None:
        """Give each holder its new value, and keep the old to restore it if the flush fails."""
        with self._lock:
            for holder, value in zip(holders, values, strict=True):
                old = holder._value
                array = old.array if type(old) is Pending else old
                if array is not None and self._is_open:
                    number = self._input_numbers.get(id(array))
                    number = self._keep(array) if number is None else number  # type: ignore[arg-type]
                    self._updated[id(holder)] = (weakref.ref(holder), number)
                holder._value = value

    def will_change(self, owner: object, name: str) -> None:
        """Keep an attribute, such as a step count, to restore it if the flush fails."""
        self._counters.append((owner, name, getattr(owner, name)))

    def flush(self) -> None:
        with self._lock:
            if not self._is_open:
                return
            run = None
            try:
                live = [pending for ref in self._results if (pending := ref()) is not None]
                if live or self._checks or self._place.effects:
                    start = time.perf_counter_ns() if timelines else 0
                    plan = self._plan(live)
                    run = self._device.backend.run(plan, self._arrays)
                    self._device.launch(plan, run)
                    if start:
                        note("flush", "flush", start, ops=self._operations, line=str(user_line()))
                self._publish(live, run)
            except CheckFailedError as failed:
                error = self._checks[failed.number][1](failed.fault)
                self.abandon(error)
                raise error from None
            except BaseException as error:
                if run is not None and run.finished:
                    self._publish(live, run)
                else:
                    self.abandon(error)
                raise

    def log_split(self, cause: str) -> None:
        """Once for each graph and line, and not on every step."""
        if not log.isEnabledFor(logging.DEBUG):
            return
        split = self._place, user_line()
        if split not in self._trie.logged_splits:
            self._trie.logged_splits.add(split)
            log.debug("splitting after op %d: %s at %s", self._operations, cause, split[1])

    def abandon(self, cause: BaseException) -> None:
        """Undo the in-place updates and counts. Any other recorded value is lost."""
        with self._lock:
            if not self._is_open:
                return
            for ref, number in self._updated.values():
                if (holder := ref()) is not None and self._holds(holder):
                    holder._restore(self._arrays[number])
            for owner, name, value in reversed(self._counters):
                setattr(owner, name, value)
            for pending in filter(None, (result() for result in self._results)):
                pending.failure, pending.recording = repr(cause), None
            self._close()

    def _holds_too_much(self) -> bool:
        """Of inputs that the program has let go of, such as past batches."""
        self._unchecked_bytes, arrays = 0, self._arrays
        held = sum(arrays[n].nbytes for n in range(len(arrays)) if is_exclusive(arrays, n))
        return held > _MOST_HELD_BYTES

    def _holds(self, holder: Holder) -> bool:
        return type(holder._value) is Pending and holder._value.recording is self

    def _publish(self, live: Sequence[Pending], run: Run | None) -> None:
        for pending, array in zip(live, run.outputs if run else (), strict=True):
            pending.array, pending.recording = array, None
        self._close()

    def _close(self) -> None:
        self._is_open, self._arrays = False, []
        if self._registry.get(self._device) is self:
            del self._registry[self._device]

    def _keep(self, array: Stored) -> int:
        """Make an input of an array that no op reads."""
        of = TensorType(array.shape, array.dtype)
        place = Place([placeholder(of)], (), self._place.effects)
        self._place = self._place.next.setdefault((of, array.strides), place)
        self._inputs += self._place.inputs
        self._arrays.append(array)
        self._input_numbers[id(array)] = len(self._arrays) - 1
        return len(self._arrays) - 1

    def _extend(self, path: tuple[Any, ...]) -> Place:
        signature, *operands = path
        inputs: list[Node] = []
        args = []
        for operand, of in zip(operands, signature.operands, strict=True):
            if isinstance(operand, tuple):
                inputs.append(placeholder(of))
                args.append(inputs[-1])
            elif isinstance(operand, int):
                new = operand - len(self._inputs)
                args.append(self._inputs[operand] if new < 0 else inputs[new])
            else:
                args.append(operand)
        node, effects = signature.node(args), self._place.effects
        effects = (*effects, node) if node.op.has_effects else effects
        place = Place(inputs, node.results(), effects, user_line())
        self._trie.grow(len(inputs) + len(place.results))
        return self._place.next.setdefault(path, place)

    def _plan(self, live: Sequence[Pending]) -> Plan:
        outputs = tuple([pending.node for pending in live])
        updates = [
            (value.node, number)
            for ref, number in self._updated.values()
            if type(value := getattr(ref(), "_value", None)) is Pending and value.recording is self
        ]
        checks = tuple([node for node, _ in self._checks])
        key = (outputs, tuple(updates), checks, self.sequential)
        for watcher in current.scope.watchers:
            if plan := watcher.before_flush(self._as_flush(PlanKey(*key), live)):
                return plan
        return self._place.plans.get(key) or self._compile(PlanKey(*key), live)  # type: ignore[call-overload]

    def _compile(self, key: PlanKey, live: Sequence[Pending]) -> Plan:
        device, graph, arrays, replaced, sequential, *_ = self._as_flush(key, live)

        def compiled() -> Plan:
            if log.isEnabledFor(logging.DEBUG):
                log.debug("%s", why_compiled(self._root, self._place, key))
            return device.compile(graph, arrays, replaced, sequential=sequential)

        conditions = [array.strides for array in arrays], replaced, sequential
        shelf = self._trie.shelf
        plan = shelf.plan(graph, conditions, compiled) if shelf else compiled()
        self._place.plans[key] = plan
        self._trie.grow(len(plan.stages))
        return plan

    def _as_flush(self, key: PlanKey, live: Sequence[Pending]) -> Flush:
        numbers = {node: number for number, node in enumerate(key.outputs)}
        replaced = {numbers[node]: number for node, number in key.updates}
        graph = Graph(self._inputs, key.outputs, key.checks, self._place.effects)
        holders = [(ref(), "_value", self._arrays[n]) for ref, n in self._updated.values()]
        changes = [change for change in (*holders, *self._counters) if change[0] is not None]
        return Flush(self._device, graph, self._arrays, replaced, key.sequential, live, changes)
