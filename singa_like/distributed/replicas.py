"""Ties each weight to its copies on the other ranks, and gives them all rank 0's value.

That is done just before an op first uses the weight, so it needs no call from the user, and covers
layers that are built late or on one rank only. All the ranks then know the weight by one number.
"""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from singa_like.backends.base import element_strides
from singa_like.device.scope import current
from singa_like.distributed.addresses import Address, address_of, companions, is_numbered
from singa_like.distributed.communicator import RankError
from singa_like.distributed.group import Favour, by_ranks
from singa_like.distributed.job import data_group
from singa_like.ir.types import Shape, axis_order
from singa_like.tensor import Tensor
from singa_like.tensor.base import before_use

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


class Replicas:
    def __init__(self) -> None:
        self._numbered: list[weakref.ref[Tensor]] = []
        self._statistics: list[weakref.ref[Tensor]] = []

    def watch(self) -> None:
        if data_group().size > 1 and not before_use:
            gc.collect()  # Each rank must count the same layers and parameters.
            before_use.append(_before_use)

    def chosen(self, mask: int) -> list[Tensor]:
        """Those whose numbers' bits are set, the latest first, as backward will reach them."""
        found = [self.numbered(n) for n in reversed(range(mask.bit_length())) if mask >> n & 1]
        if any(tensor is None for tensor in found):
            raise RankError(
                f"another rank trains a weight that rank {data_group().rank} no longer has"
            )
        return found  # type: ignore[return-value]

    def numbered(self, number: int) -> Tensor | None:
        return self._numbered[number]()

    def statistics(self) -> Iterator[Tensor]:
        return (tensor for ref in self._statistics if (tensor := ref()) is not None)

    def grant(self, search: _Search, asker: Any) -> None:
        own = search.address.resolve(asker)
        described = data_group().communicator.all_say([*map(_description, own)])
        found, faults = [], []
        for label, tensor, *each in zip(search.address.labels, own, *described, strict=True):
            if tensor is None or len(set(each)) > 1:
                faults.append(f"{label} is {by_ranks(each)}")
            elif not is_numbered(tensor):
                found.append(tensor)
        self._number(found)
        if faults and search.is_required:
            shown = "\n  - ".join(faults[:_MOST_FAULTS_SHOWN])
            raise RankError(f"the ranks' models differ:\n  - {shown}")

    def _number(self, tensors: Sequence[Tensor]) -> None:
        own = [axis_order(element_strides(tensor._stored())) for tensor in tensors]
        for tensor, order in zip(tensors, data_group().communicator.from_root(own), strict=True):
            replica = _replica_of(tensor)
            replica.number, replica.order, replica.is_used = len(self._numbered), order, True
            self._numbered.append(weakref.ref(tensor))
        equalise(tensors, spares_own=True)
        statistics = [t for t in tensors if not t._is_parameter and t._type.kind == "f"]
        self._statistics += map(weakref.ref, statistics)
        settle(statistics)


@dataclass
class _Search(Favour):
    address: Address
    is_required: bool

    @classmethod
    def grant(cls, requests: Mapping[int, _Search], context: Any) -> None:
        done: list[_Search] = []
        for search in requests.values():
            if search not in done:
                replicas().grant(search, context)
                done.append(search)


@functools.cache
def replicas() -> Replicas:
    return Replicas()


def require(tensors: Iterable[Tensor]) -> None:
    """Gives them numbers, or raises on all the ranks."""
    unknown = {id(tensor): tensor for tensor in tensors if not is_numbered(tensor)}
    for tensor in unknown.values():
        if not is_numbered(tensor):
            # First with the rest of its model, since statistics and frozen weights matter too.
            model, others = companions(tensor)
            _ask(model, others, is_required=False)
            if missing := [t for t in others if id(t) in unknown and not is_numbered(t)]:
                _ask(model, missing, is_required=True)


def equalise(tensors: Sequence[Tensor], *, spares_own: bool = False) -> None:
    """Gives them rank 0's values. All the ranks must have just met."""
    for tensor in tensors if data_group().size > 1 else ():
        own = tensor._read()
        first = data_group().communicator.from_root(None if data_group().rank else own)
        is_spared = not data_group().rank or (spares_own and tensor._replica.keeps_own)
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


def _description(tensor: Tensor | None) -> str:
    if tensor is None:
        return "missing"
    return f"weight {tensor._replica.number}" if is_numbered(tensor) else str(tensor._type)


def _before_use(operands: Sequence[Any]) -> None:
    for x in operands:
        if getattr(x, "_is_parameter", False) and not _is_used(x) and _is_training(x):
            model, tensors = companions(x)
            if getattr(getattr(model, "optimizer", None), "_is_local", False):
                keep_own(tensors)
            else:
                _ask(model, tensors, is_required=False)
            for tensor in tensors:
                _replica_of(tensor).is_used = True


def _is_training(parameter: Tensor) -> bool:
    """Whether a use here and now is part of a training step."""
    scope = current.scope
    if scope.gradients is not False:
        return id(parameter) not in scope.constants
    is_in_step = scope.in_module and bool(scope.layers) and scope.layers[0].training
    return is_in_step and not scope.is_building


def _ask(model: Any, tensors: Sequence[Tensor], *, is_required: bool) -> None:
    data_group().ask(_Search(address_of(model, tensors), is_required), model)
