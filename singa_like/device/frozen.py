"""A traced graph that is run again and again, with new values for only its first inputs."""

from __future__ import annotations

from collections.abc import Hashable, MutableMapping, Sequence
from dataclasses import dataclass

from singa_like.backends.base import CheckFailedError, Plan, Stored
from singa_like.backends.undisturbed import undisturbed
from singa_like.compiler.stages import Program
from singa_like.compiler.steady import Split
from singa_like.device.device import Device
from singa_like.device.eager import numpy_runner
from singa_like.device.trace import Traced
from singa_like.ir.graph import Graph

# A graph that is run again and again is worth compiling sooner than one op is.
_TRIVIAL_WORK = 1 << 13


@dataclass(eq=False)
class _Same:
    """Equal for one and the same array, which it keeps alive."""

    array: Stored

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.array is self.array

    def __hash__(self) -> int:
        return id(self.array)


class Frozen:
    """What depends only on the other inputs is computed once, and `shared` with other graphs.

    The arguments of each call must lie in memory as those of the trace did.
    """

    def __init__(
        self,
        traced: Traced,
        arguments: int,
        device: Device,
        shared: MutableMapping[Hashable, Stored],
    ) -> None:
        graph, arrays, self._errors = traced
        self._device, self._count = device, len(graph.outputs)
        self.fixed = arrays[arguments:]
        with undisturbed():
            with_checks = Graph(graph.inputs, [*graph.outputs, *graph.checks])
            is_small = all(node.size < _TRIVIAL_WORK for node in graph.nodes)
            self._runner = numpy_runner(with_checks, device, _TRIVIAL_WORK) if is_small else None
            if self._runner is None:
                program = device.lower(graph, arrays, {}, range(arguments, len(arrays)))
                program, self.fixed = without_steady_work(program, self.fixed, device, shared)
                self._plan = device.plan(program)

    def __call__(self, arguments: Sequence[Stored]) -> Sequence[Stored]:
        inputs = [*arguments, *self.fixed]
        if self._runner is None:
            try:
                return _run(self._device, self._plan, inputs)
            except CheckFailedError as failed:
                raise self._errors[failed.number](failed.fault) from None
        results = self._runner(inputs)
        for error, fault in zip(self._errors, results[self._count :], strict=True):
            if found := int(self._device.read(fault)):
                raise error(found)
        return results[: self._count]


def without_steady_work(
    program: Program,
    fixed: Sequence[Stored],
    device: Device,
    shared: MutableMapping[Hashable, Stored],
) -> tuple[Program, list[Stored]]:
    """Does on `device` what depends only on the last inputs, which are `fixed`.

    Gives the rest of the program, and the values that it takes in their place.
    """
    arguments = len(program.inputs) - len(fixed)
    values = dict(zip((p.buffer for p in program.inputs[arguments:]), fixed, strict=True))
    split = Split(program, {buffer: _Same(array) for buffer, array in values.items()})
    for buffer in split.prepared:
        if (found := shared.get(split.identities[buffer])) is not None:
            values[buffer] = found
    if missing := [buffer for buffer in split.prepared if buffer not in values]:
        made = _run(device, device.plan(split.preparing(missing)), list(fixed))
        for buffer, array in zip(missing, made, strict=True):
            values[buffer] = shared[split.identities[buffer]] = array
    return split.repeated, [values[p.buffer] for p in split.repeated.inputs[arguments:]]


def _run(device: Device, plan: Plan, inputs: list[Stored]) -> Sequence[Stored]:
    run = device.backend.run(plan, inputs)
    device.launch(plan, run)
    return run.outputs
