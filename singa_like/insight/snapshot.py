"""Puts a model back as it was, after its own Python has run."""

import contextlib
import functools
from collections import deque
from types import MemberDescriptorType
from typing import Any

from singa_like.layer import Layer
from singa_like.tensor import Tensor

_CONTAINERS = (list, dict, set, deque)


class Snapshot:
    """Of layers, Tensors, optimizers and the containers in them. It copies no Tensor's memory:
    a value that it holds is simply never written over."""

    def __init__(self) -> None:
        self._seen: dict[int, object] = {}
        self._contents: list[tuple[Any, Any]] = []
        self._slots: list[tuple[MemberDescriptorType, object, object]] = []

    def add(self, root: object) -> None:
        """All that `root` holds, apart from other layers and what has been added before."""
        unvisited = [root]
        while unvisited:
            item = unvisited.pop()
            if id(item) not in self._seen and (item is root or not isinstance(item, Layer)):
                self._seen[id(item)] = item
                unvisited += self._keep(item)

    def start_over(self) -> None:
        """What is added again from now on is restored to its later state."""
        self._seen = {}

    def restore(self) -> None:
        for container, contents in self._contents:
            container.clear()
            refill = container.extend if isinstance(container, list | deque) else container.update
            refill(contents)
        for slot, owner, value in self._slots:
            slot.__set__(owner, value)

    def _keep(self, item: Any) -> list[object]:
        """Gives what `item` refers to."""
        if isinstance(item, _CONTAINERS):
            contents = dict(item) if isinstance(item, dict) else list(item)
            self._contents.append((item, contents))
            return list(item.values() if isinstance(item, dict) else item)
        if isinstance(item, tuple):
            return list(item)
        if not _is_state(item.__class__):
            return []
        found = [vars(item)] if hasattr(item, "__dict__") else []
        for slot in _slots_of(item.__class__):
            with contextlib.suppress(AttributeError):
                found.append(slot.__get__(item))
                self._slots.append((slot, item, found[-1]))
        return list(found)


@functools.cache
def _is_state(kind: type) -> bool:
    is_optimizers = any(base.__module__.startswith("singa_like.opt.") for base in kind.__mro__)
    return is_optimizers or issubclass(kind, Layer | Tensor)


@functools.cache
def _slots_of(kind: type) -> list[MemberDescriptorType]:
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return [member for member in members if isinstance(member, MemberDescriptorType)]
