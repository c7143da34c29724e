"""Spatial parallelism: layers from Slab to Slab. Each rank fetches the halo that its rows need."""

import itertools
from collections.abc import Callable
from typing import Any

from singa_like import autograd, layer
from singa_like.autograd.windows import per_axis, window_over
from singa_like.distributed import data_group, model_group, share
from singa_like.ir.types import Shape, ceil_div
from singa_like.layer.convolution import _Conv, _ConvTranspose
from singa_like.layer.pooling import _Pooling
from singa_like.ops.movement import with_extent
from singa_like.ops.window import Window
from singa_like.parallel.halos import over_windows
from singa_like.parallel.slabs import Slab
from singa_like.tensor import Tensor


class _OnSlabs(layer.Layer):
    def __call__(self, x: Slab) -> Any:
        if not isinstance(x, Slab):
            raise TypeError(
                f"parallel.{type(self).__name__} takes a Slab, which parallel.split makes, not a "
                f"{type(x).__name__}"
            )
        if not self._roots:
            self._follow_to_gpu([x.own])
        return super().__call__(x)

    def initialize(self, x: Any) -> None:
        super().initialize(x.own)

    def _window(self, x: Slab, kernel: Any, *options: Any) -> Window:
        """Over the whole images."""
        return window_over(type(self).__name__, Tensor((0, *x.shape[1:])), kernel, *options)


class _SplitConv(_OnSlabs, _Conv):
    def forward(self, x: Slab) -> Slab:  # type: ignore[override]
        geometry = self.stride, self.padding, self.dilation, self.pad_mode
        window, (w, b) = self._window(x, self.kernel_size, *geometry), _shared(self.W, self.b)

        def convolve(rows: Tensor, padding: Shape) -> Tensor:
            return autograd.conv(rows, w, b, self.stride, padding, self.dilation, self.group)

        y = _slide(x, window, convolve)
        return y.map(autograd.relu) if self.activation == "RELU" else y


class _SplitPooling(_OnSlabs, _Pooling):
    def forward(self, x: Slab) -> Slab:  # type: ignore[override]
        geometry = self.stride, self.padding, 1, self.pad_mode, self.ceil_mode
        window = self._window(x, self.kernel_size, *geometry)
        return _slide(x, window, lambda rows, padding: self._pool(rows, padding, "NOTSET", False))


class _SplitConvTranspose(_OnSlabs, _ConvTranspose):
    def forward(self, x: Slab) -> Slab:  # type: ignore[override]
        geometry = self.stride, self.padding, self.dilation, "NOTSET"
        window, (w, b) = self._window(x, self.kernel_size, *geometry), _shared(self.W, self.b)
        along, extra = x.axis - 2, per_axis(self.output_padding, window.rank)
        step, span, (before, after) = (
            window.stride[along],
            window.span[along],
            window.padding[along],
        )
        extent = (x.extent - 1) * step + span - before - after + extra[along]

        def reach(rows: range) -> range:
            first, stop = rows.start + before, rows.stop + before
            low = _clamped(min(ceil_div(first - span + 1, step), first // step), x.extent - 1)
            return range(low, max(min(ceil_div(stop, step), x.extent), low + 1))

        def compute(own: Tensor, rows: range) -> Tensor:
            sources = reach(rows)
            surplus = (sources.stop - 1) * step + span - before - rows.stop
            cut = _padding(
                window, along, rows.start + before - sources.start * step, max(surplus, 0)
            )
            more = with_extent(extra, along, max(-surplus, 0))
            return autograd.conv_transpose(
                own, w, b, self.stride, cut, more, self.dilation, self.group
            )

        return over_windows(x, extent, reach, compute)


class BatchNorm(_OnSlabs, layer.SyncBatchNorm):
    """Over the whole images, and over the batches of all the ranks."""

    def forward(self, x: Slab) -> Slab:  # type: ignore[override]
        options = self.running_mean, self.running_var, self.momentum, self.eps
        groups = model_group(), data_group()

        def normalised(own: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
            return autograd.batch_norm(own, scale, bias, *options, synchronized=groups)

        return x.map(normalised, self.scale, self.bias)


class Conv2d(_SplitConv):
    rank = 2


class Conv3d(_SplitConv):
    rank = 3


class ConvTranspose2d(_SplitConvTranspose):
    rank = 2


class ConvTranspose3d(_SplitConvTranspose):
    rank = 3


class MaxPool2d(_SplitPooling):
    rank, is_max = 2, True


class MaxPool3d(_SplitPooling):
    rank, is_max = 3, True


class AvgPool2d(_SplitPooling):
    rank, is_max = 2, False


class AvgPool3d(_SplitPooling):
    rank, is_max = 3, False


def _slide(x: Slab, window: Window, function: Callable[[Tensor, Shape], Tensor]) -> Slab:
    """`function` gets the rows that some windows cover, and the padding that those lack."""
    along = x.axis - 2
    step, span, (before, _) = window.stride[along], window.span[along], window.padding[along]

    def covered(rows: range) -> tuple[int, int]:
        return rows.start * step - before, (rows.stop - 1) * step + span - before

    def reach(rows: range) -> range:
        return range(*(_clamped(end, x.extent) for end in covered(rows)))

    def compute(own: Tensor, rows: range) -> Tensor:
        low, high = covered(rows)
        lead = _clamped(-low, high - low)
        return function(own, _padding(window, along, lead, high - low - lead - own.shape[x.axis]))

    return over_windows(x, window.positions(x.shape[2:])[along], reach, compute)


def _clamped(number: int, most: int) -> int:
    return min(max(number, 0), most)


def _padding(window: Window, along: int, before: int, after: int) -> Shape:
    pairs = *window.padding[:along], (before, after), *window.padding[along + 1 :]
    return tuple(itertools.chain(*pairs))


def _shared(w: Tensor, b: Tensor | None) -> tuple[Tensor, Tensor | None]:
    return share(w, group=model_group()), None if b is None else share(b, group=model_group())
