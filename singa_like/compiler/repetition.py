"""Lowers `scan` to a stage that runs other stages again and again."""

from collections.abc import Callable, Mapping, Sequence

from singa_like.compiler.lowering import Lowering, Rule, input_placement
from singa_like.compiler.stages import Placement, Stage
from singa_like.compiler.steady import hoisted
from singa_like.ir.graph import PICK, Graph, Node, Op
from singa_like.ir.index import Index
from singa_like.ir.kernel import Buffer
from singa_like.ir.types import dense_strides
from singa_like.ops.movement import row_major


class Repetition(Stage):
    """Runs `body` `turns` times.

    On turn `n`, each of the `bound` buffers of the body is step `n` of that operand. Any other
    buffer of the body lasts for one turn.
    """

    can_repeat = False

    def __init__(
        self, body: list[Stage], bindings: Mapping[Buffer, Placement], writes: Sequence[Buffer]
    ) -> None:
        self.body, self.bound, self.operands = body, list(bindings), list(bindings.values())
        self.turns = self.operands[0].shape[0]
        reads = dict.fromkeys(operand.buffer for operand in self.operands)
        super().__init__("scan", list(reads), writes, flops=self.turns * sum(s.flops for s in body))


def lower_scan(
    optimize: Callable[[Graph], Graph], rules: Mapping[Op, Rule], lowering: Lowering, node: Node
) -> Placement:
    body, carried, reverse = (node.attrs[name] for name in ("body", "carried", "reverse"))
    varying, turns = carried + node.attrs["sliced"], node.args[carried].shape[0]
    picks = [n for n in lowering.graph.nodes if n.op is PICK and n.args[0] is node]
    wanted = sorted({*range(carried), *(pick.attrs["number"] for pick in picks)})
    body = optimize(Graph(body.inputs, [row_major(body.outputs[number]) for number in wanted]))

    def by_turn(sequence: Placement, skipped: int = 0) -> Placement:
        """Starting `skipped` steps in, from the end at which the loop starts."""
        stride, first = sequence.strides[0], sequence.shape[0] - 1 - skipped if reverse else skipped
        strides = (-stride if reverse else stride,)
        return Placement(sequence.buffer, (turns,), strides, sequence.offset + first * stride)

    histories = [lowering.allocate(of) for of in node.types[:carried]]
    for history, first in zip(histories, node.args, strict=False):
        nest = lowering.nest(first.shape)
        start = Placement(history.buffer, first.shape, history.strides[1:], by_turn(history).offset)
        nest.store(start, nest.at, nest.read(first, nest.at))
        nest.finish("first state")
    operands = [*histories, *(_in_fixed_place(lowering, arg) for arg in node.args[carried:])]
    slices = [
        input_placement(step.type, whole.strides[1:])
        for step, whole in zip(body.inputs, operands[:varying], strict=False)
    ]
    inner = Lowering(body, [*slices, *operands[varying:]], {}, rules, body.inputs[varying:])
    bindings = {s.buffer: by_turn(whole) for s, whole in zip(slices, operands, strict=False)}

    results: dict[int, Placement] = dict(enumerate(histories))
    stacks: dict[Node, Placement] = {}
    for number, output in zip(wanted, body.outputs, strict=True):
        if output in stacks:
            results[number] = stacks[output]
            continue
        step = inner.placed[output]
        if step.buffer in bindings or not step.has(dense_strides(step.shape)):
            step = inner.compute(output, tuple(range(output.ndim)))
        if number >= carried:
            results[number] = stacks[output] = lowering.allocate(node.types[number])
        bindings[step.buffer] = by_turn(results[number], skipped=number < carried)

    steady = {operand.buffer for operand in operands[varying:]}
    once, repeated = hoisted(inner.stages, steady, bindings)
    for buffer in (buffer for stage in repeated for buffer in stage.reads if buffer in steady):
        bindings[buffer] = Placement(buffer, (turns,), (0,))
    written = dict.fromkeys(result.buffer for result in results.values())
    lowering.stages += [*once, Repetition(repeated, bindings, list(written))]
    lowering.further |= {(node, number): result for number, result in results.items()}
    return results[0]


def _in_fixed_place(lowering: Lowering, node: Node) -> Placement:
    found = lowering.find(node)
    if found is None or found.offset != Index((), found.offset.offset):
        return lowering.compute(node, tuple(range(node.ndim)))
    return found
