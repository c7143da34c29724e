"""Decides which values get memory. Any other is computed inside each kernel that reads it."""

from collections.abc import Collection
from typing import NamedTuple

from singa_like.ir.graph import Graph, Node
from singa_like.ops.along import take_along
from singa_like.ops.base import Pointwise, View
from singa_like.ops.elementwise import Elementwise
from singa_like.ops.indexing import take
from singa_like.ops.movement import broadcast, reshape, row_major, slice_, write_slice

# These bound the size of a kernel, and the depth of the recursion that builds it.
_MOST_PARTS = 160
_MOST_DEPTH = 96
MOST_COST = 512
"""Of a nest. It makes memory's share small, and code generators slow down on longer ones."""


class Policy(NamedTuple):
    """What a back end says about which values get memory."""

    recompute_cost: int = 12
    """Computing a formula of up to this cost again is quicker than keeping its value."""
    needed: Collection[Node] = ()
    """These get memory in any case."""
    shares_inputs: bool = False
    """Whether an output may be a view of an input."""


class _Formula(NamedTuple):
    """What computing a node in place takes."""

    parts: dict[Node, tuple[int, int]]
    """Cost and count of each op. A view stands for all below it, since it is read anew."""
    sources: frozenset[Node]
    depth: int

    @property
    def cost(self) -> int:
        return sum(cost for cost, _ in self.parts.values())

    @property
    def length(self) -> int:
        return sum(count for _, count in self.parts.values())


def stored_nodes(graph: Graph, policy: Policy) -> set[Node]:
    stored = {node for node in graph.nodes if not isinstance(node.op, Pointwise)}
    stored.update(graph.inputs, graph.outputs, graph.checks, policy.needed)
    # A slice of what is about to be written in place must be copied out first.
    written = {n.args[0] for n in graph.nodes if n.op is write_slice and is_formula(n.args[0])}
    stored.update(
        n
        for n in graph.nodes
        if n.op is slice_ and (n.args[0].op is write_slice or n.args[0] in written)
    )
    users: dict[Node, list[Node]] = {node: [] for node in (*graph.inputs, *graph.nodes)}
    for node in graph.nodes:
        for arg in node.args:
            users[arg].append(node)
    shared, repeated = _sharing(graph, stored, users)
    lasting = {*graph.inputs, *graph.outputs}

    formulas: dict[Node, _Formula] = {}
    for node in (*graph.inputs, *graph.nodes):
        if node not in stored:
            formula = formulas[node] = _formula(node, [formulas[arg] for arg in node.args])
            too_long = formula.length > _MOST_PARTS or formula.depth > _MOST_DEPTH
            too_long = too_long or formula.cost > MOST_COST
            if too_long or not (
                isinstance(node.op, View)
                or _stays_inline(
                    node, formula, node in shared, node in repeated, users, lasting, policy
                )
            ):
                stored.add(node)
        if node in stored:
            formulas[node] = _Formula({}, frozenset([node]), 0)
    return stored


def is_formula(node: Node) -> bool:
    """If such a node has memory, then that is its own."""
    return isinstance(node.op, Pointwise) and not isinstance(node.op, View)


def _sharing(
    graph: Graph, stored: set[Node], users: dict[Node, list[Node]]
) -> tuple[set[Node], set[Node]]:
    """The nodes that several kernels or views read, and those that a broadcast reads many times."""
    shared, repeated = set[Node](), set[Node]()
    owner: dict[Node, Node] = {}
    for node in reversed(graph.nodes):
        views = [user for user in users[node] if isinstance(user.op, View) and user not in stored]
        readers = {owner[user] for user in users[node]}
        if len(readers) > 1 or shared.intersection(views):
            shared.add(node)
        spread = repeated.intersection(views) or any(_repeats(user, node) for user in users[node])
        if spread and node.op is not row_major:
            repeated.add(node)
        alone = node in stored or node in shared or not isinstance(node.op, Elementwise)
        owner[node] = node if alone else readers.pop()
    return shared, repeated


def _repeats(user: Node, operand: Node) -> bool:
    spreads = isinstance(user.op, Elementwise) or user.op in (broadcast, take, take_along)
    return spreads and user.size >= 2 * operand.size


def _formula(node: Node, operands: list[_Formula]) -> _Formula:
    parts = {node: (node.op.cost, 1)} if node.args else {}
    for operand in operands:
        parts.update(operand.parts)
    sources = frozenset[Node]().union(*(operand.sources for operand in operands))
    formula = _Formula(parts, sources, 1 + max((operand.depth for operand in operands), default=0))
    if isinstance(node.op, Elementwise) or not node.args:
        return formula
    # Each of a reshape's axes may hold a copy of the index above it, divided differently.
    divides = node.op is reshape and _long_axes(node) != _long_axes(node.args[0])
    return formula._replace(parts={node: (formula.cost, formula.length * (2 if divides else 1))})


def _long_axes(node: Node) -> list[int]:
    return [extent for extent in node.shape if extent > 1]


def _stays_inline(
    node: Node,
    formula: _Formula,
    shared: bool,
    repeated: bool,
    users: dict[Node, list[Node]],
    lasting: set[Node],
    policy: Policy,
) -> bool:
    cheap = formula.cost <= policy.recompute_cost
    if node.size == 1:  # Hoisted out of every loop.
        return formula.length <= policy.recompute_cost or not shared
    if not formula.sources:
        return cheap or not (shared or repeated)
    if repeated:
        return False
    if not shared:
        return True
    # Recomputing pays if it reads no more than the value itself, from memory that is kept anyway;
    # or if it reads much less, as widening a 16-bit value does.
    large = [source for source in formula.sources if 4 * source.size > node.size]
    read = sum(min(source.size, node.size) * source.dtype.itemsize for source in large)
    kept = all(source in lasting or _is_read_elsewhere(source, node, users) for source in large)
    own = node.size * node.dtype.itemsize
    return cheap and (2 * read <= own or (kept and read <= own))


def _is_read_elsewhere(source: Node, end: Node, users: dict[Node, list[Node]]) -> bool:
    """Whether `source` has a use that does not lead through `end`."""
    unvisited, seen = [source], {end}
    while unvisited:
        for user in users[unvisited.pop()]:
            if user not in seen:
                if not isinstance(user.op, Pointwise) or user.serial > end.serial:
                    return True
                seen.add(user)
                unvisited.append(user)
    return False
