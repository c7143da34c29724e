"""Fills weights in place, and returns them. The normal distributions are not truncated.

A matrix is (inputs, outputs), and a filter (outputs, inputs, kernel...).
"""

import math

import numpy as np

from singa_like.ir.types import FLOAT64
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor

__all__ = [
    "eye",
    "gaussian",
    "glorot",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "lecun_normal",
    "lecun_uniform",
    "msra",
    "orthogonal",
    "uniform",
    "xavier",
]


def glorot_normal(t: Tensor) -> Tensor:
    """With a variance of 2 / (fan-in + fan-out)."""
    return _normal(t, 2 / sum(_fans(t)))


def glorot_uniform(t: Tensor) -> Tensor:
    return _uniform(t, 2 / sum(_fans(t)))


def he_normal(t: Tensor) -> Tensor:
    """With a variance of 2 / fan-in."""
    return _normal(t, 2 / _fans(t)[0])


def he_uniform(t: Tensor) -> Tensor:
    return _uniform(t, 2 / _fans(t)[0])


def lecun_normal(t: Tensor) -> Tensor:
    """With a variance of 1 / fan-in."""
    return _normal(t, 1 / _fans(t)[0])


def lecun_uniform(t: Tensor) -> Tensor:
    return _uniform(t, 1 / _fans(t)[0])


xavier, glorot, msra = glorot_uniform, glorot_normal, he_normal


def gaussian(t: Tensor, fan_in: int = 0, fan_out: int = 0) -> Tensor:
    """With a variance of 2 over the mean of the fans that are given."""
    return _normal(t, 2 / _mean_fan("gaussian", fan_in, fan_out))


def uniform(t: Tensor, fan_in: int = 0, fan_out: int = 0) -> Tensor:
    """With a variance of 1 over the mean of the fans that are given."""
    return _uniform(t, 1 / _mean_fan("uniform", fan_in, fan_out))


def eye(t: Tensor) -> Tensor:
    require_tensor(t)
    if t.ndim() != 2:
        raise ValueError(f"eye: {t._type} is not a matrix")
    return t.copy_from_numpy(np.eye(t.shape[0], t.shape[1], dtype=bool))


def orthogonal(t: Tensor, gain: float = 1) -> Tensor:
    """As a matrix with `shape[0]` rows, its rows or columns are orthogonal, of length `gain`."""
    require_tensor(t)
    if t.ndim() < 2 or t._type.kind != "f":
        raise ValueError(f"orthogonal: needs floats with at least two axes, not {t._type}")
    rows, columns = t.shape[0], math.prod(t.shape[1:])
    tall = Tensor((max(rows, columns), min(rows, columns)), t.device, FLOAT64).gaussian(0, 1)
    basis, triangle = np.linalg.qr(tall.numpy())
    basis *= gain * np.sign(triangle.diagonal())  # Without the signs, some would be likelier.
    return t.copy_from_numpy(basis if rows >= columns else basis.T)


def _fans(t: Tensor) -> tuple[float, float]:
    require_tensor(t)
    if t.ndim() < 2 or t.is_empty():
        return (max(math.sqrt(t.size()), 1),) * 2
    if t.ndim() == 2:
        return t.shape[0], t.shape[1]
    return t.size() / t.shape[0], t.size() / t.shape[1]


def _mean_fan(name: str, *fans: int) -> float:
    if min(fans) < 0 or not any(fans):
        raise ValueError(f"{name}: needs a positive fan_in or fan_out, not {fans}")
    return sum(fans) / sum(map(bool, fans))


def _normal(t: Tensor, variance: float) -> Tensor:
    require_tensor(t)
    return t.gaussian(0, math.sqrt(variance))


def _uniform(t: Tensor, variance: float) -> Tensor:
    require_tensor(t)
    limit = math.sqrt(3 * variance)
    return t.uniform(-limit, limit)
