"""Resize and Upsample, as tables of taps for the `resample` op."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    MAX_ELEMENTS,
    Array,
    DType,
    Shape,
)
from singa_like.ops.resampling import Taps, resample, transposed_taps
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axes
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import beside, cast, widened


class _Axis(NamedTuple):
    old: int
    new: int
    scale: float
    length: float
    """The new extent before it is rounded."""
    start: float
    end: float


class _Method(NamedTuple):
    mode: str
    coordinate_transformation_mode: str
    nearest_mode: str
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0


def _half_pixel(i: Array, axis: _Axis) -> Array:
    return (i + 0.5) / axis.scale - 0.5


def _cropped(i: Array, axis: _Axis) -> Array:
    last, share = axis.old - 1, axis.end - axis.start
    if axis.new <= 1:
        return np.full_like(i, (axis.start + share / 2) * last)
    return axis.start * last + i * share * last / (axis.new - 1)


# Where the new elements `i` lie among the old ones.
_PLACES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, a: a.old / 2 * (1 - a.new / a.length) + _half_pixel(i, a),
    "pytorch_half_pixel": lambda i, a: _half_pixel(i, a) if a.new > 1 else i,
    "align_corners": lambda i, a: i * (a.old - 1) / (a.new - 1) if a.new > 1 else i,
    "asymmetric": lambda i, a: i / a.scale,
    "tf_half_pixel_for_nn": lambda i, a: (i + 0.5) / a.scale,
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_POLICIES: dict[str, Any] = {"stretch": None, "not_larger": min, "not_smaller": max}
_CHOICES = {
    "mode": ("nearest", "linear", "bilinear", "cubic"),
    "coordinate_transformation_mode": _PLACES,
    "nearest_mode": _ROUNDINGS,
    "keep_aspect_ratio_policy": _POLICIES,
}


def _refusal(**given: Any) -> str | None:
    unknown = [n for n, choices in _CHOICES.items() if n in given and given[n] not in choices]
    return f"the {unknown[0]} {given[unknown[0]]!r}" if unknown else None


@operator("Upsample", static="scales", refusal=_refusal)
@operator("Resize", 10, static="scales", refusal=_refusal)
def upsample(x: Tensor, scales: Array | Sequence[float], mode: str) -> Tensor:
    return resize(
        x,
        scales=np.asarray(scales, FLOAT32),
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="",
    )


@operator("Resize", 11, static="roi scales sizes", refusal=_refusal)
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    axes: Shape = (),
    keep_aspect_ratio_policy: str = "stretch",
    extrapolation_value: float = 0,
    **options: Any,
) -> Tensor:
    method, axes = _Method(**options), checked_axes("Resize", x, axes or range(x.ndim()))
    crops = method.coordinate_transformation_mode == "tf_crop_and_resize"
    region = roi if crops and roi is not None and roi.size else np.repeat([0, 1], len(axes))
    olds = np.array([x.shape[number] for number in axes])
    columns = (olds, *_extents(olds, scales, sizes, keep_aspect_ratio_policy), *np.split(region, 2))
    rows = zip(*(column.tolist() for column in columns), strict=True)
    changed = {
        number: axis
        for number, axis in sorted(zip(axes, map(_Axis._make, rows), strict=True))
        if axis != (axis.old, axis.old, 1, axis.old, 0, 1)
    }
    shape = [changed[n].new if n in changed else old for n, old in enumerate(x.shape)]
    if 0 in shape:
        return tensor.zeros(shape, x.device, x.dtype)
    y = _resampled(x, changed, method) if changed else x
    for number, axis in changed.items() if crops else ():
        places = _places(axis, method).reshape(-1, *[1] * (x.ndim() - number - 1))
        filler = cast(beside(extrapolation_value, y), y.dtype)
        y = autograd.where(filler, y, (places < 0) | (places > axis.old - 1))
    return y


def _extents(
    olds: Array, scales: Array | None, sizes: Array | None, policy: str
) -> tuple[Array, Array, Array]:
    """The new extents, the scales, and the extents before they are rounded."""
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if len(given) != 1 or given[0].shape != olds.shape or (given[0] < 0).any():
        raise ValueError(f"needs either scales or sizes, none negative, for {len(olds)} axes")
    (wanted,) = given
    if not (wanted.astype(FLOAT64) < MAX_ELEMENTS / olds.clip(1)).all():
        raise ValueError(f"no result is as large as {wanted.tolist()} asks for")
    if wanted is scales:
        # In float32, so that 10 elements at a scale of 0.7 become 7.
        lengths = olds.astype(FLOAT32) * wanted
        return lengths.astype(INT64), wanted, lengths
    if wanted[olds == 0].any():
        raise ValueError("an axis has no elements to resize")
    ratios = np.divide(wanted, olds, out=np.ones(len(olds)), where=olds > 0)
    if policy == "stretch":
        return wanted, ratios, wanted
    ratios[:] = _POLICIES[policy](ratios)
    return (olds * ratios + 0.5).astype(INT64), ratios, olds * ratios


def _resampled(x: Tensor, axes: dict[int, _Axis], method: _Method) -> Tensor:
    mixes = method.mode != "nearest"
    wide = widened(x) if mixes or x._type.kind == "f" else cast(x, INT32) if x.dtype == BOOL else x
    wide = cast(wide, FLOAT64) if mixes and wide._type.kind != "f" else wide
    tables = [table for axis in axes.values() for table in _tables(axis, method, wide.dtype)]
    y = apply(resample, wide, *map(x._from_array, tables), axes=tuple(axes))
    if mixes and x._type.kind in "iu":
        y = autograd.clip(autograd.rounde(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return cast(y, x.dtype)


def _places(axis: _Axis, method: _Method) -> Array:
    # Which element is nearest at a tie depends on rounding, and other runtimes use float32.
    numbers = np.arange(axis.new, dtype=FLOAT32 if method.mode == "nearest" else FLOAT64)
    return _PLACES[method.coordinate_transformation_mode](numbers, axis)


@functools.lru_cache(maxsize=256)
def _tables(axis: _Axis, method: _Method, dtype: DType) -> tuple[Array, ...]:
    places = _places(axis, method)[:, None]
    if method.mode == "nearest":
        # Before opset 11 there was no choice.
        rounding = method.nearest_mode or ("ceil" if axis.scale < 1 else "floor")
        sources, weights = _ROUNDINGS[rounding](places), np.ones(places.shape)
    else:
        sources, weights = _filtered(places, axis, method)
    taps = Taps(sources.clip(0, axis.old - 1).astype(INT64), weights.astype(dtype))
    return (*taps, *transposed_taps(taps, axis.old))


def _filtered(places: Array, axis: _Axis, method: _Method) -> tuple[Array, Array]:
    is_cubic, narrowing = method.mode == "cubic", min(axis.scale, 1) if method.antialias else 1
    reach = int(np.ceil((1 + is_cubic) / narrowing))
    sources = np.floor(places) + np.arange(1 - reach, 1 + reach)
    distances = abs(sources - places) * narrowing
    if is_cubic:
        near, far = cubic_weights(distances, distances, method.cubic_coeff_a)
        weights = np.select([distances < 1, distances < 2], [near, far])
    else:
        weights = (1 - distances).clip(0)
    if method.exclude_outside:
        weights *= (sources >= 0) & (sources < axis.old)
    totals = weights.sum(1, keepdims=True)
    return sources, weights / np.where(totals, totals, 1)


def cubic_weights(near: Any, far: Any, a: float) -> tuple[Any, Any]:
    """Keys' kernel at distances up to 1, and from 1 to 2. They may be arrays or Tensors."""
    return ((a + 2) * near - (a + 3)) * near * near + 1, a * (far - 1) * (far - 2) * (far - 2)
