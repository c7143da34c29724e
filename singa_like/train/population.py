"""Divides the ranks into trainers, each with a model of its own."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from singa_like.distributed.job import divide_world, job, world
from singa_like.ir.types import Array
from singa_like.train.run import cost


class Population:
    """All the ranks make one, before any DistOpt. This rank is in trainer `index` of `size`.

    From then on `distributed`, DistOpt, loaders and `fit` see only that trainer's ranks.
    """

    def __init__(self, ranks_per_trainer: int = 1) -> None:
        divide_world(ranks_per_trainer)
        self.index, self.size = world().rank // job().size, world().size // job().size

    def shard(self, count: int) -> Array:
        """This trainer's part of `range(count)`: every `size`th, so sorted data stays mixed."""
        return np.arange(self.index, count, self.size)

    def gather(self, value: Any) -> list[Any]:
        """What each trainer's first rank gives. All the ranks must call this."""
        said = world().meet("a gathering of trainers", None if job().rank else value)
        return said[:: job().size]

    def deliver(self, value: Any, receivers: Iterable[int], sender: int | None) -> Any:
        """Between ranks that have the same place in their trainers, just after `gather`."""
        ranks = [trainer * job().size + job().rank for trainer in receivers]
        source = None if sender is None else sender * job().size + job().rank
        return world().communicator.deliver(value, ranks, source)


def grid_search(
    trial: Callable[..., float],
    grid: Mapping[str, Iterable[Any]],
    population: Population | None = None,
    *,
    higher_is_better: bool = False,
) -> list[tuple[dict[str, Any], float]]:
    """Each combination of `grid`'s values with its `trial(**combination)`, the best first.

    A population's trainers share the trials out, and all get the whole list.
    """
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"grid_search: {name} needs a list of values, not {values!r}")
    combinations = [dict(zip(grid, v, strict=True)) for v in itertools.product(*grid.values())]
    own = population.shard(len(combinations)) if population else range(len(combinations))
    scores = {int(number): float(trial(**combinations[number])) for number in own}
    for others in population.gather(scores) if population else ():
        scores |= others
    results = [(combination, scores[number]) for number, combination in enumerate(combinations)]
    return sorted(results, key=lambda pair: cost(pair[1], higher_is_better=higher_is_better))
