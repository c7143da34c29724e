"""Flushes, compiles and kernels as a Chrome trace, which Perfetto shows."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from singa_like.backends.base import Plan
from singa_like.device.profile import kernel_times
from singa_like.device.scope import current
from singa_like.ir.types import Array

timelines: dict[object, list[dict[str, Any]]] = {}
"""The events so far of each open `chrome_trace`."""


@contextmanager
def chrome_trace(path: os.PathLike[str] | str) -> Iterator[None]:
    """Writes what all threads and devices do within this to a JSON file, even if it raises."""
    # Opened first, so that a bad path is not found out only after the work.
    with Path(path).open("w", encoding="utf-8") as file:
        events = timelines[file] = []
        try:
            yield
            current.scope.flush()
        finally:
            del timelines[file]
            json.dump({"traceEvents": events.copy(), "displayTimeUnit": "ms"}, file)


def note(category: str, name: str, start: int, end: int | None = None, **details: Any) -> None:
    """Something that lasted from `start` until `end` or now, by `time.perf_counter_ns`."""
    length = (end or time.perf_counter_ns()) - start
    event = {"ph": "X", "cat": category, "name": name, "ts": start / 1e3, "dur": length / 1e3}
    for events in list(timelines.values()):
        events.append(
            event | {"pid": os.getpid(), "tid": threading.get_native_id(), "args": details}
        )


def note_run(device: str, plan: Plan, start: int, nanoseconds: Array, threads: int) -> None:
    """The runner times each kernel but notes no starts, so they are laid end to end."""
    note("run", f"run on {device}", start, kernels=len(plan.kernels), arena_bytes=plan.arena_bytes)
    for kernel in kernel_times(plan, nanoseconds, threads):
        end = start + int(kernel.nanoseconds)
        note("kernel", kernel.name, start, end, flops=kernel.flops, bytes=kernel.memory_bytes)
        start = end
