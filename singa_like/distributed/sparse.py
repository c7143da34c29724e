"""A sum over the ranks of only each one's large entries, which travel as indices and values."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from singa_like.distributed.group import Group
from singa_like.distributed.job import data_group
from singa_like.distributed.transfers import Arrival, start
from singa_like.ir.types import Array, Shape
from singa_like.ops.exchange import Finish, Packing
from singa_like.tensor import Tensor, from_numpy

# So many elements stay in the cache from one NumPy call to the next.
_PIECE = 1 << 16
_SAMPLES, _MARGIN = 1 << 14, 4


class Backlog(Protocol):
    unsent: Array | None
    """What has been held back from one Tensor so far. It is changed in place."""


@dataclass(frozen=True)
class SparseSum:
    packing: Packing
    backlogs: tuple[Backlog, ...]
    """One for each part of the block, or none if what is not sent is dropped."""
    limit: float
    """The least magnitude that is sent; or, if `is_share`, the share of the entries."""
    is_share: bool

    def start(self, block: Array) -> Finish:
        entry = np.dtype(
            [("index", "u4" if len(block) < 1 << 32 else "u8"), ("value", block.dtype)]
        )

        def selected() -> Array:
            indices, values = self._take(block)
            entries = np.empty(len(indices), entry)
            entries["index"], entries["value"] = indices, values
            Group.bytes_sent += entries.nbytes
            return entries.view(np.uint8)

        def add_up(each: Sequence[Array]) -> None:
            for entries in (sent.view(entry) for sent in each):
                np.add.at(block, entries["index"].astype(np.intp), entries["value"].copy())

        return data_group().communicator.pool(selected, add_up)

    def _take(self, block: Array) -> tuple[Array, Array]:
        """The entries to send. `block` becomes zeros, and the backlogs get the rest."""
        starts = self.packing.bounds[:-1]
        parts = [
            block[at : at + of.size] for at, of in zip(starts, self.packing.types, strict=True)
        ]
        totals = [
            *map(_flat_backlog, self.backlogs, self.packing.views(block), self.packing.orders)
        ]
        totals = totals or [np.zeros_like(part) for part in parts]
        count = math.ceil(self.limit * sum(map(len, parts)))
        if self.is_share:
            least = _likely_cutoff(parts, totals, self.limit)
        else:
            least = _magnitudes(np.array([self.limit], block.dtype))[0]
        found = [*map(_moved_and_found, parts, totals, [max(least, 1)] * len(parts))]
        if self.is_share and sum(map(len, found)) < count and least > 1:
            found = [np.flatnonzero(total) for total in totals]
        indices = np.concatenate([at + each for at, each in zip(starts, found, strict=True)])
        values = np.concatenate([total[each] for total, each in zip(totals, found, strict=True)])
        if self.is_share and len(values) > count:
            magnitudes = _magnitudes(values)
            cutoff = np.partition(magnitudes, -count)[-count]
            is_sent = magnitudes > cutoff
            is_sent[np.flatnonzero(magnitudes == cutoff)[: count - is_sent.sum()]] = True
            indices, values = indices[is_sent], values[is_sent]
        by_part = np.split(indices, np.searchsorted(indices, starts[1:]))
        for total, at, sent in zip(totals, starts, by_part, strict=True):
            total[sent - at] = 0
        return indices, values


def start_sparse(
    tensors: Sequence[Tensor],
    orders: Sequence[Shape],
    backlogs: Sequence[Backlog],
    limit: float,
    *,
    is_share: bool,
) -> Arrival:
    """Entries are chosen on the host, so a GPU's Tensors go by way of it."""
    packing, device = Packing(tuple(t._type for t in tensors), tuple(orders)), tensors[0].device
    transfer = SparseSum(packing, tuple(backlogs), limit, is_share)
    if device.is_host:
        return start(transfer, tensors, orders)
    arrival = start(transfer, [from_numpy(t._read(), device.host()) for t in tensors], orders)
    return lambda: [total.to_device(device) for total in arrival()]


def _flat_backlog(backlog: Backlog, like: Array, order: Shape) -> Array:
    """A view of it in the block's order, which it is first put in if need be."""
    unsent = np.zeros_like(like) if backlog.unsent is None else backlog.unsent
    in_order = np.asarray(unsent.transpose(order), like.dtype, order="C")
    backlog.unsent = in_order.transpose(np.argsort(np.array(order, int)))
    return in_order.reshape(-1)


def _magnitudes(values: Array) -> Array:
    """As integers, among which NaN is largest. So it is sent, and not hidden for ever."""
    bits = values.view(f"i{values.itemsize}")
    return bits & np.iinfo(bits.dtype).max  # type: ignore[no-any-return]


def _likely_cutoff(parts: Sequence[Array], totals: Sequence[Array], share: float) -> int:
    """A magnitude that a little more than `share` of the sums reach, judged from a sample."""
    stride = sum(map(len, parts)) // _SAMPLES | 1
    sample = np.concatenate([a[::stride] + b[::stride] for a, b in zip(parts, totals, strict=True)])
    expected = share * len(sample)
    place = math.ceil(expected + _MARGIN * (math.sqrt(expected) + 1))
    return int(np.partition(_magnitudes(sample), -place)[-place]) if place < len(sample) else 0


def _moved_and_found(part: Array, total: Array, least: int) -> Array:
    """Moves `part` onto `total`, in one pass that also finds where that reaches `least`."""

    def pieces() -> Iterator[Array]:
        for at in range(0, len(part), _PIECE):
            new, sums = part[at : at + _PIECE], total[at : at + _PIECE]
            sums += new
            new.view(np.uint8).fill(0)
            yield at + np.flatnonzero(_magnitudes(sums) >= least)

    return np.concatenate(list(pieces()))
