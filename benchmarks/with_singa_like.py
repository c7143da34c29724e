"""The workloads in singa_like."""

from benchmarks.workloads import Functions, Workload
from singa_like import autograd, device, module, opt, tensor
from singa_like.layer.base import parameter
from singa_like.ops.convolution import filter_order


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
        # Laid out as layer.Conv2d lays out its filters.
        order = filter_order(2) if values.ndim == 4 else None
        return parameter(values.shape, None, order=order).copy_from_numpy(values)

    def swap_last_axes(self, x):
        return x.transpose((0, 2, 1))

    def conv(self, x, filters, bias, stride, padding, groups):
        return autograd.conv(x, filters, bias, stride, padding, group=groups)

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
    """Gives a function from NumPy inputs and labels to the loss. `variant` is graph or eager."""
    model = Model(workload)
    model.graph(variant == "graph")
    return lambda x, y: float(model(tensor.from_numpy(x), tensor.from_numpy(y)))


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
