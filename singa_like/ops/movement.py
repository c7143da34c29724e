"""Ops that make or rearrange elements without computing on them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like.ir.graph import Attrs, Node, Op
from singa_like.ir.index import Index, flatten, unflatten
from singa_like.ir.types import (
    INT64,
    Array,
    DType,
    Shape,
    TensorType,
    broadcast_shapes,
    dense_strides,
)
from singa_like.ops.base import (
    Composite,
    Coordinates,
    Gradients,
    Pointwise,
    Reader,
    Structured,
    View,
    require_same_dtype,
)


class Constant(Pointwise):
    """One number, in any shape."""

    arithmetic = False
    cost = 0

    def infer(self, *, value: float, shape: Shape, dtype: DType) -> TensorType:
        return TensorType(shape, dtype)

    def reference(self, *, value: float, shape: Shape, dtype: DType) -> Array:
        scalar = np.asarray(value, dtype)
        return np.broadcast_to(scalar, shape) if shape else scalar

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        return reader.body.constant(node.attrs["value"], node.dtype)


class Iota(Pointwise):
    """Each element's row-major position."""

    def infer(self, *, shape: Shape) -> TensorType:
        return TensorType(shape, INT64)

    def reference(self, *, shape: Shape) -> Array:
        return np.arange(math.prod(shape), dtype=INT64).reshape(shape)

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        return reader.body.index(flatten(at, dense_strides(node.shape)))


class Reshape(View):
    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        known = math.prod(extent for extent in shape if extent != -1)
        resolved = shape
        if shape.count(-1) == 1 and known > 0:
            resolved = tuple(x.size // known if extent == -1 else extent for extent in shape)
        if min(resolved, default=0) < 0 or math.prod(resolved) != x.size:
            raise ValueError(f"cannot arrange {x.size} elements in shape {shape}")
        return TensorType(resolved, x.dtype)

    def reference(self, x: Array, *, shape: Shape) -> Array:
        return x.reshape(shape)

    def gradient(self, dy: Node, y: Node, x: Node, *, shape: Shape) -> Gradients:
        return [reshape(dy, shape=x.shape)]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        return _before_reshaping(at, node.args[0].shape, node.shape)


@functools.lru_cache(maxsize=4096)
def _before_reshaping(at: Coordinates, old: Shape, new: Shape) -> Coordinates:
    # Mapping each run of axes with an equal product by itself keeps the others division-free.
    source: list[Index] = []
    start = 0
    for end in range(1, len(new) + 1):
        size = math.prod(new[start:end])
        for old_end in range(len(source), len(old) + 1):
            if math.prod(old[len(source) : old_end]) == size:
                position = flatten(at[start:end], dense_strides(new[start:end]))
                source += unflatten(position, old[len(source) : old_end])
                start = end
                break
    return (*source, *[Index()] * (len(old) - len(source)))


class Transpose(View):
    def infer(self, x: TensorType, *, axes: Shape) -> TensorType:
        if sorted(axes) != list(range(len(x.shape))):
            raise ValueError(f"axes {axes} are not a permutation of the {len(x.shape)} axes")
        return TensorType(tuple(x.shape[axis] for axis in axes), x.dtype)

    def reference(self, x: Array, *, axes: Shape) -> Array:
        return x.transpose(axes)

    def gradient(self, dy: Node, y: Node, x: Node, *, axes: Shape) -> Gradients:
        return [transpose(dy, axes=inverse_permutation(axes))]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        return tuple(at[axis] for axis in inverse_permutation(node.attrs["axes"]))


class Broadcast(View):
    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        if broadcast_shapes(x.shape, shape) != shape:
            raise ValueError(f"shape {x.shape} does not broadcast to {shape}")
        return TensorType(shape, x.dtype)

    def reference(self, x: Array, *, shape: Shape) -> Array:
        return np.broadcast_to(x, shape)

    def gradient(self, dy: Node, y: Node, x: Node, *, shape: Shape) -> Gradients:
        return [unbroadcast(dy, x.shape)]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        return broadcast_source(at, node.args[0].shape)


class Slice(View):
    """Along `axis`, `length` elements `step` apart, the lowest of them at the scalar `start`.

    `start` is an operand so that a moving slice needs no new plan. The caller keeps it in range.
    """

    def infer(
        self, x: TensorType, start: TensorType, *, axis: int, length: int, step: int
    ) -> TensorType:
        return TensorType(with_extent(x.shape, axis, length), x.dtype)

    def reference(self, x: Array, start: Array, *, axis: int, length: int, step: int) -> Array:
        return x[_key(axis, int(start), length, step)]

    def gradient(
        self, dy: Node, y: Node, x: Node, start: Node, *, axis: int, length: int, step: int
    ) -> Gradients:
        zeros = full(0, x.shape, x.dtype)
        return [set_slice(zeros, dy, start, axis=axis, step=step)]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        x, start = node.args
        return within_whole(reader, at, node.shape, x.shape, start, node.attrs)


class SetSlice(Pointwise):
    """`x` with `part` in place of what `slice` would take."""

    arithmetic = False

    def infer(
        self, x: TensorType, part: TensorType, start: TensorType, *, axis: int, step: int
    ) -> TensorType:
        require_same_dtype(x, part)
        return x

    def reference(self, x: Array, part: Array, start: Array, *, axis: int, step: int) -> Array:
        result = np.array(x)
        result[_key(axis, int(start), part.shape[axis], step)] = part
        return result

    def gradient(
        self, dy: Node, y: Node, x: Node, part: Node, start: Node, *, axis: int, step: int
    ) -> Gradients:
        # The slice is taken first, so that the rest can be zeroed where it lies.
        dpart = slice_(dy, start, axis=axis, length=part.shape[axis], step=step)
        return [set_slice(dy, full(0, part.shape, dy.dtype), start, axis=axis, step=step), dpart]

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        x, part, start = node.args
        axis, step = node.attrs["axis"], node.attrs["step"]
        length = part.shape[axis]
        if length == 0:
            return reader.read(x, at, guard)
        distance = at[axis] - reader.offset(start, x.shape[axis] - 1 - (length - 1) * abs(step))
        count = distance // abs(step)
        covered = reader.body.inside((count, distance % abs(step)), (length, 1))
        position = (count if step > 0 else count * -1 + (length - 1)).within(length)
        inner = (*at[:axis], position, *at[axis + 1 :])
        new = reader.read(part, inner, reader.body.both(guard, covered))
        if covered is None:
            return new
        return reader.body.apply("where", covered, new, reader.read(x, at, guard))


class WriteSlice(Structured):
    """`set_slice`, or with `adds` a `+=`, for a part so small that the rest is best left alone."""

    def infer(self, x: TensorType, part: TensorType, start: TensorType, **attrs: int) -> TensorType:
        return x

    def reference(self, x: Array, part: Array, start: Array, *, adds: bool, **attrs: int) -> Array:
        if adds:
            part = part + slice_.reference(x, start, length=part.shape[attrs["axis"]], **attrs)
        return set_slice.reference(x, part, start, **attrs)


class Pad(Pointwise):
    """`widths` has a (before, after) pair for each axis."""

    arithmetic = False

    def infer(self, x: TensorType, *, widths: Sequence[Shape], fill: float) -> TensorType:
        shape = tuple(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True))
        return TensorType(shape, x.dtype)

    def reference(self, x: Array, *, widths: Sequence[Shape], fill: float) -> Array:
        return np.pad(x, np.array(widths), constant_values=fill)

    def gradient(
        self, dy: Node, y: Node, x: Node, *, widths: Sequence[Shape], fill: float
    ) -> Gradients:
        for axis, (before, _) in enumerate(widths):
            dy = section(dy, axis, before, x.shape[axis])
        return [dy]

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        inner = tuple(i - before for i, (before, _) in zip(at, node.attrs["widths"], strict=True))
        return reader.read_or(node.args[0], inner, guard, node.attrs["fill"])


class Concatenate(Structured):
    arithmetic = False

    def infer(self, *parts: TensorType, axis: int) -> TensorType:
        require_same_dtype(*parts)
        if len({(len(p.shape), with_extent(p.shape, axis, 0)) for p in parts}) > 1:
            raise ValueError(f"the shapes may differ only along axis {axis}")
        total = sum(part.shape[axis] for part in parts)
        return TensorType(with_extent(parts[0].shape, axis, total), parts[0].dtype)

    def reference(self, *parts: Array, axis: int) -> Array:
        return np.concatenate(parts, axis)

    def gradient(self, dy: Node, y: Node, *parts: Node, axis: int) -> Gradients:
        lengths = [part.shape[axis] for part in parts]
        starts = itertools.accumulate(lengths, initial=0)
        return [section(dy, axis, start, n) for start, n in zip(starts, lengths, strict=False)]


class Hint(View):
    """The identity, perhaps with a meaning for the compiler."""

    def infer(self, x: TensorType) -> TensorType:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def gradient(self, dy: Node, y: Node, x: Node) -> Gradients:
        return [dy]

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        return at


constant = Constant("constant")
iota = Iota("iota")
reshape = Reshape("reshape")
transpose = Transpose("transpose")
broadcast = Broadcast("broadcast")
slice_ = Slice("slice")
set_slice = SetSlice("set_slice")
write_slice = WriteSlice("write_slice")
pad = Pad("pad")
concatenate = Concatenate("concatenate")
identity = Hint("identity")
row_major = Hint("row_major")
"""Whatever reads this finds it in memory, in row-major order."""
afresh = Hint("afresh")
"""What is computed from this is computed again, and not shared with an earlier equal value."""
worth_keeping = Hint("worth_keeping")
"""The CPU stores its operand, such as a slope that takes less memory than its formula's parts."""


@Composite
def stack(*parts: Node, axis: int) -> Node:
    if len({part.shape for part in parts}) > 1:
        raise ValueError("the shapes differ")
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concatenate(*(reshape(part, shape=shape) for part in parts), axis=axis)


stack.arithmetic = False


def full(value: Any, shape: Shape, dtype: DType) -> Node:
    return constant(value=value, shape=shape, dtype=dtype)


def section(x: Node, axis: int, start: int, length: int, step: int = 1) -> Node:
    """A slice whose start is fixed."""
    if length == x.shape[axis] and step == 1:
        return x
    return slice_(x, full(start, (), INT64), axis=axis, length=length, step=step)


def within_whole(
    reader: Reader, at: Coordinates, part: Shape, whole: Shape, start: Node, attrs: Attrs
) -> Coordinates:
    """Where element `at` of a slice lies in what it is cut from."""
    axis, step = attrs["axis"], attrs["step"]
    span = (part[axis] - 1) * abs(step)
    lowest = reader.offset(start, whole[axis] - 1 - span)
    return (*at[:axis], lowest + at[axis] * step + (span if step < 0 else 0), *at[axis + 1 :])


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, axes=tuple(order))


def unbroadcast(dy: Node, shape: Shape) -> Node:
    """Sum a gradient over the axes along which an operand of `shape` was repeated."""
    if dy.shape == shape:
        return dy
    aligned = (1,) * (dy.ndim - len(shape)) + shape
    repeated = tuple(axis for axis in range(dy.ndim) if aligned[axis] != dy.shape[axis])
    return reshape(Op.by_name["sum"](dy, axes=repeated), shape=shape)


@functools.lru_cache(maxsize=4096)
def broadcast_source(at: Coordinates, shape: Shape) -> Coordinates:
    trailing = at[len(at) - len(shape) :]
    return tuple(Index() if n == 1 else i for i, n in zip(trailing, shape, strict=True))


def inverse_permutation(axes: Sequence[int]) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def _key(axis: int, lowest: int, length: int, step: int) -> tuple[slice, ...]:
    end = lowest + (length - 1) * abs(step) + 1 if length else lowest
    if step > 0 or not length:
        return (*[slice(None)] * axis, slice(lowest, end, abs(step)))
    return (*[slice(None)] * axis, slice(end - 1, lowest - 1 if lowest else None, step))
