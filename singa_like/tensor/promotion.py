"""Brings numbers, arrays and Tensors to one dtype, so that float64 never appears unasked."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like.backends.quiet import quiet
from singa_like.ir.graph import Op
from singa_like.ir.types import (
    BOOL,
    FLOAT16,
    FLOAT32,
    INT32,
    INT64,
    UINT64,
    Array,
    DType,
    TensorType,
    as_dtype,
    kind_of,
    promote,
    unmasked,
)
from singa_like.ops import elementwise
from singa_like.tensor.base import T, TensorBase, apply

_SMALL_POWERS = {2: elementwise.square, 0.5: elementwise.sqrt}


def as_array(data: Any) -> Array:
    """`data`, which may be a Tensor or nested lists, as an array that is not to be written to."""
    array = data._read() if isinstance(data, TensorBase) else unmasked(data)
    if kind_of(array.dtype) not in "biuf":
        raise TypeError(f"a Tensor holds real numbers or bools, not {array.dtype} data")
    return array


def cast(x: T, dtype: DType) -> T:
    return x if x._type.dtype == dtype else apply(elementwise.cast, x, dtype=dtype)


def floating(x: T) -> T:
    if isinstance(x, TensorBase) and x._type.kind == "f":
        return x
    require_tensor(x)
    return cast(x, FLOAT32)


def summable(x: T) -> T:
    return x if x._type.kind == "f" else cast(x, UINT64 if x._type.kind == "u" else INT64)


def widened(x: T) -> T:
    """At least float32, so that a formula of several steps rounds to 16 bits only at its end."""
    return cast(x, promote(x.dtype, FLOAT32))


def require_tensor(*operands: object) -> None:
    for x in operands:
        if not isinstance(x, TensorBase):
            raise TypeError(f"expected a Tensor, not {type(x).__name__}; see tensor.from_numpy")


def scalar(value: float, dtype: DType, beside: T) -> T:
    """A run-time input of the plan, so that a new value needs no new plan."""
    of, limit = _scalar_type(dtype)
    array = quiet.run(np.array, value, dtype) if abs(value) > limit else np.array(value, dtype)
    tensor = beside._wrap(array, of, beside.device)
    tensor._is_given = True
    return tensor


@functools.cache
def _scalar_type(dtype: DType) -> tuple[TensorType, float]:
    """Also the size from which NumPy would warn of a float's overflow."""
    limit = 65504 if dtype == FLOAT16 else 3e38
    return TensorType((), dtype), limit if kind_of(dtype) == "f" else math.inf


def beside(value: Any, other: T) -> T:
    """`value` as a Tensor to combine with `other`, no wider than that unless its kind needs it."""
    if isinstance(value, TensorBase):
        return value  # type: ignore[return-value]
    dtype = other._type.dtype
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float):
        if isinstance(value, float) and other._type.kind != "f":
            dtype = FLOAT32
        elif dtype == BOOL and not isinstance(value, bool):
            dtype = INT32
        return scalar(value, dtype, other)
    if isinstance(value, list | tuple) and any(getattr(x, "requires_grad", False) for x in value):
        raise TypeError("a list of Tensors would lose their gradients; join them with tensor.stack")
    array = as_array(value)
    if kind_of(array.dtype) != "f":
        dtype = as_dtype(array.dtype)
    elif other._type.kind != "f":
        dtype = FLOAT32
    return other._from_array(other.device.array(array, array.shape, dtype))


def promoted(*operands: Any) -> Sequence[Any]:
    """The operands, at least one of them a Tensor, as Tensors of their common dtype."""
    if isinstance(first := operands[0], TensorBase):
        dtype, alike = first._type.dtype, []
        for x in operands:
            if type(x) in (float, int) and first._type.kind == "f":
                alike.append(scalar(x, dtype, first))
            elif isinstance(x, TensorBase) and x._type.dtype is dtype:
                alike.append(x)
            else:
                break
        else:
            return alike
    return _converted(operands)


def _converted(operands: Sequence[Any]) -> Sequence[Any]:
    first = next((x for x in operands if isinstance(x, TensorBase)), operands[0])
    require_tensor(first)
    tensors = [beside(x, first) for x in operands]
    dtype = tensors[0]._type.dtype
    for x in tensors:
        if x._type.dtype is not dtype:
            dtype = promote(dtype, x._type.dtype)
    return [cast(x, dtype) for x in tensors]


def binary(op: Op, a: Any, b: Any) -> Any:
    return apply(op, *promoted(a, b))


def compare(op: Op, a: Any, b: Any) -> Any:
    """An integer that the Tensor's dtype cannot hold is still compared exactly."""
    try:
        return binary(op, a, b)
    except OverflowError:
        return binary(op, *(cast(x, INT64) if isinstance(x, TensorBase) else x for x in (a, b)))


def divide(a: Any, b: Any) -> Any:
    if not (_is_floating(a) or _is_floating(b)):
        a, b = (floating(x) if isinstance(x, TensorBase) else x for x in (a, b))
    return binary(elementwise.div, a, b)


def _is_floating(x: Any) -> bool:
    return isinstance(x, TensorBase) and x._type.kind == "f"


def power(a: Any, b: Any) -> Any:
    if _is_floating(a) and isinstance(b, int | float):
        if b in _SMALL_POWERS:
            return apply(_SMALL_POWERS[b], a)
        if b == 3:
            return apply(elementwise.mul, apply(elementwise.square, a), a)
    base, exponent = promoted(a, b)
    op = elementwise.power if base._type.kind == "f" else elementwise.integer_power
    return apply(op, base, exponent)
