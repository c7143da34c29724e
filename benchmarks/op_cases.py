"""The operations that are timed one at a time, by family, and the shapes of their operands.

Each framework's `OPS` has a function for each name.
"""

from typing import NamedTuple

import numpy as np


class Indices(NamedTuple):
    shape: tuple[int, ...]
    below: int


class Case(NamedTuple):
    small: list
    large: list


def _matrices(count):
    return Case([(64, 256)] * count, [(2048, 1024)] * count)


def _rows(weights):
    return Case([(64, 256), *[(256,)] * weights], [(2048, 1024), *[(1024,)] * weights])


def _images(weights=0):
    return Case([(4, 16, 16, 16), *[(16,)] * weights], [(16, 64, 48, 48), *[(64,)] * weights])


def _filtered(small, large):
    return Case([*_images().small, small], [(16, 64, 32, 32), large])


def _recurrent(gates):
    def operands(steps, batch, width):
        return [(steps, batch, width), (width, gates * width), (width, gates * width)]

    return Case(operands(16, 8, 32), operands(64, 32, 256))


def _along_rows(updates):
    def operands(rows, columns, taken):
        return [(rows, columns), Indices((rows, taken), columns), *[(rows, taken)] * updates]

    return Case(operands(64, 256, 64), operands(2048, 1024, 256))


FAMILIES = {
    "arithmetic": {
        "add": _rows(1),
        "div": _matrices(2),
        "relu": _matrices(1),
        "clip": _matrices(1),
    },
    "functions": {
        **dict.fromkeys(["exp", "tanh", "sin", "atan", "sigmoid", "gelu"], _matrices(1)),
        "pow": _matrices(2),
    },
    "reductions": dict.fromkeys(["sum_rows", "sum_columns", "max", "var", "cumsum"], _matrices(1)),
    "products": {
        "matmul": Case([(64, 128), (128, 96)], [(1024, 768), (768, 512)]),
        "batched": Case([(8, 32, 16), (8, 16, 32)], [(64, 128, 64), (64, 64, 128)]),
    },
    "convolution": {
        "conv1d": Case([(4, 16, 128), (16, 16, 5)], [(16, 64, 1024), (64, 64, 5)]),
        "conv2d": _filtered((16, 16, 3, 3), (64, 64, 3, 3)),
        "conv3d": Case(
            [(2, 8, 8, 8, 8), (8, 8, 3, 3, 3)], [(4, 32, 16, 16, 16), (32, 32, 3, 3, 3)]
        ),
        "grouped": _filtered((16, 4, 3, 3), (64, 4, 3, 3)),
        "depthwise": _filtered((16, 1, 3, 3), (64, 1, 3, 3)),
        "dilated": _filtered((16, 16, 3, 3), (64, 64, 3, 3)),
        "transposed": _filtered((16, 8, 4, 4), (64, 32, 4, 4)),
    },
    "pooling": dict.fromkeys(["max_pool", "avg_pool", "global_pool"], _images()),
    "normalisation": {
        "batch_norm": _images(2),
        "group_norm": _images(2),
        "layer_norm": _rows(2),
        "rms_norm": _rows(1),
    },
    "softmax and losses": {
        "softmax": _matrices(1),
        "cross_entropy": Case(
            [(64, 256), Indices((64,), 256)], [(2048, 1024), Indices((2048,), 1024)]
        ),
        "mse": _matrices(2),
    },
    "attention": dict.fromkeys(
        ["attention", "causal"], Case([(2, 4, 32, 16)] * 3, [(4, 8, 256, 64)] * 3)
    ),
    "recurrent": {"lstm": _recurrent(4), "gru": _recurrent(3)},
    "indexing": {
        "embedding": Case(
            [Indices((256,), 500), (500, 64)], [Indices((8192,), 10000), (10000, 256)]
        ),
        "gather": _along_rows(0),
        "scatter_add": _along_rows(1),
    },
    "rearranging": {"cat": _matrices(2), "permute": _images(), "pad": _images(), "tile": _images()},
    "sorting": dict.fromkeys(["sort", "topk"], _matrices(1)),
    "resizing": dict.fromkeys(["bilinear", "nearest"], Case([(4, 16, 8, 8)], [(16, 64, 24, 24)])),
    "dropout": {"dropout": _matrices(1)},
}
CASES = {name: case for cases in FAMILIES.values() for name, case in cases.items()}

# A flush serves many operations, so a small one is timed among several, on operands of their own.
COPIES = {"small": 8, "large": 1}


def operands(name: str, size: str, seed: int) -> list[np.ndarray]:
    random = np.random.default_rng(seed)

    def draw(spec):
        if isinstance(spec, Indices):
            return random.integers(0, spec.below, spec.shape)
        if name in ("div", "pow"):
            return random.uniform(0.5, 2, spec).astype(np.float32)
        is_recurrent_weight = name in FAMILIES["recurrent"] and len(spec) == 2
        return random.standard_normal(spec, np.float32) * (0.05 if is_recurrent_weight else 1)

    return [draw(spec) for spec in getattr(CASES[name], size)]


def cotangent(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(99).standard_normal(shape, np.float32)
