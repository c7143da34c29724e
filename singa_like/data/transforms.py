"""What every transform has, and the one that changes values and not places."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from singa_like.data.dataset import Fields, require_fields
from singa_like.ir.types import FLOAT32, FLOAT64, Array


class Transform(ABC):
    """Changes one field of whole batches: `field`, or else the first."""

    is_random = True

    def __init__(self, field: str | None = None) -> None:
        self.field = field

    @abstractmethod
    def __call__(self, values: Array, random: np.random.Generator) -> Array:
        """A new array, with `values` left as they are."""

    def field_in(self, batch: Fields) -> str:
        if self.field is None:
            return next(iter(batch))
        require_fields(type(self).__name__, [self.field], batch)
        return self.field


class Normalize(Transform):
    """`(x - mean) / std`, in the data's own units: `Normalize(0, 255)` brings bytes to [0, 1].

    Each is a number, one for each channel or feature, or an array with a sample's axes.
    """

    is_random = False

    def __init__(self, mean: Any, std: Any, *, field: str | None = None) -> None:
        super().__init__(field)
        mean, std = np.broadcast_arrays(np.array(mean, FLOAT64), np.array(std, FLOAT64))
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise ValueError(f"Normalize: needs a finite mean and a std over 0, not {mean}, {std}")
        self._mean, self._factor, self._is_centred = mean.copy(), 1 / std, not mean.any()

    def __call__(self, values: Array, random: np.random.Generator | None = None) -> Array:
        mean, factor = self._mean, self._factor
        if mean.ndim:
            shape = mean.shape + (1,) * (values.ndim - 1 - mean.ndim)
            sample = values.shape[1:]
            if len(shape) > len(sample) or any(
                n not in (1, m) for n, m in zip(shape, sample, strict=True)
            ):
                raise ValueError(
                    f"Normalize: statistics of shape {mean.shape} do not fit samples of {sample}"
                )
            mean, factor = mean.reshape(shape), factor.reshape(shape)
        # Wide data is centred before it is narrowed, or a large mean would take its digits.
        is_wide = values.dtype.itemsize > 2 and values.dtype != FLOAT32
        result = values.astype(FLOAT64 if is_wide else FLOAT32, order="C")
        if not self._is_centred:
            result -= mean.astype(result.dtype)
        result *= factor.astype(result.dtype)
        return result
