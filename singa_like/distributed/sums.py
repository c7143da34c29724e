"""Sums and means of weights, and of their gradients, over the ranks that have copies of them."""

from collections.abc import Sequence

from singa_like.device.scope import scoped
from singa_like.distributed.job import data_group
from singa_like.distributed.replicas import settle
from singa_like.distributed.transfers import Arrival, Sum, row_major_orders, start
from singa_like.ir.types import FLOAT32, FLOAT64, Shape, is_half
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast


def start_sum(values: Sequence[Tensor], orders: Sequence[Shape]) -> Arrival:
    return start(Sum(data_group().engine(values[0].device)), values, orders)


def agreed_orders(weights: Sequence[Tensor]) -> list[Shape]:
    return [weight._replica.order for weight in weights]


def summable(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Without history, and with 16-bit floats as float32, in which they can be added safely."""
    plain = [t.detach() if t.requires_grad else t for t in tensors]
    return [cast(t, FLOAT32) if is_half(t.dtype) else t for t in plain]


def assign(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target._assign(cast(value, target.dtype)._value)


def average(tensors: Sequence[Tensor], share: float) -> None:
    """In place. In float64, so that values on which the ranks agree stay as they are."""
    parts = [cast(t.detach(), FLOAT64) * share for t in tensors]
    assign(tensors, start_sum(parts, row_major_orders(parts))())


def average_statistics(statistics: Sequence[Tensor], share: float) -> None:
    if statistics and data_group().size > 1:
        with scoped(buffering=True):
            average(statistics, share)
    settle(statistics)
