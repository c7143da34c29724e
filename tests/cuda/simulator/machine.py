"""The runtime and the driver: memory, streams, events and graphs."""

# Methods take the place of NVIDIA's functions, under their names.
# ruff: noqa: N802, N815

import ctypes
import functools
import itertools
import threading
import time
import weakref
from collections import Counter, defaultdict, deque

import cupy.cuda
import numpy as np
from cupy.cuda import driver, runtime

from tests.cuda.simulator.signatures import replace

_GRAIN = 512
_UNWRITTEN = 0xFF
"""A NaN in every float, and -1 in every integer."""
_CONTEXT, _NOT_READY = 7, 600


def memory_at(address, nbytes):
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


class Machine:
    """`calls` counts what the host has asked for, by name, and `launched` has the kernels."""

    def __init__(self, programs):
        self.programs, self.calls, self.capacity = programs, Counter(), 80 << 30
        self.launched = []
        self._lock, self._thread = threading.RLock(), threading.local()
        self._handles = itertools.count(100)
        self._queue, self._capturing, self._graphs, self._events = deque(), {}, {}, {}
        self._spare, self._freed, self._pinned, self._used = defaultdict(list), deque(), [], 0

    def install(self, patch):
        names = """getDeviceCount getDeviceProperties setDevice memGetInfo memcpyAsync memsetAsync
            streamCreateWithFlags streamSynchronize streamBeginCapture streamEndCapture
            streamWaitEvent
            graphInstantiate graphLaunch graphDestroy graphExecDestroy eventCreate eventRecord
            eventCreateWithFlags eventQuery eventSynchronize eventElapsedTime eventDestroy"""
        replace(patch, runtime, self, names)
        replace(patch, driver, self, "launchKernel ctxGetCurrent")
        patch.setattr(cupy.cuda, "MemoryPool", lambda: self)
        patch.setattr(cupy.cuda, "PinnedMemoryPool", lambda: _PinnedPool(self._pinned))

    def check(self):
        """Runs what is waiting. Raises if that or NVRTC finds a fault."""
        self._collect()
        self._run()
        self.programs.check_with_nvrtc()

    def discard_work(self):
        """For work that is to be compiled, but is too large to simulate."""
        self._queue = deque(work for work in self._queue if isinstance(work, _Housekeeping))
        self.programs.check_with_nvrtc()

    def enqueue(self, stream, work):
        assert self.ctxGetCurrent(), "this thread has no context"
        self._capturing.get(stream, self._queue).append(work)

    def getDeviceCount(self):
        return 1

    def getDeviceProperties(self, number):
        sizes = {"totalGlobalMem": self.capacity, "multiProcessorCount": 132}
        return {"name": b"Simulated H100", "major": 9, "minor": 0, **sizes}

    def setDevice(self, number):
        self._thread.context = _CONTEXT

    def ctxGetCurrent(self):
        return getattr(self._thread, "context", 0)

    def memGetInfo(self):
        """What the pool keeps for reuse is not free."""
        used = self.used_bytes()
        kept = sum(size * len(blocks) for size, blocks in self._spare.items())
        return self.capacity - used - kept, self.capacity

    def used_bytes(self):
        self._collect()
        return self._used

    def free_all_blocks(self):
        with self._lock:
            self._collect()
            self._run()
            self._spare.clear()

    def malloc(self, nbytes):
        """As CuPy's pool, this hands out at once what has just been freed."""
        size = nbytes + -nbytes % _GRAIN
        with self._lock:
            if self.used_bytes() + size > self.capacity:
                raise cupy.cuda.memory.OutOfMemoryError(size, self._used)
            block = self._spare[size].pop() if self._spare[size] else _aligned(size + _GRAIN)
            self._used += size
            self._queue.append(_Housekeeping(block.fill, _UNWRITTEN))
        memory = _Memory(block.ctypes.data if nbytes else 0)
        weakref.finalize(memory, self._freed.append, (block, nbytes)).atexit = False
        return memory

    def memcpyAsync(self, target, source, nbytes, kind, stream):
        self.calls["copy"] += 1
        if kind == runtime.memcpyHostToDevice:
            starts = (block.ctypes.data for block in self._pinned)
            assert any(0 <= source - start <= len(self._pinned[0]) - nbytes for start in starts)
        self.enqueue(stream, functools.partial(ctypes.memmove, target, source, nbytes))

    def memsetAsync(self, target, byte, nbytes, stream):
        self.enqueue(stream, functools.partial(ctypes.memset, target, byte, nbytes))

    def launchKernel(self, function, *shape_and_rest):
        columns, rows, layers, *block, shared, stream, parameters, extra = shape_and_rest
        kernel = self.programs.loaded(function)
        assert (layers, *block, shared, extra) == (1, kernel.threads, 1, 1, 0, 0)
        assert 0 < columns < 1 << 31
        assert 0 < rows < 1 << 16
        assert kernel.threads <= 1024
        first = ctypes.c_void_p.from_address(parameters).value
        arguments = ctypes.string_at(first, kernel.argument_bytes)
        self.calls["kernel"] += 1
        self.launched.append(kernel)
        self.enqueue(
            stream, functools.partial(self.programs.run, function, (columns, rows), arguments)
        )

    def streamCreateWithFlags(self, flags):
        return next(self._handles)

    def streamSynchronize(self, stream):
        assert stream not in self._capturing
        self.calls["wait"] += 1
        self._run()

    def streamBeginCapture(self, stream, mode):
        self.calls["capture"] += 1
        self._capturing[stream] = []

    def streamEndCapture(self, stream):
        self._graphs[handle := next(self._handles)] = self._capturing.pop(stream)
        return handle

    def graphInstantiate(self, graph):
        self._graphs[handle := next(self._handles)] = self._graphs[graph]
        return handle

    def graphLaunch(self, graph, stream):
        self.calls["graph"] += 1
        for work in self._graphs[graph]:
            self.enqueue(stream, work)

    def graphDestroy(self, graph):
        del self._graphs[graph]

    graphExecDestroy = graphDestroy

    def eventCreate(self):
        return next(self._handles)

    def eventCreateWithFlags(self, flags):
        return next(self._handles)

    def eventRecord(self, event, stream):
        self._events[event] = None
        self.enqueue(stream, lambda: self._events.update({event: time.perf_counter()}))

    def streamWaitEvent(self, stream, event):
        assert event in self._events  # All streams share one queue, which keeps their order.

    def eventQuery(self, event):
        return _NOT_READY if self._events.get(event, 0) is None else 0

    def eventSynchronize(self, event):
        self.calls["wait"] += bool(self.eventQuery(event))
        self._run(lambda: not self.eventQuery(event))

    def eventElapsedTime(self, first, second):
        return 1000 * (self._events[second] - self._events[first])

    def eventDestroy(self, event):
        self._events.pop(event, None)

    def _run(self, is_done=lambda: False):
        with self._lock:
            while self._queue and not is_done():
                self._queue.popleft()()

    def _collect(self):
        with self._lock:
            while self._freed:
                block, nbytes = self._freed.popleft()
                self._queue.append(_Housekeeping(_check_end, block[nbytes:]))
                self._spare[len(block) - _GRAIN].append(block)
                self._used -= len(block) - _GRAIN


class _Housekeeping(functools.partial):
    """The simulator's own work, which marks and checks memory."""


class _Memory:
    def __init__(self, address):
        self.ptr = address


class _PinnedPool:
    def __init__(self, blocks):
        self._blocks = blocks

    def malloc(self, nbytes):
        self._blocks.append(_aligned(nbytes))
        return self._blocks[-1].data


def _aligned(nbytes):
    memory = np.empty(nbytes + _GRAIN, np.uint8)
    return memory[-memory.ctypes.data % _GRAIN :][:nbytes]


def _check_end(spare):
    assert (spare == _UNWRITTEN).all(), "something was written past the end of an allocation"
