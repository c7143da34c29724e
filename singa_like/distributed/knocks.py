"""Finds ranks that wait for each other. One that waits long in a meeting tells those it lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from mpi4py import MPI

if TYPE_CHECKING:
    from singa_like.distributed.mpi import Mpi

Progress: TypeAlias = Counter[str | int]
"""What a rank has begun in a group: `MEETINGS`, `COLLECTIVES`, and routes with each other rank."""
MEETINGS, COLLECTIVES = "meetings", "collectives"

Absence: TypeAlias = Callable[[int, Progress], bool]
"""Whether a rank that has come so far has yet to join what this one waits in."""


class _Knock(NamedTuple):
    group: object
    message: Any
    progress: Mapping[object, Progress]


class Door:
    """One for the process, as a rank may wait in one group while another knocks for a second."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()
        self.groups: dict[object, Mpi] = {}
        self._sent: list[MPI.Request] = []
        self._latest: dict[int, _Knock] = {}

    def knock(self, group: Mpi, message: Any) -> None:
        progress = {key: each.progress for key, each in self.groups.items()}
        knock = _Knock(group.key, message, progress)
        self._sent = [request for request in self._sent if not request.Test()]
        self._sent += [self._ranks.isend(knock, other) for other in self._others(group)]

    def listen(self) -> None:
        status = MPI.Status()
        while self._ranks.Iprobe(status=status):
            self._latest[status.source] = self._ranks.recv(source=status.source)

    def answer(self, awaiting: Mpi, is_absent: Absence) -> None:
        self.listen()
        for sender in self._others(awaiting):
            if (knock := self._latest.get(sender)) is None:
                continue
            group, there = self.groups[knock.group], knock.progress.get(awaiting.key, Counter())
            is_waiting = knock.progress[group.key][MEETINGS] > group.progress[MEETINGS]
            if is_waiting and is_absent(awaiting.members.index(sender), there):
                group.on_knock(group.members.index(sender), knock.message)

    def _others(self, group: Mpi) -> Iterable[int]:
        return (member for member in group.members if member != self._ranks.rank)
