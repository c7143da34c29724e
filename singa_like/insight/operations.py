"""Marks the nodes of a step's graphs with the operations that a reader would call them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from singa_like.device.recording import Flush, Pending
from singa_like.device.sites import Site, here
from singa_like.device.watching import op_by_op
from singa_like.ir.graph import PICK, Graph, Node
from singa_like.ir.types import TensorType
from singa_like.ops.composite import Call
from singa_like.ops.elementwise import add


@dataclass(eq=False)
class Operation:
    """A recorded op, a gradient, or the update of one parameter."""

    name: str
    type: TensorType
    site: Site
    operands: dict["Operation", None] = field(default_factory=dict)


class Marker:
    def __init__(self) -> None:
        self.operations: dict[Operation, None] = {}
        self.sources: dict[Node, Node] = {}
        """For an input of a later graph, the output of an earlier one that it is."""
        self._results: list[tuple[Pending, Node]] = []
        self._first_uses: dict[int, tuple[object, Site]] = {}
        """By the id of an input, which is kept so that no other gets its id."""

    def mark(self, flush: Flush) -> tuple[Graph, Graph]:
        """The graph as eager mode would run it, and the same with each update taken apart."""
        graph = op_by_op(flush.graph)
        arrays = dict(zip(graph.inputs, flush.arrays, strict=True))
        made = {id(pending.array): node for pending, node in self._results}
        self.sources |= {node: made[id(x)] for node, x in arrays.items() if id(x) in made}
        self._results += zip(flush.results, graph.outputs, strict=True)
        for node in graph.nodes:
            node.origin = None if node.op is PICK else self._operation(node)
            for array in [arrays[arg] for arg in node.args if arg in arrays]:
                self._first_uses.setdefault(id(array), (array, node.origin.site))
        uses = {node: self._first_uses.get(id(x), (x, None))[1] for node, x in arrays.items()}
        opened = graph.rewrite(lambda n: _by_parameter(n, uses) if _is_update(n) else n)
        for node in opened.nodes:
            if node.op is not PICK:
                self.operations[node.origin] = None
                makers = filter(None, map(self._maker, node.args))
                node.origin.operands |= {x: None for x in makers if x is not node.origin}
        return graph, opened

    def _operation(self, node: Node) -> Operation:
        site = node.origin or here()
        if node.op is add and site.phase == "backward":
            # The sum of a value's gradients belongs with the last of them.
            site = (self._maker(node.args[1]) or Operation("", node.type, site)).site
        return Operation(node.op.name, node.type, site)

    def _maker(self, node: Node) -> Operation | None:
        node = self.sources.get(node, node)
        maker: Operation | None = (node.args[0] if node.op is PICK else node).origin
        return maker


def _is_update(node: Node) -> bool:
    return isinstance(node.op, Call) and node.op.name == "update"


def _by_parameter(update: Node, uses: dict[Node, Site | None]) -> Sequence[Node]:
    """Its nodes, with the site that first used the one parameter that each serves.

    What serves several, such as the norm of all the gradients, stays the optimizer's.
    """
    results, owner = update.op.expand(*update.args), update.origin
    assert not isinstance(results, Node)
    # The last operands are each parameter followed by its slots, and the results their new values.
    for target, result in zip(update.args[-len(results) :], results, strict=True):
        if (site := uses.get(target)) and site.phase == "forward":
            owner = Operation("update", target.type, site._replace(phase="update"))
        unvisited = [result]
        while unvisited:
            node = unvisited.pop()
            if node.serial > update.serial and node.origin not in (owner, update.origin):
                node.origin = update.origin if node.origin else owner
                unvisited += node.args
    return results
