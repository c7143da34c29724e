"""Products of bytes, two at a time.

Each lane of an operand holds two 16-bit factors, and one instruction adds up both products. So the
usual matrix kernels serve, over half the depth.
"""

import math

import numpy as np

from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT32, INT32, TensorType, ceil_div
from singa_like.ops.base import Structured
from singa_like.ops.convolution import conv, conv_by_products
from singa_like.ops.elementwise import to
from singa_like.ops.linalg import contract, matmul_by_products
from singa_like.ops.movement import pad, reshape, section
from singa_like.ops.quantized import byte_conv, byte_matmul
from singa_like.ops.window import Window

_TERMS_THAT_FIT_FLOAT32 = (1 << 24) // (255 * 255)


class PairContract(Structured):
    """As `contract`, with each product the sum of those of the elements' halves."""

    def infer(self, a: TensorType, b: TensorType, *, batch: int) -> TensorType:
        return contract.infer(a, b, batch=batch)


pair_contract = PairContract("pair_contract")


def by_pairs(node: Node) -> Graph | None:
    if node.op not in (byte_matmul, byte_conv) or not all(x.size for x in (node, *node.args)):
        return None
    a, b = (placeholder(arg.type) for arg in node.args)
    if node.op is byte_conv:
        return Graph([a, b], [_convolution(a, b, **node.attrs)])
    right = _paired(b, max(b.ndim - 2, 0))
    return Graph([a, b], [matmul_by_products(_paired(a, a.ndim - 1), right, pair_contract)])


def _convolution(x: Node, w: Node, *, window: Window, groups: int) -> Node:
    if w.shape[:2] == (groups, 1) and math.prod(w.shape[1:]) <= _TERMS_THAT_FIT_FLOAT32:
        return to(conv(to(x, FLOAT32), to(w, FLOAT32), window=window, groups=groups), INT32)
    batch, _, *image = x.shape
    halved = _paired(reshape(x, shape=(batch, groups, -1, *image)), 2)
    images = reshape(halved, shape=(batch, -1, *image))
    return conv_by_products(images, _paired(w, 1), window, groups, pair_contract)


def _paired(x: Node, axis: int) -> Node:
    """Each element of the first half of `axis`, with the same one of the second."""
    half = ceil_div(x.shape[axis], 2)
    if x.shape[axis] % 2:
        x = pad(x, widths=tuple((0, int(n == axis)) for n in range(x.ndim)), fill=0)
    low, high = section(x, axis, 0, half), section(x, axis, half, half)
    return to(to(low, np.dtype(np.uint16)), INT32) + to(high, INT32) * (1 << 16)
