"""Data sets that keep each field apart, in an array or in something that is read like one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from singa_like.data.dataset import Dataset, Fields
from singa_like.ir.types import Array, DType, Shape, kind_of, unmasked

V = TypeVar("V")


class Column(Protocol):
    """One field of all the samples. `take` and `is_slow` are as a Dataset's."""

    shape: Shape
    dtype: DType
    is_slow: bool
    origin: str
    """Its file, for messages; or nothing."""

    def take(self, indices: Array) -> Array: ...


class InMemory:
    is_slow = False

    def __init__(self, values: Any, origin: str = "") -> None:
        self._array = array = unmasked(values)
        self.shape, self.dtype, self.origin = array.shape, array.dtype, origin
        self._is_plain = array.flags.c_contiguous and array.flags.aligned

    def take(self, indices: Array) -> Array:
        # `take` is twice as quick, but would first copy the whole of any other array.
        return self._array.take(indices, 0) if self._is_plain else self._array[indices]


class Columns(Dataset):
    def __init__(
        self,
        unnamed: Sequence[Column],
        named: Mapping[str, Column],
        classes: tuple[str, ...] | None = None,
    ) -> None:
        names = default_names([column.dtype for column in unnamed])
        if twice := set(names) & set(named):
            raise TypeError(f"{min(twice)} is given both by position and by name")
        self.columns = dict(zip(names, unnamed, strict=True)) | dict(named)
        self.fields, self.classes = tuple(self.columns), classes
        lengths = {}
        for name, column in self.columns.items():
            title = f"{name} ({column.origin})" if column.origin else name
            require_numbers(title, column.dtype)
            if not column.shape:
                raise ValueError(f"{title} is a single number, not one for each sample")
            lengths[title] = column.shape[0]
        if not lengths:
            raise ValueError("a data set needs at least one field")
        if len(set(lengths.values())) > 1:
            listed = ", ".join(f"{title} has {count}" for title, count in lengths.items())
            raise ValueError(f"the fields differ in their numbers of samples: {listed}")
        self._count = max(lengths.values())

    def __len__(self) -> int:
        return self._count

    def _take(self, indices: Array) -> Fields:
        return {name: column.take(indices) for name, column in self.columns.items()}

    def _is_slow(self) -> bool:
        return any(column.is_slow for column in self.columns.values())


def columns_of(
    make: Callable[[V], Column], unnamed: Sequence[V], named: Mapping[str, V]
) -> Columns:
    """A data set with what `make` gives for each of a reader's arguments."""
    return Columns([*map(make, unnamed)], {name: make(each) for name, each in named.items()})


def default_names(dtypes: Sequence[DType]) -> list[str]:
    """Of fields that are given by position."""
    names = [f"field_{number}" for number in range(len(dtypes))]
    is_floating = len(dtypes) > 1 and kind_of(dtypes[1]) == "f"
    return ["samples", "responses" if is_floating else "labels", *names[2:]][: len(dtypes)]


def require_numbers(title: str, dtype: DType) -> None:
    if kind_of(dtype) not in "biuf":
        advice = "; np.unique(..., return_inverse=True) numbers text" * (dtype.kind in "OSTU")
        raise TypeError(f"{title} must hold real numbers or bools, not {dtype}{advice}")
