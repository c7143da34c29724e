"""Pooling of (batch, channels, spatial...) images."""

from typing import ClassVar

from singa_like import autograd
from singa_like.autograd.windows import Sizes
from singa_like.layer.base import Layer
from singa_like.layer.sizes import require_axes
from singa_like.tensor import Tensor


class _Pooling(Layer):
    """The stride defaults to the kernel. The mean leaves padding out."""

    rank: ClassVar[int]
    is_max: bool

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        pad_mode: str = "NOTSET",
        ceil_mode: bool = False,
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.pad_mode, self.ceil_mode = pad_mode, ceil_mode

    def forward(self, x: Tensor) -> Tensor:
        name = type(self).__name__
        if self.rank == 1 and require_axes(name, x, 3).ndim() == 4:  # SINGA pools each row.
            batch, channels, rows, width = x.shape
            pooled = self.forward(x.reshape((batch, channels * rows, width)))
            return pooled.reshape((batch, channels, rows, pooled.shape[-1]))
        require_axes(name, x, 2 + self.rank, exactly=True)
        return self._pool(x, self.padding, self.pad_mode, self.ceil_mode)

    def _pool(self, x: Tensor, padding: Sizes, pad_mode: str, ceil_mode: bool) -> Tensor:
        pool = autograd.max_pool if self.is_max else autograd.avg_pool
        return pool(x, self.kernel_size, self.stride, padding, pad_mode, ceil_mode)


class Pooling2d(_Pooling):
    rank = 2

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        is_max: bool = True,
        pad_mode: str = "NOTSET",
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, pad_mode, ceil_mode)
        self.is_max = is_max


class MaxPool1d(_Pooling):
    rank, is_max = 1, True


class MaxPool2d(_Pooling):
    rank, is_max = 2, True


class MaxPool3d(_Pooling):
    rank, is_max = 3, True


class AvgPool1d(_Pooling):
    rank, is_max = 1, False


class AvgPool2d(_Pooling):
    rank, is_max = 2, False


class AvgPool3d(_Pooling):
    rank, is_max = 3, False
