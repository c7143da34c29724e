"""What the ranks of a group talk through."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from singa_like.ir.types import Array
from singa_like.ops.collective import Piece
from singa_like.ops.exchange import Finish

V = TypeVar("V")


class RankError(RuntimeError):
    """The ranks do not agree on what they are doing."""


class Engine(Protocol):
    """Changes blocks of one device's memory in place, in the background and in the order asked."""

    rank: int

    def __hash__(self) -> int: ...

    def add_up(self, block: Any, /) -> Finish: ...

    def broadcast(self, block: Any, root: int, /) -> Finish: ...

    def route(self, block: Any, sent: Sequence[Piece], received: Sequence[Piece], /) -> Finish:
        """Only the ranks that are named take part."""


class Communicator:
    """The host's engine, which also carries Python objects. This one is for a group of one."""

    rank, size, local_rank = 0, 1, 0
    collectives = 0
    """How many transfers it has started that all the ranks take part in."""
    imbalance = 0
    """The pieces that it has sent, less those received. Over all the ranks, these cancel."""
    on_knock: Callable[[int, Any], None]
    """Gets a rank that waits for this one while this one waits for it, and its message."""

    def split(self, members: Sequence[int]) -> Communicator:
        """All the ranks must have just met."""
        return Communicator()

    def add_up(self, block: Array) -> Finish:
        return lambda: None

    def broadcast(self, block: Array, root: int) -> Finish:
        return lambda: None

    def route(self, block: Array, sent: Sequence[Piece], received: Sequence[Piece]) -> Finish:
        return lambda: None

    def pool(self, make: Callable[[], Array], use: Callable[[Sequence[Array]], None]) -> Finish:
        """A transfer that gives `use` the bytes from each rank's `make`."""
        use([make()])
        return lambda: None

    def all_say(self, message: V, *, knocks: bool = False, invites: bool = False) -> list[V]:
        """Each rank's message. If it `knocks`, ranks that wait elsewhere get to hear of it.

        If it `invites` them, it counts on them to come, and ignores their own knocks.
        """
        return [message]

    def from_root(self, value: V, root: int = 0) -> V:
        return value

    def to_root(self, value: V, root: int) -> list[V]:
        """Empty on the other ranks."""
        return [value]

    def deliver(self, value: Any, receivers: Iterable[int], sender: int | None) -> Any:
        """Sends `value` to other ranks, and gives what `sender` sends. All must have just met."""
        return None
