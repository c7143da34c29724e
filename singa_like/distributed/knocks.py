"""Finds two ranks that wait for each other. One that waits long tells the others what for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from mpi4py import MPI

from singa_like.distributed.communicator import RankError

if TYPE_CHECKING:
    from singa_like.distributed.mpi import Mpi

Kind: TypeAlias = str | tuple[str, int]
"""`MEETINGS` or `COLLECTIVES`; or `SENT` or `RECEIVED`, with another rank."""
MEETINGS, COLLECTIVES, SENT, RECEIVED = "meetings", "collectives", "sent", "received"

Progress: TypeAlias = Counter[Kind]
"""How many of each kind a rank has begun in a group."""
Needs: TypeAlias = dict[Kind, int]
"""The counts in a waiting rank's progress that the others have to match."""


class _Knock(NamedTuple):
    group: object
    needs: Needs
    message: Any
    progress: Mapping[object, Progress]


class Door:
    """One for the process, as a rank may wait in one group while another knocks for a second."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()
        self.groups: dict[object, Mpi] = {}
        self._sent: list[MPI.Request] = []
        self._latest: dict[int, _Knock] = {}

    def knock(self, group: Mpi, needs: Needs, message: Any = None) -> None:
        progress = {key: each.progress for key, each in self.groups.items()}
        knock = _Knock(group.key, dict(needs), message, progress)
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent += [self._ranks.isend(knock, other) for other in self._others(group)]

    def listen(self) -> None:
        status = MPI.Status()
        while self._ranks.Iprobe(status=status):
            self._latest[status.source] = self._ranks.recv(source=status.source)

    def answer(self, awaiting: Mpi, needs: Needs) -> None:
        """A rank in a meeting leaves it to one in an exchange to act."""
        self.listen()
        for sender in self._others(awaiting):
            if (knock := self._latest.get(sender)) is None:
                continue
            group, there = self.groups[knock.group], knock.progress.get(awaiting.key, Counter())
            other = group.members.index(sender)
            if _lacks(knock.needs, other, group.rank, group.progress) and _lacks(
                needs, awaiting.rank, awaiting.members.index(sender), there
            ):
                if MEETINGS in knock.needs:
                    group.on_knock(other, knock.message)
                elif MEETINGS not in needs:
                    raise RankError(
                        f"the ranks are out of step: ranks {self._ranks.rank} and {sender} wait "
                        "for each other in different exchanges"
                    )

    def _others(self, group: Mpi) -> Iterable[int]:
        return (member for member in group.members if member != self._ranks.rank)


def _lacks(needs: Needs, waiter: int, other: int, there: Progress) -> bool:
    """Whether `other`, which has come so far, has yet to join what `waiter` waits in."""
    counterparts: dict[Kind, Kind] = {MEETINGS: MEETINGS, COLLECTIVES: COLLECTIVES}
    counterparts |= {(SENT, other): (RECEIVED, waiter), (RECEIVED, other): (SENT, waiter)}
    return any(there[theirs] < needs.get(own, 0) for own, theirs in counterparts.items())
