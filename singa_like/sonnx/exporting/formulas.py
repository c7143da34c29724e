"""Explains a constant that varies with the input's sizes by the extents of earlier tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa_like.ir.types import FLOAT64, INT64, Array, DType, Shape, is_bfloat16, kind_of
from singa_like.sonnx.exporting.draft import Draft, Wire
from singa_like.sonnx.exporting.table import element_type

_MOST_FACTORS, _MOST_EXTENTS, _GREATEST_DIVISOR, _LONGEST_LIST = 3, 24, 64, 32
_POWERS = (1, -1, 0.5, -0.5)


class Formula(NamedTuple):
    """An ONNX operator applied to formulas and constants. It can also be worked out here."""

    op_type: str
    operands: tuple[Formula | Wire | Array, ...]
    attrs: dict[str, Any] = {}  # noqa: RUF012

    def emit(self, draft: Draft, counterparts: dict[Wire, Wire]) -> Wire:
        operands = self._operands(lambda x: x.emit(draft, counterparts), counterparts.__getitem__)
        attrs = {k: element_type(v) if k == "to" else v for k, v in self.attrs.items()}
        return draft(self.op_type, *operands, **attrs)

    def value(self, counterparts: dict[Wire, Wire]) -> Array:
        """Where each tensor has the shape of its counterpart."""
        operands = self._operands(lambda x: x.value(counterparts), lambda x: counterparts[x].shape)
        with np.errstate(all="ignore"):
            return np.asarray(_MEANINGS[self.op_type](*operands, **self.attrs))

    def at_least_zero(self) -> Formula:
        return _apply("Max", self, 0)

    def _operands(
        self, for_formula: Callable[[Formula], Any], for_wire: Callable[[Wire], Any]
    ) -> list[Any]:
        return [
            for_formula(x) if isinstance(x, Formula) else for_wire(x) if isinstance(x, Wire) else x
            for x in self.operands
        ]


_MEANINGS: dict[str, Any] = {
    "Shape": lambda shape: np.array(shape, INT64),
    "Gather": np.take,
    "Add": np.add,
    "Mul": np.multiply,
    "Max": np.maximum,
    "Div": lambda a, b: np.sign(a) * (abs(a) // b),
    "Pow": np.power,
    "Cast": lambda x, to: x.astype(to),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
    "Expand": np.broadcast_to,
    "Range": np.arange,
    "Trilu": lambda x, k, upper: np.tril(x, int(k)),
    "Where": np.where,
}


def _apply(op_type: str, *operands: Formula | Wire | Array | int, **attrs: Any) -> Formula:
    arrays = [np.array(x, INT64) if isinstance(x, int) else x for x in operands]
    return Formula(op_type, tuple(arrays), attrs)


def are_alike(found: Array, wanted: Array) -> bool:
    """Floats may differ by the rounding of another order of operations."""
    if found.shape != wanted.shape or kind_of(wanted.dtype) != "f":
        return np.array_equal(found, wanted)
    tolerance = 4 * float(2**-7 if is_bfloat16(wanted.dtype) else np.finfo(wanted.dtype).eps)
    return np.allclose(found.astype(FLOAT64), wanted.astype(FLOAT64), tolerance, 0, equal_nan=True)


class Extents:
    """The varying extents met so far. Every argument has an entry for each sample.

    A formula's numbers come from two samples at most, and the others verify it.
    """

    def __init__(self) -> None:
        self._known: dict[Shape, Formula] = {}

    def note(self, wire: Wire, shapes: Sequence[Shape | None]) -> None:
        if None not in shapes and len({len(shape or ()) for shape in shapes}) == 1:
            for axis, extents in enumerate(zip(*shapes, strict=True)):
                if len(set(extents)) > 1:
                    self._known.setdefault(extents, _apply("Gather", _apply("Shape", wire), axis))

    def explain(self, arrays: Sequence[Array], *, may_infer: bool) -> Formula | None:
        """`may_infer` allows a -1 for one entry, as in the shape of a Reshape."""
        is_short_list = arrays[0].ndim == 1 and arrays[0].size <= _LONGEST_LIST
        if is_short_list and len({array.shape for array in arrays}) == 1:
            return self._list(arrays, may_infer=may_infer)
        return self._fill(arrays) or self._range(arrays) or self._triangle(arrays)

    def _list(self, arrays: Sequence[Array], *, may_infer: bool = False) -> Formula | None:
        entries = [self._number([*map(np.asarray, each)]) for each in zip(*arrays, strict=True)]
        unknown = [number for number, entry in enumerate(entries) if entry is None]
        if may_infer and len(unknown) == 1 and -1 not in arrays[0]:
            entries[unknown.pop()] = np.array(-1, INT64)
        parts = [
            _apply("Unsqueeze", x, np.zeros(1, INT64)) if isinstance(x, Formula) else x[None]
            for x in entries
            if x is not None
        ]
        return None if unknown else _apply("Concat", *parts, axis=0)

    def _shape(self, arrays: Sequence[Array]) -> Formula | None:
        return self._list([np.array(array.shape, INT64) for array in arrays])

    def _fill(self, arrays: Sequence[Array]) -> Formula | None:
        filled = [array for array in arrays if array.size]
        if not filled or not all((array == array.flat[0]).all() for array in filled):
            return None
        value = self._number([np.asarray((x if x.size else filled[0]).flat[0]) for x in arrays])
        if value is None or not arrays[0].ndim:
            return value if isinstance(value, Formula) else None
        shape = self._shape(arrays)
        return shape and _apply("Expand", value, shape)

    def _range(self, arrays: Sequence[Array]) -> Formula | None:
        longest = max(arrays, key=np.size).ravel()
        if longest.size < 2 or not all(array.size for array in arrays) or longest.dtype == bool:
            return None
        dtype = longest.dtype
        wide = FLOAT64 if kind_of(dtype) == "f" else INT64
        step = np.asarray(np.diff(longest[[0, -1]].astype(wide))[0] / (longest.size - 1), wide)
        for array in arrays:
            evenly = array.ravel()[:1].astype(wide) + np.arange(array.size) * step
            if not are_alike(evenly.astype(dtype), array.ravel()):
                return None
        start = self._number([np.asarray(array.flat[0], wide) for array in arrays])
        count, shape = self._whole([array.size for array in arrays]), self._shape(arrays)
        if start is None or count is None or shape is None:
            return None
        found = _cast(_apply("Range", 0, count, 1), INT64, wide)
        found = found if step == 1 else _apply("Mul", found, step)
        found = _apply("Add", found, start) if isinstance(start, Formula) or start else found
        found = _cast(found, wide, dtype)
        return found if arrays[0].ndim == 1 else _apply("Reshape", found, shape, allowzero=1)

    def _triangle(self, arrays: Sequence[Array]) -> Formula | None:
        """A mask with one value on and below the main diagonal, or only below, and one above."""
        largest, shape = max(arrays, key=np.size), self._shape(arrays)
        if largest.ndim < 2 or not largest.size or shape is None:
            return None
        matrix = largest.reshape(-1, *largest.shape[-2:])[0]
        below, above = matrix[-1, 0, ...], matrix[0, -1, ...]
        for k in (0, -1):
            masks = (np.where(np.tril(np.ones_like(x, bool), k), below, above) for x in arrays)
            if all(map(np.array_equal, arrays, masks)):
                lower = _apply("Trilu", _apply("Expand", np.array(True), shape), k, upper=0)
                if largest.dtype == bool:
                    as_numbers = _apply("Where", lower, int(below), int(above))
                    return _cast(as_numbers, INT64, largest.dtype)
                return _apply("Where", lower, below, above)
        return None

    def _number(self, scalars: Sequence[Array]) -> Formula | Array | None:
        dtype = scalars[0].dtype
        if len({scalar.tobytes() for scalar in scalars}) == 1:
            return scalars[0]
        if kind_of(dtype) == "f":
            return self._float(np.array(scalars, dtype))
        whole = self._whole([int(scalar) for scalar in scalars]) if dtype.kind != "b" else None
        return _cast(whole, INT64, dtype) if isinstance(whole, Formula) else None

    def _whole(self, numbers: Sequence[int]) -> Formula | Array | None:
        """`a * product + c`, or an extent divided by a number and rounded down or up."""
        if len(set(numbers)) == 1:
            return np.array(numbers[0], INT64)
        if tuple(numbers) in self._known:
            return self._known[tuple(numbers)]
        for product, factors in self._products():
            low, high = product.index(min(product)), product.index(max(product))
            a = (numbers[high] - numbers[low]) // max(product[high] - product[low], 1)
            c = numbers[low] - a * product[low]
            if all(a * x + c == number for x, number in zip(product, numbers, strict=True)):
                found = self._product(factors)
                found = found if a == 1 else _apply("Mul", found, a)
                return _apply("Add", found, c) if c else found
        for extents, extent in self._known.items():
            for divisor in range(2, _GREATEST_DIVISOR + 1):
                for c in (0, divisor - 1):
                    if [(x + c) // divisor for x in extents] == list(numbers):
                        return _apply("Div", _apply("Add", extent, c) if c else extent, divisor)
        return None

    def _float(self, numbers: Array) -> Formula | None:
        """A whole number or a scaled product, to one of a few powers."""
        wide = numbers.astype(FLOAT64)
        if not np.isfinite(wide).all():
            return None
        for base, power, scale in self._powers(wide, numbers):
            found = _cast(base, INT64, FLOAT64)
            found = found if power == 1 else _apply("Pow", found, np.array(power, FLOAT64))
            found = found if scale == 1 else _apply("Mul", found, np.array(scale, FLOAT64))
            return _cast(found, FLOAT64, numbers.dtype)
        return None

    def _powers(self, wide: Array, numbers: Array) -> Iterator[tuple[Formula, float, float]]:
        for power in _POWERS:
            with np.errstate(all="ignore"):
                bases = np.rint(wide ** (1 / power))
                fits = abs(bases).max() < 1 << 53 and are_alike(bases**power, numbers)
            if fits and isinstance(base := self._whole([*map(int, bases)]), Formula):
                yield base, power, 1
        for (product, factors), power in itertools.product(self._products(), _POWERS):
            if min(product) > 0:
                powers = np.array(product, FLOAT64) ** power
                if are_alike(powers * (scale := wide[0] / powers[0]), numbers):
                    yield self._product(factors), power, scale

    def _products(self) -> Iterator[tuple[Shape, tuple[Shape, ...]]]:
        known = list(self._known)
        for count in range(1, _MOST_FACTORS + 1):
            choices = known if count == 1 else known[:_MOST_EXTENTS]
            for factors in itertools.combinations_with_replacement(choices, count):
                yield tuple(map(math.prod, zip(*factors, strict=True))), factors

    def _product(self, factors: Sequence[Shape]) -> Formula:
        first, *others = (self._known[factor] for factor in factors)
        for other in others:
            first = _apply("Mul", first, other)
        return first


def _cast(x: Formula, old: DType, new: DType) -> Formula:
    return x if old == new else _apply("Cast", x, to=new)
