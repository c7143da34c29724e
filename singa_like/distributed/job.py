"""The groups that this rank belongs to.

The launcher's ranks are the world. That is one job, unless a population divides it. A job's ranks
each hold the whole model and a share of the data, unless `grid` has several share one model.
"""

import functools
import operator
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from singa_like.device import Device, get_default_device
from singa_like.distributed import failures
from singa_like.distributed.communicator import Communicator, RankError
from singa_like.distributed.group import Group, by_ranks
from singa_like.distributed.launch import connect
from singa_like.tensor.base import before_use


class _Layout:
    def __init__(self) -> None:
        self.world = self.job = self.data = Group(connect())
        self.model = Group(Communicator())
        if self.world.size > 1:
            failures.watch(_leave)


@functools.cache
def layout() -> _Layout:
    return _Layout()


def world() -> Group:
    """All the ranks that the launcher started."""
    return layout().world


def job() -> Group:
    """The ranks that train one model."""
    return layout().job


def data_group() -> Group:
    """The ranks that hold the same part of the model as this one, and other samples."""
    return layout().data


def model_group() -> Group:
    """The ranks that hold the same samples as this one, and other parts of the model."""
    return layout().model


def shares_models() -> bool:
    """Asking does not join the job."""
    return bool(layout.cache_info().currsize) and model_group().size > 1


def rank() -> int:
    return job().rank


def size() -> int:
    """How many ranks there are: 1 with no launcher."""
    return job().size


def local_rank() -> int:
    """Among the ranks on this host."""
    return world().communicator.local_rank


def barrier() -> None:
    job().meet("a barrier")


def split(color: int) -> Group:
    """The job's ranks that give the same `color`. All must call this."""
    return job().split(color)


@contextmanager
def sharing_among(group: Group) -> Iterator[None]:
    """For a part of the model that only some of its ranks hold."""
    groups, before = layout(), model_group()
    try:
        groups.model = group
        yield
    finally:
        groups.model = before


def divide_world(ranks_per_job: int) -> None:
    """Each run of so many ranks becomes a job of its own."""
    groups = layout()
    _require_divisible(groups.world, ranks_per_job, "ranks_per_trainer")
    groups.job = groups.data = groups.world.split(groups.world.rank // ranks_per_job)
    groups.model, Device.rank = Group(Communicator()), groups.world.rank


def grid(ranks_per_model: int) -> None:
    """Each run of so many ranks shares one model between them, and draws the same random numbers.

    DistOpt, and the functions that share out data, then work across those runs.
    """
    groups = layout()
    _require_divisible(groups.job, ranks_per_model, "ranks_per_model")
    _, draws = get_default_device()._random_state
    if ranks_per_model > 1 and draws and not get_default_device()._is_seeded:
        raise RuntimeError(
            "grid must come before any weights are made, which would differ from rank to rank"
        )
    replica, part = divmod(groups.job.rank, ranks_per_model)
    groups.model, groups.data = groups.job.split(replica), groups.job.split(part)
    Device.rank = groups.world.rank - part


def _require_divisible(group: Group, count: int, name: str) -> None:
    counts = group.meet(name, operator.index(count))
    if len(set(counts)) > 1:
        raise RankError(f"{name} is {by_ranks(map(str, counts))}")
    if count < 1 or group.size % count:
        raise ValueError(f"{name} must divide the number of ranks, {group.size}, but is {count}")
    if before_use:
        raise RuntimeError(f"{name} must be set before the first DistOpt is made")


def _leave() -> None:
    # A program that has started MPI itself, and never joined a job, is none of this library's.
    if layout.cache_info().currsize or "mpi4py.MPI" not in sys.modules:
        world().meet("its exit")


if failures.is_left_to_hang():
    failures.watch(_leave)
