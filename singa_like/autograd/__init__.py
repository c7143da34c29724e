"""Differentiable functions, losses and gradients.

`training` is an assignable flag that switches dropout and batch norm. What is recorded does not
depend on it. The layers are also reachable here, as `autograd.Linear` and so on.
"""

import importlib
import sys
import types
from typing import Any

from singa_like.autograd.engine import backward, enable_grad, grad, gradients, no_grad
from singa_like.autograd.functions import (
    _and,
    _not,
    _or,
    _xor,
    acos,
    acosh,
    add,
    add_all,
    add_bias,
    asin,
    asinh,
    atan,
    atanh,
    cast,
    clip,
    cos,
    cosh,
    cossim,
    div,
    elu,
    equal,
    erf,
    expm1,
    floor,
    gelu,
    gemm,
    greater,
    hardsigmoid,
    identity,
    leakyrelu,
    less,
    log1p,
    log_sigmoid,
    log_softmax,
    matmul,
    max,
    mean,
    min,
    mul,
    negative,
    pow,
    prelu,
    reciprocal,
    reduce_mean,
    reduce_sum,
    relu,
    round,
    rounde,
    selu,
    silu,
    sin,
    sinh,
    softmax,
    softplus,
    softsign,
    sub,
    sum,
    tan,
    where,
)
from singa_like.autograd.images import (
    avg_pool,
    conv,
    conv_transpose,
    globalaveragepool,
    max_pool,
    resize,
    upsample,
)
from singa_like.autograd.indexing import (
    embedding,
    gather,
    gather_elements,
    nonzero,
    onehot,
    scatter_add,
    scatter_elements,
)
from singa_like.autograd.losses import (
    binary_cross_entropy,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    ranking_loss,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
)
from singa_like.autograd.network import (
    attention,
    batch_norm,
    dropout,
    group_norm,
    instance_norm,
    layer_norm,
    linear,
    recurrent,
    rms_norm,
)
from singa_like.autograd.numerical import gradcheck
from singa_like.autograd.operator import Operator
from singa_like.autograd.recompute import checkpoint
from singa_like.autograd.shapes import (
    cat,
    constant_of_shape,
    depth_to_space,
    expand,
    flatten,
    pad,
    reshape,
    shape,
    slice,
    space_to_depth,
    split,
    squeeze,
    tile,
    transpose,
    unsqueeze,
)
from singa_like.device.scope import Scope, current
from singa_like.tensor import abs, ceil, exp, log, sigmoid, sign, sqrt, tanh
from singa_like.tensor.namespaces import not_in

Operation = Operator

__all__ = [
    "Operation",
    "Operator",
    "_and",
    "_not",
    "_or",
    "_xor",
    "abs",
    "acos",
    "acosh",
    "add",
    "add_all",
    "add_bias",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "attention",
    "avg_pool",
    "backward",
    "batch_norm",
    "binary_cross_entropy",
    "cast",
    "cat",
    "ceil",
    "checkpoint",
    "clip",
    "constant_of_shape",
    "conv",
    "conv_transpose",
    "cos",
    "cosh",
    "cossim",
    "cross_entropy",
    "depth_to_space",
    "div",
    "dropout",
    "elu",
    "embedding",
    "enable_grad",
    "equal",
    "erf",
    "exp",
    "expand",
    "expm1",
    "flatten",
    "floor",
    "gather",
    "gather_elements",
    "gelu",
    "gemm",
    "globalaveragepool",
    "grad",
    "gradcheck",
    "gradients",
    "greater",
    "group_norm",
    "hardsigmoid",
    "huber_loss",
    "identity",
    "instance_norm",
    "l1_loss",
    "layer_norm",
    "leakyrelu",
    "less",
    "linear",
    "log",
    "log1p",
    "log_sigmoid",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "mean",
    "min",
    "mse_loss",
    "mul",
    "negative",
    "no_grad",
    "nonzero",
    "onehot",
    "pad",
    "pow",
    "prelu",
    "ranking_loss",
    "reciprocal",
    "recurrent",
    "reduce_mean",
    "reduce_sum",
    "relu",
    "reshape",
    "resize",
    "rms_norm",
    "round",
    "rounde",
    "scatter_add",
    "scatter_elements",
    "selu",
    "shape",
    "sigmoid",
    "sigmoid_cross_entropy",
    "sign",
    "silu",
    "sin",
    "sinh",
    "slice",
    "softmax",
    "softmax_cross_entropy",
    "softplus",
    "softsign",
    "space_to_depth",
    "split",
    "sqrt",
    "squeeze",
    "sub",
    "sum",
    "tan",
    "tanh",
    "tile",
    "transpose",
    "unsqueeze",
    "upsample",
    "where",
]

training: bool


def __getattr__(name: str) -> Any:
    if name[0].isupper():
        layers = importlib.import_module("singa_like.layer")
        if name in layers.__all__:
            return getattr(layers, name)
    raise not_in(__name__, name)


class _Module(types.ModuleType):
    @property
    def training(self) -> bool:
        return current.scope.is_training

    @training.setter
    def training(self, mode: bool) -> None:
        if current.scope.training is None:
            Scope.training_by_default = bool(mode)
        else:  # Inside a layer with a mode of its own, until that returns.
            current.scope.training = bool(mode)


sys.modules[__name__].__class__ = _Module
