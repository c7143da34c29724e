"""Layers with no weights of their own."""

from collections.abc import Callable, Sequence
from typing import Any

from singa_like import autograd
from singa_like.layer.base import Layer
from singa_like.tensor import Tensor


class Sequential(Layer):
    """Calls layers, or plain functions, one after the other."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        self.layers = list(layers)
        for layer in self.layers:
            if isinstance(layer, type) and issubclass(layer, Layer):
                raise TypeError(f"Sequential takes layers, not classes: write {layer.__name__}()")
            if not callable(layer):
                raise TypeError(
                    f"Sequential takes layers as its arguments, not {type(layer).__name__}"
                )

    def __getitem__(self, position: int) -> Any:
        return self.layers[position]

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class Identity(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.identity(x)


class ReLU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.relu(x)


class Sigmoid(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.sigmoid(x)


class Tanh(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.tanh(x)


class GELU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.gelu(x)


class SiLU(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.silu(x)


class Softplus(Layer):
    def forward(self, x: Tensor) -> Tensor:
        return autograd.softplus(x)


class ELU(Layer):
    def __init__(self, alpha: float = 1) -> None:
        self.alpha = alpha

    def forward(self, x: Tensor) -> Any:
        return autograd.elu(x, self.alpha)


class LeakyReLU(Layer):
    def __init__(self, a: float = 0.01) -> None:
        self.a = a

    def forward(self, x: Tensor) -> Any:
        return autograd.leakyrelu(x, self.a)


class SoftMax(Layer):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return autograd.softmax(x, self.axis)


class Reshape(Layer):
    """The shape is given here, or with each call."""

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        self.shape = shape

    def forward(self, x: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        shape = self.shape if shape is None else shape
        if shape is None:
            raise TypeError("Reshape: no shape was given")
        return autograd.reshape(x, shape)


class Cat(Layer):
    def __init__(self, axis: int = 0) -> None:
        self.axis = axis

    def forward(self, xs: Sequence[Tensor]) -> Tensor:
        return autograd.cat(xs, self.axis)


class Add(Layer):
    def forward(self, a: Tensor, b: Tensor) -> Any:
        return autograd.add(a, b)


class Flatten(Layer):
    def __init__(self, axis: int = 1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return autograd.flatten(x, self.axis)


class Dropout(Layer):
    def __init__(self, ratio: float = 0.5) -> None:
        self.ratio = ratio

    def forward(self, x: Tensor) -> Tensor:
        return autograd.dropout(x, self.ratio)


class SoftMaxCrossEntropy(Layer):
    def __init__(self, ignore_index: int | None = None, label_smoothing: float = 0) -> None:
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return autograd.softmax_cross_entropy(x, t, self.ignore_index, self.label_smoothing)


class CrossEntropy(Layer):
    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return autograd.cross_entropy(x, t)


class BinaryCrossEntropy(Layer):
    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return autograd.binary_cross_entropy(x, t)


class MeanSquareError(Layer):
    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return autograd.mse_loss(x, t)
