"""Makes one value wait for another."""

from singa_like.ir.graph import Node
from singa_like.ops.base import Composite
from singa_like.ops.elementwise import equal, where
from singa_like.ops.movement import reshape, section


@Composite
def after(x: Node, earlier: Node) -> Node:
    """`x`, by a formula that reads an element of `earlier`."""
    # The longest axis goes first, since the first slice may be copied.
    for axis in sorted(range(earlier.ndim), key=earlier.shape.__getitem__, reverse=True):
        earlier = section(earlier, axis, 0, 1)
    return where(equal(reshape(earlier, shape=()), 0), x, x)
