"""An exchange as two stages, between which other work goes on while its data travels."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from singa_like.compiler.dag import Dag
from singa_like.compiler.stages import Guard, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import INT64
from singa_like.ops.exchange import Packing, Transfer

# Stages that all write one of these keep their order. Starts and ends each have their own.
_START_TURN, _END_TURN = Buffer(1, INT64), Buffer(1, INT64)


class Start(Stage):
    """What it reads must lie within its `block`, so that no copy is needed to send it."""

    can_repeat = False

    def __init__(self, transfer: Transfer, packing: Packing, parts: Sequence[Buffer]) -> None:
        self.transfer, self.bounds = transfer, packing.bounds
        self.block = Buffer(self.bounds[-1], parts[0].dtype)
        super().__init__("send", parts, [self.block, _START_TURN])


class End(Stage):
    """Waits for the earliest transfer. Its `results` then lie where the operands did."""

    can_repeat = False

    def __init__(self, start: Start, results: Sequence[Buffer]) -> None:
        super().__init__("receive", [start.block], [*results, _END_TURN])
        self.bounds = start.bounds


def parts_of_blocks(steps: Iterable[object]) -> dict[Buffer, tuple[Buffer, int]]:
    """Each buffer that is sent or received, with its block and its offset there in bytes."""
    found = {}
    for step in steps:
        if isinstance(step, Start | End):
            is_start = isinstance(step, Start)
            (block, *_), parts = (
                (step.writes, step.reads) if is_start else (step.reads, step.writes)
            )
            for part, start in zip(parts, step.bounds[:-1], strict=False):
                found[part] = block, start * block.dtype.itemsize
    return found


def hurried(stages: Sequence[Stage], dag: Dag) -> set[int]:
    """What should run as soon as it may: the starts, and whatever fills their blocks.

    Where it can be helped, nothing is sent before the checks have passed.
    """
    starts = [v for v in dag.after if isinstance(stages[v], Start)]
    urgent = {
        *starts,
        *(v for s in starts for v in dag.before[s] if not isinstance(stages[v], End)),
    }
    for guard in [v for v in dag.after if isinstance(stages[v], Guard)]:
        for start in starts:
            dag.require(guard, start)
    return urgent
