"""The ranks of a job under mpirun: who they are, and how they share data, metrics and Tensors."""

from singa_like.distributed.collectives import (
    all_gather,
    all_reduce,
    all_to_all,
    broadcast,
    receive,
    reduce_scatter,
    scatter,
    send,
    share,
)
from singa_like.distributed.communicator import RankError
from singa_like.distributed.data import batches, mean, shard, total, weigh
from singa_like.distributed.group import Group
from singa_like.distributed.job import (
    barrier,
    data_group,
    grid,
    local_rank,
    model_group,
    rank,
    size,
    split,
)

__all__ = [
    "Group",
    "RankError",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "batches",
    "broadcast",
    "data_group",
    "grid",
    "local_rank",
    "mean",
    "model_group",
    "rank",
    "receive",
    "reduce_scatter",
    "scatter",
    "send",
    "shard",
    "share",
    "size",
    "split",
    "total",
    "weigh",
]
