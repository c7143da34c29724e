"""A loop over time as one op, so that compiling it takes no longer for a longer sequence."""

from collections.abc import Sequence

from singa_like.ir.graph import Graph, Node, Types
from singa_like.ir.types import MAX_ELEMENTS, TensorType
from singa_like.ops.base import Structured
from singa_like.ops.movement import concatenate, reshape, section


class Scan(Structured):
    """Runs `body` once for each step, from the last to the first if `reverse`.

    The operands are the first values of the `carried` states, then `sliced` sequences, then
    constants. The body takes the same, with one step of each sequence, and gives the new states and
    then any outputs. The results are each state's history, which is a step longer as it holds the
    first value too, and then each output's sequence. All are in the order of the sequences.
    """

    arithmetic = False

    def infer(
        self, *operands: TensorType, body: Graph, carried: int, sliced: int, reverse: bool
    ) -> Types:
        steps = operands[carried].shape[0]
        return tuple(
            TensorType((steps + (number < carried), *output.shape), output.dtype)
            for number, output in enumerate(body.outputs)
        )

    def work(self, node: Node) -> int:
        """Only a back end can run it."""
        return MAX_ELEMENTS

    def expand(
        self, *operands: Node, body: Graph, carried: int, sliced: int, reverse: bool
    ) -> Sequence[Node]:
        sequences, constants = operands[carried : carried + sliced], operands[carried + sliced :]
        order = -1 if reverse else 1
        turns = [operands[:carried]]
        for step in range(sequences[0].shape[0])[::order]:
            slices = [reshape(section(x, 0, step, 1), shape=x.shape[1:]) for x in sequences]
            turns.append(body(*turns[-1][:carried], *slices, *constants))
        return [
            _stacked([turn[number] for turn in turns if number < len(turn)][::order])
            for number in range(len(body.outputs))
        ]


scan = Scan("scan")


def before_each_step(history: Node, *, reverse: bool) -> Node:
    return section(history, 0, int(reverse), history.shape[0] - 1)


def after_last_step(history: Node, *, reverse: bool) -> Node:
    """Keeps the axis of the steps."""
    return section(history, 0, 0 if reverse else history.shape[0] - 1, 1)


def _stacked(steps: Sequence[Node]) -> Node:
    return concatenate(*(reshape(step, shape=(1, *step.shape)) for step in steps), axis=0)
