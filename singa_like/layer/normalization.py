"""Layers that normalise."""

from singa_like import autograd
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import positive, require_axes
from singa_like.tensor import Tensor, ones_like, zeros_like


class BatchNorm2d(Layer):
    """Normalises each channel. `momentum` weighs the old running statistics, as in ONNX."""

    state_names = ("running_mean", "running_var")
    weight_names = ("scale", "bias", *state_names)

    def __init__(self, channels: int | None = None, momentum: float = 0.9) -> None:
        if isinstance(channels, float):  # Later SINGA releases put the momentum first.
            channels, momentum = None, channels
        self.momentum = momentum
        if channels is not None:
            self._build_now(self._build, *positive("BatchNorm2d", channels))

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes("BatchNorm2d", x, 2).shape[1], x)

    def _build(self, channels: int, like: Tensor | None = None) -> None:
        self.scale, self.bias = parameter((channels,), like, 1), parameter((channels,), like)
        self.running_mean, self.running_var = zeros_like(self.bias), ones_like(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.batch_norm(
            x, self.scale, self.bias, self.running_mean, self.running_var, self.momentum
        )


class LayerNorm(Layer):
    """Normalises over the last axis."""

    weight_names = ("scale", "bias")

    def __init__(self, width: int | None = None, eps: float = 1e-5) -> None:
        self.eps = eps
        if width is not None:
            self._build_now(self._build, *positive("LayerNorm", width))

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes("LayerNorm", x, 1).shape[-1], x)

    def _build(self, width: int, like: Tensor | None = None) -> None:
        self.scale, self.bias = parameter((width,), like, 1), parameter((width,), like)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.layer_norm(x, self.scale, self.bias, self.eps)
