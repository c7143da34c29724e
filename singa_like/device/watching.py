"""Lets a tool see each op and each flush, and costs an op nothing while no tool does.

No op asks whether it is watched. While any thread is, the table of signatures is empty, so every op
takes the way of a first call and is given its site there; and `Device.execute` is another function.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from singa_like.backends.base import Plan
from singa_like.device import signature as signatures
from singa_like.device.device import Device
from singa_like.device.recording import Flush, Value
from singa_like.device.scope import Scope, current, scoped
from singa_like.device.signature import Signature
from singa_like.ir.graph import Graph, Node
from singa_like.ir.locks import free_after_fork
from singa_like.ops.composite import Call

_execute = Device.execute
_lock = free_after_fork(threading.Lock())
_watches = 0


class Watcher:
    def after_op(
        self, device: Device, op: Signature, operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        """`op` has been run or recorded."""

    def before_flush(self, flush: Flush) -> Plan | None:
        """May raise, which fails the flush, or give the plan that is to be run."""
        return None


@contextmanager
def watching(*watchers: Watcher) -> Iterator[None]:
    """These, and no others, see the calling thread's work. What was buffered before runs first."""
    current.scope.flush()
    _count(1)
    try:
        with scoped(watchers=watchers):
            yield
    finally:
        _count(-1)


def watch_all_threads(watcher: Watcher) -> None:
    """This one and those to come, for the rest of the process."""
    current.scope.watchers = Scope.watchers_by_default = (watcher,)
    _count(1)


def op_by_op(graph: Graph) -> Graph:
    """A copy in which a backward pass is the gradients that eager mode would run one by one."""

    def opened(node: Node) -> Node | Sequence[Node]:
        if isinstance(node.op, Call) and node.op.name == "backward":
            return node.op.graph.with_effects(*node.args)
        return node

    return graph.rewrite(opened)


def _count(change: int) -> None:
    global _watches  # noqa: PLW0603
    with _lock:
        _watches += change
        signatures.set_aside(_watches > 0)
        Device.execute = _watched_execute if _watches else _execute  # type: ignore[method-assign]


def _watched_execute(
    self: Device, signature: Signature, values: Sequence[Value]
) -> Sequence[Value]:
    results = _execute(self, signature, values)
    for watcher in current.scope.watchers:
        watcher.after_op(self, signature, values, results)
    return results
