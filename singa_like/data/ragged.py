"""Samples of unequal shapes, which travel as an object array of arrays until a batch is whole."""

from collections.abc import Collection
from typing import Any

import numpy as np

from singa_like.ir.types import Array, DType, Shape, kind_of, unmasked


def apart(rows: Collection[Any]) -> Array:
    """A copy of each row, in an object array."""
    return np.fromiter((unmasked(row).copy() for row in rows), object, len(rows))


def common_dtype(rows: Array) -> DType:
    # NumPy takes an empty list for floats.
    return np.result_type(*({row.dtype for row in rows if row.size} or {rows[0].dtype}))


def put(whole: Array | None, count: int, places: Any, part: Array) -> Array:
    """`whole`, made or widened as needed for `count` samples, with `part` at `places`."""
    if whole is None:
        whole = np.zeros((count, *part.shape[1:]), part.dtype)
    elif whole.shape[1:] != part.shape[1:] or _is_ragged(whole) != _is_ragged(part):
        whole, part = (each if _is_ragged(each) else apart(each) for each in (whole, part))
    elif whole.dtype != part.dtype:
        whole = whole.astype(np.promote_types(whole.dtype, part.dtype), copy=False)
    whole[places] = part
    return whole


def stacked(field: str, values: Array, indices: Array) -> Array:
    """As one array of numbers. `indices` name the samples in the error."""
    if not _is_ragged(values):
        return values
    advice = f". For sequences, Loader(..., pad={{{field!r}: 0}}) pads each batch to its longest"
    _require_alike(field, values, indices, [row.shape for row in values], advice)
    return np.stack(list(values))


def padded(field: str, values: Array, indices: Array, fill: float) -> tuple[Array, Array]:
    """Each sample filled up along its first axis to the longest, and their lengths."""
    if not all(np.ndim(row) for row in values):
        raise ValueError(f"pad: a sample of {field} is a single number, not a sequence")
    lengths = np.array([*map(len, values)], np.int64)
    dtype = common_dtype(values) if _is_ragged(values) else values.dtype
    with np.errstate(invalid="ignore"):
        filler = np.array(fill).astype(dtype)
    if kind_of(dtype) != "f" and filler != fill:
        raise ValueError(f"pad: {field} is {dtype}, which cannot hold {fill}")
    if not _is_ragged(values):
        return values, lengths
    # An empty list has no further axes to compare.
    filled = np.flatnonzero(lengths) if lengths.any() else np.arange(1)
    items = [row.shape[1:] for row in values[filled]]
    _require_alike(field, values[filled], indices[filled], items, ". Only the first axis is padded")
    result = np.full((len(values), lengths.max(), *items[0]), filler)
    for place in filled:
        result[place, : lengths[place]] = values[place]
    return result, lengths


def _is_ragged(values: Array) -> bool:
    return bool(values.dtype.hasobject)


def _require_alike(
    field: str, rows: Array, indices: Array, shapes: list[Shape], advice: str
) -> None:
    for row, index, shape in zip(rows, indices, shapes, strict=True):
        if shape != shapes[0]:
            raise ValueError(
                f"{field} has the shape {rows[0].shape} in sample {indices[0]} and {row.shape} in "
                f"sample {index}{advice}"
            )
