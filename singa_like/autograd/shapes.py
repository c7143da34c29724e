"""Functions that rearrange elements, by ONNX's rules."""

import builtins
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from singa_like import tensor
from singa_like.ir.types import INT64, as_integers, as_shape, broadcast_shapes, ceil_div
from singa_like.ops import movement
from singa_like.ops.padding import pad_with_copies
from singa_like.tensor import Tensor
from singa_like.tensor.axes import Axes, checked_axes, checked_axis, reshaped
from singa_like.tensor.base import apply
from singa_like.tensor.indexing import Selection
from singa_like.tensor.promotion import as_array, require_tensor, scalar

_PADDING_MODES = ("constant", "reflect", "edge", "wrap")


def cat(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tensor.concatenate(xs, axis)


def shape(x: Tensor) -> Tensor:
    require_tensor(x)
    return Tensor(device=x.device, data=np.array(x.shape, INT64))


def constant_of_shape(x: Tensor, value: Any = 0) -> Tensor:
    """`x` holds the shape. A Python number makes float32; anything else keeps its dtype."""
    require_tensor(x)
    extents, fill = x._read().ravel(), as_array(value)
    if fill.size != 1 or not all(float(n).is_integer() for n in extents):
        raise ValueError("constant_of_shape: needs whole numbers for the shape, and one value")
    dtype = None if type(value) in (int, float) else fill.dtype
    filled = tensor.full(as_shape(extents.astype(INT64)), fill.item(), x.device, dtype)
    filled._is_given = False
    return filled


def flatten(x: Tensor, axis: int = 1) -> Tensor:
    """A matrix, with the axes before `axis` as its rows."""
    require_tensor(x)
    if abs(axis) > x.ndim():
        raise ValueError(f"flatten({x._type}): axis {axis} is out of range")
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """As in ONNX, an extent of 0 keeps the input's, and one of -1 is inferred."""
    require_tensor(x)
    return x.reshape(
        [x.shape[i] if n == 0 and i < x.ndim() else n for i, n in enumerate(as_integers(shape))]
    )


def transpose(x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
    """`shape` is the new order of the axes."""
    return tensor.transpose(x, shape)


def squeeze(x: Tensor, axis: Axes = ()) -> Tensor:
    require_tensor(x)
    return x.squeeze(axis)


def unsqueeze(x: Tensor, axis: int | Sequence[int] = -1) -> Tensor:
    require_tensor(x)
    return x.unsqueeze(axis)


def slice(
    x: Tensor,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] | None = None,
    steps: Sequence[int] | None = None,
) -> Tensor:
    starts, ends = as_integers(starts), as_integers(ends)
    axes = checked_axes("slice", x, range(len(starts)) if axes is None else axes)
    steps = (1,) * len(starts) if steps is None else as_integers(steps)
    if len({len(starts), len(ends), len(axes), len(steps)}) > 1 or 0 in steps:
        raise ValueError(
            f"slice({x._type}): each axis needs a start, an end and a step that is not 0"
        )
    key = [builtins.slice(None)] * x.ndim()
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the beginning, ONNX takes the first element and NumPy none.
        key[axis] = builtins.slice(max(start, -x.shape[axis]), end, step)
    return Selection(x, tuple(key)).get()


def split(
    x: Tensor, axis: int, parts: Sequence[int] | None = None, num_output: int | None = None
) -> tuple[Tensor, ...]:
    """Into pieces of the lengths `parts`, or `num_output` equal ones, the last maybe shorter."""
    axis = checked_axis("split", x, axis)
    extent = x.shape[axis]
    if parts is None and num_output is not None and num_output > 0:
        each = ceil_div(extent, num_output)
        parts = [*[each] * (num_output - 1), extent - each * (num_output - 1)]
    lengths = as_integers(() if parts is None else parts)
    if (
        sum(lengths) != extent
        or min(lengths, default=-1) < 0
        or num_output not in (None, len(lengths))
    ):
        raise ValueError(
            f"split({x._type}): parts {lengths} and num_output {num_output} "
            f"do not divide axis {axis}"
        )
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return tuple(slice(x, [start], [end], [axis]) for start, end in edges)


def expand(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Broadcasts `x` against `shape`."""
    require_tensor(x)
    try:
        shape = broadcast_shapes(x.shape, as_shape(shape))
    except ValueError as error:
        raise ValueError(f"expand({x._type}): {error}") from None
    return apply(movement.broadcast, x, shape=shape)


def tile(x: Tensor, repeats: int | Sequence[int]) -> Tensor:
    """As NumPy's."""
    require_tensor(x)
    counts = as_shape(repeats)
    rank = max(x.ndim(), len(counts))
    counts, extents = ((1,) * (rank - len(given)) + given for given in (counts, x.shape))
    pairs = list(zip(counts, extents, strict=True))
    spaced = reshaped(x, tuple(n for extent in extents for n in (1, extent)))
    return expand(spaced, [n for pair in pairs for n in pair]).reshape([*map(math.prod, pairs)])


def pad(x: Tensor, mode: str, pads: Sequence[int], constant: float = 0) -> Tensor:
    """`pads` has what goes before each axis, and then what goes after. A negative one crops."""
    require_tensor(x)
    pads, rank = as_integers(pads), x.ndim()
    if mode not in _PADDING_MODES or len(pads) != 2 * rank:
        raise ValueError(
            f"pad({x._type}): needs {2 * rank} pads, and a mode among {_PADDING_MODES}"
        )
    starts = [max(-before, 0) for before in pads[:rank]]
    ends = [n + min(after, 0) for n, after in zip(x.shape, pads[rank:], strict=True)]
    if any(map(int.__gt__, starts, ends)):
        raise ValueError(f"pad({x._type}): pads {pads} crop more than there is")
    widths = tuple((max(pads[axis], 0), max(pads[rank + axis], 0)) for axis in range(rank))
    x = slice(x, starts, ends) if min(pads, default=-1) < 0 else x
    if mode == "constant" or max(pads, default=0) <= 0:
        given = as_array(constant)
        if given.size != 1:
            raise ValueError(f"pad({x._type}): the constant must be one number, not {given.size}")
        # Signatures cannot tell -0.0 from 0.0, so the first is never used.
        fill = scalar(given.item(), x.dtype, x).item() or 0
        return apply(movement.pad, x, widths=widths, fill=fill) if rank else x
    return apply(pad_with_copies, x, widths=widths, mode=mode)


def depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _blocked("depth_to_space", x, blocksize, mode, (0, 2, 0, 0))
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if mode == "DCR":
        parts = x.reshape((batch, *block, depth, height, width)).transpose((0, 3, 4, 1, 5, 2))
    else:
        parts = x.reshape((batch, depth, *block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    return parts.reshape((batch, depth, height * blocksize, width * blocksize))


def space_to_depth(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    batch, depth, height, width = _blocked("space_to_depth", x, blocksize, mode, (0, 0, 1, 1))
    rows, columns = height // blocksize, width // blocksize
    parts = x.reshape((batch, depth, rows, blocksize, columns, blocksize))
    parts = parts.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return parts.reshape((batch, depth * blocksize**2, rows, columns))


def _blocked(name: str, x: Tensor, size: int, mode: str, powers: Sequence[int]) -> Sequence[int]:
    """The shape of `x`, each of whose extents that power of `size` must divide."""
    require_tensor(x)
    if mode not in ("DCR", "CRD"):
        raise ValueError(f"{name}: the mode must be DCR or CRD, not {mode!r}")
    if x.ndim() != 4 or size < 1 or any(n % size**k for n, k in zip(x.shape, powers, strict=True)):
        raise ValueError(f"{name}({x._type}): blocks of {size} do not divide these images")
    return x.shape
