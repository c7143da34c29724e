"""Chooses how to compute a convolution's input gradient."""

import math

from singa_like.backends.cpu.target import Target
from singa_like.backends.cpu.winograd import Problem, patch_gradients, suits_winograd
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import ceil_div, is_half
from singa_like.ops.convolution import conv, conv_input_gradient, flipped, reversed_window
from singa_like.ops.movement import move_axis, reshape
from singa_like.ops.window import Window, fold_by_adding

# To store one vector of one tap, and to add it to the image.
_FOLD_CYCLES = 3
# The estimate for Winograd is the less certain.
_WINOGRAD_DOUBT = 1.25


def quicker_input_gradient(node: Node, target: Target) -> Graph | None:
    """A way that suits the CPU better than the op's own, if there is one."""
    if node.op is not conv_input_gradient or is_half(node.dtype):
        return None
    if not all(x.size for x in (node, *node.args)):
        return None
    return _without_all_windows(node, target) or _by_adding_windows(node, target)


def _by_adding_windows(node: Node, target: Target) -> Graph | None:
    """Windows overlap, so only whole images can be shared among the cores."""
    window, groups = node.attrs["window"], node.attrs["groups"]
    dy, w = (placeholder(arg.type) for arg in node.args)
    overlap = any(map(int.__gt__, window.span, window.stride))
    if groups > 1 or not overlap or node.shape[0] < target.cores:
        return None
    patches = conv_input_gradient.patches(dy, w, groups)
    return Graph([dy, w], [fold_by_adding(patches, window, node.attrs["image"])])


def _without_all_windows(node: Node, target: Target) -> Graph | None:
    """As a convolution with flipped filters, or by Winograd's patches, where that is quicker.

    The op's own way is one product for all the taps, which are then folded onto the image. That
    does no work for padding, and fills the vectors however few the channels.
    """
    window, groups = reversed_window(node.attrs["window"]), node.attrs["groups"]
    dy, w = (placeholder(arg.type) for arg in node.args)
    outputs, inputs, *taps = (w.shape[0] // groups, *w.shape[1:])
    if window is None or math.prod(taps) == 1 or inputs == outputs == 1:
        return None
    by_group = move_axis(reshape(w, shape=(groups, outputs, inputs, *taps)), 1, 2)
    filters = flipped(reshape(by_group, shape=(groups * inputs, outputs, *taps)))
    dx = conv(dy, filters, window=window, groups=groups)

    lanes, problem = (
        target.lanes(node.dtype),
        Problem(dy.shape[0], outputs, inputs, dx.shape[2:], window),
    )
    is_winograd = suits_winograd(dx, target)
    forward = problem.cycles(problem.best_tile(target) if is_winograd else None, target)
    product = outputs * ceil_div(math.prod(taps) * inputs, lanes) / 2
    fold = _FOLD_CYCLES * ceil_div(inputs, lanes)
    folding = dy.shape[0] * math.prod(dy.shape[2:]) * (product + fold * math.prod(taps))

    by_patches = problem._replace(positions=dy.shape[2:])
    if is_winograd and node.shape[0] >= target.cores and (size := by_patches.best_tile(target)):
        patches = patch_gradients(dy, w, problem=by_patches, size=size)
        if by_patches.cycles(size, target) + fold * patches.size / inputs < min(forward, folding):
            return Graph([dy, w], [_folded(patches, size, node)])
    return Graph([dy, w], [dx]) if forward * _WINOGRAD_DOUBT**is_winograd < folding else None


def _folded(patches: Node, step: int, node: Node) -> Node:
    """The last patches may reach beyond the padding."""
    image, edge = node.attrs["image"], patches.shape[-1]
    extents = zip(patches.shape[2:4], image, node.attrs["window"].padding, strict=True)
    padding = tuple((lead, (tiles - 1) * step + edge - lead - n) for tiles, n, (lead, _) in extents)
    return fold_by_adding(patches, Window((edge, edge), (step, step), (1, 1), padding), image)
