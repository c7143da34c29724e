"""The kernel IR: a nest of loops around a body of scalar steps, and what it stores.

Everything here is plain, hashable data. Extents are numbers; a back end decides which of them
become constants in the code and which are passed at run time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from singa_like.ir.graph import Op
from singa_like.ir.index import AXIS, VALUE, Index
from singa_like.ir.types import BOOL, INT64, DType, Shape


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory for `size` elements. The memory planner decides where it lies."""

    size: int
    dtype: DType

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Step(NamedTuple):
    """One scalar value. `args` are the positions of earlier steps.

    | op | meaning |
    |---|---|
    | `constant` | the bit pattern `detail` |
    | `index` | the value of `index` |
    | `inside` | whether `0 <= index < detail` |
    | `load` | element `index` of the buffer `detail`; zero, and no read, if `args[0]` is false |
    | any other | the elementwise primitive of that name |
    """

    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    index: Index | None = None  # type: ignore[assignment]
    detail: Any = None

    def operands(self) -> list[int]:
        """The steps that this one needs, those in its index included."""
        return [*self.args, *values_in(self.index)] if self.index else list(self.args)

    @property
    def cost(self) -> int:
        """That of its primitive, if it is arithmetic."""
        return Op.by_name[self.op].cost if self.args and not self.index else 0


class Store(NamedTuple):
    """Writes step `value` to element `index` of `buffer`, where step `guard` is true.

    `combine` names the primitive that merges values meant for one element, if there are several.
    """

    buffer: Buffer
    index: Index  # type: ignore[assignment]
    value: int
    combine: str | None = None
    guard: int | None = None

    def operands(self) -> list[int]:
        return [self.value, *values_in(self.index), *([] if self.guard is None else [self.guard])]


class Nest(NamedTuple):
    """Loops over `extents`, outermost first. Stores that combine do so over the `reduced` axes.

    A nest that `scatters` updates what its buffer already holds, at indices that may repeat, in
    the order of its loops.
    """

    extents: Shape
    body: tuple[Step, ...]
    stores: tuple[Store, ...]
    reduced: frozenset[int] = frozenset()
    scatters: bool = False

    def loads(self) -> list[tuple[Buffer, Index]]:
        return [(s.detail, s.index) for s in self.body if s.op == "load" and s.index is not None]

    def indices(self) -> list[Index]:
        found = [step.index for step in self.body if step.index is not None]
        return found + [store.index for store in self.stores]

    def renamed(self, buffers: Mapping[Buffer, Buffer]) -> Nest:
        stores = tuple([Store(buffers.get(s.buffer, s.buffer), *s[1:]) for s in self.stores])
        return Nest(self.extents, renamed_body(self.body, buffers), stores, *self[3:])

    def reindexed(self, extents: Shape, old_axes: Sequence[Index], reduced: Iterable[int]) -> Nest:
        """The same work over new loops, in whose terms `old_axes` gives the old ones."""
        old_axes = tuple(old_axes)
        body = tuple(
            [
                Step(op, dtype, args, index and _with_axes(index, old_axes), detail)
                for op, dtype, args, index, detail in self.body
            ]
        )
        stores = tuple(
            [Store(s.buffer, _with_axes(s.index, old_axes), *s[2:]) for s in self.stores]
        )
        return Nest(extents, body, stores, frozenset(reduced), self.scatters)


@functools.lru_cache(maxsize=4096)
def _with_axes(index: Index, axes: tuple[Index, ...]) -> Index:
    return index.substitute(lambda a: axes[a.of] if a.kind == AXIS else Index(((a, 1),)))


def renamed_body(body: Sequence[Step], buffers: Mapping[Buffer, Buffer]) -> tuple[Step, ...]:
    return tuple([Step(*s[:4], buffers[s.detail]) if s.detail in buffers else s for s in body])


@functools.lru_cache(maxsize=4096)
def values_in(index: Index) -> tuple[int, ...]:
    return tuple(atom.of for atom in index.atoms() if atom.kind == VALUE)


def axes_used(body: Sequence[Step]) -> list[frozenset[int]]:
    """For each step, the loops that its value depends on."""
    used: list[frozenset[int]] = []
    for step in body:
        own = [a.of for a in step.index.atoms() if a.kind == AXIS] if step.index else ()
        used.append(frozenset(own).union(*(used[operand] for operand in step.operands())))
    return used


def stride_along(index: Index, axis: int, used: Sequence[frozenset[int]]) -> int | None:
    """How far `index` moves with each turn of loop `axis`, or None if that varies."""
    stride = 0
    for atom, weight in index.loosened().terms:
        if atom.kind == AXIS:
            stride += weight if atom.of == axis else 0
        elif any(
            inner.of == axis if inner.kind == AXIS else axis in used[inner.of]
            for inner in Index(((atom, 1),)).atoms()
            if inner.kind in (AXIS, VALUE)
        ):
            return None
    return stride


def identity_of(combine: str, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if combine in ("add", "mul"):
        return combine == "mul"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max
    if dtype.kind == "b":
        return combine == "minimum"
    return -np.inf if combine == "maximum" else np.inf


def bit_pattern(value: Any, dtype: DType) -> int:
    with np.errstate(over="ignore"):
        return int(np.asarray(value, dtype).view(f"i{dtype.itemsize}"))


class Body:
    """Builds the steps of a nest, each distinct one once. Values are positions in the body."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._positions: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        position = self._positions.setdefault(step, len(self.steps))
        if position == len(self.steps):
            self.steps.append(step)
        return position

    def constant(self, value: Any, dtype: DType) -> int:
        return self.add(Step("constant", dtype, detail=bit_pattern(value, dtype)))

    def index(self, index: Index) -> int:
        return self.add(Step("index", INT64, index=index))

    def load(self, buffer: Buffer, index: Index, guard: int | None = None) -> int:
        guards = () if guard is None else (guard,)
        return self.add(Step("load", buffer.dtype, guards, index, buffer))

    def apply(self, op: str, *args: int, dtype: DType | None = None) -> int:
        """The result has the dtype of the last operand unless `dtype` is given."""
        return self.add(Step(op, self.steps[args[-1]].dtype if dtype is None else dtype, args))

    def inside(self, coordinates: Sequence[Index], shape: Shape) -> int | None:
        """Whether `coordinates` lie in `shape`; None if they always do."""
        guard = None
        for index, extent in zip(coordinates, shape, strict=True):
            if index.low < 0 or index.high >= extent:
                guard = self.both(guard, self.add(Step("inside", BOOL, (), index, extent)))
        return guard

    def both(self, first: int | None, second: int | None) -> int | None:
        if first is None or second is None:
            return second if first is None else first
        return self.apply("and", first, second)

    def absorb(
        self, nest: Nest, forward: Callable[[Step], int | None] = lambda _: None
    ) -> list[Store]:
        """Add the steps that `nest`'s stores need; `forward` may supply any of them instead."""
        needed = {operand for store in nest.stores for operand in store.operands()}
        for position in reversed(range(len(nest.body))):
            if position in needed:
                needed.update(nest.body[position].operands())
        moved: dict[int, int] = {}

        def move(index: Index) -> Index:
            if not values_in(index):
                return index
            return index.substitute(
                lambda a: Index(((a._replace(of=moved[a.of]) if a.kind == VALUE else a, 1),))
            )

        for position in sorted(needed):
            op, dtype, args, index, detail = nest.body[position]
            step = Step(op, dtype, tuple([moved[a] for a in args]), index and move(index), detail)
            supplied = forward(step)
            moved[position] = self.add(step) if supplied is None else supplied
        return [
            Store(
                buffer, move(index), moved[value], combine, None if guard is None else moved[guard]
            )
            for buffer, index, value, combine, guard in nest.stores
        ]
