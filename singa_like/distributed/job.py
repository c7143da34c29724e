"""Keeps the ranks in step. They meet to agree on what comes next, and to ask favours."""

from __future__ import annotations

import functools
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from singa_like.device import Device
from singa_like.device.scope import current
from singa_like.distributed import failures
from singa_like.distributed.communicator import Engine, RankError
from singa_like.distributed.launch import connect

if TYPE_CHECKING:
    from singa_like.backends.cuda.backend import CudaBackend


class Favour:
    """Work for all the ranks that any may ask for. The others join in when they next meet."""

    @classmethod
    def grant(cls, requests: Mapping[int, Self], context: Any) -> None:
        """`requests` are by rank. `context` is what this rank gave to `ask`, if it asked."""
        raise NotImplementedError


class _Message(NamedTuple):
    place: str
    value: Any
    transfers: int


class Job:
    def __init__(self) -> None:
        self.communicator = connect(self._answer_knock)
        self.rank, self.size = self.communicator.rank, self.communicator.size
        if self.size > 1:
            failures.watch(_leave)
        self.samples: float | None = None
        """How many this rank's batch has, if that is known."""
        self.bytes_sent = 0
        self._engines: dict[Device, Engine] = {}

    def engine(self, device: Device) -> Engine:
        if device.is_host:
            return self.communicator
        if device not in self._engines:
            from singa_like.backends.cuda import nccl  # noqa: PLC0415

            shared_id, *_ = self.meet("the start of NCCL", None if self.rank else nccl.new_id())
            gpu = cast("CudaBackend", device.backend).gpu
            self._engines[device] = nccl.Nccl(gpu, shared_id, self.rank, self.size)
        return self._engines[device]

    def meet(self, place: str, value: Any = None) -> list[Any]:
        """Each rank's `value`, once they have all come to the same `place`."""
        flush_exchanges()
        while (said := self._round(place, value)) is None:
            pass
        if len({message.place for message in said}) > 1:
            places = by_ranks(f"at {message.place}" for message in said)
            raise RankError(f"the ranks are out of step: {places}")
        if len({message.transfers for message in said}) > 1:
            counts = by_ranks(f"after {message.transfers}" for message in said)
            raise RankError(f"the ranks have made different numbers of exchanges: {counts}")
        return [message.value for message in said]

    def ask(self, favour: Favour, context: Any) -> None:
        flush_exchanges()
        self._round("", favour, context)

    def _round(self, place: str, value: Any, context: Any = None) -> list[_Message] | None:
        """None if it was spent on favours."""
        own = _Message(place, value, self.communicator.transfers)
        said = self.communicator.all_say(own, knocks=True)
        favours: dict[type[Favour], dict[int, Any]] = defaultdict(dict)
        for sender, message in enumerate(said):
            if isinstance(message.value, Favour):
                favours[type(message.value)][sender] = message.value
        for kind, requests in favours.items():
            kind.grant(requests, context if self.rank in requests else None)
        return None if favours else said

    def _answer_knock(self, sender: int, message: _Message, awaited: int) -> None:
        if message.transfers > awaited:
            return
        if not isinstance(message.value, Favour):
            raise RankError(
                f"the ranks are out of step: rank {sender} is at {message.place}, and has not "
                f"joined the exchange that rank {self.rank} waits in"
            )
        self._round("an exchange", None)


@functools.cache
def job() -> Job:
    return Job()


def flush_exchanges() -> None:
    """Another rank may be waiting in one that is only buffered here."""
    for recording in list(current.scope.recordings.values()):
        if recording.has_effects:
            recording.flush()


def by_ranks(descriptions: Iterable[str]) -> str:
    """Such as "4 on rank 0; 5 on ranks 1, 2"."""
    ranks = defaultdict(list)
    for number, description in enumerate(descriptions):
        ranks[description].append(str(number))
    return "; ".join(
        f"{description} on rank{'s' * (len(each) > 1)} {', '.join(each)}"
        for description, each in ranks.items()
    )


def rank() -> int:
    return job().rank


def size() -> int:
    """How many ranks there are: 1 with no launcher."""
    return job().size


def local_rank() -> int:
    """Among the ranks on this host."""
    return job().communicator.local_rank


def barrier() -> None:
    job().meet("a barrier")


def _leave() -> None:
    # A program that has started MPI itself, and never joined a job, is none of this library's.
    if job.cache_info().currsize or "mpi4py.MPI" not in sys.modules:
        job().meet("its exit")


if failures.is_left_to_hang():
    failures.watch(_leave)
