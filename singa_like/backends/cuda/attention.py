"""Lowers attention and its gradient to cuDNN, for (batch, heads, steps, size) operands."""

import math
from collections.abc import Sequence

from singa_like.backends.cuda.calls import Attention, LibraryCall, Prepare, Strided, strided
from singa_like.backends.cuda.operands import in_memory
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import Shape, TensorType, dense_strides, is_half
from singa_like.ops.attention import attention_gradient
from singa_like.ops.movement import reshape

# As the heads lie when they are cut from the result of a linear layer.
_HEADS_WITHIN_STEPS = (0, 2, 1, 3)
_STRIDE_MULTIPLE = 8
_LARGEST_HEAD, _LONGEST_GRID_AXIS = 256, 65535


def may_suit_library(node: Node) -> bool:
    """cuDNN makes plans for more than this, but they cannot be relied on.

    With a mask, it does not give zeros for a query that sees no key. With a single query, its
    gradients can be NaN. The batch and the heads may each become an axis of its grid.
    """
    q, _, v = node.args[:3]
    return (
        is_half(node.dtype)
        and len(node.args) == (6 if node.op is attention_gradient else 3)
        and all(x.shape[-1] % _STRIDE_MULTIPLE == 0 for x in (q, v))
        and all(x.shape[-1] <= _LARGEST_HEAD and x.shape[-2] > 1 for x in (q, v))
        and all(n <= _LONGEST_GRID_AXIS for n in q.shape[:-2])
    )


def in_four_axes(node: Node) -> Graph:
    inputs = [placeholder(arg.type) for arg in node.args]
    heads = math.prod(node.shape[1:-2])
    batch = math.prod(node.shape[:-2]) // heads
    shaped = [reshape(x, shape=(batch, heads, *x.shape[-2:])) for x in inputs]
    results = node.op(*shaped, **node.attrs).results()
    return Graph(
        inputs, [reshape(y, shape=of.shape) for y, of in zip(results, node.types, strict=True)]
    )


def attention_call(node: Node, leading: Sequence[Placement] = ()) -> Attention:
    """All operands but the `leading` ones are in their usual order."""
    types = [*(arg.type for arg in node.args), *node.types][len(leading) :]
    usual = [Strided(of.shape, dense_strides(of.shape, _order(of)), of.dtype) for of in types]
    scale, is_gradient = 1 / math.sqrt(node.args[0].shape[-1]), node.op is attention_gradient
    return Attention(is_gradient, (*map(strided, leading), *usual), scale, node.attrs["causal"])


def lower_attention(prepare: Prepare, lowering: Lowering, node: Node) -> Placement:
    reads = [in_memory(lowering, x, _order(x.type), _suits) for x in node.args[:3]]
    if prepare(attention_call(node, reads)) is None:
        reads = []
    call = attention_call(node, reads)
    reads += [in_memory(lowering, x, _order(x.type)) for x in node.args[len(reads) :]]
    results = [lowering.allocate(of, _order(of)) for of in node.types]
    q, k, v = node.args[:3]
    flops = (
        (5 if call.is_gradient else 2) * k.shape[2] * (q.size + q.size // q.shape[3] * v.shape[3])
    )
    lowering.stages.append(LibraryCall(node.op.name, call, reads, results, flops))
    lowering.further |= {(node, number): result for number, result in enumerate(results)}
    return results[0]


def _order(of: TensorType) -> Shape:
    """The statistics are the one float32 operand, and are row-major."""
    return _HEADS_WITHIN_STEPS if is_half(of.dtype) else (0, 1, 2, 3)


def _suits(found: Placement) -> bool:
    *others, last = found.strides
    return last == 1 and all(stride > 0 and stride % _STRIDE_MULTIPLE == 0 for stride in others)
