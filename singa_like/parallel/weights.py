"""Tensor parallelism: each rank has a part of a layer's weights."""

import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

from singa_like import autograd, layer
from singa_like.device.scope import scoped
from singa_like.distributed import Group, all_gather, all_reduce, model_group, scatter, share
from singa_like.distributed.parts import Part
from singa_like.layer.base import parameter
from singa_like.layer.dense import _Matrix
from singa_like.layer.sizes import positive, require_axes
from singa_like.parallel.randomness import require_same_draws
from singa_like.tensor import Tensor
from singa_like.tensor.bounds import checked_indices


class _Cut(_Matrix):
    axis: ClassVar[int]
    W: Tensor
    _bounds: Sequence[int] = ()
    """Where each rank's part starts, and then the end. The parts are even unless this is set."""

    def _normal(self, shape: tuple[int, ...], like: Tensor | None, spread: float) -> Tensor:
        group, extent = model_group(), shape[self.axis]
        self._bounds = self._bounds or group.bounds(extent)
        if 0 in self._sizes():
            raise ValueError(f"{type(self).__name__}: {group.size} ranks cannot share {extent}")
        part = Part(1, self.axis, self._bounds[group.rank], self._bounds[group.rank + 1], extent)
        blank = parameter((), like).detach()
        require_same_draws(group, blank.device)
        # Buffered, so that only this rank's part of the whole is ever drawn.
        with scoped(buffering=True):
            drawn = autograd.expand(blank, shape).gaussian(0, spread)[part.place]
        weight = parameter(drawn.shape, like).copy_from_numpy(drawn.numpy())
        weight._part = part if group.size > 1 else None
        return weight

    def _sizes(self) -> list[int]:
        return [stop - start for start, stop in itertools.pairwise(self._bounds)]

    def _group(self) -> Group:
        if (group := model_group()).size != len(self._bounds) - 1:
            raise RuntimeError(
                f"this {type(self).__name__} was built for {len(self._bounds) - 1} ranks, and is "
                f"called on {group.size}. Make it after distributed.grid; within Branches, leave "
                "its input size out"
            )
        self._require_cut(self.W, self.axis)
        return group

    def _require_cut(self, weight: Tensor | None, axis: int) -> None:
        if weight is None or len(self._bounds) == 2:
            return
        if weight._part is None or weight._part.axis != axis:
            raise ValueError(
                f"{type(self).__name__}: ranks cannot share a weight that is assigned. After "
                "compile, give the whole to load_states, or this rank's part to set_params"
            )


class _Columns(_Cut, layer.Linear):
    axis = 1

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        super()._build(inputs, like)
        if self.b is not None and self.W._part:
            self.b._part = self.W._part._replace(axis=0)

    def _group(self) -> Group:
        self._require_cut(self.b, 0)
        return super()._group()


class ColumnLinear(_Columns):
    """From a replicated input to this rank's share of the outputs, or with `gather` to them all."""

    def __init__(self, *sizes: int, gather: bool = False, **named: Any) -> None:
        self.gather = gather
        super().__init__(*sizes, **named)

    def forward(self, x: Tensor) -> Tensor:
        group = self._group()
        y = super().forward(share(x, group=group))
        if self.gather and group.size > 1:
            return all_gather(y, -1, sizes=self._sizes(), group=group, replicated=True)
        return y


class RowLinear(_Cut, layer.Linear):
    """From this rank's share of the inputs, or with `scatter` from all, to a replicated output."""

    axis = 0

    def __init__(self, *sizes: int, scatter: bool = False, **named: Any) -> None:
        self.scatter = scatter
        super().__init__(*sizes, **named)

    def initialize(self, x: Tensor) -> None:
        inputs = require_axes("RowLinear", x, 1).shape[-1]
        if not (self.scatter or self._bounds):
            self._bounds = [0, *itertools.accumulate(model_group().meet("a RowLinear", inputs))]
        self._build(self._bounds[-1] if self._bounds else inputs, x)

    def forward(self, x: Tensor) -> Tensor:
        if (group := self._group()).size == 1:
            return super().forward(x)
        own = autograd.linear(scatter(x, -1, group=group) if self.scatter else x, self.W, None)
        y = all_reduce(own, group=group, replicated=True)
        return y if self.b is None else y + self.b


class Embedding(_Cut, layer.Embedding):
    """Each rank has a share of the rows. The indices and the result are replicated."""

    axis = 0

    def __init__(self, input_dim: int, output_dim: int) -> None:
        self._shape = positive("Embedding", (input_dim, output_dim))

    def initialize(self, x: Tensor) -> None:
        self._build(self._shape, Tensor(device=x.device))

    def forward(self, x: Tensor) -> Tensor:
        if (group := self._group()).size == 1:
            return super().forward(x)
        rows = checked_indices(x, 0, self._shape[0], "Embedding: an index") - self.W._part.start
        is_own = (rows >= 0) & (rows < len(self.W))
        found = super().forward(rows * is_own)
        own = autograd.where(found, 0, is_own.reshape((*x.shape, 1)))
        return all_reduce(own, group=group, replicated=True)


class MultiHeadAttention(layer.MultiHeadAttention):
    """Each rank has a share of the heads. The inputs and the result are replicated."""

    def _projections(self, width: int) -> list[layer.Linear]:
        group, size = model_group(), width // self.heads
        if self.heads < group.size:
            raise ValueError(
                f"MultiHeadAttention: {group.size} ranks cannot share {self.heads} heads"
            )
        bounds = group.bounds(self.heads)
        self._own_heads = slice(*bounds[group.rank : group.rank + 2])
        parts = [kind(width, bias=self.bias) for kind in (_Columns, _Columns, _Columns, RowLinear)]
        for part in parts:
            part._bounds = [heads * size for heads in bounds]
        return [*parts]

    def forward(
        self, x: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        # Once here, and not in each projection, so that one exchange serves all three gradients.
        x = share(x, group=model_group())
        context, mask = (
            share(t, group=model_group()) if isinstance(t, Tensor) else t for t in (context, mask)
        )
        if mask is not None and len(mask.shape) > 2 and mask.shape[-3] > 1:
            if mask.shape[-3] != self.heads:
                raise ValueError(
                    f"MultiHeadAttention: mask {mask._type} does not fit {self.heads} heads"
                )
            mask = mask[..., self._own_heads, :, :]
        return super().forward(x, context, mask)

    def _heads_here(self) -> int:
        return int(self._own_heads.stop - self._own_heads.start)
