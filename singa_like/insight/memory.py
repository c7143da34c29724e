"""The memory in use over a step, worked out from when each value is made and last read.

Weights, optimizer state and inputs are left out, as both modes have them throughout.
"""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from singa_like.insight.timing import Timed
from singa_like.ir.graph import INPUT, PICK, Graph, Node
from singa_like.ir.kernel import Buffer
from singa_like.ops.base import View
from singa_like.ops.composite import Call

_Result: TypeAlias = tuple[Node, int]


def eager_bytes(
    graphs: Sequence[tuple[Graph, Mapping[int, int]]], sources: Mapping[Node, Node]
) -> list[tuple[Node, int]]:
    """At each op of these graphs, each of which comes with the outputs that replace inputs."""
    homes: dict[_Result, _Result] = {}

    def home(node: Node) -> _Result:
        node = sources.get(node, node)
        result = (node.args[0], node.attrs["number"]) if node.op is PICK else (node, 0)
        return homes.get(result, result)

    nodes = [node for graph, _ in graphs for node in graph.nodes if node.op is not PICK]
    sizes: dict[Hashable, int] = {}
    steps: list[list[Hashable]] = []
    for node in nodes:
        for number, of in enumerate(node.types):
            if (base := _viewed(node, number)) is None:
                sizes[node, number] = of.size * of.dtype.itemsize
            else:
                homes[node, number] = home(base)
        steps.append([*map(home, node.args), *((node, n) for n in range(len(node.types)))])
    for graph, replaced in graphs:
        sizes |= {home(graph.outputs[number]): 0 for number in replaced}
    if steps:
        steps[-1] += map(home, graphs[-1][0].outputs)
    return list(zip(nodes, _in_use(steps, sizes), strict=True))


def _viewed(node: Node, number: int) -> Node | None:
    """The operand whose memory this result lies in, if it has none of its own."""
    if not isinstance(node.op, Call):
        return node.args[0] if isinstance(node.op, View) else None
    inner = node.op.graph.outputs[number]
    while isinstance(inner.op, View):
        inner = inner.args[0]
    return node.args[node.op.graph.inputs.index(inner)] if inner.op is INPUT else None


def graph_bytes(flushes: Sequence[tuple[Graph, Timed]], sources: Mapping[Node, Node]) -> list[int]:
    """At each kernel of these plans."""
    arenas: list[int] = []
    steps: list[list[Hashable]] = []
    results: dict[Node, Buffer] = {}
    sizes: dict[Hashable, int] = {}
    for graph, (program, plan, outline, *_) in flushes:
        used = [{b for s in stages for b in (*s.reads, *s.writes)} for stages in outline]
        # What one kernel has to itself stays in scratch memory or registers.
        users, external = Counter(itertools.chain(*used)), program.external
        passed = {b: b.nbytes for b, count in users.items() if count > 1 and b not in external}
        # The planner may also write a kernel's result over its operand.
        arenas += [min(nbytes, plan.arena_bytes) for nbytes in _in_use(used, passed)]
        inputs = dict(zip((p.buffer for p in program.inputs), graph.inputs, strict=True))
        carried = {b: results[sources[node]] for b, node in inputs.items() if node in sources}
        results |= {node: p.buffer for node, p in zip(graph.outputs, program.outputs, strict=True)}
        kept = external - inputs.keys() - {new.buffer for new, _ in program.replacements}
        sizes |= {buffer: buffer.nbytes for buffer in kept}
        steps += [[carried.get(b, b) for b in buffers] for buffers in used]
        if used:
            steps[-1] += kept
    return [sum(pair) for pair in zip(arenas, _in_use(steps, sizes), strict=True)]


def _in_use(steps: Sequence[Iterable[Hashable]], sizes: Mapping[Any, int]) -> list[int]:
    """Each of `sizes` is in use from the first step that has it to the last."""
    lives: dict[Hashable, tuple[int, int]] = {}
    for number, used in enumerate(steps):
        lives |= {key: (lives.get(key, (number,))[0], number) for key in used if key in sizes}
    changes = [0] * (len(steps) + 1)
    for key, (first, last) in lives.items():
        changes[first] += sizes[key]
        changes[last + 1] -= sizes[key]
    return list(itertools.accumulate(changes[:-1]))
