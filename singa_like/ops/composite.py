"""What follows from an op's decomposition: its expansion, and a gradient if it states none."""

from collections.abc import Callable, Mapping, Sequence

from singa_like.ir.graph import PICK, Attrs, Graph, Node, Op, Types, placeholder
from singa_like.ir.types import FLOAT32, is_half
from singa_like.ops.base import Gradients, Structured
from singa_like.ops.elementwise import to


class Call(Op):
    """A whole graph as one op, such as a backward pass or an optimizer's update."""

    arithmetic = False

    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        self.graph = graph
        self.has_effects = any(node.op.has_effects for node in graph.nodes)

    def result_types(self, operands: Types, attrs: Attrs) -> Types:
        return tuple(output.type for output in self.graph.outputs)

    def expand(self, *operands: Node) -> Sequence[Node]:
        return self.graph(*operands)


class Joint(Call):
    """A graph of pointwise ops whose results have one shape, such as a weight's and its moments'.

    It is compiled whole, as one pass, so a formula that hundreds of parameters repeat is not taken
    apart and fused again for each.
    """


class Results(Node):
    """Stands for the first of `nodes`, and gives the others as its further results."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        first, *self._others = nodes
        super().__init__(first.op, first.args, first.attrs, first.types)

    def result(self, number: int) -> Node:
        return self._others[number - 1] if number else self

    def results(self) -> tuple[Node, ...]:
        return (self, *self._others)


def decompose(node: Node) -> Graph | None:
    """`node` as a graph of simpler ops over placeholders for its operands, if it has one."""
    op = node.op
    if isinstance(op, Call):
        return op.graph
    is_composite = op.defines("expand") and not isinstance(op, Structured)
    return _expansion(node) if is_composite or _takes_halves(node) else None


def expand_all(graph: Graph, rule: Callable[[Node], Graph | None] = decompose) -> Graph:
    """Replace nodes by what `rule` makes of them, until it leaves them all alone."""
    expansions: dict[object, Graph | None] = {}

    def expanded(node: Node) -> Node | Sequence[Node]:
        if node.op is PICK:
            return node
        key = (node.op, *[arg.type for arg in node.args], *node.attrs.items())
        if key not in expansions:
            parts = rule(node)
            expansions[key] = parts and parts.rewrite(expanded)
        parts = expansions[key]
        return parts.with_effects(*node.args) if parts else node

    return graph.rewrite(expanded)


def operand_gradients(node: Node, dy: Node, y: Node) -> Gradients:
    """The gradient of each operand of `node`, whose value is `y`; None where there is none."""
    if _takes_halves(node) and not node.op.is_product:
        found = _widened_gradients(node, dy, y)
    elif node.op.defines("gradient"):
        found = list(node.op.gradient(dy, y, *node.args, **node.attrs))
    else:
        result = node.op.expand(*node.args, **node.attrs)
        found = gradients_through(
            node.args, {result if isinstance(result, Node) else result[0]: dy}
        )
    found += [None] * (len(node.args) - len(found))
    return [dx if x.kind == "f" else None for x, dx in zip(node.args, found, strict=True)]


def _widened_gradients(node: Node, dy: Node, y: Node) -> list[Node | None]:
    """So that a formula of several steps rounds to 16 bits only once."""
    wide = node.op(*map(_widened, node.args), **node.attrs)
    found = operand_gradients(wide, _widened(dy), Results([*map(_widened, y.results())]))
    return [dx and to(dx, x.dtype) for x, dx in zip(node.args, found, strict=True)]


def _widened(x: Node) -> Node:
    return to(x, FLOAT32) if is_half(x.dtype) else x


def gradients_through(inputs: Sequence[Node], seeds: Mapping[Node, Node]) -> list[Node | None]:
    """The gradient of each of `inputs`, given those of some nodes that were made from them."""
    gradients, youngest_input = dict(seeds), max(node.serial for node in inputs)
    for inner in reversed(Graph(inputs, seeds).nodes):
        if inner in gradients and inner.args and inner.serial > youngest_input:
            found = operand_gradients(inner, gradients[inner], inner)
            for arg, dx in zip(inner.args, found, strict=True):
                if dx is not None:
                    gradients[arg] = gradients[arg] + dx if arg in gradients else dx
    # An operand given twice has its whole gradient counted once.
    return [gradients.pop(node, None) for node in inputs]


def with_single_results(graph: Graph) -> Graph:
    """`graph` without ops of several results, so that all of it can be differentiated."""
    return expand_all(graph, lambda node: _expansion(node) if len(node.types) > 1 else None)


def _expansion(node: Node) -> Graph:
    inputs = [placeholder(arg.type) for arg in node.args]
    if not _takes_halves(node):
        results = node.op.expand(*inputs, **node.attrs)
        return Graph(inputs, [results] if isinstance(results, Node) else results)
    wide = node.op(*map(_widened, inputs), **node.attrs)
    return Graph(inputs, map(to, wide.results(), (t.dtype for t in node.types)))


def _takes_halves(node: Node) -> bool:
    return node.op.arithmetic and node.op is not PICK and any(is_half(a.dtype) for a in node.args)
