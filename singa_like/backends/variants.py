"""Run-time extents, which keep a program with ever-new shapes from compiling for each.

A kernel is a template and its sizes. Each compiled variant of a template has a pattern, which says
for each size what constant it is or which parameter holds it. Decisions live in the template, so
all its variants do the same arithmetic and give the same bits.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeAlias, TypeVar

T = TypeVar("T")

_MOST_PROGRAMS, _MOST_TEMPLATES = 4096, 2048
_MANY_VARIANTS, _MOST_VARIANTS = 4, 64


class Parameter(NamedTuple):
    number: int


Pattern: TypeAlias = tuple[int | Parameter, ...]


class Variants(Generic[T]):
    def __init__(self) -> None:
        self._templates: OrderedDict[object, dict[Pattern, T]] = OrderedDict()
        self._programs: set[int] = set()

    def __len__(self) -> int:
        return sum(map(len, self._templates.values()))

    def has_seen(self, ops: int) -> bool:
        """Whether a program of the same ops came by before, so that only its shapes can be new."""
        if len(self._programs) > _MOST_PROGRAMS:
            self._programs.clear()
        seen = ops in self._programs
        self._programs.add(ops)
        return seen

    def choose(
        self,
        template: object,
        sizes: Sequence[int],
        make: Callable[[Pattern], T],
        *,
        shapes_vary: bool,
    ) -> tuple[T, list[int]]:
        """A variant and its arguments. If `shapes_vary`, sizes unlike a known one's are passed."""
        variants = self._templates.setdefault(template, {})
        self._templates.move_to_end(template)
        pattern: Pattern = tuple(sizes)
        if pattern not in variants and len(variants) >= (1 if shapes_vary else _MANY_VARIANTS):
            fitting = [old for old in variants if arguments(old, sizes) is not None]
            widened = fitting or [generalise(old, sizes) for old in variants]
            closest = min(widened, key=_parameter_count)
            # Such as the parts of a long concatenation, which differ only in where they start.
            if shapes_vary or _parameter_count(closest) == 1:
                pattern = closest
        if pattern not in variants:
            variants[pattern] = make(pattern)
        chosen = variants[pattern]
        if len(variants) > _MOST_VARIANTS:
            del variants[next(iter(variants))]
        if len(self._templates) > _MOST_TEMPLATES:
            self._templates.popitem(last=False)
        return chosen, arguments(pattern, sizes) or []


def arguments(pattern: Pattern, sizes: Sequence[int]) -> list[int] | None:
    """The parameters that make `pattern` equal `sizes`, if there are any."""
    found: dict[int, int] = {}
    for expected, size in zip(pattern, sizes, strict=True):
        if size != (expected if isinstance(expected, int) else found.setdefault(expected[0], size)):
            return None
    return list(found.values())


def _parameter_count(pattern: Pattern) -> int:
    return sum(isinstance(size, Parameter) for size in pattern)


def generalise(pattern: Pattern, sizes: Sequence[int]) -> Pattern:
    """The most specific pattern that covers both `pattern` and `sizes`."""
    parameters: dict[object, Parameter] = {}
    return tuple(
        size if old == size else parameters.setdefault((old, size), Parameter(len(parameters)))
        for old, size in zip(pattern, sizes, strict=True)
    )
