"""Exact products of bytes. Each operand is int16, as a byte less its zero point needs nine bits.

The sums are int32, and wrap. A back end may have quicker ways than these.
"""

from singa_like.ir.graph import Node
from singa_like.ir.types import FLOAT64, INT32, INT64
from singa_like.ops.base import Composite
from singa_like.ops.convolution import conv
from singa_like.ops.elementwise import rint, to
from singa_like.ops.linalg import matmul
from singa_like.ops.window import Window


@Composite
def byte_matmul(a: Node, b: Node) -> Node:
    return _whole(matmul(to(a, FLOAT64), to(b, FLOAT64)))


@Composite
def byte_conv(x: Node, w: Node, *, window: Window, groups: int) -> Node:
    return _whole(conv(to(x, FLOAT64), to(w, FLOAT64), window=window, groups=groups))


def _whole(total: Node) -> Node:
    # A transformed convolution may be a hair off. By way of int64, an overflow wraps.
    return to(to(rint(total), INT64), INT32)
