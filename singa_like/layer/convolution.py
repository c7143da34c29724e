"""Convolution and pooling on (batch, channels, height, width) images."""

import math
from typing import Any

from singa_like import autograd
from singa_like.autograd.network import Sizes
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import in_order, positive, require_axes
from singa_like.ops.convolution import filter_order
from singa_like.tensor import Tensor


class Conv2d(Layer):
    """`Conv2d(out, kernel)`, or `Conv2d(in, out, kernel, stride, padding)` from three positionals.

    `W` is (out, in / group, height, width). Four paddings are top, bottom, left and right.
    """

    weight_names = ("W", "b")
    W: Tensor
    b: Tensor | None

    def __init__(
        self,
        *sizes: Any,
        stride: Sizes | None = None,
        padding: Sizes | None = None,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
        pad_mode: str = "NOTSET",
        activation: str = "NOTSET",
        **named: Any,
    ) -> None:
        sizes += in_order(
            "Conv2d", named, "in_channels", "out_channels", "nb_kernels", "kernel_size"
        )
        if not 2 <= len(sizes) <= 5:
            raise TypeError(f"Conv2d takes (out, kernel) or (in, out, kernel, ...), not {sizes}")
        if activation not in ("NOTSET", "RELU"):
            raise ValueError(f"Conv2d: the activation must be NOTSET or RELU, not {activation!r}")
        inputs, outputs, kernel, *rest = (None, *sizes) if len(sizes) == 2 else sizes
        if any(keyword is not None for keyword in (stride, padding)[: len(rest)]):
            raise TypeError("Conv2d: the stride or padding is given both by position and by name")
        stride = rest[0] if rest else stride
        padding = rest[1] if len(rest) == 2 else padding
        self.stride = 1 if stride is None else stride
        self.padding = 0 if padding is None else padding
        self.out_channels, self.group = positive("Conv2d", (outputs, group))
        kernel = positive("Conv2d", kernel)
        self.kernel_size = kernel * 2 if len(kernel) == 1 else kernel
        self.dilation, self.bias, self.pad_mode, self.activation = (
            dilation,
            bias,
            pad_mode,
            activation,
        )
        if inputs is not None:
            self._build_now(self._build, *positive("Conv2d", inputs))

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes("Conv2d", x, 4, exactly=True).shape[1], x)

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        if inputs % self.group or self.out_channels % self.group:
            raise ValueError(
                f"Conv2d: {self.group} groups do not divide "
                f"{inputs} and {self.out_channels} channels"
            )
        shape = (self.out_channels, inputs // self.group, *self.kernel_size)
        spread = math.sqrt(2 / (math.prod(shape[1:]) + self.out_channels))
        self.W = parameter(shape, like, order=filter_order(len(shape) - 2)).gaussian(0, spread)
        self.b = parameter(shape[:1], like) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        y = autograd.conv(
            x, self.W, self.b, self.stride, self.padding, self.dilation, self.group, self.pad_mode
        )
        return autograd.relu(y) if self.activation == "RELU" else y


class Pooling2d(Layer):
    """The stride defaults to the kernel. The mean leaves padding out."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        is_max: bool = True,
        pad_mode: str = "NOTSET",
    ) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.is_max, self.pad_mode = is_max, pad_mode

    def forward(self, x: Tensor) -> Tensor:
        require_axes(type(self).__name__, x, 4, exactly=True)
        pool = autograd.max_pool if self.is_max else autograd.avg_pool
        return pool(x, self.kernel_size, self.stride, self.padding, self.pad_mode)


class _FixedPooling2d(Pooling2d):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        pad_mode: str = "NOTSET",
    ) -> None:
        super().__init__(kernel_size, stride, padding, self.is_max, pad_mode)


class MaxPool2d(_FixedPooling2d):
    is_max = True


class AvgPool2d(_FixedPooling2d):
    is_max = False
