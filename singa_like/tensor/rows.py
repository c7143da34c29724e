"""SINGA's in-place arithmetic by rows and columns, which broadcasting has replaced."""

import warnings
from collections.abc import Callable
from typing import Any

from singa_like.tensor.arithmetic import Arithmetic
from singa_like.tensor.axes import reshaped
from singa_like.tensor.base import T, TensorBase
from singa_like.tensor.promotion import require_tensor


def spread(name: str, vector: T, matrix: TensorBase, *, as_row: bool) -> T:
    """`vector`, shaped to broadcast as each row of `matrix`, or as each column."""
    require_tensor(vector, matrix)
    size = vector._type.size
    if len(matrix.shape) != 2 or size != matrix.shape[as_row] or size not in vector.shape:
        part = "row" if as_row else "column"
        raise ValueError(f"{name}: {vector._type} is not a {part} of a matrix {matrix._type}")
    return reshaped(vector, (1, size) if as_row else (size, 1))


def _deprecated(name: str, symbol: str, in_place: Callable[[Any, Any], Any]) -> Any:
    def method(self: Any, vector: TensorBase) -> Any:
        as_row = name.endswith("row")
        advice = f"t {symbol}= {'v' if as_row else 'v.reshape((-1, 1))'}"
        warnings.warn(f"{name} is deprecated; write {advice}", DeprecationWarning, stacklevel=2)
        self._refuse_if_selection()
        return in_place(self, spread(name, vector, self, as_row=as_row))

    return method


class RowArithmetic(Arithmetic):
    __slots__ = ()

    add_row = _deprecated("add_row", "+", Arithmetic.__iadd__)
    add_column = _deprecated("add_column", "+", Arithmetic.__iadd__)
    mult_row = _deprecated("mult_row", "*", Arithmetic.__imul__)
    mult_column = _deprecated("mult_column", "*", Arithmetic.__imul__)
    div_row = _deprecated("div_row", "/", Arithmetic.__itruediv__)
    div_column = _deprecated("div_column", "/", Arithmetic.__itruediv__)
