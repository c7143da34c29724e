"""Shares samples out among the ranks, and combines what each finds."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from singa_like.distributed.communicator import RankError
from singa_like.distributed.group import Group, by_ranks
from singa_like.distributed.job import data_group, model_group
from singa_like.ir.types import FLOAT64, Array
from singa_like.tensor import Tensor


class Share(NamedTuple):
    """One rank's part of a step, as positions in the epoch's order."""

    start: int
    stop: int
    weight: int
    """How many of them count: all, or none if the rank only repeats another's sample."""
    reached: int
    """Where the next step starts."""


def shard(count: int) -> Array:
    """This rank's part of `range(count)`. Each index goes to exactly one rank."""
    return np.arange(*_bounds(operator.index(count), data_group()))


def batches(count: int, batch_size: int, seed: int | None = None) -> Iterator[Array]:
    """This rank's indices for each step of an epoch, shuffled by rank 0's `seed` if there is one.

    Each batch is weighed as it is handed out. A rank that the last leaves with nothing repeats a
    sample, which then weighs nothing.
    """
    if operator.index(count) < 0 or operator.index(batch_size) < 1:
        raise ValueError(f"batches: cannot make batches of {batch_size} from {count} samples")
    group = data_group()
    seed = agreed_seed(group, f"{count} by {batch_size}", seed)
    order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    return _weighed(order, shares(group, 0, count, batch_size))


def agreed_seed(group: Group, request: str, seed: Any) -> Any:
    """Rank 0's seed, once all the ranks have made the same `request` for batches."""
    # The ranks that share a model must get the same samples.
    for ranks in (group, model_group()):
        requests, seeds = zip(*ranks.meet("batches", (request, seed)), strict=True)
        if len(set(requests)) > 1:
            raise RankError(f"batches: the ranks ask for different ones: {by_ranks(requests)}")
        seed = seeds[0]
    return seed


def shares(group: Group, start: int, stop: int, batch_size: int) -> Iterator[Share]:
    """This rank's part of each step that it takes to go from `start` to `stop`."""
    step = batch_size * group.size
    for first in range(start, stop, step):
        reached = min(first + step, stop)
        low, high = _bounds(reached - first, group)
        if high > low:
            yield Share(first + low, first + high, high - low, reached)
        else:
            yield Share(first, first + 1, 0, reached)


def weigh(samples: float | None) -> None:
    """From now on this rank's gradients count as the mean of so many samples; None for equally."""
    if samples is not None and not samples >= 0:
        raise ValueError(f"weigh: a batch cannot have {samples} samples")
    data_group().samples = None if samples is None else float(samples)


def total(value: Any) -> Any:
    """The sum over the ranks of a number, an array or a Tensor, as a number or an array."""
    return _plain(np.sum(data_group().meet("a total", _as_array(value)), axis=0))


def mean(value: Any, count: float | None = None) -> Any:
    """Over all the ranks' samples, where this one's `value` is the mean of `count`.

    That is by default the weight of its batch. A rank with no samples may give any value.
    """
    count = data_group().samples if count is None else count
    own = _as_array(value).astype(FLOAT64)
    said = data_group().meet("a mean", (own, 1 if count is None else count))
    if not any(n for _, n in said):
        raise ValueError("mean: no rank has any samples")
    values, counts = zip(*((x, n) for x, n in said if n), strict=True)
    return _plain(np.average(values, axis=0, weights=counts))


def _bounds(count: int, group: Group) -> tuple[int, int]:
    start, stop = group.bounds(count)[group.rank : group.rank + 2]
    return start, stop


def _weighed(order: Array, steps: Iterator[Share]) -> Iterator[Array]:
    try:
        for share in steps:
            weigh(share.weight)
            yield order[share.start : share.stop]
    finally:
        weigh(None)


def _as_array(value: Any) -> Array:
    """A Tensor of one element, such as a loss, counts as a number."""
    array = np.asarray(value)
    return array.reshape(()) if isinstance(value, Tensor) and array.size == 1 else array


def _plain(value: Array) -> Any:
    return value if value.ndim else value.item()
