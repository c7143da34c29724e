"""Checks of what layers are given."""

from collections.abc import Mapping, Sequence
from typing import Any

from singa_like.ir.types import Shape, as_integers
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor


def positive(layer: str, sizes: int | Sequence[int]) -> Shape:
    found = as_integers(sizes)
    if min(found, default=0) < 1:
        raise ValueError(f"{layer}: sizes must be positive, not {sizes}")
    return found


def in_order(
    layer: str, positional: tuple[Any, ...], named: Mapping[str, Any], *names: str
) -> tuple[Any, ...]:
    """All the sizes. Those given by keyword must be the last of `names`."""
    for unknown in named.keys() - names:
        raise TypeError(f"{layer} has no argument {unknown!r}")
    last = names[len(names) - len(named) :]
    if named and (named.keys() != set(last) or len(positional) + len(named) > len(names)):
        raise TypeError(
            f"{layer} takes {', '.join(names)}, once each, and only the first may be left out; "
            f"it was given {positional} and {dict(named)}"
        )
    return (*positional, *(named[name] for name in last))


def require_axes(layer: str, x: Tensor, count: int, *, exactly: bool = False) -> Tensor:
    require_tensor(x)
    if x.ndim() < count or (exactly and x.ndim() > count):
        wanted = f"{count}" if exactly else f"at least {count}"
        raise ValueError(f"{layer}({x._type}): the input must have {wanted} axes")
    return x
