"""Any number marked as a `Size` may be passed to a kernel, not compiled into it.

A schedule makes its decisions from the true numbers and records them as plain data. Taking the
sizes out of that data leaves a template, as `backends.variants` takes it.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from singa_like.backends.cpu.evaluator import INSIDE_SHORT, SHORT_STRIDES
from singa_like.backends.variants import Parameter, Pattern
from singa_like.ir.index import AXIS, Atom, Index
from singa_like.ir.kernel import Buffer, Step

T = TypeVar("T")


class Size(int):
    """A number that the generated code does not depend on for its structure."""

    __slots__ = ()


def stride(elements: int) -> int:
    """Strides of 0 and 1 shape the code; others are sizes."""
    return elements if elements in (0, 1) else Size(elements)


def sized_index(index: Index, vector: int | None = None) -> Index:
    """`index` for an emitter: with its numbers marked, and without the ranges it has no use for.

    A short stride along the loop `vector` shapes the code too.
    """
    terms = tuple(
        (
            Atom(kind, sized_index(of), Size(by), 0)
            if isinstance(of, Index)
            else Atom(kind, of, 0, 0),
            weight if (kind, of) == (AXIS, vector) and weight in SHORT_STRIDES else stride(weight),
        )
        for (kind, of, by, _), weight in index.loosened().terms
    )
    return Index(terms, Size(index.loosened().offset))


def sized_body(
    body: Sequence[Step], buffers: Sequence[Buffer], vector: int | None = None
) -> tuple[Step, ...]:
    """`body` for an emitter, with each buffer replaced by its position in `buffers`."""

    def sized(step: Step) -> Step:
        if step.detail is None and step.index is None:
            return step
        if step.op == "load":
            detail = buffers.index(step.detail)
        else:
            detail = step.detail and Size(step.detail)
        op, index = step.op, step.index
        if op == "inside" and index and max(-index.low, index.high, detail) < 1 << 30:
            op = INSIDE_SHORT
        return Step(op, step.dtype, step.args, index and sized_index(index, vector), detail)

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
