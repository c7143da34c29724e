"""Reads `dynamic_axes`, and traces a subject at many sizes of them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from singa_like.sonnx.exporting.draft import ExportError
from singa_like.sonnx.exporting.table import Computation
from singa_like.sonnx.exporting.tracing import Subject

DynamicAxes: TypeAlias = Mapping[Any, Mapping[int, str] | Sequence[int]] | Sequence[int]
Sizes: TypeAlias = tuple[int, ...]
"""One for each named axis."""

_WANTED_SIZES, _FEWEST_SIZES = 5, 2
# Odd and even, so that rounding up and rounding down part ways.
_NEARBY = (3, 4, 9, 14, 1, 2, 7, 8, 16, 32, 48, 64)
_MULTIPLES = (2, 3, 5, 6, 7)
# Where ops take short cuts and where code tends to branch.
_SMALL, _LARGE = range(1, 9), (1031, 1536)


class Axes:
    """The named axes, with their sizes in the example."""

    def __init__(self, subject: Subject, given: DynamicAxes | None) -> None:
        self._subject = subject
        self.places: dict[str, dict[int, str]] = {name: {} for name in subject.examples}
        if not isinstance(given, Mapping):
            everywhere = {axis: "batch" if axis == 0 else f"axis_{axis}" for axis in given or ()}
            given = {name: everywhere for name, x in subject.examples.items() if x.shape}
        sizes: dict[str, int] = {}
        for key, axes in given.items():
            if (name := self._input_name(key)) is not None:
                for axis, label in self._labels(name, axes).items():
                    self.places[name][axis], size = label, subject.examples[name].shape[axis]
                    if sizes.setdefault(label, size) != size:
                        raise ValueError(
                            f"dynamic_axes: {label!r} is both {sizes[label]} and {size}"
                        )
        self.names, self.example = tuple(sizes), tuple(sizes.values())
        self.other_keys = {k: axes for k, axes in given.items() if self._input_name(k) is None}
        self._traces: dict[Sizes, Computation | Exception] = {}

    def describe(self, sizes: Sizes) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, sizes, strict=True))

    def trace(self, sizes: Sizes) -> Computation:
        named = dict(zip(self.names, sizes, strict=True))
        shapes = {
            name: tuple(named.get(self.places[name].get(a, ""), n) for a, n in enumerate(x.shape))
            for name, x in self._subject.examples.items()
        }
        return self._subject.trace(shapes)

    def samples(self) -> dict[Sizes, Computation]:
        """Ordinary sizes come first, then the example's, then those that may be special."""
        choices = [self._sizes_along(axis) for axis in range(len(self.names))]
        tried = [*_unlike(choices), self.example]
        usual = next((sizes for sizes in tried if self._works(sizes)), self.example)
        for axis, own in enumerate(choices):
            for size in (*own, *_SMALL, *_LARGE, 2 * self.example[axis]):
                tried.append(_with(usual, axis, size))
            tried += [_with(self.example, axis, size) for size in (*own, 1)]
        tried.append((1,) * len(choices))
        found = {sizes: self._traces[sizes] for sizes in tried if self._works(sizes)}
        return {sizes: trace for sizes, trace in found.items() if isinstance(trace, Computation)}

    def _works(self, sizes: Sizes) -> bool:
        if sizes not in self._traces:
            try:
                self._traces[sizes] = self.trace(sizes)
            except ExportError as error:
                raise ExportError(f"with {self.describe(sizes)}, {error}") from error
            except Exception as error:
                # The module does not take this size, so the model need not either.
                self._traces[sizes] = error.with_traceback(None)
        return isinstance(self._traces[sizes], Computation)

    def _sizes_along(self, axis: int) -> list[int]:
        own = self.example[axis]
        candidates = dict.fromkeys(
            [
                *(own + step for step in _NEARBY),
                *(own * factor for factor in _MULTIPLES),
                *(own - step for step in _NEARBY),
                *(own // factor for factor in (2, 4, 8)),
            ]
        )
        tried = [_with(self.example, axis, n) for n in candidates if n > 1 and n != own]
        found = [
            sizes[axis] for sizes in itertools.islice(filter(self._works, tried), _WANTED_SIZES)
        ]
        if len(found) < _FEWEST_SIZES:
            failed = next(sizes for sizes in tried if not self._works(sizes))
            raise ExportError(
                f"axis {self.names[axis]!r} cannot be dynamic: {self._subject.name} takes too few "
                f"other sizes. With {self.describe(failed)} it raises {self._traces[failed]!r}"
            )
        return found

    def _input_name(self, key: Any) -> str | None:
        names = list(self._subject.examples)
        if isinstance(key, int) and 0 <= key < len(names):
            return names[key]
        return key if key in names else None

    def _labels(self, name: str, axes: Mapping[int, str] | Sequence[int]) -> dict[int, str]:
        rank = len(self._subject.examples[name].shape)
        labels = axes if isinstance(axes, Mapping) else dict.fromkeys(axes, "")
        for axis in labels:
            if not -rank <= operator.index(axis) < rank:
                raise ValueError(f"dynamic_axes: {name!r} has {rank} axes, and no axis {axis}")
        return {a % rank: label or f"{name}_axis_{a % rank}" for a, label in labels.items()}


def _with(sizes: Sizes, axis: int, size: int) -> Sizes:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _unlike(choices: Sequence[Sequence[int]]) -> Iterator[Sizes]:
    """Samples in which all the axes change, and have different sizes if they can."""
    for turn in range(_WANTED_SIZES):
        sizes: list[int] = []
        for axis, own in enumerate(choices):
            shifted = [own[(turn * (axis + 1) + axis + n) % len(own)] for n in range(len(own))]
            sizes.append(next((size for size in shifted if size not in sizes), shifted[0]))
        yield tuple(sizes)
