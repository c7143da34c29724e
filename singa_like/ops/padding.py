"""Padding with copies of the elements themselves."""

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import INT64, Shape
from singa_like.ops.base import Composite
from singa_like.ops.movement import broadcast, full, pad, section, set_slice, with_extent


@Composite
def pad_with_copies(x: Node, *, widths: tuple[Shape, ...], mode: str) -> Node:
    """NumPy's reflect, edge or wrap. The margins are filled in place, after one pass over `x`."""
    y = pad(x, widths=widths, fill=0)
    for axis, (extent, (before, after)) in enumerate(zip(x.shape, widths, strict=True)):
        if before + after and not extent:
            raise ValueError(f"axis {axis} has no elements to {mode}")
        if before + after:
            sources = before + np.pad(np.arange(extent), (before, after), mode)  # type: ignore[call-overload]
            left = _copies(y, axis, sources[:before].tolist(), 0)
            right = _copies(y, axis, sources[before + extent :].tolist(), before + extent)
            for start, part in left + right:
                y = set_slice(y, part, full(start, (), INT64), axis=axis, step=1)
    return y


pad_with_copies.arithmetic = False


def _copies(y: Node, axis: int, sources: list[int], start: int) -> list[tuple[int, Node]]:
    """The runs of evenly spaced `sources`, each with the place that it goes to."""
    found, first = [], 0
    while first < len(sources):
        step, end = (
            sources[first + 1] - sources[first] if first + 1 < len(sources) else 0,
            first + 1,
        )
        while end < len(sources) and sources[end] - sources[end - 1] == step:
            end += 1
        lowest, length = min(sources[first:end]), end - first
        part = section(y, axis, lowest, length if step else 1, step or 1)
        found.append((start + first, broadcast(part, shape=with_extent(y.shape, axis, length))))
        first = end
    return found
