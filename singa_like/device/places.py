"""What the trie of recordings is made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from singa_like.backends.base import Plan
from singa_like.device.sites import Line
from singa_like.ir.graph import Node


class PlanKey(NamedTuple):
    """What a plan depends on, beside the ops."""

    outputs: tuple[Node, ...]
    updates: tuple[tuple[Node, int], ...]
    """Outputs, each with the number of the input that it replaces."""
    checks: tuple[Node, ...]
    sequential: bool


class Place:
    """A point in the trie: the nodes that the last entry made, and what has followed it."""

    __slots__ = ("effects", "inputs", "line", "next", "plans", "results")

    def __init__(
        self,
        inputs: Sequence[Node] = (),
        results: Sequence[Node] = (),
        effects: Sequence[Node] = (),
        line: Line | None = None,
    ) -> None:
        self.inputs, self.results = inputs, results
        self.effects = effects
        """Of all the entries that lead here."""
        self.line = line
        """The user's, when the entry was first recorded."""
        self.next: dict[object, Place] = {}
        self.plans: dict[PlanKey, Plan] = {}
