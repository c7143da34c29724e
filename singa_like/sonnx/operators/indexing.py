"""Operators that read and write at positions which other inputs give."""

import math
from typing import Any

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import INT64, Array, Shape
from singa_like.ops import elementwise
from singa_like.ops.indexing import set_rows, take
from singa_like.sonnx.operators.common import along, is_float, positions_along
from singa_like.sonnx.operators.reductions import accumulated
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import as_known, as_tensor
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axes, checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import cast, summable, widened

_COMBINATIONS = {"mul": elementwise.mul, "max": elementwise.maximum, "min": elementwise.minimum}

operator("GatherElements")(autograd.gather_elements)
operator("NonZero")(autograd.nonzero)


@operator("Gather", if_known="indices")
def gather(x: Tensor, indices: Tensor | Array, axis: int = 0) -> Tensor:
    """One known index makes a slice, which needs no check when the model runs."""
    is_number = isinstance(indices, np.ndarray) and not indices.shape
    return autograd.gather(x, axis, indices.item() if is_number else indices)


@operator("ArrayFeatureExtractor", domain="ai.onnx.ml")
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    rows = x if x.ndim() > 1 else x.reshape((1, x.size()))
    return autograd.gather(rows, -1, indices.reshape(indices.size()))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    return apply(take, *_as_table(x, indices, batch_dims))


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Any:
    if reduction == "none":
        return autograd.scatter_elements(x, indices, updates, axis)
    if reduction == "add":
        return autograd.scatter_add(x, indices, updates, axis)
    if reduction == "mean":
        counts = autograd.scatter_add(tensor.ones(x.shape, x.device, INT64), indices, 1, axis)
        wide = widened(x) if is_float(x) else summable(x)
        sums = autograd.scatter_add(wide, indices, updates, axis)
        return cast(sums / counts if is_float(x) else sums // cast(counts, sums.dtype), x.dtype)
    if reduction not in _COMBINATIONS:
        raise ValueError(f"there is no reduction {reduction!r}")
    # Once the updates of each place are adjacent and accumulated, the last of them has it all.
    combine, axis = _COMBINATIONS[reduction], checked_axis("scatter", x, axis)
    places, order = tensor.topk(_from_start(indices, x.shape[axis]), indices.shape[axis], axis)
    totals = accumulated(combine, autograd.gather_elements(updates, order, axis), axis, places)
    results = apply(combine, autograd.gather_elements(x, places, axis), totals)
    return autograd.scatter_elements(x, places, results, axis)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    table, rows = _as_table(x, indices, 0)
    if updates.shape != (wanted := rows.shape + table.shape[1:]):
        raise ValueError(f"the updates must have shape {wanted}, not {updates.shape}")
    if reduction == "none":
        return apply(set_rows, table, rows, updates).reshape(x.shape)
    shape = (rows.size(), *table.shape[1:])
    places = autograd.expand(rows.reshape(_on_axis(0, rows.size(), len(shape))), shape)
    result: Tensor = scatter_elements(table, places, updates.reshape(shape), 0, reduction)
    return result.reshape(x.shape)


def _as_table(x: Tensor, indices: Tensor, batch_axes: int) -> tuple[Tensor, Tensor]:
    """`x` with its batch and indexed axes as one, and the row that each index tuple names."""
    batch = x.shape[:batch_axes]
    if not 0 <= batch_axes < indices.ndim() or indices.shape[:batch_axes] != batch:
        raise ValueError(f"indices of shape {indices.shape} do not start with the batch {batch}")
    if (indexed := batch_axes + indices.shape[-1]) > x.ndim():
        raise ValueError(f"{indexed} axes are indexed, but the input has {x.ndim()}")
    samples = np.arange(math.prod(batch), dtype=INT64)
    rows = as_tensor(samples.reshape(batch + (1,) * (indices.ndim() - 1 - batch_axes)), x.device)
    for number, extent in enumerate(x.shape[batch_axes:indexed]):
        rows = rows * extent + _from_start(along(indices, indices.ndim() - 1, number), extent)
    table = x.reshape((math.prod(x.shape[:indexed]), *x.shape[indexed:]))
    return table, autograd.expand(rows, indices.shape[:-1])


def _from_start(indices: Tensor, extent: int) -> Tensor:
    indices = checked_indices(indices, -extent, extent, "an index")
    return autograd.where(indices + extent, indices, indices < 0)


def _on_axis(axis: int, extent: int, rank: int) -> Shape:
    return tuple(extent if number == axis else 1 for number in range(rank))


@operator("TensorScatter")
def update_cache(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = checked_axis("TensorScatter", cache, axis)
    if axis == 0 or mode not in ("linear", "circular"):
        raise ValueError("the axis must not be the batch's, and the mode linear or circular")
    places = positions_along(update, axis)
    if starts is not None:
        places = places + starts.reshape(_on_axis(0, len(cache), cache.ndim()))
    if mode == "circular":
        places = places % cache.shape[axis]
    return autograd.scatter_elements(cache, autograd.expand(places, update.shape), update, axis)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, batch_axis: int, time_axis: int) -> Tensor:
    batch_axis, time_axis = checked_axes("ReverseSequence", x, (batch_axis, time_axis))
    lengths = checked_indices(lengths, 0, x.shape[time_axis] + 1, "a sequence's length")
    lengths = lengths.reshape(_on_axis(batch_axis, x.shape[batch_axis], x.ndim()))
    times = positions_along(x, time_axis)
    sources = autograd.where(lengths - 1 - times, times, times < lengths)
    return autograd.gather_elements(x, autograd.expand(sources, x.shape), time_axis)


@operator("OneHot", static="depth")
def one_hot(indices: Tensor, depth: Array, values: Tensor, axis: int = -1) -> Tensor:
    return autograd.onehot(axis, indices, int(depth.item()), values)


@operator("Compress", static="condition")
def compress(x: Tensor, condition: Array, axis: int | None = None) -> Tensor:
    x, axis = _flat_unless(x, axis)
    return autograd.gather(x, axis, np.flatnonzero(condition))


@operator("Unique")
def unique(x: Tensor, axis: int | None = None, sorted: int = 1) -> tuple[Any, ...]:
    """The values decide the shapes, so they are read, but only to make tables of positions."""
    x, axis = _flat_unless(x, axis)
    values = as_known(x)
    values = values.astype(np.float32) if values.dtype.kind == "V" else values
    _, firsts, inverse, counts = np.unique(values, True, True, True, axis if x.ndim() > 1 else None)
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    tables = (table.astype(INT64).ravel() for table in (firsts, inverse, counts))
    return autograd.gather(x, axis, firsts), *tables


def _flat_unless(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (x.reshape(x.size()), 0) if axis is None else (x, checked_axis("select", x, axis))
