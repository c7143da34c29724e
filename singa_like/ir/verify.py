"""Checks that a compiler pass left a graph well formed."""

from singa_like.ir.graph import INPUT, PICK, Graph


class InvalidGraphError(Exception):
    """A fault in the compiler, never in the user's program."""


def verify(graph: Graph, original: Graph) -> None:
    """Raise unless `graph` is well typed, in order, and has the interface of `original`."""
    for part in ("inputs", "outputs", "checks"):
        if [n.type for n in getattr(graph, part)] != [n.type for n in getattr(original, part)]:
            raise InvalidGraphError(f"the types of the {part} changed:\n{graph}")
    defined = set(graph.inputs)
    for node in graph.nodes:
        if node.op is INPUT or not defined.issuperset(node.args):
            raise InvalidGraphError(f"{node} uses a value that is not defined before it")
        operands = tuple(arg.type for arg in node.args)
        if node.op is not PICK and node.op.result_types(operands, node.attrs) != node.types:
            raise InvalidGraphError(f"{node} does not have the type that its operands give")
        defined.add(node)
