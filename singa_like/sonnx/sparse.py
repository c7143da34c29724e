"""Sparse constants, which become dense ones."""

import math

import numpy as np
from onnx import SparseTensorProto

from singa_like.ir.types import Array
from singa_like.sonnx.values import ModelError, UnsupportedError, array_of

_FREE_GROWTH, _SPARE_BYTES = 100, 256 << 20


class Densifier:
    """For one model. A few bytes can claim any shape, so all its constants share one allowance."""

    def __init__(self) -> None:
        self._spare = _SPARE_BYTES

    def __call__(self, proto: SparseTensorProto) -> Array:
        values, indices, shape = array_of(proto.values), array_of(proto.indices), tuple(proto.dims)
        subject = f"the sparse tensor {proto.values.name!r} of shape {shape}"
        if min(shape, default=0) < 0:
            raise ModelError(f"{subject} has a negative extent")
        forms = (values.size,), (values.size, len(shape))
        if values.ndim != 1 or indices.shape not in forms or indices.dtype.kind != "i":
            raise ModelError(
                f"{subject} has values of shape {values.shape}, and {indices.dtype} indices of "
                f"shape {indices.shape}"
            )
        size = math.prod(shape) * values.itemsize
        excess = max(size - _FREE_GROWTH * (values.nbytes + indices.nbytes), 0)
        if excess > self._spare:
            raise UnsupportedError(
                f"{subject}, which would take {size:,} bytes when dense (a model's may take "
                f"{_FREE_GROWTH} times what they store, and {_SPARE_BYTES >> 20} MiB more in all)"
            )
        self._spare -= excess
        dense, is_flat = np.zeros(shape, values.dtype), indices.ndim == 1
        if ((indices < 0) | (indices >= (dense.size if is_flat else shape))).any():
            raise ModelError(f"{subject} has an index out of range")
        dense.flat[indices if is_flat else np.ravel_multi_index(indices.T, shape)] = values
        return dense
