"""Layers made of matrices."""

import math
from typing import Any

from singa_like import autograd
from singa_like.layer.base import Layer, parameter
from singa_like.layer.sizes import in_order, positive, require_axes
from singa_like.tensor import Tensor


class _Matrix(Layer):
    def _normal(self, shape: tuple[int, ...], like: Tensor | None, spread: float) -> Tensor:
        return parameter(shape, like).gaussian(0, spread)


class Linear(_Matrix):
    """`Linear(out)` or `Linear(in, out)`, over the last axis. `W` is (in, out)."""

    weight_names = ("W", "b")
    W: Tensor
    b: Tensor | None

    def __init__(self, *positional: int, bias: bool = True, **named: int) -> None:
        sizes = in_order("Linear", positional, named, "in_features", "out_features")
        if len(sizes) in (2, 3) and isinstance(sizes[-1], bool):
            bias, sizes = bool(sizes[-1]), sizes[:-1]
        if len(sizes) not in (1, 2):
            raise TypeError(f"Linear takes (out) or (in, out), not {sizes}")
        self.out_features, self.bias = positive("Linear", sizes)[-1], bias
        if len(sizes) == 2:
            self._build_now(self._build, sizes[0])

    def initialize(self, x: Tensor) -> None:
        self._build(require_axes("Linear", x, 1).shape[-1], x)

    def _build(self, inputs: int, like: Tensor | None = None) -> None:
        spread = math.sqrt(2 / (inputs + self.out_features))
        self.W = self._normal((inputs, self.out_features), like, spread)
        self.b = parameter(self.W.shape[1:], like) if self.bias else None

    def forward(self, x: Tensor) -> Tensor:
        return autograd.linear(x, self.W, self.b)


class Gemm(Layer):
    """`alpha * x @ W + beta * b`. `transB` makes `W` (out, in); `transA` transposes `x`."""

    weight_names = ("W", "b")

    def __init__(
        self,
        nb_kernels: int,
        alpha: float = 1,
        beta: float = 1,
        transA: bool = False,
        transB: bool = True,
        bias: bool = True,
    ) -> None:
        (self.out_features,), self.bias = positive("Gemm", (nb_kernels,)), bias
        self.alpha, self.beta, self.transposes = alpha, beta, (transA, transB)

    def initialize(self, x: Tensor) -> None:
        inputs = require_axes("Gemm", x, 2, exactly=True).shape[0 if self.transposes[0] else 1]
        shape = (self.out_features, inputs) if self.transposes[1] else (inputs, self.out_features)
        self.W = parameter(shape, x).gaussian(0, math.sqrt(2 / sum(shape)))
        self.b = parameter((1, self.out_features), x) if self.bias else None

    def forward(self, x: Tensor) -> Any:
        return autograd.gemm(x, self.W, self.b, self.alpha, self.beta, *self.transposes)


class Embedding(_Matrix):
    """Looks integers up in `W`, which is (input_dim, output_dim) and standard normal at first."""

    weight_names = ("W",)
    W: Tensor

    def __init__(self, input_dim: int, output_dim: int) -> None:
        self._build_now(self._build, positive("Embedding", (input_dim, output_dim)))

    def _build(self, shape: tuple[int, ...], like: Tensor | None = None) -> None:
        self.W = self._normal(shape, like, 1)

    def forward(self, x: Tensor) -> Tensor:
        return autograd.embedding(x, self.W)


class MultiHeadAttention(Layer):
    """Attention on (batch, steps, width), within `x` or from `x` to `context`.

    A bool `mask`, which broadcasts to (batch, heads, queries, keys), marks the keys to see.
    """

    def __init__(self, heads: int, causal: bool = False, bias: bool = True) -> None:
        if causal not in (False, True):
            raise TypeError(
                f"MultiHeadAttention takes (heads, causal), not ({heads}, {causal}); "
                "the width is that of its first input"
            )
        (self.heads,) = positive("MultiHeadAttention", (heads,))
        self.causal, self.bias = causal, bias

    def initialize(self, x: Tensor, *_: Tensor | None, **__: Tensor | None) -> None:
        width = require_axes("MultiHeadAttention", x, 3, exactly=True).shape[-1]
        if width % self.heads:
            raise ValueError(f"MultiHeadAttention: {self.heads} heads do not divide width {width}")
        self.query, self.key, self.value, self.out = self._projections(width)

    def _projections(self, width: int) -> list[Linear]:
        return [Linear(width, bias=self.bias) for _ in range(4)]

    def forward(
        self, x: Tensor, context: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        context = x if context is None else context
        q, k, v = map(self._by_head, (self.query(x), self.key(context), self.value(context)))
        mixed = autograd.attention(q, k, v, mask, self.causal).transpose((0, 2, 1, 3))
        joined = mixed.reshape((*x.shape[:2], math.prod(mixed.shape[2:])))
        return self.out(joined)  # type: ignore[no-any-return]

    def _by_head(self, x: Tensor) -> Tensor:
        batch, steps, width = require_axes("MultiHeadAttention", x, 3, exactly=True).shape
        heads = self._heads_here()
        return x.reshape((batch, steps, heads, width // heads)).transpose((0, 2, 1, 3))

    def _heads_here(self) -> int:
        return self.heads
