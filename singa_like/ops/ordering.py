"""Makes one value wait for another."""

from singa_like.ir.graph import Node
from singa_like.ops.base import Composite
from singa_like.ops.elementwise import equal, where
from singa_like.ops.movement import reshape, section


@Composite
def after(x: Node, earlier: Node) -> Node:
    """`x`, by a formula that reads an element of `earlier`."""
    for axis in range(earlier.ndim):
        earlier = section(earlier, axis, 0, 1)
    return where(equal(reshape(earlier, shape=()), 0), x, x)
