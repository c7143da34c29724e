"""Operations whose gradient the user writes."""

import functools
from collections.abc import Sequence
from typing import Any

from singa_like.ir.types import TensorType
from singa_like.tensor import Tensor, zeros
from singa_like.tensor.base import Custom, is_tracked
from singa_like.tensor.promotion import cast
from singa_like.tensor.stepwise import Shares


class Operator:
    """Subclasses define `forward` and `backward` on Tensors. Calling one gives a tuple.

    `forward` may keep what `backward` needs in attributes; each call's are kept apart. `backward`
    takes a gradient for each result, and gives one, or None, for each Tensor that was passed.
    """

    requires_grad = False
    """Whether `backward` may be called for the present call."""
    _calls = 0

    def __init__(self, name: str | None = None) -> None:
        self.name = name or type(self).__name__

    def forward(self, *xs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def backward(self, *dys: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no backward")

    def __call__(self, *xs: Any, **options: Any) -> tuple[Tensor, ...]:
        inputs = [x for x in xs if isinstance(x, Tensor)]
        if _holds_tracked([options, *(x for x in xs if not isinstance(x, Tensor))]):
            raise TypeError(
                f"{type(self).__name__}: a Tensor that requires a gradient would get none if "
                "passed by keyword or in a container. Pass it by position, or detach() it"
            )
        tracked = [number for number, x in enumerate(inputs) if is_tracked(x)]
        self.requires_grad, self._calls = bool(tracked), self._calls + 1
        # What `forward` keeps has its true history, which a second derivative then follows.
        copies = [x.clone() if isinstance(x, Tensor) else x for x in xs]
        results = _as_tuple(self.forward(*copies, **options))
        if not all(isinstance(y, Tensor) for y in results):
            raise TypeError(f"{type(self).__name__}.forward must return Tensors")
        results = tuple(y.detach() for y in results)
        if tracked:
            call = _Call(self, [x._type for x in inputs], tracked, [y._type for y in results])
            parents: list[Any] = [inputs[number].creator or inputs[number] for number in tracked]
            joint = Custom(type(self).__name__, parents, call.pull)
            for number, y in enumerate(results):
                if y._type.kind == "f":
                    y.creator = Custom(joint.name, [joint], functools.partial(_share, number))
                    y.requires_grad = True
        return results


class _Call:
    def __init__(
        self,
        operator: Operator,
        inputs: Sequence[TensorType],
        tracked: Sequence[int],
        results: Sequence[TensorType],
    ) -> None:
        self.operator, self.attributes = operator, dict(vars(operator))
        self.inputs, self.tracked, self.results = inputs, tracked, results

    def pull(self, entry: Custom, shares: Shares, create_graph: bool) -> list[Tensor | None]:
        device = next(iter(shares.values())).device
        dys = [
            shares[number].clone() if number in shares else zeros(of.shape, device, of.dtype)
            for number, of in enumerate(self.results)
        ]
        floats = [dy for dy in dys if create_graph and dy._type.kind == "f"]
        for dy in floats:
            if not dy.requires_grad:  # So that whatever is made from it has a history.
                dy.creator, dy.requires_grad = Custom("seed", [], lambda *_: []), True
        sources = [*entry.parents, *(dy.creator or dy for dy in floats)]
        dxs = _as_tuple(self._backward(dys))
        if len(dxs) != len(self.inputs):
            raise ValueError(
                f"{entry.name}.backward gave {len(dxs)} gradients for {len(self.inputs)} Tensors"
            )
        found = [self._checked(entry.name, number, dxs[number]) for number in self.tracked]
        if not create_graph:
            return found
        return [
            dx if dx is None or dx.requires_grad else _once_only(entry.name, dx, sources)
            for dx in found
        ]

    def _backward(self, dys: Sequence[Tensor]) -> Any:
        operator, latest = self.operator, vars(self.operator)
        if operator._calls == self.attributes["_calls"]:
            return operator.backward(*dys)
        try:
            operator.__dict__ = latest | self.attributes
            return operator.backward(*dys)
        finally:
            operator.__dict__ = latest

    def _checked(self, name: str, number: int, dx: Any) -> Tensor | None:
        wanted = self.inputs[number]
        if dx is None:
            return None
        if not isinstance(dx, Tensor):
            raise TypeError(f"{name}.backward must give Tensors or None, not {type(dx).__name__}")
        if dx.shape != wanted.shape:
            raise ValueError(f"{name}.backward gave {dx._type} for input {number}, a {wanted}")
        return cast(dx, wanted.dtype)


def _once_only(name: str, dx: Tensor, sources: list[Any]) -> Tensor:
    """A gradient that was made outside the tape, which must not pass for a constant."""
    value, result = dx.detach(), dx.detach()

    def pull(entry: Custom, dy: Tensor, create_graph: bool) -> list[None]:
        if value.any():
            raise RuntimeError(
                f"{name} cannot be differentiated twice: its backward gave a gradient with no "
                "history. Compute that with Tensor operations, not in NumPy"
            )
        return [None] * len(sources)

    result.creator, result.requires_grad = Custom(name, sources, pull), True
    return result


def _holds_tracked(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_tracked, value.values() if isinstance(value, dict) else value))
    return isinstance(value, Tensor) and is_tracked(value)


def _share(number: int, entry: Custom, dy: Tensor, create_graph: bool) -> list[Shares]:
    return [Shares({number: dy})]


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, tuple | list) else (values,)
