"""How many threads kernels run on."""

import os
from collections.abc import Sequence
from pathlib import Path

from singa_like.backends.cpu._native import MOST_THREADS
from singa_like.backends.cpu.limits import core_quotas


def checked_thread_count(count: int) -> int:
    if not isinstance(count, int) or not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {count!r}")
    return count


def allowed_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def default_thread_count(root: Path = Path("/"), neighbours: Sequence[set[int]] = ()) -> int:
    """`SINGA_LIKE_NUM_THREADS`, or the cores that affinity and cgroup quotas allow.

    They are shared with the other ranks on this host, whose allowed cores are `neighbours`.
    """
    if chosen := os.environ.get("SINGA_LIKE_NUM_THREADS"):
        if not chosen.isdecimal():
            raise ValueError(f"SINGA_LIKE_NUM_THREADS must be a positive integer, not {chosen!r}")
        return checked_thread_count(int(chosen))
    cores = allowed_cores()
    rivals = sum(not cores.isdisjoint(theirs) for theirs in neighbours)
    quotas = [quota // (1 + len(neighbours)) for quota in core_quotas(root)]
    return max(min(len(cores) // (1 + rivals), MOST_THREADS, *quotas), 1)
