"""Lowers convolution and its gradients to cuDNN, with images and filters channels-last."""

import math
from typing import Any

from singa_like.backends.cuda.calls import Convolution, LibraryCall, Prepare, Strided
from singa_like.backends.cuda.operands import allows_tf32, in_memory
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node, Op
from singa_like.ir.types import Shape, dense_strides
from singa_like.ops.convolution import conv, conv_filter_gradient, conv_input_gradient
from singa_like.ops.window import Window

WANTED: dict[Op, Any] = {
    conv: "result",
    conv_input_gradient: "image",
    conv_filter_gradient: "filters",
}


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def convolution_call(node: Node, *, tf32: bool = False) -> Convolution | None:
    """None if cuDNN could not even be asked."""
    window: Window = node.attrs["window"]
    if window.rank > 3:
        return None
    # cuDNN has no convolution in one dimension.
    height = (1,) * (window.rank == 1)
    steps = (height + each for each in window[:3])
    window = Window(*steps, ((0, 0),) * len(height) + window.padding)  # type: ignore[call-arg, arg-type]
    shapes = [x.shape[:2] + height + x.shape[2:] for x in (*node.args, node)]
    operands = (Strided(s, dense_strides(s, channels_last(len(s))), node.dtype) for s in shapes)
    return Convolution(WANTED[node.op], tuple(operands), window, tf32)


def lower_convolution(prepare: Prepare, lowering: Lowering, node: Node) -> Placement:
    calls = (convolution_call(node, tf32=tf32) for tf32 in (allows_tf32(node), False))
    call, order = next(c for c in calls if c and prepare(c)), channels_last(node.ndim)
    reads = [in_memory(lowering, operand, order) for operand in node.args]
    result = lowering.allocate(node.type, order)
    first, second = node.args
    y, w = {"result": (node, second), "image": (first, second), "filters": (second, node)}[
        call.wanted
    ]
    flops = 2 * y.size * math.prod(w.shape[1:])
    lowering.stages.append(LibraryCall(node.op.name, call, reads, [result], flops))
    return result
