"""Functions that read and write at given positions, by ONNX's rules."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like.autograd.functions import where
from singa_like.ir.types import INT64
from singa_like.ops.along import add_along, set_along, take_along
from singa_like.ops.indexing import take
from singa_like.ops.movement import broadcast
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axes, checked_axis, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.indexing import Selection
from singa_like.tensor.promotion import beside, cast, require_tensor


def embedding(x: Tensor, w: Tensor) -> Tensor:
    """The rows of `w` that the integers `x` name."""
    require_tensor(w)
    return apply(take, w, checked_indices(beside(x, w), 0, len(w), "embedding: an index"))


def gather(x: Tensor, axis: int, indices: Any) -> Tensor:
    """NumPy's `take`."""
    given = indices if isinstance(indices, Tensor) else np.asarray(indices)
    if given.dtype.kind not in "iu" and not (isinstance(indices, Sequence) and 0 in given.shape):
        raise TypeError(f"gather: the indices must be integers, not {given.dtype}")
    return Selection(x, (*[slice(None)] * checked_axis("gather", x, axis), indices)).get()


def gather_elements(x: Tensor, indices: Any, axis: int = 0) -> Tensor:
    """NumPy's `take_along_axis`, without its broadcasting."""
    axis, indices = _along("gather_elements", x, indices, axis)
    return apply(take_along, x, indices, axis=axis, distinct=False)


def scatter_elements(x: Tensor, indices: Any, updates: Any, axis: int = 0) -> Tensor:
    """`x`, with `updates` where `gather_elements` would read. The last for each place wins."""
    return _scatter("scatter_elements", x, indices, updates, axis, adds=False)


def scatter_add(x: Tensor, indices: Any, updates: Any, axis: int = 0) -> Tensor:
    """As `scatter_elements`, but every update is added to its place."""
    return _scatter("scatter_add", x, indices, updates, axis, adds=True)


def onehot(
    axis: int, indices: Tensor, depth: int, values: Sequence[float] | Tensor = (0.0, 1.0)
) -> Tensor:
    """`values` is (off, on). Negative indices count from the end; those beyond give all off."""
    require_tensor(indices)
    (axis,), depth = (
        checked_axes("onehot", indices, axis, indices.ndim() + 1),
        operator.index(depth),
    )
    if depth < 1 or len(values) != 2:
        raise ValueError("onehot: needs a positive depth, and two values")
    off, on = values if isinstance(values, Tensor) else Tensor(device=indices.device, data=values)
    wanted = reshaped(cast(indices, INT64), (*indices.shape[:axis], 1, *indices.shape[axis:]))
    classes = np.arange(depth).reshape(-1, *[1] * (indices.ndim() - axis))
    return where(on, off, where(wanted + depth, wanted, wanted < 0) == classes)


def nonzero(x: Tensor) -> Tensor:
    """A column of coordinates for each element that is not zero. In graph mode, this flushes."""
    require_tensor(x)
    found = Tensor(device=x.device, dtype=INT64, data=np.argwhere((x != 0)._read()).T)
    found._is_given = False
    return found


def _along(name: str, x: Tensor, indices: Any, axis: int) -> tuple[int, Tensor]:
    axis, indices = checked_axis(name, x, axis), beside(indices, x)
    extent = x._type.shape[axis]
    return axis, checked_indices(indices, -extent, extent, f"{name}: an index")


def _scatter(name: str, x: Tensor, indices: Any, updates: Any, axis: int, *, adds: bool) -> Tensor:
    axis, indices = _along(name, x, indices, axis)
    updates = cast(beside(updates, x), x._type.dtype)
    if not updates._type.shape:
        updates = apply(broadcast, updates, shape=indices.shape)
    return apply(add_along if adds else set_along, x, indices, updates, axis=axis)
