"""Images that are cut along one spatial axis, of which each rank has an even share."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from singa_like import autograd
from singa_like.distributed import all_gather, all_reduce, model_group, scatter, share
from singa_like.ir.types import Shape, as_integers
from singa_like.ops.movement import with_extent
from singa_like.parallel.randomness import own_draws, require_same_draws
from singa_like.parallel.sources import id_in_history, sources_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import is_tracked


class Slab:
    """`own` is this rank's rows, `own_rows(extent)`, of images that have `extent` along `axis`."""

    def __init__(self, own: Tensor, extent: int, axis: int = 2) -> None:
        self.own, self.extent, self.axis = own, extent, checked_axis("Slab", own, axis)
        rows = own_rows(extent)
        if self.axis < 2 or own.shape[self.axis] != rows.stop - rows.start:
            raise ValueError(
                f"Slab: {own._type} is not rows {rows.start} to {rows.stop} of images, along a "
                f"spatial axis {axis}"
            )
        require_same_draws(model_group(), own.device)

    def __repr__(self) -> str:
        return f"Slab({self.own._type} of {list(self.shape)})"

    @property
    def shape(self) -> Shape:
        """Of the whole."""
        return with_extent(self.own.shape, self.axis, self.extent)

    def map(self, function: Callable[..., Tensor], *others: Any) -> Slab:
        """`function(own, *others)`, which must treat each row by itself.

        A Slab among `others` gives its own rows. Weights, and anything else that needs a gradient
        and is replicated, must be passed there too.
        """
        for other in others:
            if isinstance(other, Slab) and (other.axis, other.extent) != (self.axis, self.extent):
                raise ValueError(f"{self} and {other} are not cut alike")
        operands = [self.own, *map(_for_own_rows, others)]
        with own_draws(self.own.device, model_group().rank, is_alike=True):
            result = function(*operands)
        _require_only(result, [x for x in operands if isinstance(x, Tensor)])
        return Slab(result, self.extent, self.axis)

    def __add__(self, other: Any) -> Slab:
        return self.map(operator.add, other)

    def __sub__(self, other: Any) -> Slab:
        return self.map(operator.sub, other)

    def __mul__(self, other: Any) -> Slab:
        return self.map(operator.mul, other)

    def whole(self) -> Tensor:
        """On every rank."""
        bounds = model_group().bounds(self.extent)
        sizes = [stop - start for start, stop in itertools.pairwise(bounds)]
        return all_gather(self.own, self.axis, sizes=sizes, group=model_group(), replicated=True)

    def sum(self, axis: Sequence[int] | None = None) -> Tensor:
        """Replicated. The axes, by default all, must include the one that is cut."""
        axes = self._axes(axis)
        return all_reduce(self.own.sum(axes), group=model_group(), replicated=True)

    def mean(self, axis: Sequence[int] | None = None) -> Tensor:
        mean: Tensor = self.sum(axis) / math.prod(self.shape[each] for each in self._axes(axis))
        return mean

    def _axes(self, axis: Sequence[int] | None) -> Shape:
        given = range(len(self.shape)) if axis is None else as_integers(axis)
        axes = tuple(checked_axis("Slab", self.own, each) for each in given)
        if self.axis not in axes:
            raise ValueError(f"{self}: axes {axes} leave out {self.axis}; use map for that")
        return axes


def own_rows(extent: int) -> slice:
    """This rank's share of so many rows."""
    group = model_group()
    if extent < group.size:
        raise ValueError(f"{group.size} ranks cannot share {extent} rows; go on with whole()")
    return slice(*group.bounds(extent)[group.rank : group.rank + 2])


def split(x: Tensor, axis: int = 2) -> Slab:
    """Cuts replicated images."""
    return Slab(scatter(x, axis, group=model_group()), x.shape[axis], axis)


def cat(slabs: Sequence[Slab], axis: int = 1) -> Slab:
    """Along another axis than the one that is cut."""
    return slabs[0].map(lambda *parts: autograd.cat(parts, axis), *slabs[1:])


def _for_own_rows(x: Any) -> Any:
    if isinstance(x, Tensor):
        return share(x, group=model_group())
    return x.own if isinstance(x, Slab) else x


def _require_only(result: Tensor, operands: Sequence[Tensor]) -> None:
    """Anything else would get only this rank's part of its gradient."""
    if is_tracked(result) and sources_of(result, operands).keys() - map(id_in_history, operands):
        raise ValueError(
            "Slab.map: the function uses a weight, or a value with a history, that was not passed "
            "to map. Pass it, or use a layer of `parallel`"
        )
