"""Turns a graph into stages. A value with no memory of its own is inlined where it is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from singa_like.compiler.exchanges import End, Start
from singa_like.compiler.layout import requested_orders
from singa_like.compiler.nests import NestBuilder
from singa_like.compiler.passes import formula_of
from singa_like.compiler.stages import Guard, HostCall, Placement, Program, Stage
from singa_like.compiler.storage import Policy, is_formula, stored_nodes
from singa_like.ir.graph import INPUT, PICK, Graph, Node, Op
from singa_like.ir.index import AXIS, VALUE, Index
from singa_like.ir.kernel import Buffer, axes_used
from singa_like.ir.types import Shape, TensorType, axis_order, dense_strides, is_dense
from singa_like.ops.base import Pointwise, View
from singa_like.ops.composite import Joint
from singa_like.ops.exchange import Packing, exchange
from singa_like.ops.indexing import Scatter
from singa_like.ops.movement import (
    WriteSlice,
    concatenate,
    row_major,
    slice_,
    within_whole,
    write_slice,
)
from singa_like.ops.reduction import Reduce

Rule = Callable[["Lowering", Node], Placement]

_STAGES_THAT_SHARE = 6
_MOST_PARTS_IN_A_NEST = 4


class Lowering:
    """Lowers a whole graph on construction.

    `replaced` maps an output's number to that of the input that it takes the place of, whose layout
    it keeps. `rules` lower the ops particular to a back end. The `steady` inputs are the same on
    every run, or on every turn if the graph is the body of a loop.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Placement],
        replaced: Mapping[int, int],
        rules: Mapping[Op, Rule],
        steady: Collection[Node] = (),
        policy: Policy = Policy(),  # noqa: B008
    ) -> None:
        self.stages: list[Stage] = []
        self.graph, self.inputs, self.steady = graph, inputs, set(steady)
        for node in graph.nodes if steady else ():
            if self.steady.issuperset(node.args):
                self.steady.add(node)
        self.placed = dict(zip(graph.inputs, inputs, strict=True))
        self.further: dict[tuple[Node, int], Placement] = {}
        """Where rules have put the results after the first."""
        self._input_buffers = (
            set() if policy.shares_inputs else {placement.buffer for placement in inputs}
        )
        self._rules, self._replaced = rules, replaced
        self._reads = Counter([*graph.outputs, *(a for n in graph.nodes for a in n.args)])
        self._reads_to_come = self._reads.copy()
        self._recent: dict[tuple[Node, Shape | None], tuple[int, Placement | None]] = {}
        kept = {
            graph.outputs[output]: axis_order(inputs[source].strides)
            for output, source in replaced.items()
            if graph.outputs[output].shape == graph.inputs[source].shape
            and is_dense(graph.inputs[source].shape, inputs[source].strides)
        }
        self.orders = requested_orders(graph) | kept
        self._further_orders = {
            (node.args[0], node.attrs["number"]): order
            for node, order in self.orders.items()
            if node.op is PICK
        }
        self._received = set[Buffer]()
        stored = stored_nodes(graph, policy)
        for node in graph.nodes:
            if node in stored:
                self.lower(node)
        for number, check in enumerate(graph.checks):
            self.stages.append(Guard(number, self.placed[check].buffer))
        for node in graph.outputs:
            if (
                self.placed[node].buffer in self._received
            ):  # The caller cannot keep part of a block.
                self.placed[node] = self.compute(node, self.orders.get(node))
        self.outputs = [self.placed[node] for node in graph.outputs]

    def program(self, recorded: Graph) -> Program:
        """`recorded` is the graph before the passes, whose choices depend on its shapes."""
        outputs = Counter(placement.buffer for placement in set(self.outputs))
        pairs = [(self.outputs[new], self.inputs[old]) for new, old in self._replaced.items()]
        # Memory that another output also lies in must keep its contents, and its layout.
        pairs = [(a, b) for a, b in pairs if outputs[a.buffer] == 1 and not outputs[b.buffer]]
        ops = hash(tuple(node.op.name for node in recorded.nodes if not isinstance(node.op, View)))
        return Program(self.stages, self.inputs, self.outputs, pairs, ops)

    def nest(self, extents: Shape) -> NestBuilder:
        return NestBuilder(self, extents)

    @staticmethod
    def allocate(of: TensorType, order: Sequence[int] | None = None) -> Placement:
        return Placement(Buffer(of.size, of.dtype), of.shape, dense_strides(of.shape, order))

    def compute(self, node: Node, order: Shape | None, *, private: bool = False) -> Placement:
        """Write `node`, which is pointwise or has memory already, to a new buffer."""
        if node.size == 0:
            return self.allocate(node.type)
        nest = self.nest(node.shape)
        value = nest.read(node, nest.at)
        order = nest.natural_order() if order is None else order
        result = self.allocate(node.type, order)
        nest.store(result, nest.at, value)
        nest.finish(self.base_of(node).op.name, order, private=private)
        return result

    def staged(self, node: Node, order: Shape | None) -> Placement:
        """`node`, computed for the next stage, unless one shortly before had it computed too."""
        position, placement = self._recent.get((node, order), (0, None))
        if placement is None or len(self.stages) - position > _STAGES_THAT_SHARE:
            placement = self.compute(node, order, private=True)
        self._recent[node, order] = len(self.stages), placement
        return placement

    def base_of(self, node: Node) -> Node:
        """What lies under the views that end in `node`."""
        while node not in self.placed and isinstance(node.op, View) and node.op is not row_major:
            node = node.args[0]
        return node

    def find(self, node: Node, *, stage: bool = False) -> Placement | None:
        """Where `node` lies, if it is a strided view of memory; `stage` may compute its base."""
        nest, base = self.nest(node.shape), self.base_of(node)
        if base not in self.placed and base.op is not row_major:
            if not stage:
                return None
            nest.stage(base)
        position = nest.read(node, nest.at)
        step, used = nest.body.steps[position], axes_used(nest.body.steps)
        assert step.index is not None
        strides, moving = [0] * node.ndim, []
        for atom, weight in step.index.terms:
            if atom.kind == AXIS:
                strides[atom.of] = weight
            elif atom.kind == VALUE and not used[atom.of]:
                moving.append((atom, weight))
            else:
                return None
        offset, body = Index(tuple(moving), step.index.offset), tuple(nest.body.steps[:position])
        return Placement(step.detail, node.shape, tuple(strides), offset, body if moving else ())

    def strided(self, node: Node) -> Placement:
        """`node` as a strided view of memory, computed first if need be."""
        found = self.find(node, stage=True)
        return found or self.staged(node, tuple(range(node.ndim)))

    def lower(self, node: Node) -> None:
        """Add the stages that give `node` memory of its own."""
        first = len(self.stages)
        self.placed[node] = self._lower(node)
        for stage in self.stages[first:] if node.origin is not None else ():
            stage.sources += (node,)
        if node.op is slice_ and node.size < node.args[0].size:
            self._reads_to_come[node.args[0]] -= 1

    def _lower(self, node: Node) -> Placement:
        if node.op in self._rules:
            return self._rules[node.op](self, node)
        if node.op is PICK:
            return self.further[node.args[0], node.attrs["number"]]
        if isinstance(node.op, Pointwise):
            return self._alias(node) or self.compute(node, self.orders.get(node))
        if isinstance(node.op, Joint):
            return self._joint(node, node.op)
        if isinstance(node.op, Reduce):
            return self._reduce(node, node.op)
        if isinstance(node.op, Scatter):
            return self._scatter(node, node.op)
        if node.op is write_slice:
            return self._write_slice(node)
        if node.op is concatenate:
            return self._concatenate(node)
        if node.op is exchange:
            return self._exchange(node)
        operands = [self.placed.get(arg) or self.compute(arg, None) for arg in node.args]
        result = self.allocate(node.type)
        self.stages.append(HostCall(node, operands, result))
        return result

    def _alias(self, node: Node) -> Placement | None:
        """The buffer that `node` is only a rearrangement of, unless that is the caller's."""
        found = self.find(node) if isinstance(node.op, View) else None
        if found is None or found.buffer in self._input_buffers or found.offset != Index():
            return None
        if node in self.orders and not found.has(dense_strides(node.shape, self.orders[node])):
            return None
        whole = found.buffer.size == node.size and is_dense(node.shape, found.strides)
        return found if whole else None

    def _joint(self, node: Node, op: Joint) -> Placement:
        nest = self.nest(node.shape)
        values = nest.read_results(formula_of(op), node.args)
        order = self.orders.get(node) or nest.natural_order()
        results = [
            self.allocate(of, self._further_orders.get((node, number), order))
            for number, of in enumerate(node.types)
        ]
        for result, value in zip(results, values, strict=True):
            nest.store(result, nest.at, value)
        nest.finish(op.name, order)
        return self._first_of(node, results)

    def _first_of(self, node: Node, results: Sequence[Placement]) -> Placement:
        self.further |= {(node, number): result for number, result in enumerate(results)}
        return results[0]

    def _reduce(self, node: Node, op: Reduce) -> Placement:
        nest, reduced = self.nest(node.args[0].shape), node.attrs["axes"]
        value = nest.read(node.args[0], nest.at)
        order = self.orders.get(node) or nest.natural_order()
        result = self.allocate(node.type, order)
        kept = tuple(Index() if number in reduced else i for number, i in enumerate(nest.at))
        nest.store(result, kept, value, op.combine.name)
        nest.finish(op.name, order, reduced)
        return result

    def _scatter(self, node: Node, op: Scatter) -> Placement:
        result, nest = self._to_update(node), self.nest(node.args[-1].shape)
        place, reduced = op.place(nest, node, nest.at)
        nest.store(result, place, nest.read(node.args[-1], nest.at), op.combine)
        nest.finish(op.name, reduced=reduced, scatters=True)
        return result

    def _write_slice(self, node: Node) -> Placement:
        _, part, start = node.args
        result, nest = self._to_update(node), self.nest(part.shape)
        at = within_whole(nest, nest.at, part.shape, node.shape, start, node.attrs)
        nest.store(result, at, nest.read(part, nest.at), "add" if node.attrs["adds"] else None)
        nest.finish(node.op.name, scatters=True)
        return result

    def _to_update(self, node: Node) -> Placement:
        """Memory that holds the first operand: its own, if nothing else is still to read that.

        `stored_nodes` has its slices copied out, and `lower` counts those reads as done.
        """
        base, order = node.args[0], tuple(range(node.ndim))
        is_own = isinstance(base.op, Scatter | WriteSlice) or (
            is_formula(base)
            and base in self.placed
            and self.placed[base].has(dense_strides(base.shape))
        )
        is_free = is_own and self._reads_to_come[base] == 1
        return self.placed[base] if is_free else self.compute(base, order)

    def _concatenate(self, node: Node) -> Placement:
        # Equal parts share their loops, and so whatever they compute in common.
        joint = len(node.args) <= _MOST_PARTS_IN_A_NEST and len({a.type for a in node.args}) == 1
        shared = self.nest(node.args[0].shape) if joint else None
        parts = [(part, shared or self.nest(part.shape)) for part in node.args if part.size]
        values = [nest.read(part, nest.at) for part, nest in parts]
        order = self.orders.get(node) or max(parts, key=lambda p: p[0].size)[1].natural_order()
        result, joined = self.allocate(node.type, order), node.attrs["axis"]
        start = Index()
        for (part, nest), value in zip(parts, values, strict=True):
            nest.store(result._replace(offset=start), nest.at, value)
            start += part.shape[joined] * result.strides[joined]
        for nest in dict.fromkeys(nest for _, nest in parts):
            nest.finish(node.op.name, order)
        return result

    def _exchange(self, node: Node) -> Placement:
        packing = Packing(node.types, node.attrs["orders"])
        parts = [*map(self._to_give_up, node.args, packing.orders)]
        results = [*map(self.allocate, packing.types, packing.orders)]
        start = Start(node.attrs["transfer"], packing, parts)
        self.stages += start, End(start, [result.buffer for result in results])
        self._received.update(self.stages[-1].writes)
        return self._first_of(node, results)

    def _to_give_up(self, node: Node, order: Shape) -> Buffer:
        """A buffer of just `node`, in `order`, that nothing else reads: its own if possible."""
        base = node
        while isinstance(base.op, View) and self._reads[base] == 1:
            base = base.args[0]
        is_private = self._reads[base] == 1 and base.op not in (INPUT, PICK, exchange)
        if is_private and base in self.placed and (found := self.find(node)):
            is_whole = found.buffer.size == node.size and found.offset == Index()
            if is_whole and found.has(dense_strides(node.shape, order)):
                return found.buffer
        return self.compute(node, order).buffer


def input_placement(of: TensorType, strides: Shape) -> Placement:
    """An input's buffer starts at its first element, so reversed axes reach below that."""
    span = 1 + sum(abs(stride) * (n - 1) for n, stride in zip(of.shape, strides, strict=True))
    return Placement(Buffer(span if of.size else 0, of.dtype), of.shape, strides)
