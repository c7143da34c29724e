"""Takes out of a program the work on inputs that never change, such as packing its weights."""

import functools
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

from singa_like.compiler.stages import NestStage, Placement, Program, Stage
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import DType


def hoisted(
    stages: Sequence[Stage], steady: set[Buffer], kept: Iterable[Buffer]
) -> tuple[list[Stage], list[Stage]]:
    """The stages that need run only once, whose results are added to `steady`; and the others.

    What writes a `kept` buffer stays among the others.
    """
    writers = Counter([*kept, *(buffer for stage in stages for buffer in stage.writes)])
    once, repeated = [], []
    for stage in stages:
        is_sole_writer = stage.writes and all(writers[buffer] == 1 for buffer in stage.writes)
        if is_sole_writer and steady.issuperset(stage.reads):
            steady.update(stage.writes)
            once.append(stage)
        else:
            repeated.append(stage)
    return once, repeated


class Split:
    """`repeated` is `program` without its work on steady inputs, whose results it takes instead.

    `steady` gives each such input's buffer an identity. Those in `identities` follow from them, so
    that programs for different shapes can tell which results they have in common.
    """

    def __init__(self, program: Program, steady: Mapping[Buffer, Hashable]) -> None:
        outputs = [placement.buffer for placement in program.outputs]
        self._once, stages = hoisted(program.stages, set(steady), outputs)
        self._program, self.identities = program, dict(steady)
        for stage in self._once:
            self._identify(stage)
        read = dict.fromkeys([*(buffer for stage in stages for buffer in stage.reads), *outputs])
        given = [
            placement
            for placement in program.inputs
            if placement.buffer in read or placement.buffer not in steady
        ]
        self._steady = [placement for placement in program.inputs if placement.buffer in steady]
        self.prepared = [b for stage in self._once for b in stage.writes if b in read]
        self.repeated = program._replace(stages=stages, inputs=[*given, *map(_flat, self.prepared)])

    def preparing(self, wanted: Collection[Buffer]) -> Program:
        """From the steady inputs to these of the `prepared` buffers."""
        needed, stages = set(wanted), []
        for stage in reversed(self._once):
            if not needed.isdisjoint(stage.writes):
                needed.update(stage.reads)
                stages.append(stage)
        outputs, ops = [*map(_flat, wanted)], hash((self._program.ops, "preparing"))
        return Program(stages[::-1], self._steady, outputs, (), ops)

    def _identify(self, stage: Stage) -> None:
        work: Hashable = stage
        if isinstance(stage, NestStage):
            buffers = enumerate((*stage.reads, *stage.writes))
            work = stage.nest.renamed({b: stand_in(n, b.size, b.dtype) for n, b in buffers})
        operands = tuple(self.identities[buffer] for buffer in stage.reads)
        for number, buffer in enumerate(stage.writes):
            self.identities[buffer] = (work, number, operands)


@functools.lru_cache(maxsize=4096)
def stand_in(number: int, size: int, dtype: DType) -> Buffer:
    """With these for its buffers, a nest equals any other that does the same."""
    return Buffer(size, dtype)


def _flat(buffer: Buffer) -> Placement:
    return Placement(buffer, (buffer.size,), (1,))
