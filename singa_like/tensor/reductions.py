"""The Tensor's methods that reduce it along axes, or along all."""

from typing import Self

from singa_like.ir.types import BOOL, FLOAT64
from singa_like.ops import reduction, statistics
from singa_like.tensor.arithmetic import Arithmetic
from singa_like.tensor.axes import Axes, checked_axes, reduce
from singa_like.tensor.promotion import cast, floating


class Reductions(Arithmetic):
    __slots__ = ()

    def sum(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """Integers and bools add up in 64 bits."""
        op = reduction.sum_ if self._type.kind == "f" else reduction.integer_sum
        return reduce(op, self, axis, keepdims)

    def mean(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return reduce(reduction.mean, floating(self), axis, keepdims)

    def var(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Self:
        return reduce(statistics.var, floating(self), axis, keepdims, ddof=ddof)

    def std(self, axis: Axes = None, keepdims: bool = False, ddof: int = 0) -> Self:
        return reduce(statistics.std, floating(self), axis, keepdims, ddof=ddof)

    def norm(self, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Self:
        """The vector norm of the elements along `axis`, or of all. `ord` may be infinite."""
        if not ord > 0:
            raise ValueError(f"norm({self._type}): the order must be positive, not {ord}")
        return reduce(statistics.norm, floating(self), axis, keepdims, order=float(ord))

    def logsumexp(self, axis: Axes = None, keepdims: bool = False) -> Self:
        """`log(sum(exp(x)))`, without overflow."""
        return reduce(statistics.logsumexp, floating(self), axis, keepdims)

    def l1(self) -> float:
        """The 1-norm divided by the size."""
        return self._norm_by_size(1)

    def l2(self) -> float:
        """The 2-norm divided by the size."""
        return self._norm_by_size(2)

    def any(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return cast(cast(self, BOOL).sum(checked_axes("any", self, axis), keepdims), BOOL)

    def all(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return ~(~cast(self, BOOL)).any(checked_axes("all", self, axis), keepdims)

    def max(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return reduce(reduction.max_, self, axis, keepdims)

    def min(self, axis: Axes = None, keepdims: bool = False) -> Self:
        return reduce(reduction.min_, self, axis, keepdims)

    def argmax(self, axis: int | None = None, keepdims: bool = False) -> Self:
        return reduce(reduction.argmax, self, axis, keepdims)

    def argmin(self, axis: int | None = None, keepdims: bool = False) -> Self:
        return reduce(reduction.argmin, self, axis, keepdims)

    def _norm_by_size(self, order: int) -> float:
        wide = cast(self._wrap(self._value, self._type, self.device), FLOAT64)
        return float(wide.norm(order)._read()) / max(self._type.size, 1)
