"""An op with its attributes and operand types: all that is worked out once and then looked up."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from singa_like.device.scope import current
from singa_like.device.sites import Site, here
from singa_like.ir.graph import Attrs, Graph, Node, Op, Types, placeholder
from singa_like.ops.composite import Call, Results, operand_gradients, with_single_results

# In signatures of one op; one that holds a whole graph counts for more.
_MOST_WEIGHT = 1 << 14


@dataclass
class Pullback:
    """Computes the gradients of the operands numbered `targets`, from `dy` and the saved values."""

    call: Signature
    saved: Callable[[list[Any]], Sequence[Any]]
    """Picks them from the operands followed by the results."""
    targets: tuple[int, ...]
    origin: Signature

    @functools.cached_property
    def differentiable(self) -> Graph:
        """The same, from `dy`, the operands and the first result, in differentiable ops."""
        operands = [placeholder(operand) for operand in self.origin.operands]
        dy, y = placeholder(self.origin.types[0]), placeholder(self.origin.types[0])
        _, *further = self.origin.node(operands).results()
        assert isinstance(self.call.op, Call)
        gradients = self.call.op.graph(dy, *self.saved([*operands, y, *further]))
        return with_single_results(Graph([dy, *operands, y], gradients))

    @functools.cached_property
    def differentiable_parts(self) -> list[Call]:
        """Each of its results as one op, on `dy` and those other inputs that it reads."""
        dy, *others = self.differentiable.inputs
        parts = []
        for output in self.differentiable.outputs:
            live = Graph((), [output]).live
            parts.append(
                Call(self.call.op.name, Graph([dy, *filter(live.__contains__, others)], [output]))
            )
        return parts


class Signature:
    __slots__ = ("attrs", "op", "operands", "pullbacks", "runners", "types")
    site: Site | None = None

    def __init__(self, op: Op, operands: Types, attrs: Attrs) -> None:
        self.op, self.operands, self.attrs = op, operands, attrs
        self.types = op.result_types(operands, attrs)
        self.runners: dict[object, Callable[..., Sequence[Any]]] = {}
        self.pullbacks: dict[int, Pullback | None] = {}

    @staticmethod
    def of_graph(name: str, graph: Graph) -> Signature:
        return Signature(Call(name, graph), tuple(node.type for node in graph.inputs), {})

    def node(self, args: Sequence[Node]) -> Node:
        return Node(self.op, tuple(args), self.attrs, self.types)

    def graph(self) -> Graph:
        inputs = [placeholder(operand) for operand in self.operands]
        node = self.node(inputs)
        return Graph(inputs, node.results(), effects=[node] * self.op.has_effects)

    def pullback(self, wanted: int) -> Pullback | None:
        """For the operands whose bits are set in `wanted`; None if no gradient reaches any."""
        if wanted not in self.pullbacks:
            differentiable = wanted and self.types[0].kind == "f"
            self.pullbacks[wanted] = self._trace(wanted) if differentiable else None
        return self.pullbacks[wanted]

    def _trace(self, wanted: int) -> Pullback | None:
        operands = [placeholder(operand) for operand in self.operands]
        dy, y = placeholder(self.types[0]), Results([*map(placeholder, self.types)])
        found = operand_gradients(self.node(operands), dy, y)
        gradients = {n: dx for n, dx in enumerate(found) if wanted >> n & 1 and dx is not None}
        if not gradients:
            return None
        live = Graph((), [*gradients.values(), *operands * self.op.saves_operands]).live
        saved = {n: node for n, node in enumerate((*operands, *y.results())) if node in live}
        graph = Graph([dy, *saved.values()], gradients.values())
        call = Signature.of_graph(f"{self.op.name} gradient", graph)
        return Pullback(call, picker(list(saved)), tuple(gradients), self)


class _Located(Signature):
    """As called from one site, which its nodes and its gradients carry along."""

    def __init__(self, plain: Signature, site: Site) -> None:
        self.op, self.operands, self.attrs = plain.op, plain.operands, plain.attrs
        self.types, self.runners, self.pullbacks = plain.types, plain.runners, {}
        self._plain, self.site = plain, site

    def node(self, args: Sequence[Node]) -> Node:
        return Node(self.op, tuple(args), self.attrs, self.types, self.site)

    def _trace(self, wanted: int) -> Pullback | None:
        assert self.site
        site, plain = self.site._replace(phase="backward"), self._plain.pullback(wanted)
        return plain and replace(plain, call=_Located(plain.call, site), origin=self)


def picker(positions: Sequence[int]) -> Callable[[list[Any]], Sequence[Any]]:
    """A quick function from a list to its items at `positions`."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


known: dict[tuple[Any, ...], Signature] = {}
"""By any key that starts with what makes the signature."""
_table = known
_weight = 0


def remember(key: tuple[Any, ...], signature: Signature) -> Signature:
    """Gives the one to use. In a thread that is being watched, that knows the caller's site."""
    plain = _table.get(key) or _add(key, signature)
    if not current.scope.watchers:
        return plain
    site = here()
    return _table.get((plain, site)) or _add((plain, site), _Located(plain, site))


def set_aside(is_aside: bool) -> None:
    """While the signatures are aside, `known` has none, so each op comes by `remember`."""
    global _table
    if is_aside == (_table is known):
        old, _table = _table, {} if is_aside else known
        _table.update(old)
        old.clear()


def _add(key: tuple[Any, ...], signature: Signature) -> Signature:
    global _weight  # noqa: PLW0603
    if _weight > _MOST_WEIGHT:
        _table.clear()
        _weight = 0
    _weight += 1 + (len(signature.op.graph.nodes) // 8 if isinstance(signature.op, Call) else 0)
    _table[key] = signature
    return signature
