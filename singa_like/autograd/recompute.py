"""Trades time for memory: part of the forward pass is done again when backward reaches it.

The operations are replayed, and not the Python that made them. So nothing is drawn twice, no
running statistic moves twice, and a weight that has changed since makes no difference.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from singa_like.device.recording import Value
from singa_like.device.scope import current, scoped
from singa_like.device.signature import Pullback
from singa_like.ops.movement import afresh
from singa_like.ops.ordering import after
from singa_like.tensor import Tensor
from singa_like.tensor.base import Creator, Custom, apply
from singa_like.tensor.stepwise import gradients_with_history, plain_gradients

R = TypeVar("R")


def checkpoint(function: Callable[..., R], *args: Any, **options: Any) -> R:
    """`function(*args, **options)`, keeping for backward only the Tensors that it starts from."""
    if current.scope.segment is not None:
        return function(*args, **options)
    segment = _Segment()
    try:
        with scoped(segment=segment):
            return function(*args, **options)
    finally:
        segment.made.clear()


class _Result(NamedTuple):
    step: int
    number: int = 0


class _Step(NamedTuple):
    pullback: Pullback
    operands: list[Any]
    """Each is a `_Result`, or the number of a Tensor in `outside`."""


class _Segment:
    def __init__(self) -> None:
        self.made: dict[int, tuple[weakref.ref[Value], _Result]] = {}
        """By the id of the value, which is not kept."""
        self._outside: list[Tensor] = []
        self._numbers: dict[int, int] = {}
        self._steps: list[_Step] = []
        self._replayed: dict[int, Sequence[Value]] = {}

    def adopt(self, entry: Creator, operands: Sequence[Tensor], values: Sequence[Value]) -> Custom:
        """An entry that holds no values, to take the place of `entry`."""
        step, result = len(self._steps), values[len(operands)]
        self._steps.append(_Step(entry.pullback, [self._source(x) for x in operands]))
        self.made[id(result)] = weakref.ref(result), _Result(step)
        return Custom(entry.name, entry.parents, functools.partial(self._pull, step))

    def _source(self, x: Tensor) -> _Result | int:
        key = id(x._value)
        if x.creator is not None and key in self.made and self.made[key][0]() is x._value:
            return self.made[key][1]
        if key not in self._numbers:
            self._numbers[key] = len(self._outside)
            self._outside.append(x.detach())
            self._outside[-1]._is_parameter = x._is_parameter
        return self._numbers[key]

    def _pull(self, step: int, entry: Custom, dy: Tensor, create_graph: bool) -> Sequence[Any]:
        if step not in self._replayed:
            with scoped(gradients=False):
                self._replay(step, dy)
        pullback, saved = self._steps[step].pullback, self._replayed.pop(step)
        if create_graph:
            return gradients_with_history(entry, pullback, saved, dy, [True] * len(entry.parents))
        return plain_gradients(pullback, saved, dy)

    def _replay(self, last: int, dy: Tensor) -> None:
        """Work out the saved values of the steps up to `last`."""
        steps, saved, needed = self._steps[: last + 1], [], set[int]()
        for number, (pullback, operands) in reversed(list(enumerate(steps))):
            results = [_Result(number, n) for n in range(len(pullback.origin.types))]
            saved.append(pullback.saved([*operands, *results]))
            needed.update(source.step for source in saved[-1] if isinstance(source, _Result))
            if number in needed:
                needed.update(source.step for source in operands if isinstance(source, _Result))

        values: dict[_Result | int, Value] = {}

        def value(source: _Result | int) -> Value:
            if isinstance(source, int) and source not in values:
                values[source] = _anew(self._outside[source], dy)._value
            return values[source]

        for number in sorted(needed):
            pullback, operands = steps[number]
            computed = dy.device.execute(pullback.origin, [*map(value, operands)])
            values |= {_Result(number, n): result for n, result in enumerate(computed)}
        self._replayed |= {n: [*map(value, each)] for n, each in enumerate(reversed(saved))}


def _anew(x: Tensor, dy: Tensor) -> Tensor:
    """Keeps the compiler from reusing the forward pass's results, or from replaying too early."""
    if not current.scope.buffering or x._is_parameter:
        return x
    return apply(after, x, dy) if x.size() > 1 and dy.size() else apply(afresh, x)
