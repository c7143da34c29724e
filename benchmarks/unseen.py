"""Models that the kernels were not tuned on, to show that the rules are general."""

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


def vgg_odd(f, x):
    """Odd channel counts and biases, with no normalisation."""
    for width in (37, 75, 150):
        for _ in range(2):
            x = f.relu(conv(f, x, width, 3, bias=True))
        x = f.max_pool(x, 2, 2, 0)
    return dense(f, f.relu(dense(f, flatten(x), 300)), 17)


def depthwise5(f, x):
    """5x5 depthwise filters."""
    x = f.relu(conv_norm(f, x, 24, 3, 2))
    for expansion, width, stride in ((3, 24, 1), (3, 40, 2), (3, 40, 1), (6, 80, 2), (4, 112, 1)):
        x = inverted_residual(f, x, expansion, width, stride, size=5)
    return dense(f, x.mean((2, 3)), 100)


def bottlenecks(f, x):
    """A 7x7 stem, overlapping pooling and grouped convolutions."""
    x = f.max_pool(f.relu(conv_norm(f, x, 48, 7, 2)), 3, 2, 1)
    for width, stride, groups in ((48, 1, 1), (48, 1, 1), (96, 2, 1), (96, 1, 3), (192, 2, 4)):
        y = f.relu(conv_norm(f, f.relu(conv_norm(f, x, width, 1)), width, 3, stride, groups))
        x = residual(f, x, conv_norm(f, y, 4 * width, 1), stride)
    return dense(f, x.mean((2, 3)), 50)


def encoder(f, tokens):
    """Attention with no mask, on a length that is no multiple of a vector."""
    x = f.embedding(tokens, f.weight((1000, 192), 1)) + f.weight((tokens.shape[1], 192), 1)
    for _ in range(3):
        x = transformer_block(f, x, 6, 3, causal=False)
    return dense(f, layer_norm(f, x), 1000)


def long_decoder(f, tokens):
    x = f.embedding(tokens, f.weight((97, 96), 1)) + f.weight((tokens.shape[1], 96), 1)
    for _ in range(2):
        x = transformer_block(f, x, 2, 4, causal=True)
    return dense(f, layer_norm(f, x), 97)


def tabular(f, x):
    """A residual perceptron."""
    x = dense(f, x, 200)
    for _ in range(4):
        x = x + dense(f, f.gelu(dense(f, layer_norm(f, x), 330)), 200)
    return dense(f, x, 7)


UNSEEN = {
    "vgg_odd": Workload(vgg_odd, (20, 3, 44, 60), 17, "sgd"),
    "depthwise5": Workload(depthwise5, (12, 3, 96, 128), 100, "adam"),
    "bottlenecks": Workload(bottlenecks, (6, 3, 160, 120), 50, "sgd"),
    "encoder": Workload(encoder, (10, 77), 1000, "adam", tokens=True),
    "long_decoder": Workload(long_decoder, (3, 600), 97, "adam", tokens=True),
    "tabular": Workload(tabular, (250, 93), 7, "adam"),
}
