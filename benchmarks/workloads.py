"""The benchmark models, each written once against a small set of functions that a peer provides.

A model is a function `(f, x) -> logits`. It asks `f` for weights by shape, in a fixed order, so
every framework starts from the same values. Filters are (out, in / groups, height, width).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Workload(NamedTuple):
    model: Callable[[Any, Any], Any]
    input_shape: tuple[int, ...]
    classes: int
    optimizer: str
    tokens: bool = False

    def batch(self, shape: tuple[int, ...] | None = None) -> tuple[np.ndarray, np.ndarray]:
        random, shape = np.random.default_rng(1), shape or self.input_shape
        if self.tokens:
            return random.integers(0, self.classes, shape), random.integers(0, self.classes, shape)
        return random.standard_normal(shape, np.float32), random.integers(0, self.classes, shape[0])


class Functions:
    """What the peers share. Each adds `as_weight`, and the functions that the models call."""

    def __init__(self) -> None:
        self.weights: list[Any] = []
        self._used = 0
        self._random = np.random.default_rng(0)

    def run(self, model: Callable[[Any, Any], Any], x: Any) -> Any:
        self._used = 0
        return model(self, x)

    def weight(
        self, shape: tuple[int, ...], spread: float = 0, mean: float = 0, *, trains: bool = True
    ) -> Any:
        if self._used == len(self.weights):
            values = self._random.standard_normal(shape, np.float32)
            values *= spread
            values += mean
            self.weights.append(self.as_weight(values, trains))
        self._used += 1
        return self.weights[self._used - 1]

    def gate_weight(self, shape: tuple[int, int], spread: float) -> Any:
        """A recurrent layer's (inputs, gates) matrix, which a peer may lay out in its own way."""
        return self.weight(shape, spread)

    def as_weight(self, values: np.ndarray, trains: bool) -> Any:
        raise NotImplementedError


def dense(f, x, width):
    inputs = x.shape[-1]
    return f.linear(x, f.weight((inputs, width), 1 / math.sqrt(inputs)), f.weight((width,)))


def conv(f, x, width, size, stride=1, groups=1, *, padding=None, bias=False):
    shape = (width, x.shape[1] // groups, size, size)
    filters = f.weight(shape, 1 / math.sqrt(math.prod(shape[1:])))
    padding = size // 2 if padding is None else padding
    return f.conv(x, filters, f.weight((width,)) if bias else None, stride, padding, groups)


def conv_norm(f, x, *options):
    x = conv(f, x, *options)
    channels = (x.shape[1],)
    affine = f.weight(channels, mean=1), f.weight(channels)
    running = f.weight(channels, trains=False), f.weight(channels, mean=1, trains=False)
    return f.batch_norm(x, *affine, *running)


def layer_norm(f, x):
    return f.layer_norm(x, f.weight(x.shape[-1:], mean=1), f.weight(x.shape[-1:]))


def flatten(x):
    return x.reshape((x.shape[0], -1))


def transformer_block(f, x, heads, expansion, *, causal):
    batch, steps, width = x.shape
    normal = layer_norm(f, x)
    q, k, v = (dense(f, normal, width).reshape((batch, steps, heads, -1)) for _ in range(3))
    x = x + dense(f, f.attention(q, k, v, causal).reshape((batch, steps, width)), width)
    return x + dense(f, f.gelu(dense(f, layer_norm(f, x), expansion * width)), width)


def inverted_residual(f, x, expansion, width, stride, size=3):
    hidden = x.shape[1] * expansion
    y = f.relu(conv_norm(f, x, hidden, 1))
    y = f.relu(conv_norm(f, y, hidden, size, stride, hidden))
    y = conv_norm(f, y, width, 1)
    return x + y if x.shape == y.shape else y


def residual(f, x, y, stride):
    return f.relu(y + (x if x.shape == y.shape else conv_norm(f, x, y.shape[1], 1, stride)))


def mlp(f, x):
    return dense(f, f.relu(dense(f, f.relu(dense(f, x, 512)), 512)), 10)


def lenet(f, x):
    for width in (20, 50):
        x = f.max_pool(f.relu(conv(f, x, width, 5, padding=0, bias=True)), 2, 2, 0)
    return dense(f, f.relu(dense(f, flatten(x), 500)), 10)


def resnet18(f, x):
    x = f.relu(conv_norm(f, x, 64, 3))
    for width in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = 1 if width == x.shape[1] else 2
        y = conv_norm(f, f.relu(conv_norm(f, x, width, 3, stride)), width, 3)
        x = residual(f, x, y, stride)
    return dense(f, x.mean((2, 3)), 10)


def mobilenetv2(f, x):
    x = f.relu(conv_norm(f, x, 32, 3))
    stages = (
        (1, 16, 1, 1),
        (6, 24, 2, 1),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
    )
    for expansion, width, blocks, stride in stages:
        for block in range(blocks):
            x = inverted_residual(f, x, expansion, width, 1 if block else stride)
    return dense(f, x.mean((2, 3)), 10)


def gpt(f, tokens, vocabulary=256, context=128, width=128, layers=4, heads=4):
    x = f.embedding(tokens, f.weight((vocabulary, width), 1))
    x = x + f.weight((context, width), 1)[: tokens.shape[1]]
    for _ in range(layers):
        x = transformer_block(f, x, heads, 4, causal=True)
    return dense(f, layer_norm(f, x), vocabulary)


def gpt2(f, tokens):
    """GPT-2 small, with its vocabulary rounded up to a multiple of 64, and a head of its own."""
    return gpt(f, tokens, 50304, 1024, 768, 12, 12)


def lstm(f, tokens):
    """On (steps, batch) tokens."""
    x, width = f.embedding(tokens, f.weight((96, 128), 1)), 256
    for _ in range(2):
        matrices = (f.gate_weight((n, 4 * width), width**-0.5) for n in (x.shape[-1], width))
        x = f.lstm(x, *matrices, f.weight((4 * width,)))
    return dense(f, x, 96)


def resnet50(f, x):
    x = f.max_pool(f.relu(conv_norm(f, x, 64, 7, 2)), 3, 2, 1)
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = f.relu(conv_norm(f, f.relu(conv_norm(f, x, width, 1)), width, 3, stride))
            x = residual(f, x, conv_norm(f, y, 4 * width, 1), stride)
    return dense(f, x.mean((2, 3)), 1000)


MAIN = {
    "mlp": Workload(mlp, (64, 784), 10, "adam"),
    "lenet": Workload(lenet, (64, 1, 28, 28), 10, "sgd"),
    "resnet18": Workload(resnet18, (32, 3, 32, 32), 10, "sgd"),
    "mobilenetv2": Workload(mobilenetv2, (32, 3, 32, 32), 10, "sgd"),
    "gpt": Workload(gpt, (16, 128), 256, "adam", tokens=True),
}
RESNET50 = Workload(resnet50, (16, 3, 224, 224), 1000, "sgd")
LSTM = Workload(lstm, (64, 32), 96, "adam", tokens=True)
FOR_GPUS = {
    "resnet50_128": RESNET50._replace(input_shape=(128, 3, 224, 224)),
    "gpt2": Workload(gpt2, (8, 1024), 50304, "adam", tokens=True),
}
