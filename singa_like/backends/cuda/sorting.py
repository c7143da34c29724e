"""A stable merge sort of int64 keys, along the lines of a row-major buffer."""

from collections.abc import Iterator

from singa_like.backends.cuda.source import Code, Writer, size
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement, Stage
from singa_like.ir.graph import Node
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import INT64, ceil_div, dense_strides
from singa_like.ops.sorting import least

_THREADS = 256
# The first pass compares each key with all those near it, and the others search in sorted runs.
_FIRST_FAN, _FAN = 32, 4


class MergePass(Stage):
    """Reads keys and, after the first pass, where they came from. Writes the same, moved."""

    def __init__(self, reads: list[Buffer], writes: list[Buffer], length: int, width: int) -> None:
        super().__init__("sort", reads, writes)
        self.length, self.width = length, width

    def code(self) -> Code:
        write, total, length = Writer(), self.reads[0].size, size(self.length)
        (keys, *origins), (new_keys, *new_origins) = (
            [*map(write.pointer, buffers)] for buffers in (self.reads, self.writes)
        )
        runs = f"{size(self.width)}, {_FIRST_FAN if self.width == 1 else _FAN}"
        write(
            f"const Index element = block * {_THREADS} + threadIdx.x;",
            f"if (element >= {size(total)}) return;",
            f"const Index at = modulo<Index>(element, {length}), line = element - at;",
            f"const Index place = line + merged_place({keys} + line, {length}, at, {runs});",
            f"{new_keys}[place] = {keys}[element];",
        )
        for new in new_origins:
            write(f"{new}[place] = {f'{origins[0]}[element]' if origins else 'at'};")
        return write.code(_THREADS, (ceil_div(total, _THREADS), 1))


def merge_passes(keys: Buffer, length: int, *, with_origins: bool) -> Iterator[MergePass]:
    """The last one's results are the sorted keys and, if wanted, where in its line each was."""
    reads, width = [keys], 1
    while width < max(length, 2):
        writes = [Buffer(keys.size, INT64) for _ in range(1 + with_origins)]
        yield MergePass(reads, writes, length, width)
        reads, width = writes, width * (_FIRST_FAN if width == 1 else _FAN)


def lower_sort(lowering: Lowering, node: Node) -> Placement:
    """For a `count` that is the whole length."""
    (keys,), strides = node.args, dense_strides(node.shape)
    source = lowering.compute(keys, tuple(range(keys.ndim)))
    lowering.stages += merge_passes(
        source.buffer, keys.shape[-1], with_origins=node.op is not least
    )
    return Placement(lowering.stages[-1].writes[-1], node.shape, strides)
