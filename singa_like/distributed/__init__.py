"""The ranks of a job under mpirun: who they are, and how they share data and metrics."""

from singa_like.distributed.communicator import RankError
from singa_like.distributed.data import batches, mean, shard, total, weigh
from singa_like.distributed.job import barrier, local_rank, rank, size

__all__ = [
    "RankError",
    "barrier",
    "batches",
    "local_rank",
    "mean",
    "rank",
    "shard",
    "size",
    "total",
    "weigh",
]
