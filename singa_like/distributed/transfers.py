"""Dense collectives on Tensors."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from singa_like.backends.cpu.plan import empty
from singa_like.distributed.communicator import Engine
from singa_like.distributed.group import Group, flush_exchanges
from singa_like.ir.types import Shape
from singa_like.ops.collective import Piece, Post
from singa_like.ops.exchange import Finish, Packing, Transfer, exchange
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply

Arrival: TypeAlias = Callable[[], Sequence[Tensor]]
"""Gives the results of an exchange, and waits for them unless they are buffered."""


@dataclass(frozen=True)
class Sum:
    engine: Engine

    def start(self, block: Any) -> Finish:
        Group.bytes_sent += block.size * block.dtype.itemsize
        return self.engine.add_up(block)


@dataclass(frozen=True)
class Broadcast:
    engine: Engine
    root: int

    def start(self, block: Any) -> Finish:
        Group.bytes_sent += block.size * block.dtype.itemsize * (self.root == self.engine.rank)
        return self.engine.broadcast(block, self.root)


@dataclass(frozen=True)
class Delivery:
    engine: Engine
    sent: tuple[Piece, ...]
    received: tuple[Piece, ...]

    def start(self, block: Any) -> Finish:
        Group.bytes_sent += sum(piece.length for piece in self.sent) * block.dtype.itemsize
        return self.engine.route(block, self.sent, self.received)


@functools.cache
def post(engine: Engine) -> Post:
    return Post(engine.rank, functools.partial(Delivery, engine))


def start(transfer: Transfer, tensors: Sequence[Tensor], orders: Sequence[Shape]) -> Arrival:
    """`tensors` have one dtype and no history. All the ranks must give the same axis `orders`."""
    first, device = tensors[0], tensors[0].device
    if not device.is_host or device.defers([t._value for t in tensors]):
        others: list[Tensor] = []
        result = apply(exchange, *tensors, others=others, transfer=transfer, orders=tuple(orders))
        return lambda: [result, *others]
    # An eager op would have to wait for its results.
    flush_exchanges()
    packing = Packing([t._type for t in tensors], orders)
    views = packing.views(block := empty((packing.bounds[-1],), first.dtype))
    for view, tensor in zip(views, tensors, strict=True):
        view[...] = tensor._read()
    finish = transfer.start(block)

    def arrival() -> list[Tensor]:
        finish()
        return [first._wrap(v, of, device) for v, of in zip(views, packing.types, strict=True)]

    return arrival


def row_major_orders(tensors: Sequence[Tensor]) -> list[Shape]:
    return [tuple(range(t.ndim())) for t in tensors]
