"""Keeps a group of ranks in step. They meet to agree on what comes next, and to ask favours."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, cast

from singa_like.device import Device
from singa_like.device.scope import current
from singa_like.distributed.communicator import Communicator, Engine, RankError

if TYPE_CHECKING:
    from singa_like.backends.cuda.backend import CudaBackend

_FAVOURS = "favours"
"""The place of a rank that comes to a meeting only to ask one, or to grant one."""


class Favour:
    """Work for all the ranks that any may ask for. The others join in when they next meet."""

    @classmethod
    def grant(cls, requests: Mapping[int, Self], context: Any) -> None:
        """`requests` are by rank. `context` is what this rank gave to `ask`, if it asked."""
        raise NotImplementedError


class _Message(NamedTuple):
    place: str
    value: Any
    collectives: int
    imbalance: int


class Group:
    """Some ranks, numbered from 0. `rank`, `size` and `split` are for users."""

    bytes_sent: ClassVar[int] = 0
    """By this rank, in all its groups."""

    def __init__(self, communicator: Communicator) -> None:
        self.communicator = communicator
        communicator.on_knock = self._answer_knock
        self.rank, self.size = communicator.rank, communicator.size
        self.samples: float | None = None
        """How many this rank's batch has, if that is known."""
        self._engines: dict[Device, Engine] = {}

    def __repr__(self) -> str:
        return f"Group(rank {self.rank} of {self.size})"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def split(self, color: int) -> Group:
        """The ranks that give the same `color`, in their present order. All must call this."""
        colors = self.meet("a split", operator.index(color))
        members = [rank for rank, each in enumerate(colors) if each == color]
        return Group(self.communicator.split(members))

    def bounds(self, count: int) -> list[int]:
        """Where each rank's even share of `count` things starts, and then `count`."""
        return even_bounds(count, self.size)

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
        if len({message.collectives for message in said}) > 1:
            counts = by_ranks(f"after {message.collectives}" for message in said)
            raise RankError(f"the ranks have made different numbers of exchanges: {counts}")
        if sum(message.imbalance for message in said):
            raise RankError(
                "a rank has sent what no other has received. If that is a gradient, add the "
                "result of each send to its rank's loss"
            )
        return [message.value for message in said]

    def ask(self, favour: Favour, context: Any) -> None:
        flush_exchanges()
        self._round(_FAVOURS, favour, context)

    def _round(self, place: str, value: Any, context: Any = None) -> list[_Message] | None:
        """None if it was spent on favours."""
        own = _Message(place, value, self.communicator.collectives, self.communicator.imbalance)
        said = self.communicator.all_say(own, knocks=True, invites=place == _FAVOURS)
        favours: dict[type[Favour], dict[int, Any]] = defaultdict(dict)
        for sender, message in enumerate(said):
            if isinstance(message.value, Favour):
                favours[type(message.value)][sender] = message.value
        for kind, requests in favours.items():
            kind.grant(requests, context if self.rank in requests else None)
        return None if favours else said

    def _answer_knock(self, sender: int, message: _Message) -> None:
        if message.place != _FAVOURS:
            raise RankError(
                f"the ranks are out of step: rank {sender} is at {message.place}, while rank "
                f"{self.rank} waits for it elsewhere"
            )
        self._round(_FAVOURS, None)


def even_bounds(count: int, shares: int) -> list[int]:
    """The first shares are the longer."""
    each, extra = divmod(count, shares)
    return [number * each + min(number, extra) for number in range(shares + 1)]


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
