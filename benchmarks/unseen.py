"""Models that the kernels were not tuned on, to show that the rules are general.

Replace any that you tune on.
"""

from benchmarks.workloads import (
    Workload,
    conv,
    conv_norm,
    dense,
    flatten,
    inverted_residual,
    layer_norm,
    residual,
    transformer_block,
)


def alexnet_odd(f, x):
    """Odd channel counts, biases and overlapping pooling, with no normalisation."""
    x = f.max_pool(f.relu(conv(f, x, 45, 7, 2, bias=True)), 3, 2, 0)
    x = f.max_pool(f.relu(conv(f, x, 99, 5, bias=True)), 3, 2, 0)
    for width in (131, 83):
        x = f.relu(conv(f, x, width, 3, bias=True))
    return dense(f, f.relu(dense(f, flatten(x), 210)), 23)


def wide_resnet(f, x):
    x = f.relu(conv_norm(f, x, 20, 3))
    for width, stride in ((56, 1), (56, 1), (112, 2), (112, 1), (176, 2)):
        y = conv_norm(f, f.relu(conv_norm(f, x, width, 3, stride)), width, 3)
        x = residual(f, x, y, stride)
    return dense(f, x.mean((2, 3)), 43)


def mnasnet(f, x):
    """Depthwise filters of 3x3 and 5x5."""
    x = f.relu(conv_norm(f, x, 18, 3, 2))
    blocks = (
        (3, 22, 2, 3),
        (3, 22, 1, 5),
        (3, 44, 2, 5),
        (4, 44, 1, 5),
        (6, 88, 2, 3),
        (6, 88, 1, 5),
    )
    for block in blocks:
        x = inverted_residual(f, x, *block)
    return dense(f, x.mean((2, 3)), 200)


def vit(f, x):
    """Patches of 8x8, and attention with no mask."""
    x = conv(f, x, 144, 8, 8, padding=0, bias=True)
    x = f.swap_last_axes(x.reshape((*x.shape[:2], -1)))
    x = x + f.weight(x.shape[1:], 1)
    for _ in range(3):
        x = transformer_block(f, x, 3, 2, causal=False)
    return dense(f, layer_norm(f, x).mean(1), 37)


def char_decoder(f, tokens):
    x = f.embedding(tokens, f.weight((65, 160), 1)) + f.weight((tokens.shape[1], 160), 1)
    for _ in range(3):
        x = transformer_block(f, x, 5, 4, causal=True)
    return dense(f, layer_norm(f, x), 65)


def deep_mlp(f, x):
    for width in (900, 450, 450, 450, 120):
        x = f.relu(layer_norm(f, dense(f, x, width)))
    return dense(f, x, 31)


UNSEEN = {
    "alexnet_odd": Workload(alexnet_odd, (24, 3, 90, 122), 23, "sgd"),
    "wide_resnet": Workload(wide_resnet, (14, 3, 36, 52), 43, "sgd"),
    "mnasnet": Workload(mnasnet, (9, 3, 144, 112), 200, "adam"),
    "vit": Workload(vit, (22, 3, 56, 72), 37, "adam"),
    "char_decoder": Workload(char_decoder, (5, 250), 65, "adam", tokens=True),
    "deep_mlp": Workload(deep_mlp, (100, 617), 31, "adam"),
}
