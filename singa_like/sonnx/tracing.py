"""Runs a model's steps on stand-ins, to get the graph of what they compute."""

import contextlib
from collections.abc import Iterator, MutableMapping

from singa_like.backends.base import Stored
from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.device.scope import scoped
from singa_like.device.trace import Trace, UntraceableError, tracing
from singa_like.sonnx.interpreter import run_step
from singa_like.sonnx.program import Step
from singa_like.sonnx.values import Value, wrapped
from singa_like.tensor import Tensor

_MOST_OPERATIONS = 1 << 15


@contextlib.contextmanager
def tracing_inference(device: Device) -> Iterator[Trace]:
    with tracing(device, _MOST_OPERATIONS) as trace, scoped(training=False, precision=None):
        yield trace


def traced_input(trace: Trace, like: Stored, device: Device) -> Tensor:
    """The next input of the graph. It cannot be read, and so becomes no constant."""
    argument = trace.argument(like)
    return wrapped(argument, argument.node.type, device)


def trace_step(step: Step, values: MutableMapping[str, Value], device: Device) -> None:
    """Raises if what the step does depends on its inputs' values, or on random draws."""
    draws = device._random_state, cpu._random_state
    try:
        run_step(step, values, device)
        if draws != (device._random_state, cpu._random_state):
            raise UntraceableError(f"it draws random numbers, in {step.op_type}")
    finally:
        device._random_state, cpu._random_state = draws
