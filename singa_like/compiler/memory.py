"""Memory planning: offsets in one arena from lifetimes, and outputs written over inputs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np

from singa_like.compiler.dag import Dag
from singa_like.compiler.exchanges import End
from singa_like.compiler.stages import Guard, HostCall, NestStage, Placement, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import round_up

ALIGNMENT = 64


def plan_arena(
    steps: Sequence[Collection[Buffer]],
    sizes: Mapping[Buffer, int],
    can_overwrite: Callable[[int, Buffer, Buffer], bool],
    parts: Mapping[Buffer, tuple[Buffer, int]] = {},
) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in `sizes`, and the arena's size, both in bytes.

    A buffer lives from the first step that uses it to the last. One that starts where another ends
    takes over its memory if `can_overwrite(step, old, new)`. Each of `parts` lies within another
    buffer, at an offset.
    """
    wholes = {whole for whole, _ in parts.values()}
    if parts:
        steps = [dict.fromkeys(parts[b][0] if b in parts else b for b in used) for used in steps]
    last = {buffer: step for step, used in enumerate(steps) for buffer in used}
    block_of: dict[Buffer, int] = {}
    blocks: list[list[int]] = []  # Size, first step, last step.
    for step, used in enumerate(steps):
        ending = [buffer for buffer in used if buffer in block_of and last[buffer] == step]
        for new in [buffer for buffer in used if buffer in sizes and buffer not in block_of]:
            fitting = (
                old for old in ending if sizes[old] == sizes[new] and not wholes & {old, new}
            )
            old = next((old for old in fitting if can_overwrite(step, old, new)), None)
            if old is None:
                block_of[new] = len(blocks)
                blocks.append([round_up(sizes[new], ALIGNMENT), step, last[new]])
            else:
                ending.remove(old)
                block_of[new] = block_of[old]
                blocks[block_of[new]][2] = last[new]
    offsets, total = _place(blocks)
    placed = {buffer: offsets[block] for buffer, block in block_of.items()}
    return placed | {part: placed[whole] + at for part, (whole, at) in parts.items()}, total


def _place(blocks: list[list[int]]) -> tuple[list[int], int]:
    """Largest first, each in the lowest gap among the blocks that are alive with it."""
    if len(blocks) <= 1:
        return [0] * len(blocks), sum(size for size, _, _ in blocks)
    size, first, last = np.array(blocks, np.int64).T
    offset = np.full(len(blocks), -1, np.int64)
    for block in np.argsort(-size, kind="stable"):
        (rivals,) = np.nonzero((offset >= 0) & (first <= last[block]) & (last >= first[block]))
        free_from = 0
        for start, length in sorted(
            zip(offset[rivals].tolist(), size[rivals].tolist(), strict=True)
        ):
            if start - free_from >= size[block]:
                break
            free_from = max(free_from, start + length)
        offset[block] = free_from
    return offset.tolist(), int((offset + size).max())


def plan_overwrites(
    stages: Sequence[Stage], dag: Dag, pairs: Iterable[tuple[Placement, Placement]]
) -> dict[Buffer, Buffer]:
    """Of the (output, input) `pairs`, those that may share memory once `dag` has the edges added.

    An input is overwritten only after its last read, and after all that could fail or be
    interrupted, so that a run changes either all of the caller's state or none of it.
    """
    readers, writers = defaultdict(list), defaultdict(list)
    for vertex, stage in enumerate(stages):
        for buffer in stage.reads:
            readers[buffer].append(vertex)
        for buffer in stage.writes:
            writers[buffer].append(vertex)
    fallible = [v for v, stage in enumerate(stages) if isinstance(stage, Guard | HostCall | End)]
    overwritten: dict[Buffer, Buffer] = {}
    taken = set()
    for output, source in pairs:
        new, old = output.buffer, source.buffer
        alike = (new.dtype, output.shape) == (old.dtype, source.shape) and output.has(
            source.strides
        )
        if not alike or len(writers[new]) != 1 or new in overwritten or old in taken:
            continue
        writer = writers[new][0]
        stage = stages[writer]
        if isinstance(stage, NestStage) and stage.can_overwrite(old, new):
            earlier = [vertex for vertex in readers[old] + fallible if vertex != writer]
            if all(dag.require(vertex, writer) for vertex in earlier):
                overwritten[new] = old
                taken.add(old)
    return overwritten
