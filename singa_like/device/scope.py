"""What each thread is in the middle of."""

from __future__ import annotations

import threading
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from singa_like.device.recording import Recording
    from singa_like.device.watching import Watcher


class UntraceableError(NotImplementedError):
    """No one graph stands for the computation: it reads a value that it makes, for example."""


class Scope:
    training_by_default = False
    """The mode of threads that are in no layer with a mode of its own."""
    watchers_by_default: tuple[Watcher, ...] = ()

    def __init__(self) -> None:
        self.buffering = False
        self.recordings: dict[object, Recording] = {}
        """For each device, the operations that have not run yet."""
        self.has_recorded = False
        self.gradients: bool | None = None
        """False in `no_grad`, True in `enable_grad`."""
        self.constants: Container[int] = ()
        """The ids of parameters that no gradient is recorded for."""
        self.segment: Any = None
        """The `autograd.checkpoint` that is running its function."""
        self.keeps_origins = False
        """Whether it is in `sonnx.recording()`."""
        self.may_draw = True
        """False while a graph is traced that will run with no Python to make new draws."""
        self.precision: str | None = None
        """Of float32 matrix products, if it is not their own."""
        self.training: bool | None = None
        self.layers: list[Any] = []
        """The layers being called, outermost first."""
        self.in_module = False
        self.is_building = False
        """Whether a layer is making its weights."""
        self.watchers = Scope.watchers_by_default

    @property
    def is_training(self) -> bool:
        return Scope.training_by_default if self.training is None else self.training

    def flush(self) -> None:
        for recording in list(self.recordings.values()):
            recording.flush()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.scope = Scope()


current = _PerThread()

live_layers: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""Of all threads, by id, oldest first."""


@contextmanager
def scoped(**settings: Any) -> Iterator[None]:
    """Changes the calling thread's scope for a while."""
    attributes = vars(current.scope)
    before = {name: attributes[name] for name in settings}
    try:
        attributes.update(settings)
        yield
    finally:
        attributes.update(before)
