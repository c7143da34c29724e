"""Runs a model's steps on stand-ins, to get the graph of what they compute."""

import contextlib
from collections.abc import Iterator

from singa_like.backends.base import Stored
from singa_like.device import Device
from singa_like.device.scope import scoped
from singa_like.device.trace import Trace, tracing
from singa_like.sonnx.values import wrapped
from singa_like.tensor import Tensor

_MOST_OPERATIONS = 1 << 15


@contextlib.contextmanager
def tracing_inference(device: Device) -> Iterator[Trace]:
    with (
        tracing(device, _MOST_OPERATIONS) as trace,
        scoped(training=False, precision=None, may_draw=False),
    ):
        yield trace


def traced_input(trace: Trace, like: Stored, device: Device) -> Tensor:
    """The next input of the graph. It cannot be read, and so becomes no constant."""
    argument = trace.argument(like)
    return wrapped(argument, argument.node.type, device)
