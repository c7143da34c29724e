"""Shapes, dtypes and the rules that combine them."""

import functools
import math
import operator
import threading
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from singa_like.ir.locks import free_after_fork

Shape: TypeAlias = tuple[int, ...]
DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
UINT32: DType = np.dtype(np.uint32)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_SUPPORTED = {
    name: np.dtype(name) for name in ["bool", *_INTEGERS, "float16", "float32", "float64"]
}
_CANONICAL: dict[object, DType] = {
    **{dtype: dtype for dtype in _SUPPORTED.values()},
    **dict.fromkeys(("float", float), FLOAT32),
    **dict.fromkeys(("int", int), INT32),
}

# Kernels compute byte offsets in signed 64 bits.
MAX_ELEMENTS = 1 << 56


class TensorType:
    """All that is known of a value before it is computed.

    Equal types are one object, so the lookups that every operation makes only compare addresses.
    """

    __slots__ = ("__weakref__", "dtype", "kind", "shape", "size")
    shape: Shape
    dtype: DType
    kind: str
    size: int

    def __new__(cls, shape: Shape, dtype: DType) -> "TensorType":
        found = _types.get((shape, dtype))
        if found is None:
            new = super().__new__(cls)
            new.shape, new.dtype, new.size = shape, as_dtype(dtype), math.prod(shape)
            new.kind = kind_of(dtype)
            with _types_lock:
                found = _types.setdefault((shape, dtype), new)
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


_types: WeakValueDictionary[tuple[Shape, DType], TensorType] = WeakValueDictionary()
_types_lock = free_after_fork(threading.RLock())


@functools.cache
def bfloat16() -> DType:
    """Loaded on first use, since that takes several times as long as importing this library."""
    import ml_dtypes  # noqa: PLC0415

    dtype = np.dtype(ml_dtypes.bfloat16)
    return _CANONICAL.setdefault(dtype, dtype)


def is_bfloat16(dtype: DType) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: DType) -> bool:
    """The 16-bit floats only store values. Arithmetic on them is done in float32."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def kind_of(dtype: DType) -> str:
    """NumPy's `kind`, except that bfloat16 counts as a float."""
    return "f" if dtype.kind == "V" and is_bfloat16(dtype) else dtype.kind


def as_dtype(name: Any) -> DType:
    """The supported dtype that `name` stands for; plain `float` and `int` mean 32 bits."""
    if name is None:  # NumPy would take it for float64.
        raise TypeError("None is not a dtype")
    dtype = _CANONICAL.get(name)
    if dtype is None:
        known = "bfloat16" if isinstance(name, str) and name == "bfloat16" else np.dtype(name).name
        dtype = bfloat16() if known == "bfloat16" else _SUPPORTED.get(known)
    if dtype is None:
        raise TypeError(f"dtype {np.dtype(name)} is not one of {', '.join(_SUPPORTED)}, bfloat16")
    return dtype


def unmasked(data: Any) -> Array:
    """`np.asarray`, except that it never uncovers what a masked array hides."""
    if type(data) is not np.ndarray and _hides(data):
        raise ValueError(
            "the array has masked elements; give them a value with its `filled` method"
        )
    return np.asarray(data)


def _hides(data: Any) -> bool:
    if isinstance(data, list | tuple):
        is_nested = bool(data) and isinstance(data[0], list | tuple | np.ndarray)
        return is_nested and any(map(_hides, data))
    is_special = isinstance(data, np.ndarray) and type(data) is not np.ndarray
    return is_special and not data.dtype.names and bool(np.ma.is_masked(data))


def as_integers(values: SupportsIndex | Iterable[SupportsIndex]) -> tuple[int, ...]:
    """One integer or several, as a tuple of Python ints."""
    try:
        if type(values) is tuple or (type(values) is not int and isinstance(values, Iterable)):
            return tuple(map(operator.index, values))
        return (operator.index(values),)
    except TypeError:
        raise TypeError(f"expected an integer or a sequence of integers, not {values!r}") from None


def as_shape(extents: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    shape = as_integers(extents)
    if shape and min(shape) < 0:
        raise ValueError(f"shape {shape} has a negative extent")
    return shape


def promote(first: DType, second: DType) -> DType:
    """NumPy's promotion, except that an integer never widens a float."""
    floats = [dtype for dtype in (first, second) if kind_of(dtype) == "f"]
    if floats:
        are_both_halves = first != second and is_half(first) and is_half(second)
        return FLOAT32 if are_both_halves else max(floats, key=lambda dtype: dtype.itemsize)
    common = np.promote_types(first, second)
    if common.kind == "f":
        raise TypeError(f"no integer type holds both {first} and {second}; cast one of them")
    return common


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Element strides of a gapless layout whose axes lie in `order`, outermost first."""
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def axis_order(strides: Sequence[int]) -> tuple[int, ...]:
    """The axes from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(strides)), key=lambda axis: -abs(strides[axis])))


def is_dense(shape: Shape, strides: Sequence[int]) -> bool:
    """Whether the layout covers a range of memory, forwards, once and with no gaps."""
    dense = dense_strides(shape, axis_order(strides))
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def even_share(total: int, most: int) -> int:
    """The size of the fewest, most nearly equal parts that have at most `most` each."""
    return ceil_div(total, ceil_div(total, most))


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple
