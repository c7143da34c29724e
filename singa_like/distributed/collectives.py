"""Collectives on Tensors, with gradients. The group is by default all the job's ranks.

Gradients are those of the sum of the ranks' losses. A result is `replicated` if the ranks go on to
compute one and the same loss from it, which then counts once.
"""

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from singa_like.device import Device
from singa_like.device.scope import current
from singa_like.distributed.communicator import RankError
from singa_like.distributed.group import Group, by_ranks
from singa_like.distributed.job import job
from singa_like.distributed.transfers import Sum, post
from singa_like.ir.types import Shape, TensorType, as_shape
from singa_like.ops import collective
from singa_like.ops.collective import Moves, Piece, Side
from singa_like.ops.movement import with_extent
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import apply, is_tracked
from singa_like.tensor.promotion import require_tensor


def all_reduce(x: Tensor, *, group: Group | None = None, replicated: bool = False) -> Tensor:
    """The sum of the ranks' values."""
    require_tensor(x)
    if (group := group or job()).size == 1:
        return x.clone()
    adding = Sum(group.engine(x.device))
    return apply(collective.all_reduce, x, adding=adding, replicated=bool(replicated))


def share(x: Tensor, *, group: Group | None = None) -> Tensor:
    """A replicated value, for each rank to use in its own way. Their gradients are added up."""
    require_tensor(x)
    if (group := group or job()).size == 1 or not is_tracked(x):
        return x.clone()
    return apply(collective.share, x, adding=Sum(group.engine(x.device)))


def all_gather(
    x: Tensor,
    axis: int = 0,
    *,
    sizes: Sequence[int] | None = None,
    group: Group | None = None,
    replicated: bool = False,
) -> Tensor:
    """The ranks' values, joined along `axis`. Without their `sizes` there, the ranks first meet."""
    axis, group = checked_axis("all_gather", x, axis), group or job()
    bounds = _bounds_of_parts("all_gather", x, axis, sizes, group)
    whole = with_extent(x.shape, axis, bounds[-1])
    there = _gathering(group, whole, axis, bounds)
    return route(x, group, there, _keeping_own(group, there) if replicated else None)


def scatter(x: Tensor, axis: int = 0, *, group: Group | None = None) -> Tensor:
    """This rank's even share along `axis` of a replicated value."""
    axis, group = checked_axis("scatter", x, axis), group or job()
    back = _gathering(group, x.shape, axis, group.bounds(x.shape[axis]))
    return route(x, group, _keeping_own(group, back), back)


def reduce_scatter(x: Tensor, axis: int = 0, *, group: Group | None = None) -> Tensor:
    """This rank's even share along `axis` of the sum of the ranks' values."""
    axis, group = checked_axis("reduce_scatter", x, axis), group or job()
    return route(x, group, _gathering(group, x.shape, axis, group.bounds(x.shape[axis])).reversed())


def all_to_all(
    x: Tensor,
    split_axis: int = 0,
    concat_axis: int = 0,
    *,
    sizes: Sequence[int] | None = None,
    group: Group | None = None,
) -> Tensor:
    """Sends each rank its even share along `split_axis`, and joins what comes along `concat_axis`.

    `sizes` are the ranks' extents along the second. Without them, the ranks first meet.
    """
    cut, join = (checked_axis("all_to_all", x, axis) for axis in (split_axis, concat_axis))
    group = group or job()
    bounds = _bounds_of_parts("all_to_all", x, join, sizes, group)
    sent = Side(x.shape, cut, _tiles(group.bounds(x.shape[cut])))
    if cut == join:
        shares = [_tiles(group.bounds(part.length))[group.rank].length for part in _tiles(bounds)]
        bounds = [0, *itertools.accumulate(shares)]
    shape = with_extent(with_extent(x.shape, cut, sent.pieces[group.rank].length), join, bounds[-1])
    return route(x, group, Moves(sent, Side(shape, join, _tiles(bounds))))


def broadcast(
    x: Tensor, root: int = 0, *, group: Group | None = None, replicated: bool = False
) -> Tensor:
    """The value on `root`. The others give one of the same shape and dtype."""
    require_tensor(x)
    group = group or job()
    receivers = range(group.size) if _checked_rank("broadcast", root, group) == group.rank else ()
    there = Moves(_whole(x.size(), receivers), _whole(x.size(), [root]))
    back = _keeping_own(group, there) if replicated else None
    return route(tracked(x).reshape(x.size()), group, there, back).reshape(x.shape)


def send(x: Tensor, destination: int, *, group: Group | None = None) -> Tensor:
    """Gives a zero to add to this rank's loss, by which backward fetches the gradient of `x`."""
    require_tensor(x)
    group = group or job()
    there = Moves(_whole(x.size(), [_other_rank("send", destination, group)]), _whole(0, ()))
    return route(tracked(x).reshape(x.size()), group, there).sum()


def receive(
    shape: int | Sequence[int],
    source: int,
    dtype: Any = "float32",
    device: Device | None = None,
    *,
    group: Group | None = None,
) -> Tensor:
    """What `source` sends. Backward sends its gradient there."""
    group, nothing = group or job(), Tensor((0,), device, dtype)
    of = TensorType(as_shape(shape), nothing.dtype)
    there = Moves(_whole(0, ()), _whole(of.size, [_other_rank("receive", source, group)]))
    return route(tracked(nothing), group, there).reshape(of.shape)


def route(x: Tensor, group: Group, there: Moves, back: Moves | None = None) -> Tensor:
    """By default, the gradient goes back the way that the value came."""
    if group.size == 1:
        return x.clone()  # With no exchange in it, a model can be exported.
    by = post(group.engine(x.device))
    return apply(collective.route, x, post=by, there=there, back=back or there.reversed())


def tracked(x: Tensor) -> Tensor:
    """Another rank cannot know whether this one needs a gradient, so backward always comes here."""
    if is_tracked(x) or x._type.kind != "f" or current.scope.gradients is False:
        return x
    leaf = x.detach()
    leaf.requires_grad = True
    return leaf


def _gathering(group: Group, whole: Shape, axis: int, bounds: Sequence[int]) -> Moves:
    tiles = _tiles(bounds)
    length = tiles[group.rank].length
    copies = tuple(Piece(peer, 0, length) for peer in range(group.size))
    return Moves(Side(with_extent(whole, axis, length), axis, copies), Side(whole, axis, tiles))


def _keeping_own(group: Group, moves: Moves) -> Moves:
    """The reverse of `moves`, but for what would pass between ranks."""
    sent, received = (
        side._replace(pieces=tuple(p for p in side.pieces if p.peer == group.rank))
        for side in moves.reversed()
    )
    return Moves(sent, received)


def _tiles(bounds: Sequence[int]) -> tuple[Piece, ...]:
    return tuple(Piece(n, a, b - a) for n, (a, b) in enumerate(itertools.pairwise(bounds)))


def _whole(size: int, peers: Iterable[int]) -> Side:
    return Side((size,), 0, tuple(Piece(peer, 0, size) for peer in peers))


def _bounds_of_parts(
    name: str, x: Tensor, axis: int, sizes: Sequence[int] | None, group: Group
) -> list[int]:
    if sizes is None:
        others = with_extent(x.shape, axis, 0), x.dtype.name
        said = group.meet(name, (x.shape[axis], others, str(x._type)))
        if any(each != others for _, each, _ in said):
            values = by_ranks(of for *_, of in said)
            raise RankError(f"{name}: the values may differ only along axis {axis}: {values}")
        sizes = [extent for extent, *_ in said]
    if len(sizes) != group.size or sizes[group.rank] != x.shape[axis] or min(sizes) < 0:
        raise ValueError(
            f"{name}: sizes {list(sizes)} must have one for each of {group.size} ranks, and "
            f"{x.shape[axis]} for rank {group.rank}"
        )
    return [0, *itertools.accumulate(map(operator.index, sizes))]


def _checked_rank(name: str, rank: int, group: Group) -> int:
    if not 0 <= operator.index(rank) < group.size:
        raise ValueError(f"{name}: there is no rank {rank} among {group.size}")
    return operator.index(rank)


def _other_rank(name: str, rank: int, group: Group) -> int:
    if rank == group.rank:
        raise ValueError(f"{name}: rank {rank} cannot exchange with itself")
    return _checked_rank(name, rank, group)
