"""The activation functions. Their slopes and limits are operands, so a new one compiles nothing."""

import math

import numpy as np

from singa_like.ir.graph import Node, Op
from singa_like.ir.types import FLOAT64
from singa_like.ops.analytic import expm1, log1p, series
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
    multiply_add,
    square,
    where,
)
from singa_like.ops.movement import full, unbroadcast, worth_keeping

# A minimax fit, within 5e-9 of the normal distribution's tail.
_NORMAL_TAIL = (0.117809168, 0.042112007, 0.333930995, -0.330991818, 0.451997751, -0.114858099)


def _sigmoid(x: Node) -> Node:
    decay = exp(-absolute(x))
    return where(x < 0, decay, 1) / (decay + 1)


def _bell(x: Node) -> Node:
    return exp(x * x * -0.5)


def _normal_cdf(x: Node) -> Node:
    if x.dtype == FLOAT64:
        return erf(x * math.sqrt(0.5)) * 0.5 + 0.5
    # Cheaper than `erf`, and the derivative needs the same exponential.
    fall = 1 / multiply_add(absolute(x), 0.275, 1)
    tail = _bell(x) * (fall * series(fall, _NORMAL_TAIL))
    return where(x < 0, tail, 1 - tail)


def _gelu_derivative(dy: Node, y: Node, x: Node) -> Gradients:
    return [dy * worth_keeping(_normal_cdf(x) + x * _bell(x) * (1 / math.sqrt(2 * math.pi)))]


def _tanh_gate(x: Node) -> Node:
    return sigmoid(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))


def _gelu_by_tanh_derivative(dy: Node, y: Node, x: Node) -> Gradients:
    gate = _tanh_gate(x)
    # The gate's slope goes first: it is zero where the cube would overflow.
    rise = gate * (1 - gate) * x
    return [dy * worth_keeping(gate + (rise + rise * x * x * 0.134145) * math.sqrt(8 / math.pi))]


def _silu_derivative(dy: Node, y: Node, x: Node) -> Gradients:
    gate = sigmoid(x)
    return [dy * worth_keeping(gate * (1 + x * (1 - gate)))]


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
gelu_by_tanh = Elementwise(
    "gelu_by_tanh", FLOATS, None, _gelu_by_tanh_derivative, formula=lambda x: x * _tanh_gate(x)
)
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
def prelu(x: Node, slope: Node) -> Node:
    return where(x > 0, x, x * slope)


@Composite
def selu(x: Node, alpha: Node, gamma: Node) -> Node:
    return where(x > 0, x, expm1(where(x > 0, 0, x)) * alpha) * gamma


@Composite
def hardsigmoid(x: Node, alpha: Node, gamma: Node) -> Node:
    return minimum(relu(x * alpha + gamma), 1)


class Clip(Op):
    """The gradient at a limit goes to `x`."""

    def expand(self, x: Node, *limits: Node, has_min: bool, has_max: bool) -> Node:
        x = maximum(x, limits[0]) if has_min else x
        return minimum(x, limits[-1]) if has_max else x

    def gradient(
        self, dy: Node, y: Node, x: Node, *limits: Node, has_min: bool, has_max: bool
    ) -> Gradients:
        by_limit = []
        if has_max:
            is_above = (maximum(x, limits[0]) if has_min else x) > limits[-1]
            by_limit, dy = [where(is_above, dy, 0)], where(is_above, 0, dy)
        if has_min:
            by_limit, dy = [where(x < limits[0], dy, 0), *by_limit], where(x < limits[0], 0, dy)
        return [unbroadcast(d, z.shape) for d, z in zip((dy, *by_limit), (x, *limits), strict=True)]


clip = Clip("clip")
