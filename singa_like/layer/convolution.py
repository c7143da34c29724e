"""Convolution of (batch, channels, spatial...) images."""

import math
from typing import Any, ClassVar

from singa_like import autograd
from singa_like.autograd.windows import Sizes, per_axis
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import in_order, positive, require_axes
from singa_like.tensor import Tensor


class _Sliding(Layer):
    """Takes `(out, kernel)`, or from three positionals `(in, out, kernel, stride, padding)`."""

    rank: ClassVar[int]

    def _take_sizes(
        self, sizes: tuple[Any, ...], stride: Sizes | None, padding: Sizes | None, named: Any
    ) -> None:
        name = type(self).__name__
        outputs_name = "nb_kernels" if "nb_kernels" in named else "out_channels"
        sizes = in_order(name, sizes, named, "in_channels", outputs_name, "kernel_size")
        if not 2 <= len(sizes) <= 5:
            raise TypeError(f"{name} takes (out, kernel) or (in, out, kernel, ...), not {sizes}")
        inputs, outputs, kernel, *rest = (None, *sizes) if len(sizes) == 2 else sizes
        if any(keyword is not None for keyword in (stride, padding)[: len(rest)]):
            raise TypeError(f"{name}: the stride or padding is given both by position and by name")
        stride = rest[0] if rest else stride
        padding = rest[1] if len(rest) == 2 else padding
        self.stride = 1 if stride is None else stride
        self.padding = 0 if padding is None else padding
        (self.out_channels,) = positive(name, (outputs,))
        self.kernel_size = per_axis(positive(name, kernel), self.rank)
        if len(self.kernel_size) != self.rank:
            raise ValueError(f"{name}: the kernel {kernel} must describe {self.rank} spatial axes")
        if inputs is not None:
            self._build_now(self._build, *positive(name, (inputs,)))

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes(type(self).__name__, x, 2 + self.rank, exactly=True).shape[1], x)

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        raise NotImplementedError


class _Filters(_Sliding):
    weight_names = ("W", "b")
    is_transposed: ClassVar[bool] = False
    W: Tensor
    b: Tensor | None
    group: int
    bias: bool

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        name, outputs = type(self).__name__, self.out_channels
        if inputs % self.group or outputs % self.group:
            raise ValueError(
                f"{name}: {self.group} groups do not divide {inputs} and {outputs} channels"
            )
        whole, grouped = (inputs, outputs) if self.is_transposed else (outputs, inputs)
        shape = (whole, grouped // self.group, *self.kernel_size)
        spread = math.sqrt(2 / (inputs // self.group * math.prod(self.kernel_size) + outputs))
        self.W = parameter(shape, like, is_filter=True).gaussian(0, spread)
        self.b = parameter((outputs,), like) if self.bias else None


class _Conv(_Filters):
    """`W` is (out, in / group, kernel...). Two paddings for each axis are before and after it."""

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
        name = type(self).__name__
        if activation not in ("NOTSET", "RELU"):
            raise ValueError(f"{name}: the activation must be NOTSET or RELU, not {activation!r}")
        (self.group,), self.dilation, self.bias = positive(name, (group,)), dilation, bias
        self.pad_mode, self.activation = pad_mode, activation
        self._take_sizes(sizes, stride, padding, named)

    def forward(self, x: Tensor) -> Tensor:
        y = autograd.conv(
            x, self.W, self.b, self.stride, self.padding, self.dilation, self.group, self.pad_mode
        )
        return autograd.relu(y) if self.activation == "RELU" else y


class _ConvTranspose(_Filters):
    """`W` is (in, out / group, kernel...)."""

    is_transposed = True

    def __init__(
        self,
        *sizes: Any,
        stride: Sizes | None = None,
        padding: Sizes | None = None,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        group: int = 1,
        bias: bool = True,
        **named: Any,
    ) -> None:
        (self.group,), self.bias = positive(type(self).__name__, (group,)), bias
        self.output_padding, self.dilation = output_padding, dilation
        self._take_sizes(sizes, stride, padding, named)

    def forward(self, x: Tensor) -> Tensor:
        geometry = self.stride, self.padding, self.output_padding, self.dilation
        return autograd.conv_transpose(x, self.W, self.b, *geometry, self.group)


class Conv1d(_Conv):
    rank = 1


class Conv2d(_Conv):
    rank = 2


class Conv3d(_Conv):
    rank = 3


class ConvTranspose1d(_ConvTranspose):
    rank = 1


class ConvTranspose2d(_ConvTranspose):
    rank = 2


class ConvTranspose3d(_ConvTranspose):
    rank = 3


class SeparableConv2d(_Sliding):
    """`depthwise_conv` filters each channel by itself, and `point_conv` then mixes them."""

    rank = 2

    def __init__(
        self,
        *sizes: Any,
        stride: Sizes | None = None,
        padding: Sizes | None = None,
        bias: bool = False,
        **named: Any,
    ) -> None:
        self.bias = bias
        self._options = {key: named.pop(key) for key in ("dilation", "pad_mode") if key in named}
        self._take_sizes(sizes, stride, padding, named)

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        known = (inputs,) if like is None else ()  # Otherwise they take the dtype of their input.
        self.depthwise_conv = Conv2d(
            *(*known, inputs, self.kernel_size),
            stride=self.stride,
            padding=self.padding,
            group=inputs,
            bias=self.bias,
            **self._options,
        )
        self.point_conv = Conv2d(*known, self.out_channels, 1, bias=self.bias)

    def forward(self, x: Tensor) -> Any:
        return self.point_conv(self.depthwise_conv(x))
