"""Finds each weight's copies on the other ranks, and gives them all rank 0's value.

That is done just before an op first uses the weight, so it needs no call from the user, and covers
layers that are built late or on one rank only. All the ranks then know the weight by one number.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from singa_like.backends.base import element_strides
from singa_like.device.scope import current
from singa_like.distributed.communicator import RankError
from singa_like.distributed.job import Favour, by_ranks, job
from singa_like.ir.types import Shape, axis_order
from singa_like.tensor import Tensor
from singa_like.tensor.base import before_use
from singa_like.tensor.tensor import live_parameters

_MOST_FAULTS_SHOWN = 8


@dataclass
class Replica:
    number: int | None = None
    """None if it has not been found on all the ranks."""
    order: Shape = ()
    """Of its axes, when it or its gradient is sent."""
    is_used: bool = False
    keeps_own: bool = False
    """Whether finding it leaves its value alone."""
    settled: weakref.ref[Any] | None = None
    """The value that the last step left it with."""


class _Key(NamedTuple):
    """A dotted name; or, for a parameter without one, its type. Equal ones go by their order."""

    label: str
    place: int


class Replicas:
    def __init__(self) -> None:
        self._numbered: list[weakref.ref[Tensor]] = []
        self._statistics: list[weakref.ref[Tensor]] = []
        self._models = weakref.WeakValueDictionary[int, Any]()

    def watch(self, local_kind: type) -> None:
        """From now on. A model whose optimizer is of `local_kind` is left to its own rank."""
        self._local_kind = local_kind
        if job().size > 1 and not before_use:
            gc.collect()  # Each rank must count the same parameters.
            before_use.append(self._before_use)

    def require(self, tensors: Iterable[Tensor]) -> None:
        """Gives them numbers, or raises on all the ranks."""
        unknown = {id(t): t for t in tensors if not _is_numbered(t)}
        for model in list(self._models.values()) if unknown else ():
            own = [t for _, t in model._tensors() if not _is_numbered(t)]
            if not unknown.keys().isdisjoint(map(id, own)):  # Its statistics come along.
                self._ask(own, is_required=False)
        if missing := [t for t in unknown.values() if not _is_numbered(t)]:
            self._ask(missing, is_required=True)

    def chosen(self, mask: int) -> list[Tensor]:
        """Those whose numbers' bits are set, the latest first, as backward will reach them."""
        found = [self.numbered(n) for n in reversed(range(mask.bit_length())) if mask >> n & 1]
        if any(tensor is None for tensor in found):
            raise RankError(f"another rank trains a weight that rank {job().rank} no longer has")
        return found  # type: ignore[return-value]

    def numbered(self, number: int) -> Tensor | None:
        return self._numbered[number]()

    def statistics(self) -> Iterator[Tensor]:
        return (tensor for ref in self._statistics if (tensor := ref()) is not None)

    def grant(self, requests: Sequence[_Search], asked: Mapping[_Key, Tensor]) -> None:
        for model in list(self._models.values()):
            for request in requests:
                model._build_like(request.builds.get(type(model).__qualname__, {}))
        keys = list(dict.fromkeys(key for request in requests for key in request.keys))
        known = asked if asked.keys() >= set(keys) else {**self._candidates(), **asked}
        own = [known.get(key) for key in keys]
        types = job().communicator.all_say(["missing" if t is None else str(t._type) for t in own])
        found, faults = [], []
        for key, tensor, each in zip(keys, own, zip(*types, strict=True), strict=True):
            if tensor is not None and len(set(each)) == 1:
                found.append(tensor)
            else:
                faults.append(f"{key.label} is {by_ranks(each)}")
        self._number(found)
        if faults and any(request.is_required for request in requests):
            shown = "\n  - ".join(faults[:_MOST_FAULTS_SHOWN])
            raise RankError(f"the ranks' models differ in {len(faults)} weights:\n  - {shown}")

    def _before_use(self, operands: Sequence[Any]) -> None:
        new = [x for x in operands if getattr(x, "_is_parameter", False) and not _is_used(x)]
        scope = current.scope
        if not new or scope.gradients is False or all(id(x) in scope.constants for x in new):
            return
        optimizer = None
        for model in scope.layers[:1]:
            self._models[id(model)], optimizer = model, getattr(model, "optimizer", None)
            model._name_tensors()
            new = [*(t for _, t in model._tensors() if not _is_used(t)), *new]
        if isinstance(optimizer, self._local_kind):
            keep_own(new)
            for tensor in new:
                tensor._replica.is_used = True
        else:
            self._ask(new, is_required=False)

    def _ask(self, tensors: Sequence[Tensor], *, is_required: bool) -> None:
        wanted = {id(tensor): tensor for tensor in tensors}
        loose = {key: t for key, t in _loose_parameters().items() if id(t) in wanted}
        asked = {**_keyed(t for t in wanted.values() if _is_named(t)), **loose}
        for tensor in tensors:
            _replica_of(tensor).is_used = True
        builds = {type(model).__qualname__: model._builds() for model in current.scope.layers[:1]}
        job().ask(_Search(list(asked), builds, is_required), asked)

    def _candidates(self) -> dict[_Key, Tensor]:
        found = _loose_parameters()
        for model in list(self._models.values()):
            found |= _keyed(t for _, t in model._tensors() if _is_named(t) and not _is_numbered(t))
        return found

    def _number(self, tensors: Sequence[Tensor]) -> None:
        own = [axis_order(element_strides(tensor._stored())) for tensor in tensors]
        for tensor, order in zip(tensors, job().communicator.from_root(own), strict=True):
            replica = _replica_of(tensor)
            replica.number, replica.order, replica.is_used = len(self._numbered), order, True
            self._numbered.append(weakref.ref(tensor))
        equalise(tensors, spares_own=True)
        statistics = [t for t in tensors if not t._is_parameter and t._type.kind == "f"]
        self._statistics += map(weakref.ref, statistics)
        settle(statistics)


@dataclass
class _Search(Favour):
    keys: Sequence[_Key]
    builds: Mapping[str, Any]
    is_required: bool

    @classmethod
    def grant(cls, requests: Mapping[int, _Search], context: Any) -> None:
        replicas().grant(list(requests.values()), context or {})


@functools.cache
def replicas() -> Replicas:
    return Replicas()


def equalise(tensors: Sequence[Tensor], *, spares_own: bool = False) -> None:
    """Gives them rank 0's values. All the ranks must have just met."""
    for tensor in tensors if job().size > 1 else ():
        own = tensor._read()
        first = job().communicator.from_root(None if job().rank else own)
        is_spared = not job().rank or (spares_own and tensor._replica.keeps_own)
        # A value that is right already stays the same input of what has been recorded.
        if first is not None and not is_spared and first.tobytes() != own.tobytes():
            tensor._value = tensor._copy_on(tensor.device, tensor.dtype, first)


def keep_own(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        _replica_of(tensor).keeps_own = True


def settle(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        tensor._replica.settled = weakref.ref(tensor._value)


def has_changed(tensor: Tensor) -> bool:
    settled = tensor._replica.settled
    return settled is None or settled() is not tensor._value


def mask_of(tensors: Iterable[Tensor]) -> int:
    return sum(1 << tensor._replica.number for tensor in tensors)


def _replica_of(tensor: Tensor) -> Replica:
    replica = tensor._replica = tensor._replica or Replica()
    return replica


def _is_used(tensor: Tensor) -> bool:
    return tensor._replica is not None and tensor._replica.is_used


def _is_numbered(tensor: Tensor) -> bool:
    return tensor._replica is not None and tensor._replica.number is not None


def _is_named(tensor: Tensor) -> bool:
    return "." in (tensor.name or "") or not tensor._is_parameter


def _loose_parameters() -> dict[_Key, Tensor]:
    return _keyed(
        t for t in list(live_parameters.values()) if not (_is_named(t) or _is_numbered(t))
    )


def _keyed(tensors: Iterable[Tensor]) -> dict[_Key, Tensor]:
    counts, keyed = Counter[str](), {}
    for tensor in tensors:
        label = str(tensor.name) if _is_named(tensor) else f"a parameter of {tensor._type}"
        keyed[_Key(label, counts[label])] = tensor
        counts[label] += 1
    return keyed
