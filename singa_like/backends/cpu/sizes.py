"""Run-time extents: any number marked as a `Size` may be passed to a kernel, not compiled into it.

A schedule makes its decisions from the true numbers and records them as plain data. Taking the
sizes out of that data leaves a template. Each compiled variant of a template has a pattern, which
says for each size what constant it is or which parameter holds it. Decisions live in the template,
so all its variants do the same arithmetic and give the same bits.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from singa_like.ir.index import Atom, Index
from singa_like.ir.kernel import Buffer, Step

T = TypeVar("T")


class Size(int):
    """A number that the generated code does not depend on for its structure."""

    __slots__ = ()


class Parameter(NamedTuple):
    number: int


Pattern: TypeAlias = tuple[int | Parameter, ...]


def stride(elements: int) -> int:
    """Strides of 0 and 1 shape the code; others are sizes."""
    return elements if elements in (0, 1) else Size(elements)


def sized_index(index: Index) -> Index:
    """`index` for an emitter: with its numbers marked, and without the ranges it has no use for."""
    terms = tuple(
        (
            Atom(kind, sized_index(of), Size(by), 0)
            if isinstance(of, Index)
            else Atom(kind, of, 0, 0),
            stride(weight),
        )
        for (kind, of, by, _), weight in index.loosened().terms
    )
    return Index(terms, Size(index.loosened().offset))


def sized_body(body: Sequence[Step], buffers: Sequence[Buffer]) -> tuple[Step, ...]:
    """`body` for an emitter, with each buffer replaced by its position in `buffers`."""

    def sized(step: Step) -> Step:
        if step.detail is None and step.index is None:
            return step
        if step.op == "load":
            detail = buffers.index(step.detail)
        else:
            detail = step.detail and Size(step.detail)
        return Step(step.op, step.dtype, step.args, step.index and sized_index(step.index), detail)

    return tuple(map(sized, body))


def separate(code: tuple[Any, ...]) -> tuple[object, list[int]]:
    """The template of `code`, and its sizes."""
    sizes: list[int] = []

    def template(part: tuple[Any, ...]) -> object:
        items = []
        for item in part:
            if type(item) is Size:
                sizes.append(int(item))
                items.append(...)
            else:
                items.append(template(item) if isinstance(item, tuple) else item)  # type: ignore[arg-type]
        return tuple(items)

    return template(code), sizes


def bind(code: T, pattern: Pattern, parameter: Callable[[int], Any]) -> T:
    """`code` with each size replaced by its constant, or by `parameter(number)`."""
    values: Iterator[Any] = (
        parameter(p.number) if isinstance(p, Parameter) else p for p in pattern
    )

    def bound(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple.__new__(type(part), [bound(item) for item in part])
        return next(values) if type(part) is Size else part

    return bound(code)  # type: ignore[no-any-return]


def arguments(pattern: Pattern, sizes: Sequence[int]) -> list[int] | None:
    """The parameters that make `pattern` equal `sizes`, if there are any."""
    found: dict[int, int] = {}
    for expected, size in zip(pattern, sizes, strict=True):
        if size != (expected if isinstance(expected, int) else found.setdefault(expected[0], size)):
            return None
    return list(found.values())


def parameter_count(pattern: Pattern) -> int:
    return sum(isinstance(size, Parameter) for size in pattern)


def generalise(pattern: Pattern, sizes: Sequence[int]) -> Pattern:
    """The most specific pattern that covers both `pattern` and `sizes`."""
    parameters: dict[object, Parameter] = {}
    return tuple(
        size if old == size else parameters.setdefault((old, size), Parameter(len(parameters)))
        for old, size in zip(pattern, sizes, strict=True)
    )
