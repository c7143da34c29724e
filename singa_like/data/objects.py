"""Data sets from what a program already holds: arrays, or an object that gives samples."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from singa_like.data.columns import Column, InMemory, columns_of, default_names, require_numbers
from singa_like.data.dataset import Dataset, Fields
from singa_like.data.ragged import apart, common_dtype, put
from singa_like.ir.types import Array, Shape, unmasked


def from_arrays(*arrays: Any, **named: Any) -> Dataset:
    """Arrays or Tensors whose first axis runs over the samples. Arrays are not copied.

    By position, the first is `samples`, and the second `labels`, or `responses` if it is floating.
    """
    return columns_of(_column, arrays, named)


def as_dataset(source: Any) -> Dataset:
    """From an array or Tensor, a tuple or dict of them, or a sequence of samples."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, Mapping):
        return from_arrays(**source)
    if isinstance(source, tuple):
        return from_arrays(*source)
    if isinstance(source, str | bytes | os.PathLike):
        raise TypeError(f"{source!r} is a path: open it with a reader, such as data.from_csv")
    if hasattr(source, "__array__"):
        return from_arrays(source)
    if hasattr(source, "__len__") and hasattr(source, "__getitem__"):
        return _Samples(source)
    raise TypeError(
        f"a {type(source).__name__} is no data set: give arrays, or an object with __len__ and "
        "__getitem__"
    )


def _column(values: Any) -> Column:
    try:
        return InMemory(values)
    except ValueError:  # NumPy refuses rows of unequal shapes.
        return _Ragged(values)


class _Ragged:
    is_slow, origin = False, ""

    def __init__(self, rows: Any) -> None:
        self._rows = apart(rows)
        self.shape: Shape = self._rows.shape
        self.dtype = common_dtype(self._rows)
        # So that every batch has one dtype, whichever rows it has.
        for place, row in enumerate(self._rows):
            self._rows[place] = row.astype(self.dtype, copy=False)

    def take(self, indices: Array) -> Array:
        return self._rows.take(indices)


class _Samples(Dataset):
    """Each sample is a tuple, a dict or a single value."""

    def __init__(self, source: Any) -> None:
        self._source, self._count = source, len(source)
        if not self._count:
            raise ValueError(f"the {type(source).__name__} has no samples")
        first = source[0]
        if isinstance(first, Mapping):
            self.fields = tuple(first)
        else:
            self.fields = tuple(default_names([np.asarray(x).dtype for x in _as_tuple(first)]))

    def __len__(self) -> int:
        return self._count

    def _take(self, indices: Array) -> Fields:
        batch: Fields = {}
        for place, index in enumerate(indices.tolist()):
            spot = slice(place, place + 1)
            try:
                for name, given in zip(self.fields, self._values(index), strict=True):
                    value = unmasked(given)
                    require_numbers(name, value.dtype)
                    batch[name] = put(batch.get(name), len(indices), spot, value[None])
            except Exception as error:
                error.add_note(f"in sample {index} of the {type(self._source).__name__}")
                raise
        return batch

    def _values(self, index: int) -> tuple[Any, ...]:
        sample = self._source[index]
        if isinstance(sample, Mapping):
            return tuple(sample[name] for name in self.fields)
        values = _as_tuple(sample)
        if len(values) != len(self.fields):
            raise ValueError(f"there are {len(values)} values for {', '.join(self.fields)}")
        return values

    def _is_slow(self) -> bool:
        return True


def _as_tuple(sample: Any) -> tuple[Any, ...]:
    return sample if isinstance(sample, tuple) else (sample,)
