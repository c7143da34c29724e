"""Python's operators on Tensors."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from singa_like.device.scope import scoped
from singa_like.ir.graph import Op
from singa_like.ops import elementwise as ops
from singa_like.ops.linalg import matmul
from singa_like.ops.movement import reshape
from singa_like.tensor.base import TensorBase, apply, apply_to_pair
from singa_like.tensor.promotion import binary, cast, compare, divide, power

_OPERANDS = (TensorBase, int, float, np.ndarray, np.generic, list, tuple)
# An in-place result may be of the Tensor's own kind, or an earlier one.
_KINDS = "buif"


def _operators(compute: Op | Callable[[Any, Any], Any]) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place forms."""
    function = partial(binary, compute) if isinstance(compute, Op) else compute

    op = compute if isinstance(compute, Op) else None

    def plain(self: Any, other: Any) -> Any:
        if op and type(other) is type(self) and other._type.dtype is self._type.dtype:
            return apply_to_pair(op, self, other)
        return function(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def reflected(self: Any, other: Any) -> Any:
        return function(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def in_place(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return self._update(lambda: function(self, other))

    return plain, reflected, in_place


def _comparisons(op: Op) -> tuple[Any, Any]:
    return _operators(partial(compare, op))[:2]


class Arithmetic(TensorBase):
    __slots__ = ()

    # Makes NumPy leave `array + tensor` to the Tensor.
    __array_ufunc__ = None

    __add__, __radd__, __iadd__ = _operators(ops.add)
    __sub__, __rsub__, __isub__ = _operators(ops.sub)
    __mul__, __rmul__, __imul__ = _operators(ops.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(ops.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(ops.mod)
    __pow__, __rpow__, __ipow__ = _operators(power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(partial(binary, matmul))
    __and__, __rand__, __iand__ = _operators(ops.and_)
    __or__, __ror__, __ior__ = _operators(ops.or_)
    __xor__, __rxor__, __ixor__ = _operators(ops.xor)
    __lt__, __gt__ = _comparisons(ops.less)
    __le__, __ge__ = _comparisons(ops.less_equal)
    __eq__, _ = _comparisons(ops.equal)
    __ne__, _ = _comparisons(ops.not_equal)
    __hash__ = object.__hash__

    def __pos__(self) -> Self:
        return apply(reshape, self, shape=self.shape)

    def __neg__(self) -> Self:
        return apply(ops.negative, self)

    def __abs__(self) -> Self:
        return apply(ops.absolute, self)

    def __invert__(self) -> Self:
        return apply(ops.not_, self)

    def _update(self, compute: Callable[[], Self]) -> Self:
        """Become the result of `compute`, with its history unless this is a parameter."""
        with scoped(**{"gradients": False} if self.stores_grad else {}):
            result = compute()
            if result.shape != self.shape:
                raise ValueError(f"in-place: a {result._type} result does not fit {self._type}")
            if _KINDS.index(result._type.kind) > _KINDS.index(self._type.kind):
                raise TypeError(f"in-place: a {result._type} result does not fit {self._type}")
            result = cast(result, self.dtype)
        self._assign(result._value)
        self._adopt_history(result)
        return self

    def _adopt_history(self, source: TensorBase | None) -> None:
        creator = source.creator if source is not None else None
        if creator is not None or self.creator is not None:
            self.creator, self.requires_grad = creator, creator is not None
