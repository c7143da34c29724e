"""Ends the whole job when one rank fails, so that the others do not wait for it."""

import atexit
import functools
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def is_left_to_hang() -> bool:
    """MPICH's launcher ignores a rank that ends before it starts MPI, while the others wait."""
    if os.environ.get("PMI_SIZE", "1") == "1" or "PMI_FD" not in os.environ:
        return False
    # A rank's own subprocess has the variables too, but not the socket.
    return Path("/dev/fd", os.environ["PMI_FD"]).is_socket() and find_spec("mpi4py") is not None


@functools.cache
def watch(leave: Callable[[], None]) -> None:
    """`leave` is called at a normal exit, and raises if the other ranks still need this one."""
    process, show = os.getpid(), sys.excepthook

    def is_in_job() -> bool:
        mpi = sys.modules.get("mpi4py.MPI")
        return os.getpid() == process and not (mpi and mpi.Is_finalized())

    def fail(kind: type[BaseException], error: BaseException, trace: Any) -> None:
        if is_in_job():
            _abort(error)
        show(kind, error, trace)

    def at_exit() -> None:
        try:
            if is_in_job():
                leave()
        except BaseException as error:
            _abort(error)

    sys.excepthook = fail
    atexit.register(at_exit)


def _abort(error: BaseException) -> None:
    mpi = sys.modules.get("mpi4py.MPI")
    world = mpi.COMM_WORLD if mpi and mpi.Is_initialized() else None
    rank = os.environ["PMI_RANK"] if world is None else world.rank
    report = "".join(traceback.format_exception(error))
    sys.stdout.flush()
    print(f"Rank {rank} failed:\n{report}", end="", file=sys.stderr, flush=True)
    time.sleep(0.2)  # For the launcher to pass that on.
    if world is not None:
        world.Abort(1)
    os.kill(os.getpid(), signal.SIGKILL)
