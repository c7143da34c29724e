"""What follows from an op's decomposition: its expansion, and a gradient if it states none."""

from collections.abc import Callable, Sequence

from singa_like.ir.graph import PICK, Attrs, Graph, Node, Op, Types, placeholder
from singa_like.ir.types import FLOAT16, FLOAT32
from singa_like.ops.base import Gradients
from singa_like.ops.elementwise import to


class Call(Op):
    """A whole graph as one op, such as a backward pass or an optimizer's update."""

    arithmetic = False

    def __init__(self, name: str, graph: Graph) -> None:
        self.name = name
        self.graph = graph

    def result_types(self, operands: Types, attrs: Attrs) -> Types:
        return tuple(output.type for output in self.graph.outputs)

    def expand(self, *operands: Node) -> Sequence[Node]:
        return self.graph(*operands)


def decompose(node: Node) -> Graph | None:
    """`node` as a graph of simpler ops over placeholders for its operands, if it has one."""
    op = node.op
    halves = op.arithmetic and op is not PICK and any(a.dtype == FLOAT16 for a in node.args)
    if not halves and not op.defines("expand"):
        return None
    if isinstance(op, Call):
        return op.graph
    inputs = [placeholder(arg.type) for arg in node.args]
    if halves:
        wide = op(*(to(x, FLOAT32) if x.dtype == FLOAT16 else x for x in inputs), **node.attrs)
        return Graph(inputs, map(to, wide.results(), (t.dtype for t in node.types)))
    results = op.expand(*inputs, **node.attrs)
    return Graph(inputs, [results] if isinstance(results, Node) else results)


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
        return parts(*node.args) if parts else node

    return graph.rewrite(expanded)


def operand_gradients(node: Node, dy: Node, y: Node) -> Gradients:
    """The gradient of each operand of `node`, whose value is `y`; None where there is none."""
    if node.op.defines("gradient"):
        found = list(node.op.gradient(dy, y, *node.args, **node.attrs))
    else:
        found = _through_expansion(node, dy)
    found += [None] * (len(node.args) - len(found))
    return [dx if x.dtype.kind == "f" else None for x, dx in zip(node.args, found, strict=True)]


def _through_expansion(node: Node, dy: Node) -> list[Node | None]:
    result = node.op.expand(*node.args, **node.attrs)
    output = result if isinstance(result, Node) else result[0]
    gradients = {output: dy}
    for inner in reversed(Graph(node.args, [output]).nodes):
        if inner in gradients and inner.args and inner.serial > node.serial:
            found = operand_gradients(inner, gradients[inner], inner)
            for arg, dx in zip(inner.args, found, strict=True):
                if dx is not None:
                    gradients[arg] = gradients[arg] + dx if arg in gradients else dx
    # An operand given twice has its whole gradient counted once.
    return [gradients.pop(arg, None) for arg in node.args]
