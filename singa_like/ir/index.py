"""Integer index expressions over loop axes, simplified by their ranges as they are built."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from singa_like.ir.types import Shape

AXIS, VALUE, DIV, MOD, WITHIN = "axis", "value", "div", "mod", "within"


class Atom(NamedTuple):
    """A term of an index that lies in `[0, high]`.

    `of` is a loop's number for AXIS, a position in the kernel's body for VALUE, and otherwise an
    index: divided `by` a number, taken modulo it, or unchanged but known to be WITHIN the range.
    """

    kind: str
    of: Any
    by: int
    high: int


class Index(NamedTuple):
    """`offset` plus a weighted sum of atoms. Equal indices are equal tuples."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(kind: str, of: Any, high: int, by: int = 0) -> Index:
        return Index(((Atom(kind, of, by, high), 1),)) if high > 0 else Index()

    @property
    def low(self) -> int:
        return self.offset + sum(atom.high * weight for atom, weight in self.terms if weight < 0)

    @property
    def high(self) -> int:
        return self.offset + sum(atom.high * weight for atom, weight in self.terms if weight > 0)

    def __add__(self, other: Index | int) -> Index:  # type: ignore[override]
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        if self.terms and other.terms:
            return weighted_sum(((self, 1), (other, 1)))
        return Index(self.terms or other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + other * -1

    def __mul__(self, factor: int) -> Index:  # type: ignore[override]
        if factor == 0:
            return Index()
        return Index(tuple((atom, w * factor) for atom, w in self.terms), self.offset * factor)

    def __floordiv__(self, divisor: int) -> Index:
        whole, rest = self._divide(divisor)
        if rest.high < divisor:
            return whole
        if found := rest._factored(divisor):
            factor, coarse, _ = found
            return whole + coarse // (divisor // factor)
        (atom, weight), *others = rest.terms
        if atom.kind == DIV and weight == 1 and not others and not rest.offset:
            inner: Index = atom.of
            return whole + inner // (atom.by * divisor)
        return whole + Index.of(DIV, rest, rest.high // divisor, divisor)

    def __mod__(self, divisor: int) -> Index:
        _, rest = self._divide(divisor)
        if rest.high < divisor:
            return rest
        if found := rest._factored(divisor):
            factor, coarse, fine = found
            return coarse % (divisor // factor) * factor + fine
        return Index.of(MOD, rest, divisor - 1, divisor)

    def _factored(self, divisor: int) -> tuple[int, Index, Index] | None:
        """A factor of `divisor` by which this splits, with no carry, into quotient and rest."""
        for _, weight in self.terms:
            factor = math.gcd(weight, divisor)
            coarse, fine = self._divide(factor)
            if factor > 1 and fine.high < factor:
                return factor, coarse, fine
        return None

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        """`(whole, rest)` with `self == whole * divisor + rest` and `0 <= rest.low < divisor`."""
        whole = tuple((atom, w // divisor) for atom, w in self.terms if w % divisor == 0)
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset)
        carried = rest.low // divisor
        return Index(whole, carried), rest - carried * divisor

    def within(self, extent: int) -> Index:
        """This index, for use only where it is known to lie in `range(extent)`."""
        return self if self.low >= 0 and self.high < extent else Index.of(WITHIN, self, extent - 1)

    def is_promised(self) -> bool:
        """Whether its range holds only where some guard does."""
        return any(atom.kind == WITHIN for atom in self.atoms())

    def loosened(self) -> Index:
        """The same sum, without what `within` promised of its outermost terms."""
        if all(atom.kind != WITHIN for atom, _ in self.terms):
            return self
        parts = (
            (atom.of.loosened() if atom.kind == WITHIN else Index(((atom, 1),)), weight)
            for atom, weight in self.terms
        )
        return weighted_sum(parts) + self.offset

    def atoms(self) -> Iterator[Atom]:
        """Every atom, nested ones included."""
        for atom, _ in self.terms:
            yield atom
            if isinstance(atom.of, Index):
                yield from atom.of.atoms()

    def substitute(self, leaf: Callable[[Atom], Index]) -> Index:
        """Replace each AXIS and VALUE atom, and simplify again."""
        if not self.terms:
            return self
        total = weighted_sum((_substitute(atom, leaf), weight) for atom, weight in self.terms)
        return _recombine(total + self.offset)


def _substitute(atom: Atom, leaf: Callable[[Atom], Index]) -> Index:
    if not isinstance(atom.of, Index):
        return leaf(atom)
    inner = atom.of.substitute(leaf)
    if atom.kind == WITHIN:
        return inner.within(atom.high + 1)
    return inner // atom.by if atom.kind == DIV else inner % atom.by


def weighted_sum(parts: Iterable[tuple[Index, int]]) -> Index:
    weights: dict[Atom, int] = {}
    offset = 0
    for index, factor in parts:
        offset += index.offset * factor
        for atom, weight in index.terms:
            weights[atom] = weights.get(atom, 0) + weight * factor
    return Index(tuple(sorted(term for term in weights.items() if term[1])), offset)


def _recombine(index: Index) -> Index:
    """Turn `x // n * n + x % n` back into `x`."""
    for atom, weight in index.terms:
        if atom.kind == MOD:
            remainder = atom.of - atom.of // atom.by * atom.by
            joined = index + (remainder - Index(((atom, 1),))) * weight
            # A form with a wider range would grow with each view built on it, and overflow.
            is_as_tight = joined.high - joined.low <= index.high - index.low
            if is_as_tight and _divisions(joined) < _divisions(index):
                return _recombine(joined)
    return index


def _divisions(index: Index) -> int:
    return sum(atom.kind in (DIV, MOD) for atom in index.atoms())


@functools.lru_cache(maxsize=1024)
def axis(number: int, extent: int) -> Index:
    return Index.of(AXIS, number, extent - 1)


@functools.lru_cache(maxsize=1024)
def axes(extents: Shape) -> tuple[Index, ...]:
    return tuple(axis(number, extent) for number, extent in enumerate(extents))


@functools.lru_cache(maxsize=4096)
def flatten(coordinates: tuple[Index, ...], strides: Shape) -> Index:
    return _recombine(weighted_sum(zip(coordinates, strides, strict=True)))


def unflatten(position: Index, shape: Shape) -> tuple[Index, ...]:
    """The row-major coordinates of `position`, which must lie inside `shape`."""
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(position % extent)
        position //= extent
    return (position, *reversed(coordinates)) if shape else ()
