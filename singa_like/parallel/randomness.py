"""The ranks of a model draw alike, which keeps what they replicate alike."""

import functools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from singa_like.device import Device
from singa_like.distributed import Group, RankError
from singa_like.distributed.group import by_ranks


@functools.cache
def require_same_draws(group: Group, device: Device) -> None:
    states = group.meet("the first shared layer", device._random_state)
    if len(set(states)) > 1:
        described = by_ranks(f"seed {seed} after {draws} draws" for seed, draws in states)
        raise RankError(f"the ranks of a model must draw the same random numbers: {described}")


@contextmanager
def own_draws(device: Device, number: int, *, is_alike: bool = False) -> Iterator[None]:
    """A stream for each `number`. However much is drawn from it, the common one moves on by one.

    If the ranks' code `is_alike`, they can also tell when it need not move.
    """
    seed, draws = device._random_state
    try:
        device._random_state = seed ^ zlib.crc32(f"{draws} {number}".encode()) << 32, draws
        yield
    finally:
        device._random_state = seed, draws + (not is_alike or device._random_state[1] > draws)
