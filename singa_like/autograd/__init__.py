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
    add,
    cast,
    clip,
    cos,
    div,
    equal,
    erf,
    flatten,
    floor,
    gelu,
    greater,
    less,
    log_softmax,
    matmul,
    max,
    min,
    mul,
    negative,
    pow,
    reduce_mean,
    reduce_sum,
    relu,
    reshape,
    rounde,
    sin,
    softmax,
    sub,
    transpose,
    where,
)
from singa_like.autograd.losses import mse_loss, softmax_cross_entropy
from singa_like.autograd.network import (
    attention,
    avg_pool,
    batch_norm,
    conv,
    dropout,
    embedding,
    layer_norm,
    linear,
    max_pool,
)
from singa_like.device.scope import Scope, current
from singa_like.tensor import abs, ceil, exp, log, sigmoid, sign, sqrt, tanh
from singa_like.tensor import concatenate as cat

__all__ = [
    "abs",
    "add",
    "attention",
    "avg_pool",
    "backward",
    "batch_norm",
    "cast",
    "cat",
    "ceil",
    "clip",
    "conv",
    "cos",
    "div",
    "dropout",
    "embedding",
    "enable_grad",
    "equal",
    "erf",
    "exp",
    "flatten",
    "floor",
    "gelu",
    "grad",
    "gradients",
    "greater",
    "layer_norm",
    "less",
    "linear",
    "log",
    "log_softmax",
    "matmul",
    "max",
    "max_pool",
    "min",
    "mse_loss",
    "mul",
    "negative",
    "no_grad",
    "pow",
    "reduce_mean",
    "reduce_sum",
    "relu",
    "reshape",
    "rounde",
    "sigmoid",
    "sign",
    "sin",
    "softmax",
    "softmax_cross_entropy",
    "sqrt",
    "sub",
    "tanh",
    "transpose",
    "where",
]

training: bool


def __getattr__(name: str) -> Any:
    if name[0].isupper():
        layers = importlib.import_module("singa_like.layer")
        if name in layers.__all__:
            return getattr(layers, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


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
