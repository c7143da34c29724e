"""Turns an out-of-range index into an error that names the line that used it."""

import sys
from pathlib import Path

from singa_like.device.recording import Pending
from singa_like.ir.types import INT64, UINT64
from singa_like.ops.elementwise import minimum
from singa_like.ops.indexing import out_of_range
from singa_like.tensor.base import T, apply
from singa_like.tensor.promotion import binary, cast

_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]


def checked_indices(indices: T, low: int, high: int, subject: str) -> T:
    """`indices` as int64. One outside `[low, high)` raises IndexError, now or at the flush."""
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{subject} must be an integer, not {indices.dtype}")
    if indices._type.size == 0 or indices.device.is_known_within(indices._value, low, high):
        return cast(indices, INT64)
    if indices.dtype == UINT64:  # A huge one would turn negative, and so count from the end.
        indices = binary(minimum, indices, (1 << 63) - 1)
    indices = cast(indices, INT64)
    if high == 0:
        raise IndexError(f"{subject} has nothing to choose from")
    fault = apply(out_of_range, indices, low=low, high=high)._value
    place = f" (recorded at {_user_line()})" if isinstance(fault, Pending) else ""
    indices.device.require_zero(
        fault, lambda found: IndexError(f"{subject} is {found}, outside [{low}, {high}){place}")
    )
    return indices


def _user_line() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
