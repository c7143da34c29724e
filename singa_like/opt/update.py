"""The update of all the parameters, traced as one op."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from singa_like.device.signature import Signature
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT32, FLOAT64, TensorType, promote
from singa_like.ops.collective import all_reduce
from singa_like.ops.elementwise import add, equal, sqrt, square, to, where
from singa_like.ops.exchange import Transfer
from singa_like.ops.movement import reshape, section
from singa_like.ops.reduction import sum_

Rule: TypeAlias = Callable[[Node, Node, Sequence[Node], Mapping[str, Node]], Sequence[Node]]
Member: TypeAlias = tuple[TensorType, TensorType, int | None]
"""A parameter's type, its gradient's, and its group; None if it only counts towards the norm."""

REMAINDER = "remainder"
"""A 16-bit parameter's last slot: what rounding took off it. Without it, small steps are lost."""


class Group(NamedTuple):
    """What the parameters that have the same settings and age share."""

    numbers: tuple[str, ...]
    slots: Sequence[str]


class Sharing(NamedTuple):
    """Of a model that several ranks share, whose gradients' norm is taken over them all."""

    adding: Transfer
    copies: tuple[int, ...]
    """How many ranks have each gradient."""


def trace_update(
    rule: Rule,
    groups: Sequence[Group],
    members: Sequence[Member],
    clips: bool,
    sharing: Sharing | None,
) -> Signature:
    """16-bit parameters are updated in float32.

    The operands are a table of the limit of the norm and each group's numbers; the gradients; and
    each parameter followed by its slots, which are also the results.
    """
    names = [(None, "clip_norm"), *((n, name) for n, g in enumerate(groups) for name in g.numbers)]
    table = placeholder(TensorType((len(names),), FLOAT64))
    entries = {key: reshape(section(table, 0, n, 1), shape=()) for n, key in enumerate(names)}
    gradients = [placeholder(of) for _, of, _ in members]
    share = _clipping_share(gradients, entries[names[0]], sharing) if clips else None
    inputs, outputs = [], []
    for (of, _, group), gradient in zip(members, gradients, strict=True):
        if group is None:
            continue
        wide = promote(of.dtype, FLOAT32)
        p, g = (
            placeholder(of),
            to(gradient, wide) * to(share, wide) if share else to(gradient, wide),
        )
        slots = [placeholder(TensorType(of.shape, wide)) for _ in groups[group].slots]
        numbers = {name: to(entries[group, name], wide) for name in groups[group].numbers}
        if of.dtype == wide:
            new_p, *new_slots = rule(p, g, slots, numbers)
        else:
            new_p, *new_slots = rule(_unrounded(p, slots[-1]), g, slots[:-1], numbers)
            new_slots.append(new_p - to(to(new_p, of.dtype), wide))
        inputs += [p, *slots]
        outputs += [to(new_p, of.dtype), *new_slots]
    return Signature.of_graph("update", Graph([table, *gradients, *inputs], outputs))


def _unrounded(p: Node, remainder: Node) -> Node:
    """A remainder that does not round away belongs to a value that has since been replaced."""
    rounded = to(p, remainder.dtype)
    whole = rounded + remainder
    return where(equal(to(whole, p.dtype), p), whole, rounded)


def _clipping_share(gradients: Sequence[Node], limit: Node, sharing: Sharing | None) -> Node:
    """What the gradients must be multiplied by for their joint norm to be at most `limit`."""
    squares = [sum_(square(to(g, FLOAT64)), axes=tuple(range(g.ndim))) for g in gradients]
    if sharing:
        squares = [each / copies for each, copies in zip(squares, sharing.copies, strict=True)]
    total = functools.reduce(add, [reshape(each, shape=()) for each in squares])
    norm = sqrt(all_reduce(total, adding=sharing.adding, replicated=True) if sharing else total)
    return where(norm > limit, limit / norm, 1)
