"""The Dataset, and the data sets that are made of others."""

from __future__ import annotations

import itertools
import numbers
import operator
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from singa_like.data.ragged import put, stacked
from singa_like.ir.types import Array, unmasked

Fields: TypeAlias = dict[str, Array]
"""Some samples: an array for each field, whose first axis runs over them."""


class Dataset(ABC):
    """Numbered samples, each with a value for every one of `fields`."""

    fields: tuple[str, ...]
    classes: tuple[str, ...] | None = None
    """The name of each label, if the labels were text or folders."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _take(self, indices: Array) -> Fields:
        """New arrays, for one or more `indices` that are in range. Any thread may call this.

        A field may come as an object array of its samples, which `stack` joins.
        """

    @abstractmethod
    def _is_slow(self) -> bool:
        """Whether reading it is worth a thread."""

    def __repr__(self) -> str:
        return f"Dataset({len(self)} samples of {', '.join(self.fields)})"

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        """One sample's values, in the order of `fields`."""
        return tuple(values[0] for values in self.read([operator.index(index)]).values())

    def read(self, which: Any = slice(None)) -> Fields:
        """The samples at a slice, some positions or a mask, in new arrays; by default, all."""
        indices = self._positions(which)
        if not len(indices):
            raise ValueError("read: no sample is chosen")
        return stack(self._take(indices), indices)

    def subset(self, which: Any) -> Dataset:
        """The samples at a slice, some positions or a mask. Nothing is read."""
        return _Subset(self, self._positions(which))

    def split(self, *sizes: float, seed: int | None = 0) -> tuple[Dataset, ...]:
        """A part for each count or fraction, and one more with the rest.

        Samples are dealt at random, or in order if `seed` is None.
        """
        total = len(self)
        counts = [int(n) if isinstance(n, numbers.Integral) else round(n * total) for n in sizes]
        if min(*counts, total - sum(counts), 1) < 1:
            raise ValueError(
                f"split: parts of {counts} and a last one with the rest cannot be made of {total} "
                "samples, as each needs at least one"
            )
        order = np.arange(total) if seed is None else np.random.default_rng(seed).permutation(total)
        parts = np.split(order, list(itertools.accumulate(counts)))
        return tuple(_Subset(self, np.sort(part)) for part in parts)

    def map(self, function: Callable[[Fields], Mapping[str, Any]]) -> Dataset:
        """What `function` makes of each batch that is read, from one dict of arrays to another."""
        return _Mapped(self, function)

    def select(self, *fields: str, **renamed: str) -> Dataset:
        """Only these fields, in this order. `labels="digit"` gives one a new name."""
        chosen = {name: name for name in fields} | renamed
        if not chosen:
            raise ValueError("select: a data set needs at least one field")
        require_fields("select", chosen.values(), self.fields)
        return _Selected(self, chosen)

    def _positions(self, which: Any) -> Array:
        count = len(self)
        if isinstance(which, slice):
            return np.arange(*which.indices(count))
        given = np.asarray(which)
        if given.dtype == bool and given.shape == (count,):
            return np.flatnonzero(given)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(
                f"samples are chosen by a slice, a list of positions or a mask of {count} bools, "
                f"not by {given.dtype} values of shape {given.shape}"
            )
        if (outside := given[(given < -count) | (given >= count)]).size:
            raise IndexError(f"there is no sample {outside[0]} among {count}")
        given = given.astype(np.intp)
        return np.where(given < 0, given + count, given)


def concatenate(datasets: Iterable[Dataset]) -> Dataset:
    """The samples of each in turn. All must have the same fields and classes."""
    return _Chain(list(datasets))


def combine(*datasets: Dataset) -> Dataset:
    """The fields of all of them, side by side. All must be of one length."""
    return _Combined(datasets)


def require_fields(who: str, wanted: Iterable[str], fields: Iterable[str]) -> None:
    for name in wanted:
        if name not in fields:
            raise ValueError(f"{who}: there is no field {name!r}, only {', '.join(fields)}")


def call_on(function: Callable[..., Mapping[str, Any]], batch: Fields, *others: Any) -> Fields:
    """What a user's function makes of `batch`, copied where the user may keep the memory."""
    count = len(next(iter(batch.values())))
    owners = [_owner(values) for values in batch.values()]
    unclaimed = set(map(id, owners))
    made = function(batch, *others)
    who = getattr(function, "__name__", function)
    if not isinstance(made, Mapping) or not made:
        raise TypeError(f"{who} must return a dict of arrays by field, not {made!r:.60}")
    result = {}
    for name, given in made.items():
        values = unmasked(given)
        if values.shape[:1] != (count,):
            raise ValueError(f"{who} gave {name} the shape {values.shape} for {count} samples")
        owner = id(_owner(values))
        result[name] = values if owner in unclaimed and values.flags.writeable else values.copy()
        unclaimed.discard(owner)
    return result


def _owner(values: Array) -> object:
    return values if values.base is None else values.base


class _Derived(Dataset):
    """Is like its source, until a subclass says otherwise."""

    def __init__(self, source: Dataset) -> None:
        self._source, self.fields, self.classes = source, source.fields, source.classes

    def __len__(self) -> int:
        return len(self._source)

    def _is_slow(self) -> bool:
        return self._source._is_slow()


class _Subset(_Derived):
    def __init__(self, source: Dataset, indices: Array) -> None:
        super().__init__(source)
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def _take(self, indices: Array) -> Fields:
        return self._source._take(self._indices[indices])


class _Selected(_Derived):
    def __init__(self, source: Dataset, chosen: Mapping[str, str]) -> None:
        super().__init__(source)
        self._chosen, self.fields = chosen, tuple(chosen)

    def _take(self, indices: Array) -> Fields:
        batch, result = self._source._take(indices), {}
        unclaimed = set(batch)
        for new, old in self._chosen.items():
            result[new] = batch[old] if old in unclaimed else batch[old].copy()
            unclaimed.discard(old)
        return result


class _Mapped(_Derived):
    def __init__(self, source: Dataset, function: Callable[[Fields], Mapping[str, Any]]) -> None:
        super().__init__(source)
        if not len(source):
            raise ValueError("map: the data set is empty, so the function's fields cannot be found")
        self._function = function
        self.fields = tuple(self.read([0]))

    def _take(self, indices: Array) -> Fields:
        batch = call_on(self._function, stack(self._source._take(indices), indices))
        for name, values in batch.items():
            if values.dtype.hasobject:  # It would be taken for samples of unequal shapes.
                raise TypeError(f"map: {name} must hold real numbers or bools, not objects")
        return batch


class Cached(_Derived):
    """Keeps each sample in memory once it has been read."""

    def __init__(self, source: Dataset) -> None:
        super().__init__(source)
        self._kept: Fields = {}
        self._is_kept, self._missing = np.zeros(len(source), bool), len(source)
        self._lock = threading.Lock()

    def _take(self, indices: Array) -> Fields:
        if self._missing and len(missing := np.unique(indices[~self._is_kept[indices]])):
            found = self._source._take(missing)
            with self._lock:
                _place(self._kept, len(self), missing, found)
                self._missing -= int(np.count_nonzero(~self._is_kept[missing]))
                self._is_kept[missing] = True
        return {name: values.take(indices, 0) for name, values in self._kept.items()}

    def _is_slow(self) -> bool:
        return self._missing > 0 and super()._is_slow()


class _Chain(Dataset):
    def __init__(self, parts: list[Dataset]) -> None:
        if not parts:
            raise ValueError("concatenate: there are no data sets")
        self._parts, self.fields, self.classes = parts, parts[0].fields, parts[0].classes
        for number, part in enumerate(parts):
            for trait in ("fields", "classes"):
                if getattr(part, trait) != getattr(self, trait):
                    raise ValueError(
                        f"concatenate: data set {number} has the {trait} {getattr(part, trait)}, "
                        f"but the first has {getattr(self, trait)}"
                    )
        self._starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _take(self, indices: Array) -> Fields:
        owners = self._starts.searchsorted(indices, "right") - 1
        present: list[int] = np.unique(owners).tolist()
        batch: Fields = {}
        for number in present:
            (places,) = np.nonzero(owners == number)
            found = self._parts[number]._take(indices[places] - self._starts[number])
            if len(present) == 1:
                return found
            _place(batch, len(indices), places, found)
        return batch

    def _is_slow(self) -> bool:
        return any(part._is_slow() for part in self._parts)


class _Combined(Dataset):
    def __init__(self, parts: tuple[Dataset, ...]) -> None:
        self._parts = parts
        self.fields = tuple(name for part in parts for name in part.fields)
        self.classes = next((part.classes for part in parts if part.classes), None)
        if len(set(map(len, parts))) != 1 or len(set(self.fields)) < len(self.fields):
            raise ValueError(f"combine: needs equal lengths and different fields, not {parts}")

    def __len__(self) -> int:
        return len(self._parts[0])

    def _take(self, indices: Array) -> Fields:
        return {name: each for part in self._parts for name, each in part._take(indices).items()}

    def _is_slow(self) -> bool:
        return any(part._is_slow() for part in self._parts)


def stack(batch: Fields, indices: Array) -> Fields:
    return {name: stacked(name, values, indices) for name, values in batch.items()}


def _place(whole: Fields, count: int, places: Array, part: Fields) -> None:
    for name, values in part.items():
        whole[name] = put(whole.get(name), count, places, values)
