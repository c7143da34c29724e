"""NumPy's indexing, basic and advanced, in differentiable ops."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from singa_like.ir.types import INT64, Shape, as_integers, broadcast_shapes, unmasked
from singa_like.ops import elementwise, movement
from singa_like.ops.indexing import set_rows, take
from singa_like.tensor.axes import checked_axis, reshaped
from singa_like.tensor.base import T, TensorBase, apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import binary, scalar


class _Range(NamedTuple):
    axis: int
    lowest: int
    length: int
    step: int


class Selection(Generic[T]):
    """A key, taken apart: ranges cut from `x`, a reshape, and then arrays that choose rows."""

    def __init__(self, x: T, key: Any) -> None:
        self.x = x
        self.ranges: list[_Range] = []
        self.cut_shape: list[int] = []
        self.arrays: dict[int, T] = {}
        """By their axis in `cut_shape`."""
        items = [_parsed(item) for item in (key if isinstance(key, tuple) else (key,))]
        choosing = [n for n, item in enumerate(items) if not _is_slicing(item)]
        self._are_adjacent = not choosing or choosing[-1] - choosing[0] < len(choosing)
        self._axis = 0
        for item in self._completed(items):
            self._add(item)
        self.cut_shape += x.shape[self._axis :]
        try:
            shapes = [array.shape for array in self.arrays.values()]
            self.chosen = broadcast_shapes(*shapes) if shapes else ()
        except ValueError as error:
            raise IndexError(f"indexing {x._type}: the index arrays' {error}") from None

    @property
    def shape(self) -> Shape:
        others = [n for axis, n in enumerate(self.cut_shape) if axis not in self.arrays]
        return (*others[: self._place], *self.chosen, *others[self._place :])

    def get(self) -> T:
        part = reshaped(self._cuts()[-1], tuple(self.cut_shape))
        if not self.arrays:
            return apply(movement.reshape, part, shape=part.shape) if part is self.x else part
        return _transposed(apply(take, self._table(part), self._rows()), self._result_order())

    def set(self, values: T) -> T:
        """`x`, with `values` in the selected places."""
        extra = len(values.shape) - len(self.shape)
        if extra > 0 and set(values.shape[:extra]) == {1}:
            values = reshaped(values, values.shape[extra:])
        new = apply(movement.broadcast, values, shape=self.shape)
        cuts = self._cuts()
        if self.arrays:
            part, order = reshaped(cuts[-1], tuple(self.cut_shape)), self._table_order()
            updates = _transposed(new, movement.inverse_permutation(self._result_order()))
            table = apply(set_rows, self._table(part), self._rows(), updates)
            table = reshaped(table, tuple(self.cut_shape[axis] for axis in order))
            new = _transposed(table, movement.inverse_permutation(order))
        new = reshaped(new, cuts[-1].shape)
        for whole, (axis, lowest, _, step) in zip(cuts[-2::-1], self.ranges[::-1], strict=True):
            start = scalar(lowest, INT64, whole)
            new = apply(movement.set_slice, whole, new, start, axis=axis, step=step)
        return new

    @property
    def _place(self) -> int:
        """Where the chosen axes go among the others."""
        return min(self.arrays, default=0) if self._are_adjacent else 0

    def _completed(self, items: list[Any]) -> list[Any]:
        """With full slices in place of the ellipsis."""
        rank, given = len(self.x.shape), sum(map(_axes_taken, items))
        ellipses = [n for n, item in enumerate(items) if item is ...]
        if len(ellipses) > 1:
            raise IndexError("an index can have only one ellipsis")
        if given > rank:
            raise IndexError(f"indexing {self.x._type}: {given} indices for {rank} axes")
        for place in ellipses:
            items[place : place + 1] = [slice(None)] * (rank - given)
        return items

    def _add(self, item: Any) -> None:
        if item is None:
            self.cut_shape.append(1)
            return
        if isinstance(item, np.ndarray) and item.dtype.kind == "b":
            self._add_mask(item)
            return
        axis, extent = self._axis, self.x.shape[self._axis]
        self._axis += 1
        if isinstance(item, slice):
            taken = range(*item.indices(extent))
            if taken != range(extent):
                lowest = min(taken[0], taken[-1]) if taken else 0
                self.ranges.append(_Range(axis, lowest, len(taken), taken.step if taken[1:] else 1))
            self.cut_shape.append(len(taken))
        elif isinstance(item, TensorBase):
            self._add_array(checked_indices(item, -extent, extent, self._subject(axis)), extent)  # type: ignore[arg-type]
        else:
            ends = (
                [item] if isinstance(item, int) else [item.min(), item.max()] if item.size else []
            )
            for index in ends:
                if not -extent <= index < extent:
                    raise IndexError(
                        f"{self._subject(axis)} is {index}, outside [{-extent}, {extent})"
                    )
            if isinstance(item, int):
                self.ranges.append(_Range(axis, item % extent, 1, 1))
            else:
                self._add_array(self.x._from_array(item.astype(INT64)), extent)

    def _subject(self, axis: int) -> str:
        return f"indexing {self.x._type}: the index along axis {axis}"

    def _add_mask(self, mask: Any) -> None:
        covered = self.x.shape[self._axis : self._axis + mask.ndim]
        if mask.shape != covered:
            raise IndexError(f"indexing {self.x._type}: a mask of shape {mask.shape} for {covered}")
        self._axis += mask.ndim
        self._add_array(self.x._from_array(np.flatnonzero(mask).astype(INT64)), mask.size)

    def _add_array(self, indices: T, extent: int) -> None:
        self.arrays[len(self.cut_shape)] = indices
        self.cut_shape.append(extent)

    def _cuts(self) -> list[T]:
        """`x`, and then what is left after each range."""
        cuts = [self.x]
        for axis, lowest, length, step in self.ranges:
            start = scalar(lowest, INT64, self.x)
            cuts.append(
                apply(movement.slice_, cuts[-1], start, axis=axis, length=length, step=step)
            )
        return cuts

    def _table_order(self) -> Shape:
        return (*self.arrays, *(a for a in range(len(self.cut_shape)) if a not in self.arrays))

    def _table(self, part: T) -> T:
        table, count = _transposed(part, self._table_order()), len(self.arrays)
        return reshaped(table, (math.prod(table.shape[:count]), *table.shape[count:]))

    def _rows(self) -> T:
        (_, rows), *others = self.arrays.items()
        for axis, indices in others:
            extent = self.cut_shape[axis]
            from_end = binary(elementwise.add, indices, extent)
            wrapped = apply(
                elementwise.where, binary(elementwise.less, indices, 0), from_end, indices
            )
            rows = binary(elementwise.add, binary(elementwise.mul, rows, extent), wrapped)
        return rows

    def _result_order(self) -> Shape:
        count, after = len(self.chosen), len(self.chosen) + self._place
        return (*range(count, after), *range(count), *range(after, len(self.shape)))


def repeated(x: T, repeats: int | Sequence[int], axis: int | None) -> T:
    """NumPy's `repeat`."""
    x, axis = (
        (reshaped(x, (x._type.size,)), 0) if axis is None else (x, checked_axis("repeat", x, axis))
    )
    counts, (*before, extent), after = (
        as_integers(repeats),
        x.shape[: axis + 1],
        x.shape[axis + 1 :],
    )
    if len(counts) not in (1, extent) or min(counts, default=0) < 0:
        raise ValueError(
            f"repeat({x._type}): {counts} must be one count or {extent}, and none negative"
        )
    if len(counts) != 1:
        return Selection(x, (*[slice(None)] * axis, np.arange(extent).repeat(counts))).get()
    spaced = reshaped(x, (*before, extent, 1, *after))
    copies = apply(movement.broadcast, spaced, shape=(*before, extent, *counts, *after))
    return reshaped(copies, (*before, extent * counts[0], *after))


def _parsed(item: Any) -> Any:
    if type(item) is int or _is_slicing(item):
        return item
    if isinstance(item, TensorBase):
        # A mask decides the result's shape, so its value is needed now.
        return item._read() if item.dtype.kind == "b" else item
    if hasattr(item, "__index__") and not isinstance(item, bool | np.bool_ | np.ndarray):
        return operator.index(item)
    array = unmasked(item)
    if array.dtype.kind in "biu":
        return array
    if array.size == 0 and isinstance(item, Sequence):
        return array.astype(INT64)
    raise IndexError(f"an index must be an integer, slice, None, ..., or such an array: {item!r}")


def _is_slicing(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _axes_taken(item: Any) -> int:
    if isinstance(item, np.ndarray) and item.dtype.kind == "b":
        return item.ndim
    return item is not None and item is not ...


def _transposed(x: T, axes: Shape) -> T:
    return x if axes == tuple(range(len(axes))) else apply(movement.transpose, x, axes=axes)
