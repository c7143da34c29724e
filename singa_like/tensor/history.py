"""Walks the tape, and lets go of it."""

from singa_like.tensor.base import Creator, Custom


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
    entry.saved, entry.parents = None, []
    if type(entry) is Custom:
        entry.pull = None
