"""Layers that normalise, and then scale and shift each channel or feature."""

from typing import ClassVar

from singa_like import autograd
from singa_like.ir.types import FLOAT32, promote
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import positive, require_axes
from singa_like.tensor import Tensor, ones_like, zeros_like


class _Norm(Layer):
    weight_names: ClassVar[tuple[str, ...]] = ("scale", "bias")
    axis: ClassVar[int] = 1
    """The one that the weights lie along."""

    def __init__(self, channels: int | None = None, eps: float = 1e-5) -> None:
        self.eps = eps
        if channels is not None:
            self._build_now(self._build, *positive(type(self).__name__, (channels,)))

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes(type(self).__name__, x, max(self.axis + 1, 1)).shape[self.axis], x)

    def _build(self, channels: int, like: Tensor | None = None) -> None:
        self.scale = parameter((channels,), like, 1)
        if "bias" in self.weight_names:
            self.bias = parameter((channels,), like)


class _BatchNorm(_Norm):
    """Over the batch. `momentum` weighs the old running statistics, as in ONNX."""

    state_names = ("running_mean", "running_var")
    weight_names = ("scale", "bias", *state_names)
    synchronized = False

    def __init__(
        self, channels: int | None = None, momentum: float = 0.9, eps: float = 1e-5
    ) -> None:
        if isinstance(channels, float):  # Later SINGA releases put the momentum first.
            channels, momentum = None, channels
        self.momentum = momentum
        super().__init__(channels, eps)

    def _build(self, channels: int, like: Tensor | None = None) -> None:
        super()._build(channels, like)
        # Sixteen bits would lose a running average's small steps.
        wide = self.bias.as_type(promote(self.bias.dtype, FLOAT32))
        self.running_mean, self.running_var = zeros_like(wide), ones_like(wide)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.scale, self.bias, self.running_mean, self.running_var
        return autograd.batch_norm(
            x, *weights, self.momentum, self.eps, synchronized=self.synchronized
        )


class BatchNorm1d(_BatchNorm):
    pass


class BatchNorm2d(_BatchNorm):
    pass


class BatchNorm3d(_BatchNorm):
    pass


class SyncBatchNorm(_BatchNorm):
    """Over the batches of all the ranks, which must all call it."""

    synchronized = True


class LayerNorm(_Norm):
    """Over the last axis."""

    axis = -1

    def __init__(self, width: int | None = None, eps: float = 1e-5) -> None:
        super().__init__(width, eps)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.layer_norm(x, self.scale, self.bias, self.eps)


class RMSNorm(LayerNorm):
    """Over the last axis, with no mean and no bias."""

    weight_names = ("scale",)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.rms_norm(x, self.scale, self.eps)


class GroupNorm(_Norm):
    """Over each of `groups` runs of channels, in each image."""

    def __init__(self, groups: int, channels: int | None = None, eps: float = 1e-5) -> None:
        (self.groups,) = positive("GroupNorm", (groups,))
        super().__init__(channels, eps)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.group_norm(x, self.groups, self.scale, self.bias, self.eps)


class InstanceNorm(_Norm):
    """Over each channel of each image."""

    def forward(self, x: Tensor) -> Tensor:
        return autograd.instance_norm(x, self.scale, self.bias, self.eps)
