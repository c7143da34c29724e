"""Finds ranks that wait for each other in a cycle. One that waits long tells the rest what for.

A knock is never taken back, and need not be. If a rank waits for something that another had yet to
begin when that one knocked, its wait can end only after the other's. So in a cycle of such waits
none has ended, however old the knocks are, and a rank that is merely slow is in no cycle.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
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


class Wait(NamedTuple):
    group: object
    """Its key."""
    members: Sequence[int]
    """By their ranks in the world."""
    needs: Needs
    message: Any = None
    """What the rank has brought, if it is in a meeting."""
    is_invitation: bool = False
    """Whether it is a meeting that the others can join from within their own waits."""


class _Knock(NamedTuple):
    sender: int
    wait: Wait
    progress: Mapping[object, Progress]

    def waits_for(self, other: _Knock) -> bool:
        group, members, needs, *_ = self.wait
        if other.sender not in members:
            return False
        waiter, awaited = members.index(self.sender), members.index(other.sender)
        counterparts: dict[Kind, Kind] = {
            MEETINGS: MEETINGS,
            COLLECTIVES: COLLECTIVES,
            (SENT, awaited): (RECEIVED, waiter),
            (RECEIVED, awaited): (SENT, waiter),
        }
        there = other.progress.get(group, Counter())
        return any(there[theirs] < needs.get(own, 0) for own, theirs in counterparts.items())


class Door:
    """One for the process, as a cycle may pass through several groups."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()
        self.groups: dict[object, Mpi] = {}
        self._sent: list[MPI.Request] = []
        self._latest: dict[int, _Knock] = {}

    def knock(self, wait: Wait) -> None:
        own = self._own(wait)
        others = [rank for rank in range(self._ranks.size) if rank != own.sender]
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent += [self._ranks.isend(own, other) for other in others]

    def listen(self) -> None:
        status = MPI.Status()
        while self._ranks.Iprobe(status=status):
            self._latest[status.source] = self._ranks.recv(source=status.source)

    def answer(self, wait: Wait) -> None:
        """If this rank is in a cycle, it joins the meeting that breaks that, or else raises."""
        self.listen()
        for cycle in self._cycles(self._own(wait)):
            last = cycle[-1]
            if MEETINGS in last.wait.needs:
                # Of a rank in a meeting and one in an exchange, only the second acts.
                group = self.groups[last.wait.group]
                group.on_knock(group.members.index(last.sender), last.wait.message)
                self.knock(wait)  # A knock from that meeting may have taken this one's place.
                return
            if not any(MEETINGS in each.wait.needs for each in cycle):
                *others, final = (str(each.sender) for each in cycle)
                raise RankError(
                    f"the ranks are out of step: ranks {', '.join(others)} and {final} wait for "
                    "each other in different exchanges"
                )

    def _own(self, wait: Wait) -> _Knock:
        progress = {key: group.progress for key, group in self.groups.items()}
        # Copied, since a transfer's thread strikes off the needs that are met.
        return _Knock(self._ranks.rank, wait._replace(needs=dict(wait.needs)), progress)

    def _cycles(self, own: _Knock) -> Iterator[list[_Knock]]:
        """In each, a rank waits for the next, and the last for this one. The shortest first."""
        unvisited, paths = dict(self._latest), deque([[own]])
        while paths:
            path = paths.popleft()
            for knock in [each for each in unvisited.values() if path[-1].waits_for(each)]:
                del unvisited[knock.sender]
                if knock.waits_for(own):
                    yield [*path, knock]
                # Whoever an invitation waits for will come, so no cycle through it lasts.
                if not knock.wait.is_invitation:
                    paths.append([*path, knock])
