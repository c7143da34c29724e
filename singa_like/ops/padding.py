"""Padding with copies of the elements themselves."""

from singa_like.ir.graph import Node
from singa_like.ir.types import INT64, Shape
from singa_like.ops.base import Composite
from singa_like.ops.elementwise import minimum, truncated_mod
from singa_like.ops.indexing import take
from singa_like.ops.movement import (
    broadcast,
    full,
    iota,
    move_axis,
    pad,
    section,
    set_slice,
    with_extent,
)


@Composite
def pad_with_copies(x: Node, *, widths: tuple[Shape, ...], mode: str) -> Node:
    """NumPy's reflect, edge or wrap. The margins are filled in place, after one pass over `x`."""
    margins = list(widths)
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before + after and not extent:
            raise ValueError(f"axis {axis} has no elements to {mode}")
        if mode != "edge" and 1 < extent < max(before, after) + (mode == "reflect"):
            x = move_axis(_periodic(move_axis(x, axis, 0), before, after, mode), 0, axis)
            margins[axis] = (0, 0)
    y = pad(x, widths=tuple(margins), fill=0) if any(map(any, margins)) else x
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, margins, strict=True)):
        end = before + extent
        if mode == "edge" or extent == 1:
            sources = [(before, 1, 1), (end - 1, 1, 1)]
        elif mode == "wrap":
            sources = [(extent, before, 1), (before, after, 1)]
        else:
            sources = [(before + 1, before, -1), (end - 1 - after, after, -1)]
        copies = [
            (start, broadcast(section(y, axis, *source), shape=with_extent(y.shape, axis, width)))
            for start, width, source in zip((0, end), (before, after), sources, strict=True)
            if width
        ]
        for start, part in copies:
            y = set_slice(y, part, full(start, (), INT64), axis=axis, step=1)
    return y


pad_with_copies.arithmetic = False


def _periodic(rows: Node, before: int, after: int, mode: str) -> Node:
    """For margins that hold `rows` several times over, which would take a copy for each time."""
    extent = rows.shape[0]
    period = extent if mode == "wrap" else 2 * extent - 2
    places = truncated_mod(iota(shape=(before + extent + after,)) + -before % period, period)
    return take(rows, places if mode == "wrap" else minimum(places, -places + period))
