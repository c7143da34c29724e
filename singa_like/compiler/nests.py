"""Builds one loop nest, with the values that have no memory inlined where they are read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from singa_like.compiler.layout import natural_order
from singa_like.compiler.stages import NestStage, Placement
from singa_like.ir.graph import Graph, Node
from singa_like.ir.index import VALUE, Index, axes, axis, flatten
from singa_like.ir.kernel import Body, Nest, Store
from singa_like.ir.types import Shape, dense_strides
from singa_like.ops.base import Coordinates, Pointwise
from singa_like.ops.movement import broadcast_source, constant, row_major
from singa_like.ops.window import unfold

if TYPE_CHECKING:
    from singa_like.compiler.lowering import Lowering


class NestBuilder:
    """Collects the body and stores of one nest. It is the `Reader` that pointwise ops see."""

    def __init__(self, lowering: Lowering, extents: Shape) -> None:
        self.body = Body()
        self.extents = extents
        self.at = axes(extents)
        self._stores: list[Store] = []
        self._lowering = lowering
        self._staged: dict[Node, Placement] = {}
        self._values: dict[tuple[Node, Coordinates, int | None], int] = {}
        self._sources: dict[Node, None] = {}

    def read(self, node: Node, at: Coordinates, guard: int | None = None) -> int:
        if guard is not None and not any(map(Index.is_promised, at)):
            guard = None  # Such as a channel's bias, under the padding of an image.
        key = (node, at, guard)
        if key not in self._values:
            placement = self._staged.get(node) or self._lowering.placed.get(node)
            if placement is None:
                self._stage_operand_of(node)
                assert isinstance(node.op, Pointwise)
                self._values[key] = node.op.element(self, node, at, guard)
                if node.origin is not None:
                    self._sources[node] = None
            else:
                self._values[key] = self.load(placement, at, guard)
        return self._values[key]

    def read_or(self, node: Node, at: Coordinates, guard: int | None, fill: float) -> int:
        if node.size == 0:
            return self.body.constant(fill, node.dtype)
        inside = self.body.inside(at, node.shape)
        if inside is None:
            return self.read(node, at, guard)
        clamped = tuple(map(Index.within, at, node.shape))
        value = self.read(node, clamped, self.body.both(guard, inside))
        step = self.body.steps[value]
        if fill == 0 and step.op == "load" and step.args == (inside,):
            return value
        return self.body.apply("where", inside, value, self.body.constant(fill, node.dtype))

    def read_results(self, formula: Graph, operands: Sequence[Node]) -> list[int]:
        """The present element of each output of `formula`, with `operands` for its inputs."""
        for name, operand in zip(formula.inputs, operands, strict=True):
            at = broadcast_source(self.at, operand.shape)
            self._values[name, at, None] = self.read(operand, at)
        return [self.read(output, self.at) for output in formula.outputs]

    def offset(self, node: Node, high: int) -> Index:
        if node.op is constant:
            return Index((), int(node.attrs["value"]))
        return Index.of(VALUE, self.read(node, ()), high) if high else Index()

    def load(self, source: Placement, at: Coordinates, guard: int | None = None) -> int:
        return self.body.load(source.buffer, flatten(at, source.strides) + source.offset, guard)

    def store(
        self,
        target: Placement,
        at: Coordinates,
        value: int,
        combine: str | None = None,
        guard: int | None = None,
    ) -> None:
        index = flatten(at, target.strides) + target.offset
        self._stores.append(Store(target.buffer, index, value, combine, guard))

    def store_inside(self, target: Placement, at: Coordinates, value: int) -> None:
        """Store nothing where `at` is out of range."""
        guard = self.body.inside(at, target.shape)
        self.store(target, tuple(map(Index.within, at, target.shape)), value, guard=guard)

    def natural_order(self) -> Shape:
        return natural_order(self.extents, self.body.steps)

    def finish(
        self,
        name: str,
        order: Sequence[int] | None = None,
        reduced: Iterable[int] = (),
        *,
        scatters: bool = False,
        private: bool = False,
    ) -> None:
        """Add the nest to the program, with its loops in `order`."""
        order = [a for a in (order or range(len(self.extents))) if self.extents[a] > 1]
        extents = tuple(self.extents[old] for old in order)
        new = {old: axis(number, extents[number]) for number, old in enumerate(order)}
        nest = Nest(self.extents, tuple(self.body.steps), tuple(self._stores), scatters=scatters)
        nest = nest.reindexed(
            extents,
            [new.get(old, Index()) for old in range(len(self.extents))],
            [order.index(old) for old in reduced if old in new],
        )
        self._lowering.stages.append(NestStage(name, nest, (*self._sources,), private=private))

    def stage(self, node: Node, order: Shape | None = None) -> None:
        """Compute `node` beforehand, though it has no memory for the rest of the graph."""
        if node not in self._staged:
            self._staged[node] = self._lowering.staged(node, order)

    def _stage_operand_of(self, node: Node) -> None:
        if node.op is row_major:
            found = self._lowering.find(node.args[0])
            if found is None or not found.has(dense_strides(node.shape)):
                self.stage(node.args[0], tuple(range(node.ndim)))
        elif node.op is unfold and node.size > node.args[0].size:
            # Overlapping windows would compute each element several times.
            base = self._lowering.base_of(node.args[0])
            if base not in self._lowering.placed and base.op is not row_major:
                self.stage(base)
