"""Into how many parts several stages can be cut, with no part needing another's data."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.schedule import Scheduled, Use
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import ceil_div


class Mapped(NamedTuple):
    """How a stage's own range follows from a range `[begin, end)` of its kernel's units.

        own begin = begin * scale + begin // period * skip
        own end = end * scale + (end - 1) // period * skip + halo

    A stage that prepares padded images for sliding windows has a period of one image, skips its
    margins, and computes the halo that neighbouring blocks share once for each of them.
    """

    scale: int
    skip: int = 0
    halo: int = 0

    def most_units(self, block: int, task: int, period: int) -> int:
        crossings = ceil_div(block - 1, period) if period % block or task % block else 0
        return block * self.scale + crossings * max(self.skip, 0) + self.halo


class Partition(NamedTuple):
    units: int
    period: int
    ranges: Mapping[Scheduled, Mapped]


def partition(
    members: Sequence[Scheduled], user_counts: Counter[Buffer], overwrites: Mapping[Buffer, Buffer]
) -> Partition | None:
    """None if a member needs a result that is complete only when the kernel has ended."""
    users: dict[Buffer, list[Use]] = defaultdict(list)
    for member in members:
        for buffer, use in member.uses.items():
            users[overwrites.get(buffer, buffer)].append(use)
    if any(len(users[out]) > 1 for member in members for out, _ in member.partials.values()):
        return None
    writers = Counter(overwrites.get(b, b) for member in members for b in member.stage.writes)
    contested = {buffer for buffer in writers if len(users[buffer]) > 1}

    windows: dict[Scheduled, Use] = {}
    for member in members:
        output, *others = member.stage.writes
        if writers[output] == 1 and not others and contested.isdisjoint(member.stage.reads):
            own, *readers = users[output]
            whole = len(readers) + 1 == user_counts[output] and own.slices == member.units
            if whole and readers and _slide_alike(readers, output.size // member.units):
                windows[member] = readers[0]

    def common_units() -> int:
        prepared = {member.stage.writes[0] for member in windows}
        return math.gcd(
            *(member.units for member in members if member not in windows),
            *(use.slices for buffer in contested - prepared for use in users[buffer]),
            *(use.slices * use.sliding.windows for use in windows.values() if use.sliding),
        )

    units, images = common_units(), {use.slices for use in windows.values()}
    if len(images) != 1 or units % min(images) or units in images:
        windows = {}
        units, images = common_units(), {1}
    period = units // images.pop()
    ranges = {member: Mapped(member.units // units) for member in members}
    for member, use in windows.items():
        assert use.sliding
        pitch = member.stage.writes[0].size // member.units
        count, step, span = use.sliding.windows, use.sliding.stride // pitch, use.sliding.span
        skip = member.units // use.slices - count * step
        ranges[member] = Mapped(count // period * step, skip, ceil_div(span, pitch) - step)
    return Partition(units, period, ranges)


def _slide_alike(uses: Sequence[Use], pitch: int) -> bool:
    first = uses[0]
    alike = all((use.slices, use.sliding) == (first.slices, first.sliding) for use in uses)
    return alike and first.sliding is not None and first.sliding.stride % pitch == 0
