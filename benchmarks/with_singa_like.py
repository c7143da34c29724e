"""The workloads in singa_like."""

from functools import cache, partial

from benchmarks.op_cases import cotangent
from benchmarks.workloads import Functions, Workload
from singa_like import autograd, device, module, opt, tensor
from singa_like.layer.base import parameter


class Ours(Functions):
    relu = staticmethod(autograd.relu)
    gelu = staticmethod(autograd.gelu)
    linear = staticmethod(autograd.linear)
    max_pool = staticmethod(autograd.max_pool)
    batch_norm = staticmethod(autograd.batch_norm)
    layer_norm = staticmethod(autograd.layer_norm)
    embedding = staticmethod(autograd.embedding)

    def as_weight(self, values, trains):
        if not trains:
            return tensor.from_numpy(values)
        return parameter(values.shape, None, is_filter=values.ndim == 4).copy_from_numpy(values)

    def swap_last_axes(self, x):
        return x.transpose((0, 2, 1))

    def conv(self, x, filters, bias, stride, padding, groups):
        return autograd.conv(x, filters, bias, stride, padding, group=groups)

    def lstm(self, x, *weights):
        return _recurrent("lstm", x, *weights)

    def attention(self, q, k, v, causal):
        swap = (0, 2, 1, 3)
        return autograd.attention(*(x.transpose(swap) for x in (q, k, v)), causal=causal).transpose(
            swap
        )


class Model(module.Module):
    def __init__(self, workload: Workload):
        self.functions, self.workload = Ours(), workload
        self.set_optimizer(opt.Adam(0.001) if workload.optimizer == "adam" else opt.SGD(0.01, 0.9))

    def forward(self, x):
        return self.functions.run(self.workload.model, x)

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        self.optimizer(loss)
        return loss


def training_step(workload: Workload, variant: str):
    """Gives a function from NumPy inputs and labels to the loss.

    `variant` is graph or eager, perhaps followed by -cuda and by -bfloat16.
    """
    mode, *options = variant.split("-")
    if "cuda" in options:
        device.set_default_device(device.create_cuda_gpu())
    model = Model(workload)
    if "bfloat16" in options:
        model.compile([tensor.from_numpy(workload.batch()[0])], precision="bfloat16")
    model.graph(mode == "graph")
    return lambda x, y: float(model(tensor.from_numpy(x), tensor.from_numpy(y)))


def epochs(workload: Workload, variant: str, images, labels, batch_size: int):
    """Gives functions that train for an epoch. The bare steps have their batches made already."""
    from singa_like import data, train  # noqa: PLC0415

    model = Model(workload)
    loader = data.Loader((images, labels), batch_size, True, transform=data.Normalize(0, 255))
    ready = list(loader)

    def bare():
        for x, y in ready:
            float(model(x, y))

    return {"fit": lambda: train.fit(model, loader, progress=False), "bare": bare}


def distributed_step(workload: Workload, variant: str):
    """Gives a function from NumPy inputs and labels to the bytes sent."""
    model = Model(workload)
    shared = opt.DistOpt(model.optimizer, shard=variant == "sharded")
    model.optimizer = {
        "half": shared.backward_and_update_half,
        "partialUpdate": shared.backward_and_partial_update,
        "sparseTopK": partial(shared.backward_and_sparse_update, spars=0.01, topK=True),
        "sparseThreshold": shared.backward_and_sparse_update,
    }.get(variant, shared)

    def step(x, y):
        before = shared.bytes_sent
        float(model(tensor.from_numpy(x), tensor.from_numpy(y)))
        return shared.bytes_sent - before

    return step


def onnx_model(path: str):
    from singa_like import sonnx  # noqa: PLC0415

    return sonnx.prepare(path).run


def peak_tensor_bytes():
    return device.get_default_device().stats()["peak_bytes"]


def small_ops():
    a, b, g = (tensor.random((16, 16)) for _ in range(3))
    g.requires_grad = True
    return {
        "a + b": lambda: a + b,
        "a + b, recorded": lambda: g + b,
        "forward and backward": lambda: (tensor.tanh(g @ b + b) * b).sum().backward(),
    }


_zeros = cache(tensor.zeros)


def _recurrent(kind, x, wx, wh, bias=None):
    states = [_zeros((x.shape[1], len(wh)), x.device)] * (2 if kind == "lstm" else 1)
    weights = wx, wh, _zeros((4 * len(wh),)) if bias is None else bias
    return autograd.recurrent(x, weights, states, kind)[0]


@cache
def _statistics(shape):
    return tensor.zeros(shape), tensor.ones(shape)


def _batch_norm(x, scale, bias):
    return autograd.batch_norm(x, scale, bias, *_statistics(scale.shape))


def _conv(x, w, dilation=1):
    padding = w.shape[-1] // 2 * dilation
    return autograd.conv(x, w, padding=padding, dilation=dilation, group=x.shape[1] // w.shape[1])


OPS = {
    "add": autograd.add,
    "div": autograd.div,
    "relu": autograd.relu,
    "exp": autograd.exp,
    "tanh": autograd.tanh,
    "sin": autograd.sin,
    "atan": autograd.atan,
    "sigmoid": autograd.sigmoid,
    "gelu": autograd.gelu,
    "pow": autograd.pow,
    "softmax": autograd.softmax,
    "matmul": autograd.matmul,
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "grouped", "depthwise"], _conv),
    "clip": lambda x: autograd.clip(x, -1, 1),
    "sum_rows": lambda x: x.sum(1),
    "sum_columns": lambda x: x.sum(0),
    "max": lambda x: x.max(1),
    "var": lambda x: x.var(1),
    "cumsum": tensor.cumsum,
    "batched": autograd.matmul,
    "dilated": partial(_conv, dilation=2),
    "transposed": partial(autograd.conv_transpose, stride=2, padding=1),
    "max_pool": lambda x: autograd.max_pool(x, 3, 2, 1),
    "avg_pool": lambda x: autograd.avg_pool(x, 2),
    "global_pool": autograd.globalaveragepool,
    "batch_norm": _batch_norm,
    "group_norm": lambda x, scale, bias: autograd.group_norm(x, 8, scale, bias),
    "layer_norm": autograd.layer_norm,
    "rms_norm": autograd.rms_norm,
    "cross_entropy": autograd.softmax_cross_entropy,
    "mse": autograd.mse_loss,
    "attention": autograd.attention,
    "causal": partial(autograd.attention, causal=True),
    "lstm": partial(_recurrent, "lstm"),
    "gru": partial(_recurrent, "gru"),
    "embedding": autograd.embedding,
    "gather": lambda x, indices: autograd.gather_elements(x, indices, 1),
    "scatter_add": lambda x, indices, updates: autograd.scatter_add(x, indices, updates, 1),
    "cat": lambda a, b: autograd.cat([a, b], 1),
    "permute": lambda x: x.transpose((0, 2, 3, 1)).reshape(-1),
    "pad": lambda x: autograd.pad(x, "reflect", (0, 0, 2, 2) * 2),
    "tile": lambda x: autograd.tile(x, (1, 2, 1, 1)),
    "sort": tensor.sort,
    "topk": lambda x: tensor.topk(x, 10)[0],
    "bilinear": lambda x: autograd.resize(x, 2 * x.shape[-1]),
    "nearest": lambda x: autograd.resize(x, 2 * x.shape[-1], "nearest"),
    "dropout": lambda x: autograd.dropout(x, 0.1),
}


def single_op(name, copies, variant, *, backward):
    op, cpu = OPS[name], device.get_default_device()
    autograd.training = True
    cpu.EnableGraph(variant == "graph")
    calls = [[tensor.from_numpy(array) for array in arrays] for arrays in copies]
    sources = [[x for x in xs if x.dtype.kind == "f"] for xs in calls]
    dy = tensor.from_numpy(cotangent(op(*calls[0]).shape))
    for x in [x for xs in sources for x in xs]:
        x.requires_grad = backward

    def run():
        results = []
        for xs, floats in zip(calls, sources, strict=True):
            results.append(op(*xs))
            results += autograd.grad(results[-1], floats, dy) if backward else ()
        cpu.Sync()
        return results

    return run
