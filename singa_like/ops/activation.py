"""The activation functions. Their slopes and limits are operands, so a new one compiles nothing."""

import math

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ops.analytic import expm1, log1p
from singa_like.ops.base import Composite, Gradients
from singa_like.ops.elementwise import (
    FLOATS,
    NUMBERS,
    Elementwise,
    absolute,
    erf,
    exp,
    maximum,
    minimum,
    not_equal,
    square,
    where,
)
from singa_like.ops.movement import full


def _sigmoid(x: Node) -> Node:
    decay = exp(-absolute(x))
    return where(x < 0, decay, 1) / (decay + 1)


def _normal_cdf(x: Node) -> Node:
    return erf(x * math.sqrt(0.5)) * 0.5 + 0.5


def _gelu_derivative(dy: Node, y: Node, x: Node) -> Gradients:
    density = exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return [dy * (_normal_cdf(x) + x * density)]


def _silu_derivative(dy: Node, y: Node, x: Node) -> Gradients:
    gate = sigmoid(x)
    return [dy * gate * (1 + x * (1 - gate))]


relu = Elementwise(
    "relu",
    NUMBERS,
    lambda x: np.maximum(x, 0),
    lambda dy, y, x: [where(y <= 0, 0, dy)],
    formula=lambda x: maximum(x, full(0, (), x.dtype)),
)
sigmoid = Elementwise(
    "sigmoid", FLOATS, None, lambda dy, y, x: [dy * y * (1 - y)], formula=_sigmoid
)
gelu = Elementwise("gelu", FLOATS, None, _gelu_derivative, formula=lambda x: x * _normal_cdf(x))
silu = Elementwise("silu", FLOATS, None, _silu_derivative, formula=lambda x: x * sigmoid(x))
softplus = Elementwise(
    "softplus",
    FLOATS,
    None,
    lambda dy, y, x: [dy * sigmoid(x)],
    formula=lambda x: relu(x) + log1p(exp(-absolute(x))),
)
softsign = Elementwise(
    "softsign",
    FLOATS,
    None,
    lambda dy, y, x: [dy / square(absolute(x) + 1)],
    formula=lambda x: x / (absolute(x) + 1),
)


@Composite
def gelu_by_tanh(x: Node) -> Node:
    return x * sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))


@Composite
def prelu(x: Node, slope: Node) -> Node:
    return where(x > 0, x, x * slope)


@Composite
def selu(x: Node, alpha: Node, gamma: Node) -> Node:
    return where(x > 0, x, expm1(where(x > 0, 0, x)) * alpha) * gamma


@Composite
def hardsigmoid(x: Node, alpha: Node, gamma: Node) -> Node:
    return minimum(relu(x * alpha + gamma), 1)


@Composite
def clip(x: Node, *limits: Node, has_min: bool, has_max: bool) -> Node:
    """A limit that is NaN gives NaN."""
    low, high = (limits[0], limits[-1]) if limits else (x, x)
    x = where((x < low) | not_equal(low, low), low, x) if has_min else x
    return where((x > high) | not_equal(high, high), high, x) if has_max else x
