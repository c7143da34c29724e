"""Finds, or makes, the operands of a library call in memory."""

from collections.abc import Callable

from singa_like.backends.cuda.schedule import PACK_BYTES
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node
from singa_like.ir.types import Shape, dense_strides
from singa_like.ops.base import View
from singa_like.ops.movement import Hint

as_tf32 = Hint("as_tf32")
"""Takes the place of rounding to TF32, which the tensor cores do as they read."""


def under_views(node: Node) -> list[Node]:
    """`node`, and what it is a view of, down to something that is not a view."""
    chain = [node]
    while isinstance(chain[-1].op, View):
        chain.append(chain[-1].args[0])
    return chain


def allows_tf32(product: Node) -> bool:
    return any(node.op is as_tf32 for node in under_views(product.args[0]))


def in_memory(
    lowering: Lowering, node: Node, order: Shape, suits: Callable[[Placement], bool] | None = None
) -> Placement:
    """Where `node` lies, if that is in `order` or otherwise `suits`; or else a copy in `order`."""
    found, strides = lowering.find(node), dense_strides(node.shape, order)
    if (
        found
        and not found.offset.terms
        and not found.offset.offset * node.dtype.itemsize % PACK_BYTES
    ):
        if found.has(strides):
            return found._replace(strides=strides)
        if suits is not None and suits(found):
            return found
    return lowering.staged(node, order)
