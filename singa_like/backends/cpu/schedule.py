"""A stage, scheduled: the code that runs a range of it, and what grouping must know about it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from singa_like.backends.cpu.builder import Builder
from singa_like.compiler.stages import Stage
from singa_like.ir.kernel import Buffer

_TOO_LARGE_TO_KEEP = 512 << 10


class Code(Protocol):
    """A named tuple of plain data. See `sizes`."""

    def emit(self, b: Builder) -> None: ...


class Sliding(NamedTuple):
    """Within each slice of a buffer, the units touch so many windows, which may overlap."""

    windows: int
    stride: int
    span: int


class Use(NamedTuple):
    """How a stage's units divide a buffer."""

    slices: int
    """Cut into this many equal parts, each part of the units touches only that of the buffer."""
    spread: int
    """Into how many parts the units can be cut that touch mostly different elements."""
    nbytes: int
    sliding: Sliding | None = None

    def joined(self, other: "Use", buffer: Buffer) -> "Use":
        nbytes = min(self.nbytes + other.nbytes, buffer.nbytes)
        return Use(math.gcd(self.slices, other.slices), min(self.spread, other.spread), nbytes)


@dataclass(eq=False)
class Scheduled:
    stage: Stage
    code: Code
    buffers: Sequence[Buffer]
    """The code's arguments."""
    uses: Mapping[Buffer, Use]
    units: int
    cycles: float
    prefetch_steps: int = 0
    """How often in all its code takes a step through its prefetch ranges."""
    step: int = 1
    """A range takes as long as the next multiple of this many units."""
    block_cycles: float = 40
    """What each range costs on top."""
    owners: int = 0
    """If not 0, each of this many equal parts of the units must stay within one task."""
    partials: Mapping[Buffer, tuple[Buffer, str]] = field(default_factory=dict)
    """Arguments that each task has a copy of; and where and how the copies are then combined."""
    workspaces: Sequence[Buffer] = ()
    """Arguments that hold nothing between calls."""


def use_of(
    buffer: Buffer, levels: Sequence[tuple[int, int]], low: int, high: int, count: int
) -> Use:
    """For `count` accesses in `[low, high]`, where `levels` are the units' extents and strides."""
    slices, span, sliding = 1, buffer.size, None
    for extent, stride in levels:
        slides = low >= 0 and high < span and stride > 0
        high -= stride * (extent - 1)
        if not slides or stride * extent != span or high >= stride:
            sliding = Sliding(extent, stride, high + 1) if slides else None
            break
        slices, span = slices * extent, stride
    nbytes, spread = min(count, buffer.size) * buffer.dtype.itemsize, 1
    for number, (extent, stride) in enumerate(levels):
        if not stride:
            if nbytes < _TOO_LARGE_TO_KEEP or not any(later for _, later in levels[number:]):
                break
            nbytes *= extent  # It streams by again on each turn.
        spread *= extent
    return Use(slices, spread, nbytes, sliding)
