"""The workloads in PyTorch, with fused optimizers."""

import torch
from torch.nn import functional

from benchmarks.workloads import Functions, Workload


class Torch(Functions):
    relu = staticmethod(functional.relu)
    gelu = staticmethod(functional.gelu)
    max_pool = staticmethod(functional.max_pool2d)
    embedding = staticmethod(functional.embedding)

    def __init__(self, layout):
        super().__init__()
        self.layout = layout

    def as_weight(self, values, trains):
        return self.laid_out(values).requires_grad_(trains)

    def laid_out(self, values):
        tensor = torch.from_numpy(values)
        return tensor.to(memory_format=self.layout) if values.ndim == 4 else tensor

    def swap_last_axes(self, x):
        return x.mT

    def linear(self, x, weight, bias):
        return functional.linear(x, weight.t(), bias)

    def conv(self, x, filters, bias, stride, padding, groups):
        return functional.conv2d(x, filters, bias, stride, padding, groups=groups)

    def batch_norm(self, x, scale, bias, mean, variance):
        return functional.batch_norm(x, mean, variance, scale, bias, training=True)

    def layer_norm(self, x, scale, bias):
        return functional.layer_norm(x, scale.shape, scale, bias)

    def attention(self, q, k, v, causal):
        by_head = (x.transpose(1, 2) for x in (q, k, v))
        return functional.scaled_dot_product_attention(*by_head, is_causal=causal).transpose(1, 2)


def training_step(workload: Workload, variant: str):
    """`variant` is eager or compile, and either may end in -nhwc."""
    torch.set_flush_denormal(True)
    f = Torch(torch.channels_last if variant.endswith("nhwc") else torch.contiguous_format)
    optimizer = None

    def loss_of(x, y):
        return functional.cross_entropy(f.run(workload.model, x).flatten(0, -2), y.flatten())

    if variant.startswith("compile"):
        with torch.no_grad():  # The weights must exist before tracing.
            loss_of(*map(f.laid_out, workload.batch((2, *workload.input_shape[1:]))))
        loss_of = torch.compile(loss_of)

    def step(x, y):
        nonlocal optimizer
        loss = loss_of(f.laid_out(x), f.laid_out(y))
        if optimizer is None:
            weights = [weight for weight in f.weights if weight.requires_grad]
            if workload.optimizer == "adam":
                optimizer = torch.optim.Adam(weights, 0.001, fused=True)
            else:
                optimizer = torch.optim.SGD(weights, 0.01, 0.9, fused=True)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def small_ops():
    a, b, g = (torch.rand(16, 16) for _ in range(3))
    g.requires_grad = True
    return {
        "a + b": lambda: a + b,
        "a + b, recorded": lambda: g + b,
        "forward and backward": lambda: (torch.tanh(g @ b + b) * b).sum().backward(),
    }
