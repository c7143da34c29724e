"""Activation functions, of single elements and along an axis."""

from collections.abc import Callable
from typing import Any

from singa_like import autograd, tensor
from singa_like.ir.types import FLOAT16
from singa_like.ops import activation
from singa_like.sonnx.operators.common import positions_along, register_op
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, widened

_GREATEST_FLOAT16 = 65504

register_op("PRelu", activation.prelu)
register_op("Relu", activation.relu)
register_op("Sigmoid", activation.sigmoid)
register_op("Softplus", activation.softplus)
register_op("Softsign", activation.softsign)
operator("Clip")(autograd.clip)
operator("Elu")(autograd.elu)
operator("Selu")(autograd.selu)


@operator("Gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"the approximation must be none or tanh, not {approximate!r}")
    return autograd.gelu(x, approximate == "tanh")


@operator("LeakyRelu")
def leaky_relu(x: Tensor, alpha: float) -> Any:
    return autograd.leakyrelu(x, alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Any:
    return autograd.hardsigmoid(x, alpha, beta)


@operator("Swish")
def swish(x: Tensor, alpha: float = 1) -> Any:
    return autograd.silu(x) if alpha == 1 else x * apply(activation.sigmoid, x * alpha)


def _hardmax(x: Tensor, axis: int) -> Any:
    if x.is_empty():
        return x
    return cast(x.argmax(axis, keepdims=True) == positions_along(x, axis), x.dtype)


def _softmax(x: Tensor, axis: int) -> Any:
    """ONNX's definition rounds each step to float16, which is followed if the sum must fit."""
    if x.dtype != FLOAT16 or not 0 < x.shape[axis] <= _GREATEST_FLOAT16:
        return autograd.softmax(x, axis)
    weights = tensor.exp(x - x.detach().max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The greatest term, which is 1, stays out of the sum, or it would swamp the small ones."""
    if x.is_empty():
        return x
    wide = widened(x)
    shifted = wide - wide.detach().max(axis, keepdims=True)
    tops = cast(shifted == 0, wide.dtype)
    others = (tensor.exp(shifted) - tops).sum(axis, True) + (tops.sum(axis, True) - 1)
    return cast(shifted - autograd.log1p(others), x.dtype)  # type: ignore[no-any-return]


def _register_along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def translator(x: Tensor, axis: int, version: int) -> Tensor:
        """Before opset 13, all the axes from `axis` on count as one."""
        axis = checked_axis(name, x, axis)
        if version >= 13 or axis == x.ndim() - 1:
            return function(x, axis)
        return function(autograd.flatten(x, axis), 1).reshape(x.shape)


_register_along_axis("Hardmax", _hardmax)
_register_along_axis("LogSoftmax", _log_softmax)
_register_along_axis("Softmax", _softmax)
