"""Walks the tape, and lets go of it. For export, also keeps the history that it leaves out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from weakref import ref

from singa_like.device.recording import Value
from singa_like.device.scope import scoped
from singa_like.device.signature import Signature
from singa_like.tensor.base import Creator, Custom, Note, TensorBase, origin_keepers


def entries_behind(last: Creator, oldest: int = -1) -> list[Creator]:
    """`last` and what leads to it, latest first, as far as those after the serial `oldest`."""
    unvisited = [last] if last.serial > oldest else []
    found = set(unvisited)
    while unvisited:
        entry = unvisited.pop()
        if entry.saved is None:
            raise RuntimeError(
                f"backward: the history of this {entry.name} result was released by an earlier "
                "backward pass. Call detach() on a value that is carried from step to step, or "
                "pass retain_graph=True. Update a weight by hand through its .data"
            )
        for parent in entry.parents:
            if isinstance(parent, Creator) and parent not in found and parent.serial > oldest:
                found.add(parent)
                unvisited.append(parent)
    return sorted(found, key=lambda entry: entry.serial, reverse=True)


def release(entry: Creator) -> None:
    entry.saved, entry.parents, entry.others = None, [], ()
    if type(entry) is Custom:
        entry.pull = None


class Origin(NamedTuple):
    """A value is result `number` of an op. The results of one call share their `operands`."""

    signature: Signature
    operands: list[Note]
    number: int


origins: dict[int, tuple[Origin, ref[Value]]] = {}
"""By the id of a value, for as long as that lives."""


@contextmanager
def keeping_origins() -> Iterator[None]:
    origin_keepers.append(_keep_origins)
    try:
        with scoped(keeps_origins=True):
            yield
    finally:
        origin_keepers.pop()


def note_of(x: TensorBase) -> Note:
    """With the fullest history that `x` has."""
    if x._is_given:
        return x._value, ref(x)
    kept = origins.get(id(x._value))
    return kept[0] if kept else x.creator or ref(x._value), ref(x)


def _keep_origins(
    signature: Signature, operands: Sequence[TensorBase], values: list[Value]
) -> None:
    notes = [*map(note_of, operands)]
    for number, result in enumerate(values[len(operands) :]):
        # An op that changes nothing may give back its operand, which keeps its own origin.
        if not any(result is x._value for x in operands):
            _keep(result, Origin(signature, notes, number))


def _keep(value: Value, origin: Origin) -> None:
    key, forget = id(value), origins.pop
    origins[key] = origin, ref(value, lambda _: forget(key, None))
