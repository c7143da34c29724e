"""Dependencies between stages, kept acyclic while stages merge."""

import heapq
import itertools
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from singa_like.compiler.stages import Stage
from singa_like.ir.kernel import Buffer

_LONGEST_WALK = 256


class Dag:
    """Vertices are the stages' numbers. `rank` is always a topological order."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.before: dict[int, set[int]] = {vertex: set() for vertex in range(len(stages))}
        self.after: dict[int, set[int]] = {vertex: set() for vertex in range(len(stages))}
        self.rank = list(range(len(stages)))
        self._merged_into = list(range(len(stages)))
        last_writer: dict[Buffer, int] = {}
        readers: dict[Buffer, list[int]] = {}
        for vertex, stage in enumerate(stages):
            for buffer in (*stage.reads, *stage.writes):
                if buffer in last_writer:
                    self._connect(last_writer[buffer], vertex)
            for buffer in stage.writes:
                last_writer[buffer] = vertex
                for reader in readers.pop(buffer, ()):
                    self._connect(reader, vertex)
            for buffer in stage.reads:
                readers.setdefault(buffer, []).append(vertex)

    def find(self, vertex: int) -> int:
        """The vertex that `vertex` is now part of."""
        while self._merged_into[vertex] != vertex:
            self._merged_into[vertex] = self._merged_into[self._merged_into[vertex]]
            vertex = self._merged_into[vertex]
        return vertex

    def require(self, first: int, second: int) -> bool:
        """Make `second` wait for `first`, unless `first` already waits for `second`."""
        if self.rank[first] > self.rank[second]:
            if first in self._reached(second, first, self.after):
                return False
            self._swap(second, first)
        self._connect(first, second)
        return True

    def between(self, early: int, late: int, most: int) -> list[int] | None:
        """The vertices that must run between the two, in order; None if more than `most`.

        Two that are very far apart count as having more, which keeps planning linear.
        """
        onward = set(itertools.islice(self._reached(early, late, self.after), _LONGEST_WALK))
        if len(onward) == _LONGEST_WALK:
            return None
        found, unvisited = set[int](), [late]
        while unvisited and len(found) <= most:
            new = (self.before[unvisited.pop()] & onward) - found
            found |= new
            unvisited += new
        return sorted(found, key=self.rank.__getitem__) if len(found) <= most else None

    def merge(self, kept: int, absorbed: int) -> None:
        """No vertex may lie between the two."""
        early, late = sorted((kept, absorbed), key=self.rank.__getitem__)
        self.after[early].discard(late)
        self.before[late].discard(early)
        self._swap(early, late)
        for vertex in self.before.pop(absorbed):
            self.after[vertex].remove(absorbed)
            self._connect(vertex, kept)
        for vertex in self.after.pop(absorbed):
            self.before[vertex].remove(absorbed)
            self._connect(kept, vertex)
        self._merged_into[absorbed] = kept

    def ordered(self, due: Callable[[int], float], urgent: Container[int] = ()) -> list[int]:
        """A topological order, by when each vertex, or one that needs it, is `due`.

        An `urgent` vertex goes as soon as it is ready.
        """
        needed: dict[int, float] = {}
        for vertex in sorted(self.after, key=self.rank.__getitem__, reverse=True):
            needed[vertex] = min([due(vertex), *(needed[later] for later in self.after[vertex])])

        def priority(vertex: int) -> tuple[bool, float]:
            return vertex not in urgent, needed[vertex]

        waiting = {vertex: len(before) for vertex, before in self.before.items()}
        ready = [(priority(vertex), vertex) for vertex, count in waiting.items() if not count]
        heapq.heapify(ready)
        order = []
        while ready:
            order.append(heapq.heappop(ready)[1])
            for vertex in self.after[order[-1]]:
                waiting[vertex] -= 1
                if not waiting[vertex]:
                    heapq.heappush(ready, (priority(vertex), vertex))
        return order

    def _connect(self, first: int, second: int) -> None:
        self.after[first].add(second)
        self.before[second].add(first)

    def _reached(self, start: int, end: int, edges: Mapping[int, set[int]]) -> Iterator[int]:
        """The vertices that `edges` lead to from `start`, without passing `end` in rank."""
        low, high = sorted((self.rank[start], self.rank[end]))
        unvisited, seen = [start], set()
        while unvisited:
            for vertex in edges[unvisited.pop()]:
                if vertex not in seen and low <= self.rank[vertex] <= high:
                    seen.add(vertex)
                    unvisited.append(vertex)
                    yield vertex

    def _swap(self, early: int, late: int) -> None:
        """Rank `late` just before `early`, moving only what must move with them."""
        by_rank = self.rank.__getitem__
        moved = [
            *sorted(self._reached(late, early, self.before), key=by_rank),
            late,
            early,
            *sorted(self._reached(early, late, self.after), key=by_rank),
        ]
        for vertex, rank in zip(moved, sorted(map(by_rank, moved)), strict=True):
            self.rank[vertex] = rank
