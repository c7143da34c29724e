"""Locks that survive a fork."""

import os
from typing import TypeVar

L = TypeVar("L")


def free_after_fork(lock: L) -> L:
    """Or a child could wait for ever for a thread that it does not have. Only for a global."""
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
