"""One GPU: its stream, its memory, and copies to and from it.

All work goes on one stream. So memory may be freed, and used again, while kernels that read it are
still waiting to run.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy.cuda
import numpy as np
from cupy.cuda import driver, runtime

from singa_like.ir.types import Array

_SLAB_BYTES, _MOST_SLABS = 16 << 20, 16
_MOST_RETIRED = 64
_LARGE_ARENA_BYTES = 64 << 20


class OutOfMemoryError(MemoryError):
    """The GPU has too little free memory. Nothing has changed, and it can go on being used."""


class _Slab(NamedTuple):
    """Pinned memory, and an event that follows the last copy out of it."""

    bytes: Array
    address: int
    event: int


class Gpu:
    """To allocate or to add work, a thread holds the `lock` and makes this `current`."""

    def __init__(self, number: int) -> None:
        self.number, self.peak_bytes = number, 0
        self.lock = threading.RLock()
        self._context = -1
        self._properties = runtime.getDeviceProperties(number)
        self.architecture = "sm_{major}{minor}".format(**self._properties)
        self.total_bytes: int = self._properties["totalGlobalMem"]
        with self.current():
            self.stream: int = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            self._capture_stream = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
        self._pool, self._pinned_pool = cupy.cuda.MemoryPool(), cupy.cuda.PinnedMemoryPool()
        self._arena: tuple[Any, int] = (None, -1)
        self._slabs: deque[_Slab] = deque()
        self._slab_used = _SLAB_BYTES
        self._retired: list[tuple[Callable[[int], None], int]] = []

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Makes this the thread's GPU, and then gives back any other that it had."""
        surrounding: int = driver.ctxGetCurrent()
        if surrounding != self._context:
            runtime.setDevice(self.number)
            self._context = driver.ctxGetCurrent()
        try:
            yield
        finally:
            if surrounding not in (0, self._context):
                driver.ctxSetCurrent(surrounding)

    def description(self) -> str:
        name, processors = self._properties["name"], self._properties["multiProcessorCount"]
        memory = _in_mebibytes(self.total_bytes)
        return f"{name.decode()}: {self.architecture}, {processors} multiprocessors, {memory}"

    def memory_size(self) -> tuple[int, int]:
        with self.current():
            free, total = runtime.memGetInfo()
        return free, total

    @property
    def live_bytes(self) -> int:
        with self.current():
            return int(self._pool.used_bytes())

    def allocate(self, nbytes: int) -> Any:
        """An object whose `ptr` stays valid while it lives."""
        try:
            memory = self._pool.malloc(nbytes)
        except MemoryError:
            free, total = runtime.memGetInfo()
            sizes = map(_in_mebibytes, (nbytes, free, total, self._pool.used_bytes()))
            raise OutOfMemoryError(
                "GPU {} is out of memory: {} are needed at once, but {} of its {} are free. "
                "Tensors and running steps hold {}".format(self.number, *sizes)
            ) from None
        self.peak_bytes = max(self.peak_bytes, self._pool.used_bytes())
        return memory

    def arena(self, nbytes: int) -> int:
        """The address of the memory that all runs share, as they never overlap."""
        if self._arena[1] < nbytes:
            was_large, self._arena = self._arena[1] >= _LARGE_ARENA_BYTES, (None, -1)
            if was_large:
                # The pool would cut small tensors from the old one, and then could never free it.
                self.synchronize()
                self._pool.free_all_blocks()
            self._arena = (self.allocate(nbytes), nbytes)
        return int(self._arena[0].ptr)

    def release_memory(self) -> None:
        with self.lock, self.current():
            self._arena = (None, -1)
            self.dispose_of_retired(0)
            self._pool.free_all_blocks()
            self.peak_bytes = self._pool.used_bytes()

    def synchronize(self) -> None:
        """Needs no lock, so other threads can add work while it waits."""
        with self.current():
            runtime.streamSynchronize(self.stream)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        runtime.memcpyAsync(target, source, nbytes, runtime.memcpyDeviceToDevice, self.stream)

    def clear(self, target: int, nbytes: int) -> None:
        runtime.memsetAsync(target, 0, nbytes, self.stream)

    def upload(self, target: int, data: Array) -> None:
        """`data` is bytes. It goes by way of pinned memory, so nothing waits for the GPU."""
        for start in range(0, len(data), _SLAB_BYTES):
            piece = data[start : start + _SLAB_BYTES]
            if self._slab_used + len(piece) > _SLAB_BYTES:
                self._turn_to_next_slab()
            slab, at = self._slabs[-1], self._slab_used
            self._slab_used += len(piece) + -len(piece) % 64
            slab.bytes[at : at + len(piece)] = piece
            kind = runtime.memcpyHostToDevice
            runtime.memcpyAsync(target + start, slab.address + at, len(piece), kind, self.stream)

    def download(self, target: Array, source: int) -> None:
        """As `synchronize`, and then the gapless `target` is filled."""
        with self.current():
            kind = runtime.memcpyDeviceToHost
            runtime.memcpyAsync(target.ctypes.data, source, target.nbytes, kind, self.stream)
            runtime.streamSynchronize(self.stream)

    def capture(self, owner: object, enqueue: Callable[[int], None]) -> Callable[[], None]:
        """What `enqueue` puts on the stream that it is given, as one launch while `owner` lives."""
        runtime.streamBeginCapture(self._capture_stream, runtime.streamCaptureModeRelaxed)
        try:
            enqueue(self._capture_stream)
        finally:
            graph = runtime.streamEndCapture(self._capture_stream)
            self.retire_with(enqueue, runtime.graphDestroy, graph)
        executable, stream = runtime.graphInstantiate(graph), self.stream
        self.retire_with(owner, runtime.graphExecDestroy, executable)
        return lambda: runtime.graphLaunch(executable, stream)

    @contextlib.contextmanager
    def stopwatch(self, nanoseconds: list[int]) -> Iterator[Callable[[], None]]:
        """Gives a function that marks the end of a lap. The laps are added to `nanoseconds`."""
        events: list[int] = []

        def lap() -> None:
            events.append(runtime.eventCreate())
            runtime.eventRecord(events[-1], self.stream)

        try:
            lap()
            yield lap
            self.synchronize()
            nanoseconds += [
                round(1e6 * t) for t in map(runtime.eventElapsedTime, events, events[1:])
            ]
        finally:
            for event in events:
                runtime.eventDestroy(event)

    def retire_with(self, owner: object, destroy: Callable[[int], None], handle: int) -> None:
        """The GPU may still be using `handle` when its owner dies, so it is destroyed later."""
        weakref.finalize(owner, self._retired.append, (destroy, handle)).atexit = False

    def dispose_of_retired(self, spared: int = _MOST_RETIRED) -> None:
        if (count := len(self._retired)) > spared:
            self.synchronize()
            for _ in range(count):
                destroy, handle = self._retired.pop(0)
                destroy(handle)

    def _turn_to_next_slab(self) -> None:
        """The oldest, if the GPU is done with it or the host is far ahead; or else a new one."""
        slabs = self._slabs
        if slabs:
            runtime.eventRecord(slabs[-1].event, self.stream)
        if len(slabs) == _MOST_SLABS or (slabs and not runtime.eventQuery(slabs[0].event)):
            runtime.eventSynchronize(slabs[0].event)
            slabs.rotate(-1)
        else:
            pinned = np.frombuffer(self._pinned_pool.malloc(_SLAB_BYTES), np.uint8, _SLAB_BYTES)
            event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
            slabs.append(_Slab(pinned, pinned.ctypes.data, event))
        self._slab_used = 0


def _in_mebibytes(nbytes: int) -> str:
    return f"{nbytes / (1 << 20):,.0f} MiB"
