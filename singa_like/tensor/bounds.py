"""Turns an out-of-range index into an error that names the line that used it."""

from singa_like.device.recording import Pending
from singa_like.device.sites import user_line
from singa_like.ir.types import INT64, UINT64
from singa_like.ops.elementwise import minimum
from singa_like.ops.indexing import out_of_range
from singa_like.tensor.base import T, apply
from singa_like.tensor.promotion import binary, cast


def checked_indices(indices: T, low: int, high: int, subject: str) -> T:
    """`indices` as int64. One outside `[low, high)` raises IndexError, now or at the flush."""
    of = indices._type
    if of.kind not in "iu":
        raise TypeError(f"{subject} must be an integer, not {of.dtype}")
    if of.size == 0 or indices.device.is_known_within(indices._value, low, high):
        return indices if of.dtype is INT64 else cast(indices, INT64)
    if indices.dtype == UINT64:  # A huge one would turn negative, and so count from the end.
        indices = binary(minimum, indices, (1 << 63) - 1)
    indices = cast(indices, INT64)
    if high == 0:
        raise IndexError(f"{subject} has nothing to choose from")
    fault = apply(out_of_range, indices, low=low, high=high)._value
    line = user_line() if isinstance(fault, Pending) else None

    def error(found: int) -> IndexError:
        place = f" (recorded at {line.file}:{line.number})" if line else ""
        return IndexError(f"{subject} is {found}, outside [{low}, {high}){place}")

    indices.device.require_zero(fault, error)
    return indices
