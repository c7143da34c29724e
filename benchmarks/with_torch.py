"""The workloads in PyTorch, with fused optimizers."""

import os
from functools import cache, partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.op_cases import FAMILIES, cotangent
from benchmarks.workloads import Functions, Workload


class Torch(Functions):
    relu = staticmethod(functional.relu)
    gelu = staticmethod(functional.gelu)
    max_pool = staticmethod(functional.max_pool2d)
    embedding = staticmethod(functional.embedding)

    def __init__(self, layout, device):
        super().__init__()
        self.layout, self.device = layout, device

    def as_weight(self, values, trains):
        return self.laid_out(values).requires_grad_(trains)

    def laid_out(self, values):
        tensor = torch.from_numpy(values).to(self.device)
        return tensor.to(memory_format=self.layout) if values.ndim == 4 else tensor

    def gate_weight(self, shape, spread):
        weight = self.weight(shape, spread)
        weight.data = _by_gate(weight.data)
        return weight

    def lstm(self, x, *weights):
        return _recurrent("lstm", x, *weights)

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
    """`variant` is eager or compile, perhaps followed by -cuda, by -bfloat16 and by -nhwc."""
    mode, *options = variant.split("-")
    device = "cuda" if "cuda" in options else "cpu"
    torch.set_flush_denormal(True)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    f = Torch(torch.channels_last if "nhwc" in options else torch.contiguous_format, device)
    optimizer = None

    def loss_of(x, y):
        return functional.cross_entropy(f.run(workload.model, x).flatten(0, -2), y.flatten())

    if "bfloat16" in options:
        loss_of = torch.autocast(device, torch.bfloat16)(loss_of)
    if mode == "compile":
        with torch.no_grad():  # The weights must exist before tracing.
            loss_of(*map(f.laid_out, workload.batch((2, *workload.input_shape[1:]))))
        loss_of = torch.compile(loss_of, mode="reduce-overhead" if device == "cuda" else None)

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


def epochs(workload: Workload, variant: str, images, labels, batch_size: int):
    """The digits are scaled beforehand and need no workers, which is a DataLoader's best case."""
    pairs = torch.utils.data.TensorDataset(torch.tensor(images) / 255, torch.tensor(labels))
    loader = torch.utils.data.DataLoader(pairs, batch_size, shuffle=True)
    step = training_step(workload, variant)
    return {f"torch {variant}": lambda: sum(step(x.numpy(), y.numpy()) for x, y in loader)}


def distributed_step(workload: Workload, variant: str):
    """DistributedDataParallel over gloo. Gives a function from a batch to the bytes sent."""
    rank, size = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("gloo", os.environ["RENDEZVOUS"], None, size, rank)
    torch.set_flush_denormal(True)
    f = Torch(torch.channels_last if "nhwc" in variant else torch.contiguous_format, "cpu")
    f.run(workload.model, f.laid_out(workload.batch()[0]))
    f.weights = [torch.nn.Parameter(w) if w.requires_grad else w for w in f.weights]
    net = torch.nn.Module()
    net.weights = torch.nn.ParameterList(w for w in f.weights if w.requires_grad)
    net.forward = partial(f.run, workload.model)
    shared = torch.nn.parallel.DistributedDataParallel(net, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(net.weights, 0.01, 0.9, fused=True)

    def step(x, y):
        loss = functional.cross_entropy(shared(f.laid_out(x)), f.laid_out(y))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return sum(weight.nbytes for weight in net.weights)

    return step


def small_ops():
    a, b, g = (torch.rand(16, 16) for _ in range(3))
    g.requires_grad = True
    return {
        "a + b": lambda: a + b,
        "a + b, recorded": lambda: g + b,
        "forward and backward": lambda: (torch.tanh(g @ b + b) * b).sum().backward(),
    }


_zeros = cache(torch.zeros)


def _by_gate(matrix):
    """The same matrix, in the memory order of PyTorch's recurrent layers."""
    return matrix.T.contiguous().T


def _recurrent(kind, x, wx, wh, bias=None):
    state, zeros = _zeros((1, x.shape[1], len(wh))), _zeros(wh.shape[1:])
    weights = [wx.T, wh.T, zeros if bias is None else bias, zeros]
    states = (state, state) if kind == "lstm" else state
    return getattr(torch, kind)(x, states, weights, True, 1, 0.0, wx.requires_grad, False, False)[0]


@cache
def _statistics(shape):
    return torch.zeros(shape), torch.ones(shape)


def _batch_norm(x, scale, bias):
    return functional.batch_norm(x, *_statistics(scale.shape), scale, bias, training=True)


def _conv(x, w, dilation=1):
    conv = (torch.conv1d, torch.conv2d, torch.conv3d)[x.ndim - 3]
    return conv(x, w, None, 1, w.shape[-1] // 2 * dilation, dilation, x.shape[1] // w.shape[1])


OPS = {
    "add": torch.add,
    "div": torch.div,
    "relu": torch.relu,
    "exp": torch.exp,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "atan": torch.atan,
    "sigmoid": torch.sigmoid,
    "pow": torch.pow,
    "matmul": torch.matmul,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "grouped", "depthwise"], _conv),
    "gelu": functional.gelu,
    "softmax": lambda x: x.softmax(-1),
    "clip": lambda x: x.clamp(-1, 1),
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "max": lambda x: x.amax(1),
    "var": lambda x: x.var(1, correction=0),
    "cumsum": lambda x: x.cumsum(-1),
    "batched": torch.matmul,
    "dilated": partial(_conv, dilation=2),
    "transposed": partial(torch.conv_transpose2d, stride=2, padding=1),
    "max_pool": lambda x: torch.max_pool2d(x, 3, 2, 1),
    "avg_pool": lambda x: functional.avg_pool2d(x, 2),
    "global_pool": lambda x: x.mean((2, 3), keepdim=True),
    "batch_norm": _batch_norm,
    "group_norm": lambda x, scale, bias: torch.group_norm(x, 8, scale, bias),
    "layer_norm": lambda x, scale, bias: torch.layer_norm(x, scale.shape, scale, bias),
    "rms_norm": lambda x, scale: torch.rms_norm(x, scale.shape, scale, 1e-5),
    "cross_entropy": functional.cross_entropy,
    "mse": functional.mse_loss,
    "attention": functional.scaled_dot_product_attention,
    "causal": partial(functional.scaled_dot_product_attention, is_causal=True),
    "lstm": partial(_recurrent, "lstm"),
    "gru": partial(_recurrent, "gru"),
    "embedding": functional.embedding,
    "gather": lambda x, indices: x.gather(1, indices),
    "scatter_add": lambda x, indices, updates: x.scatter_add(1, indices, updates),
    "cat": lambda a, b: torch.cat([a, b], 1),
    "permute": lambda x: x.permute(0, 2, 3, 1).reshape(-1),
    "pad": lambda x: functional.pad(x, (2, 2, 2, 2), "reflect"),
    "tile": lambda x: x.repeat(1, 2, 1, 1),
    "sort": lambda x: x.sort()[0],
    "topk": lambda x: x.topk(10)[0],
    "bilinear": lambda x: functional.interpolate(x, 2 * x.shape[-1], mode="bilinear"),
    "nearest": lambda x: functional.interpolate(x, 2 * x.shape[-1]),
    "dropout": lambda x: torch.dropout(x, 0.1, True),
}


def single_op(name, copies, variant, *, backward):
    op, calls = OPS[name], [[torch.from_numpy(array) for array in arrays] for arrays in copies]
    if name in FAMILIES["recurrent"]:
        calls = [[x, *map(_by_gate, weights)] for x, *weights in calls]
    sources = [[x.requires_grad_(backward) for x in xs if x.is_floating_point()] for xs in calls]
    dy = torch.from_numpy(np.asarray(cotangent(op(*calls[0]).shape)))

    def run():
        results = []
        for xs, floats in zip(calls, sources, strict=True):
            results.append(op(*xs))
            results += torch.autograd.grad(results[-1], floats, dy) if backward else ()
        return results

    return run
