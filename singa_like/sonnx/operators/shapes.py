"""Operators that make constants, or rearrange elements."""

from typing import Any

import numpy as np

from singa_like import autograd
from singa_like.ir.types import FLOAT32, INT64, Array, as_integers
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import Value
from singa_like.tensor import Tensor


@operator("Constant", refusal=lambda **given: "strings" if "string" in "".join(given) else None)
def constant(**given: Any) -> Array:
    ((name, value),) = given.items()
    return np.asarray(value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@operator("Identity", kind="raw")
def identity(x: Value) -> Value:
    return x


@operator("Shape", kind="raw")
def shape(x: Tensor | Array, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@operator("Reshape", static="shape")
def reshape(x: Tensor, shape: Array, allowzero: int = 0) -> Tensor:
    return x.reshape(as_integers(shape)) if allowzero else autograd.reshape(x, as_integers(shape))
