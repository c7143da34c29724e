"""Differentiable collectives, written with `exchange`. Their gradients are collectives too."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import Shape, TensorType
from singa_like.ops.base import Gradients, require_kind
from singa_like.ops.exchange import Packing, Transfer, exchange
from singa_like.ops.movement import concatenate, full, identity, pad, reshape, section, with_extent


class Piece(NamedTuple):
    """A run along an axis, which goes to the rank `peer` or comes from it."""

    peer: int
    start: int
    length: int


class Side(NamedTuple):
    """One end of a route: the pieces of a value of this shape."""

    shape: Shape
    axis: int
    pieces: tuple[Piece, ...]


class Moves(NamedTuple):
    """Pieces that arrive at the same place are added in order, and where none does is zero."""

    sent: Side
    received: Side

    def reversed(self) -> "Moves":
        return Moves(self.received, self.sent)


class Post(NamedTuple):
    """This rank, and what makes a transfer of the pieces of a block that it sends and receives."""

    rank: int
    transfer: Callable[[tuple[Piece, ...], tuple[Piece, ...]], Transfer]


class Route(Op):
    """Moves pieces among the ranks by `there`, and pieces of its gradient by `back`."""

    arithmetic = False
    has_effects = True

    def infer(self, x: TensorType, *, post: Post, there: Moves, back: Moves) -> TensorType:
        return TensorType(there.received.shape, x.dtype)

    def expand(self, x: Node, *, post: Post, there: Moves, back: Moves) -> Node:
        sent, (shape, axis, pieces) = there
        cuts = {p[1:]: section(x, sent.axis, p.start, p.length) for p in sent.pieces}
        values = {p: cuts[own[1:]] for p in pieces for own in sent.pieces if _is_own(post, p, own)}
        outgoing = [p for p in sent.pieces if p.peer != post.rank and cuts[p[1:]].size]
        rooms = {p: full(0, with_extent(shape, axis, p.length), x.dtype) for p in pieces}
        incoming = {p: room for p, room in rooms.items() if p.peer != post.rank and room.size}
        if not (outgoing or incoming):
            return _assembled(values, there.received, x)
        # What goes to several ranks lies in the block once.
        distinct = list(dict.fromkeys(p[1:] for p in outgoing))
        parts = [*map(cuts.__getitem__, distinct), *incoming.values()]
        orders = tuple(tuple(range(part.ndim)) for part in parts)
        starts = Packing([part.type for part in parts], orders).bounds
        places = [(start, part.size) for start, part in zip(starts, parts, strict=False)]
        transfer = post.transfer(
            tuple(Piece(p.peer, *places[distinct.index(p[1:])]) for p in outgoing),
            tuple(Piece(p.peer, *places[n]) for n, p in enumerate(incoming, len(distinct))),
        )
        results = exchange(*parts, transfer=transfer, orders=orders).results()
        values |= zip(incoming, results[len(distinct) :], strict=True)
        return _assembled(values, there.received, results[0])

    def gradient(
        self, dy: Node, y: Node, x: Node, *, post: Post, there: Moves, back: Moves
    ) -> Gradients:
        return [route(dy, post=post, there=back, back=there)]


class AllReduce(Op):
    """The sum over the ranks. If it is `replicated`, each rank's gradient is already the whole."""

    has_effects = True

    def expand(self, x: Node, *, adding: Transfer, replicated: bool) -> Node:
        require_kind(x.type, "fi")
        return exchange(x, transfer=adding, orders=(tuple(range(x.ndim)),)) if x.size else x

    def gradient(
        self, dy: Node, y: Node, x: Node, *, adding: Transfer, replicated: bool
    ) -> Gradients:
        return [
            share(dy, adding=adding) if replicated else self(dy, adding=adding, replicated=False)
        ]


class Share(Op):
    """A value that all the ranks have, and of whose gradient each finds only its own part."""

    arithmetic = False

    def expand(self, x: Node, *, adding: Transfer) -> Node:
        return identity(x)

    def gradient(self, dy: Node, y: Node, x: Node, *, adding: Transfer) -> Gradients:
        return [all_reduce(dy, adding=adding, replicated=True)]


route = Route("route")
all_reduce = AllReduce("all_reduce")
share = Share("share")


def _is_own(post: Post, received: Piece, sent: Piece) -> bool:
    return received.peer == sent.peer == post.rank


def _assembled(values: dict[Piece, Node], side: Side, cause: Node) -> Node:
    """It depends on `cause` even if nothing arrives, which keeps an exchange that only sends."""
    shape, axis, _ = side
    nothing = reshape(section(cause, 0, 0, 0), shape=with_extent(shape, axis, 0))
    arrived = sorted(values, key=lambda piece: (piece.start, piece.peer))
    ends = [0, *(piece.start + piece.length for piece in arrived)]
    if ends == [*(piece.start for piece in arrived), shape[axis]]:
        return concatenate(nothing, *map(values.__getitem__, arrived), axis=axis)

    def padded(x: Node, start: int) -> Node:
        widths = [(0, 0)] * x.ndim
        widths[axis] = start, shape[axis] - start - x.shape[axis]
        return pad(x, widths=tuple(widths), fill=0)

    # A formula, so that a halo's gradient takes no memory for all the zeros around it.
    terms = [padded(values[piece], piece.start) for piece in arrived]
    return functools.reduce(operator.add, terms, padded(nothing, 0))
