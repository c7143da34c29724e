"""Translators for products, norms, attention, recurrent cells and the usual loss."""

import math
from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ir.types import INT32, INT64
from singa_like.ops import linalg, normalization
from singa_like.ops.attention import attention
from singa_like.ops.loss import negative_log_likelihood
from singa_like.ops.recurrent import CELLS, recurrent
from singa_like.sonnx.exporting.arithmetic import in_wide_integers
from singa_like.sonnx.exporting.draft import Draft, Wire
from singa_like.sonnx.exporting.table import cast, nothing, reshape, section, translates

# The operator, where each of its gates is among ours, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
}


@translates(linalg.matmul)
@in_wide_integers
def _matmul(draft: Draft, node: Node, a: Wire, b: Wire) -> Wire:
    return draft("MatMul", a, b)


@translates(linalg.linear)
def _linear(draft: Draft, node: Node, *operands: Wire) -> Wire | None:
    are_matrices = node.args[0].ndim == node.args[1].ndim == 2
    return draft("Gemm", *operands) if are_matrices and node.kind == "f" else None


@translates(linalg.contract)
@in_wide_integers
def _contract(draft: Draft, node: Node, a: Wire, b: Wire, *, batch: int, **_: Any) -> Wire:
    shared, rows, depth = linalg.split_axes(node.args[0].shape, node.args[1].shape, batch)
    if len(rows) == len(depth) == 1:
        return draft("MatMul", a, b)
    a = reshape(draft, a, (*shared, math.prod(rows), math.prod(depth)))
    b = reshape(draft, b, (*shared, math.prod(depth), node.shape[-1]))
    return reshape(draft, draft("MatMul", a, b), node.shape)


@translates(normalization.softmax, normalization.log_softmax)
def _softmax(draft: Draft, node: Node, x: Wire, *, axis: int) -> Wire:
    return draft("Softmax" if node.op is normalization.softmax else "LogSoftmax", x, axis=axis)


@translates(normalization.layer_norm, normalization.rms_norm)
def _last_axis_norm(draft: Draft, node: Node, *operands: Wire, eps: float) -> Wire | None:
    if node.dtype.itemsize > 4:  # The operators may keep their statistics in float32.
        return None
    kind = "Layer" if node.op is normalization.layer_norm else "RMS"
    return draft(f"{kind}Normalization", *operands, epsilon=float(eps))


@translates(normalization.group_norm)
def _group_norm(draft: Draft, node: Node, *operands: Wire, groups: int, eps: float) -> Wire | None:
    if node.dtype.itemsize > 4 or not node.size:
        return None
    if groups == node.shape[1] and node.ndim > 2:
        return draft("InstanceNormalization", *operands, epsilon=float(eps))
    return draft("GroupNormalization", *operands, num_groups=groups, epsilon=float(eps))


@translates(normalization.fixed_batch_norm, normalization.batch_norm)
def _batch_norm(draft: Draft, node: Node, *operands: Wire, eps: float) -> Wire:
    """Always in its inference form."""
    return draft("BatchNormalization", *operands[:5], epsilon=float(eps))


@translates(attention)
def _attention(draft: Draft, node: Node, *operands: Wire, causal: bool) -> Wire | None:
    if node.ndim > 4 or not all(arg.size for arg in node.args):
        return None
    added = range(4 - node.ndim)
    inputs = [draft("Unsqueeze", x, added) if added else x for x in operands[:3]]
    for mask, source in zip(operands[3:], node.args[3:], strict=True):
        # The operator pads a short mask, and does not broadcast it.
        steps = node.shape[-2], node.args[1].shape[-2]
        inputs.append(draft("Expand", mask, (*source.shape[:-2], *steps)))
    y = draft("Attention", *inputs, is_causal=int(causal))
    return draft("Squeeze", y, added) if added else y


@translates(negative_log_likelihood)
def _softmax_cross_entropy(
    draft: Draft, node: Node, logits: Wire, labels: Wire, *smoothing: Wire, skips: bool
) -> Wire | None:
    """Where no row counts, the operator would give NaN and not zero."""
    if smoothing or skips:
        return None
    rows = reshape(draft, logits, (-1, node.args[0].shape[-1]))
    return reshape(draft, draft("SoftmaxCrossEntropyLoss", rows, reshape(draft, labels, [-1])), [1])


@translates(recurrent)
def _recurrent(
    draft: Draft, node: Node, x: Wire, *operands: Wire, kind: str, reverse: bool
) -> Wire:
    """The history of `h`, which starts from its first value, and then the last of other states."""
    if not node.size:
        return nothing(draft, node)
    (op_type, _, attrs), count = _CELLS[kind], 3 + CELLS[kind].states
    first = [draft("Unsqueeze", state, [0]) for state in operands[3:count]]
    live = operands[count] if operands[count:] else None
    lengths = live and cast(
        draft, draft("ReduceSum", cast(draft, live, INT64), [0, 2], keepdims=0), INT32
    )
    attrs = {
        **attrs,
        "hidden_size": node.shape[2],
        "direction": "reverse" if reverse else "forward",
    }
    weights = _cell_weights(draft, node, *operands[:3])
    steps, *last = draft.add(op_type, [x, *weights, lengths, *first], attrs)
    steps = draft("Squeeze", steps, [1])
    if live:  # Beyond a sequence's length the operator gives zeros, where ours keeps the states.
        has_steps = section(draft, live, 0, 0, 1)
        last = [draft("Where", has_steps, *pair) for pair in zip(last, first, strict=True)]
        steps = draft("Where", live, steps, first[0] if reverse else last[0])
    history = [steps, first[0]] if reverse else [first[0], steps]
    return draft("Concat", *history, *last[1:], axis=0)


def _cell_weights(draft: Draft, node: Node, wx: Wire, wh: Wire, bias: Wire) -> list[Wire]:
    """By steps that a runtime folds, so that the initializers stay the layer's own weights."""
    cell, order = CELLS[node.attrs["kind"]], _CELLS[node.attrs["kind"]][1]

    def parts(weight: Wire, count: int) -> list[Wire]:
        return draft.add("Split", [weight], {"num_outputs": count}) if count > 1 else [weight]

    matrices = [parts(draft("Transpose", w, perm=[1, 0]), cell.gates) for w in (wx, wh)]
    biases = parts(bias, cell.arguments)
    own = biases[cell.gates :]
    zeros = np.zeros((cell.gates - len(own)) * node.shape[2], node.dtype)
    joined = [draft("Concat", *(each[gate] for gate in order), axis=0) for each in matrices]
    joined.append(draft("Concat", *(biases[gate] for gate in order), zeros, *own, axis=0))
    return [draft("Unsqueeze", weight, [0]) for weight in joined]
