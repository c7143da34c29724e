"""Runs a model's Python in graph mode, and then undoes what it did."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from singa_like.backends.base import Plan
from singa_like.device import Device, get_default_device
from singa_like.device.recording import Flush, Recording
from singa_like.device.scope import scoped
from singa_like.device.watching import Watcher, watching
from singa_like.insight.snapshot import Snapshot
from singa_like.layer import Layer
from singa_like.tensor.history import keeping_origins
from singa_like.tensor.nested import tensors_in


class Rehearsal(Watcher):
    """A flush really runs, as the model may read a value. Other ops are dropped at the end."""

    def __init__(self) -> None:
        self.snapshot = Snapshot()
        self._changes: list[tuple[object, str, object]] = []

    @contextmanager
    def staged(self, inputs: Any, *, trains: bool, **settings: Any) -> Iterator[None]:
        recordings: dict[object, Recording] = {}
        own = {"recordings": recordings, "layers": _Calls(self), "has_recorded": False}
        # For inference, an ONNX model calls a plan of its own unless its ops are being noted.
        noting = nullcontext() if trains else keeping_origins()
        with watching(self), noting, scoped(buffering=True, **own, **settings):
            self.snapshot.add(inputs)
            draws = {device: device._random_state for device in _devices(inputs)}
            try:
                yield
                self.snapshot.restore()
                # What is still held is outside the model, as in a cache, and needs its value.
                for recording in list(recordings.values()):
                    if recording.has_held_results:
                        recording.flush()
            finally:
                for recording in list(recordings.values()):
                    recording.abandon(RuntimeError("the step was only rehearsed"))
                # These also reach Tensors and optimizers that the model does not hold.
                for owner, name, value in reversed(self._changes):
                    setattr(owner, name, value)
                self.snapshot.restore()
                for device, state in () if self.keeps_draws() else draws.items():
                    device._random_state = state

    def keeps_draws(self) -> bool:
        return False

    def before_flush(self, flush: Flush) -> Plan | None:
        self._changes += flush.changes
        return None

    def entering(self, layer: Layer) -> None:
        """`layer` is being called, and may have yet to make its weights."""

    def leaving(self, layer: Layer) -> None:
        """Its call has returned or raised."""


class _Calls(list[Layer]):
    """The stack of layers being called."""

    def __init__(self, rehearsal: Rehearsal) -> None:
        self._rehearsal = rehearsal

    def append(self, layer: Layer) -> None:
        self._rehearsal.entering(layer)
        super().append(layer)

    def pop(self, index: Any = -1) -> Layer:
        self._rehearsal.leaving(self[index])
        return super().pop(index)


def _devices(inputs: Any) -> set[Device]:
    default = get_default_device()
    return {default, default.host(), *(x.device for x in tensors_in(inputs))}
