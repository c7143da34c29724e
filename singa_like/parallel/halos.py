"""Windows over a Slab. Each rank fetches a halo: the others' rows that its windows reach."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from singa_like import autograd
from singa_like.device.scope import current
from singa_like.distributed import model_group
from singa_like.distributed.collectives import route
from singa_like.ops.collective import Moves, Piece, Side
from singa_like.ops.movement import with_extent
from singa_like.parallel.slabs import Slab, own_rows
from singa_like.tensor import Tensor


def over_windows(
    x: Slab,
    extent: int,
    reach: Callable[[range], range],
    compute: Callable[[Tensor, range], Tensor],
) -> Slab:
    """The result has `extent` rows. `compute` makes this rank's from their `reach` in `x`."""
    group, axis, share = model_group(), x.axis, own_rows(extent)
    held, made = (
        [range(*pair) for pair in itertools.pairwise(group.bounds(n))] for n in (x.extent, extent)
    )
    needed = [*map(reach, made)]
    own, wanted, rows = held[group.rank], needed[group.rank], range(share.start, share.stop)
    if all(map(_is_within, needed, held)):
        return Slab(compute(_rows(x.own, axis, wanted, own.start), rows), extent, axis)
    before = len(_common(range(own.start), wanted))

    def with_halo(local: Tensor, halo: Tensor) -> Tensor:
        first, last = (
            _rows(halo, axis, n) for n in (range(before), range(before, halo.shape[axis]))
        )
        middle = _rows(local, axis, _common(own, wanted), own.start)
        return compute(_joined([first, middle, last], axis), rows)

    operands = x.own, _fetch_halo(x, held, needed)
    if current.scope.buffering:
        return Slab(with_halo(*operands), extent, axis)
    # Or the tape would keep the joined rows as well as this rank's own.
    return Slab(autograd.checkpoint(with_halo, *operands), extent, axis)


def _fetch_halo(x: Slab, held: Sequence[range], needed: Sequence[range]) -> Tensor:
    """The other ranks' rows that this one needs, in order."""
    group, count = model_group(), 0
    own, sent, received = held[group.rank], [], []
    for peer in sorted(set(range(group.size)) - {group.rank}):
        if rows := _common(own, needed[peer]):
            sent.append(Piece(peer, rows.start - own.start, len(rows)))
        if rows := _common(held[peer], needed[group.rank]):
            received.append(Piece(peer, count, len(rows)))
            count += len(rows)
    halo = Side(with_extent(x.shape, x.axis, count), x.axis, tuple(received))
    return route(x.own, group, Moves(Side(x.own.shape, x.axis, tuple(sent)), halo))


def _joined(parts: Sequence[Tensor], axis: int) -> Tensor:
    """A graph keeps a concatenation in memory, but works a sum of paddings out where it is read."""
    if not current.scope.buffering:
        return autograd.cat(parts, axis)
    ends = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))
    zeros = (0,) * parts[0].ndim()
    padded = [
        autograd.pad(
            part,
            "constant",
            with_extent(zeros, axis, start) + with_extent(zeros, axis, ends[-1] - stop),
        )
        for part, start, stop in zip(parts, ends, ends[1:], strict=False)
    ]
    return functools.reduce(operator.add, padded)


def _common(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _is_within(rows: range, others: range) -> bool:
    return _common(rows, others) == rows


def _rows(x: Tensor, axis: int, rows: range, first: int = 0) -> Tensor:
    """`first` is the number of the first row of `x`."""
    if len(rows) == x.shape[axis]:
        return x
    start = rows.start - first if rows else 0
    return x[(*[slice(None)] * axis, slice(start, start + len(rows)))]
