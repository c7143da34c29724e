"""What the ranks of a job talk through."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

from singa_like.ir.types import Array
from singa_like.ops.exchange import Finish

V = TypeVar("V")


class RankError(RuntimeError):
    """The ranks do not agree on what they are doing."""


class Engine(Protocol):
    """Changes blocks of one device's memory in place, in the background and in the order asked."""

    def add_up(self, block: Any, /) -> Finish: ...

    def broadcast(self, block: Any, root: int, /) -> Finish: ...


class Communicator:
    """The host's engine, which also carries Python objects. This one is for a job of one rank."""

    rank, size, local_rank = 0, 1, 0
    transfers = 0
    """How many it has started."""

    def add_up(self, block: Array) -> Finish:
        return lambda: None

    def broadcast(self, block: Array, root: int) -> Finish:
        return lambda: None

    def pool(self, make: Callable[[], Array], use: Callable[[Sequence[Array]], None]) -> Finish:
        """A transfer that gives `use` the bytes from each rank's `make`."""
        use([make()])
        return lambda: None

    def all_say(self, message: V, *, knocks: bool = False) -> list[V]:
        """Each rank's message. If it `knocks`, ranks that wait in a transfer get to hear of it."""
        return [message]

    def from_root(self, value: V, root: int = 0) -> V:
        return value

    def to_root(self, value: V, root: int) -> list[V]:
        """Empty on the other ranks."""
        return [value]
