"""One compile at a time."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

# A child process must not start with half a compile, so a fork waits for the end of it.
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """By other threads, or by the garbage collector, which would take a fifth of the time."""
    with _lock:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            if was_enabled:
                gc.enable()
