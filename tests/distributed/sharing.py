"""Ranks that share a model. Usage: python -m tests.distributed.sharing FOLDER RANKS_PER_MODEL"""

import functools
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from singa_like import autograd, checkpoint, device, distributed, layer, module, opt, parallel
from singa_like.distributed.communicator import Communicator
from singa_like.distributed.job import job, layout
from singa_like.tensor import Tensor, from_numpy

RANK, SIZE = distributed.rank(), distributed.size()
close = functools.partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-11)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@contextmanager
def alone():
    """As if there were no other ranks."""
    groups, before = layout(), dict(vars(layout()))
    groups.job = groups.data = groups.model = distributed.Group(Communicator())
    yield
    vars(groups).update(before)


def collectives():
    """Each against NumPy, and its gradient by <f(x), v> = <x, f'(v)>, summed over the ranks."""
    shapes = [(2 + rank % 2, 5) for rank in range(SIZE)]
    uneven = [normal(*shape, seed=rank) for rank, shape in enumerate(shapes)]
    even = [normal(3, 5, seed=rank) for rank in range(SIZE)]

    def share_of(x, axis):
        return np.array_split(x, SIZE, axis)[RANK]

    def ring(x):
        sending = functools.partial(distributed.send, x, (RANK + 1) % SIZE)
        receiving = functools.partial(distributed.receive, x.shape, (RANK - 1) % SIZE, x.dtype)
        return sending() + receiving() if RANK else receiving() + sending()

    cases = [
        (distributed.all_reduce, even, sum(even)),
        (distributed.all_gather, uneven, np.concatenate(uneven)),
        (distributed.reduce_scatter, even, share_of(sum(even), 0)),
        (lambda x: distributed.all_to_all(x, 1, 0), uneven, share_of(np.concatenate(uneven), 1)),
        (distributed.all_to_all, uneven, np.concatenate([share_of(x, 0) for x in uneven])),
        (lambda x: distributed.broadcast(x, 1), even, even[1]),
        (ring, even, even[RANK - 1]),
    ]
    for graph in (False, True):
        device.get_default_device().EnableGraph(graph)
        for function, values, expected in cases:
            x, v = from_numpy(values[RANK]), normal(*expected.shape, seed=9 + RANK)
            x.requires_grad = True
            y = function(x)
            (dx,) = autograd.grad(y, [x], from_numpy(v))
            close(y.numpy(), expected)
            close(*distributed.total([np.vdot(expected, v), np.vdot(values[RANK], dx.numpy())]))
    device.get_default_device().EnableGraph(False)

    x = Tensor(data=[RANK + 1.0], requires_grad=True)
    (first,) = autograd.grad(distributed.all_reduce(x * x) ** 2, [x], create_graph=True)
    squares, plain = sum(n * n for n in range(1, SIZE + 1)), sum(range(1, SIZE + 1))
    assert float(autograd.grad(first, [x])[0]) == 4 * SIZE * (squares + 2 * (RANK + 1) * plain)
    for dtype in ("float16", "bfloat16", "int32"):
        assert distributed.all_reduce(Tensor(data=RANK + 1, dtype=dtype)).tolist() == plain
    pair = distributed.split(RANK // 2)
    assert distributed.all_gather(Tensor(data=[RANK % 2 > 0]), group=pair).tolist() == [False, True]
    with pytest.raises(distributed.RankError, match="may differ only along axis 0"):
        distributed.all_gather(Tensor((1, 1 + RANK)))


class Shared(module.Module):
    def train_one_batch(self, x, y):
        out = self.forward(x)
        self.optimizer(loss := autograd.mse_loss(out, y))
        return out, loss


class Transformer(Shared):
    data = np.random.default_rng(0).integers(0, 11, (5, 3)), normal(5, 3, 7)

    def __init__(self, is_plain=False):
        kinds = layer if is_plain else parallel
        column, row = (
            [layer.Linear] * 2 if is_plain else (parallel.ColumnLinear, parallel.RowLinear)
        )
        self.tokens, self.norm = kinds.Embedding(11, 10), layer.LayerNorm()
        self.attention = kinds.MultiHeadAttention(5, causal=True)
        self.slopes = Tensor(data=normal(5, 1, 3), dtype="float64", stores_grad=True)
        self.mlp = layer.Sequential(column(13), layer.GELU(), row(10))
        self.last = row(9) if is_plain else row(9, scatter=True)
        self.head = column(7) if is_plain else column(7, gather=True)

    def forward(self, ids):
        x = self.tokens(ids).as_type("float64")
        x = x + self.attention(self.norm(x), mask=self.slopes)
        return self.head(self.last(x + self.mlp(x)))


class Inception(Shared):
    data = normal(5, 4), normal(5, 3)

    def __init__(self, is_plain=False):
        self.stem, self.head = layer.Linear(6), layer.Linear(3)
        wide = layer.Sequential(parallel.ColumnLinear(5), layer.Tanh(), parallel.RowLinear(6))
        self.added = parallel.Branches(wide, layer.Linear(6))
        self.joined = parallel.Branches(
            layer.Linear(2), layer.Tanh(), layer.Linear(3), join="concat"
        )

    def forward(self, x):
        return self.head(self.joined(self.added(self.stem(x))))


class Lopsided(Shared):
    """The later ranks hold no weight."""

    data = normal(5, 4), normal(5, 4, seed=1)

    def __init__(self, is_plain=False):
        self.added = parallel.Branches(layer.Linear(4), layer.Tanh())

    def forward(self, x):
        return self.added(x)


class UNet(Shared):
    data = normal(5, 1, 9, 2, 3), normal(5, 2)

    def __init__(self, is_plain=False):
        self.is_plain, kinds = is_plain, layer if is_plain else parallel
        self.first = kinds.Conv3d(2, 3, padding=1, activation="RELU")
        self.norm = layer.BatchNorm3d() if is_plain else parallel.BatchNorm()
        self.pool = kinds.MaxPool3d((2, 1, 1), ceil_mode=True)
        self.up, self.head = (
            kinds.ConvTranspose3d(1, (3, 1, 1), stride=(2, 1, 1), padding=(1, 0, 0)),
            layer.Linear(2),
        )

    def forward(self, x):
        skip = self.norm(self.first(x if self.is_plain else parallel.split(x)))
        joined = (autograd if self.is_plain else parallel).cat([skip, self.up(self.pool(skip))], 1)
        return self.head((joined * joined).mean((2, 3, 4)))


def built(kind, optimizer, graph=False, **options):
    device.get_default_device().SetRandSeed(3)
    model = kind(**options)
    model.set_optimizer(optimizer)
    model.compile([from_numpy(kind.data[0])], use_graph=graph)
    return model.to_type("float64")


def rule():
    return opt.SGD(0.1, 0.9, clip_norm=0.5)


def step(model, rows=slice(None)):
    return model(*(from_numpy(x[rows]) for x in model.data))[0].numpy()


def matches_one_process(kind, folder):
    """The checkpoints hold the weights and, in the momentum, the gradients."""
    first_path, whole_path, shared_path = (folder / n for n in (f"a{RANK}", f"b{RANK}", "shared"))
    with alone():
        whole = built(kind, rule(), is_plain=True)
        whole.save_states(first_path)
        outputs = [step(whole) for _ in range(3)]
        whole.save_states(whole_path)
        last = step(whole)
    for graph in (False, True):
        model = built(kind, opt.DistOpt(rule()), graph)
        drawn = model.get_states()
        model.load_states(first_path)
        for name, weight in model.get_states().items():  # Drawn in float32, by other kernels.
            np.testing.assert_allclose(drawn[name].numpy(), weight.numpy(), 1e-5, 1e-6)
        for expected in outputs:
            for rows in distributed.batches(5, 5):
                close(step(model, rows), expected[rows])
        model.save_states(shared_path)
        distributed.barrier()
        found, saved = map(checkpoint.states.read, (shared_path, whole_path))
        assert found.weights.keys() == saved.weights.keys()
        for name, weight in saved.weights.items():
            close(found.weights[name], weight)
        for name, fields in saved.optimizers["optimizer"]["parameters"].items():
            for key, slot in found.optimizers["optimizer"]["parameters"][name]["slots"].items():
                close(slot.numpy(), fields["slots"][key].numpy())
        distributed.barrier()
    model.load_states(whole_path)
    for rows in distributed.batches(5, 5):
        close(step(model, rows), last[rows])
    with alone():
        whole.load_states(shared_path)
        close(step(whole), last)


def a_rank_without_weights():
    """It must join in the norm on just the steps that update, also when those are made by hand."""

    def outputs(by_hand, **options):
        model = built(Lopsided, optimizer := opt.SGD(0.1, clip_norm=0.01, **options))

        def update(loss):
            for pair in autograd.backward(loss):
                optimizer.update(*pair)
            optimizer.step()

        model.optimizer = update if by_hand else optimizer
        return [step(model) for _ in range(3)]

    for by_hand, accumulate in ((False, 2), (True, 1)):
        with alone():
            expected = outputs(by_hand, accumulate=accumulate)
        close(outputs(by_hand, accumulate=accumulate), expected)
    x, y = map(from_numpy, Lopsided.data)
    with pytest.raises(RuntimeError, match="evaluation mode"):
        rule()(autograd.mse_loss(built(Lopsided, None).eval()(x), y))


def windows():
    """Strides, dilations and paddings whose halos are lopsided, absent or from several ranks."""
    cases = [
        ("Conv2d", (2, 3), {"stride": 2, "padding": (2, 0, 1, 1), "dilation": (1, 2)}, 3),
        ("Conv2d", (2, 4), {"dilation": 3, "pad_mode": "SAME_LOWER", "group": 2}, 2),
        ("Conv2d", (2, 1), {"stride": 3}, 2),
        ("AvgPool2d", (3, 2, 1), {"ceil_mode": True}, 2),
        ("MaxPool2d", (3, 2, 1), {}, 3),
        ("ConvTranspose2d", (2, 2), {"stride": 3, "output_padding": 2}, 3),
        ("ConvTranspose2d", (2, 4), {"stride": 2, "padding": 3, "dilation": 2}, 2),
    ]
    for name, sizes, options, axis in cases:
        found = []
        for kinds in (layer, parallel):
            device.get_default_device().SetRandSeed(1)
            x, each = from_numpy(normal(1, 2, 10, 11)), getattr(kinds, name)(*sizes, **options)
            x.requires_grad = True
            y = each(x) if kinds is layer else each(parallel.split(x, axis)).whole()
            found.append([y, *autograd.grad((y * y).sum(), [x, *each.get_params().values()])])
        for expected, actual in zip(*found, strict=True):
            close(actual.numpy(), expected.numpy(), err_msg=name)


def mistakes():
    slab = parallel.split(Tensor((1, 1, 4, 4)).set_value(1))
    with pytest.raises(ValueError, match="not passed to map"):
        slab.map(layer.Conv2d(1, 1))
    with pytest.raises(ValueError, match="cannot share 1 rows"):
        parallel.MaxPool2d(4)(slab)
    with pytest.raises(IndexError, match="is 9"):
        parallel.Embedding(9, 2)(Tensor(data=[9]))
    masks = distributed.model_group().meet(
        "masks", slab.map(lambda x: x.clone().uniform(0, 1)).own.tolist()
    )
    assert masks[0] != masks[1]
    if distributed.data_group().size > 1:
        model = built(Inception, opt.DistOpt(rule()))
        model.optimizer = model.optimizer.backward_and_sparse_update
        with pytest.raises(ValueError, match="share a model"):
            step(model)


class Calling(layer.Layer):
    def __init__(self, function):
        self.forward = function


def branches_with_inputs_of_their_own():
    """Each uses one input, and the first changes the other in place."""

    def first(x, y):
        y *= 7
        return 2 * x

    x, y = (Tensor(data=[1.0], requires_grad=True) for _ in range(2))
    total = parallel.Branches(Calling(first), Calling(lambda _, y: 3 * y))(x, y)
    assert [float(each) for each in (total, y, *autograd.grad(total, [x, y]))] == [5, 1, 2, 3]


def refusals():
    """Each of these would give wrong numbers, or set the ranks' copies apart."""
    x, tied, attention = Tensor((1, 3, 4)), layer.Linear(4), layer.MultiHeadAttention(1)
    outer = Tensor(data=[1.0], stores_grad=True)
    column, tokens = parallel.ColumnLinear(4, bias=False), parallel.Embedding(4, 4)
    column.W = tokens.W = Tensor((4, 4), stores_grad=True)
    cases = [
        (layer.Sequential(tied, parallel.Branches(tied, layer.Tanh())), "also hold its weights"),
        (parallel.Branches(attention, attention), "weights in common"),
        (parallel.Branches(*[Calling(lambda x: x * outer)] * 2), "Pass it as an input"),
        (column, "weight that is assigned"),
        (lambda _: tokens(Tensor(data=[0])), "weight that is assigned"),
        (lambda x: parallel.MultiHeadAttention(2)(x, mask=Tensor((4, 3, 3))), "fit 2 heads"),
    ]
    for function, message in cases:
        with pytest.raises(ValueError, match=message):
            function(x)
    with pytest.raises(TypeError, match="not a list"):
        parallel.Branches(layer.Tanh())([x])
    changing = parallel.Branches(*[Calling(lambda x: x[: int(x.sum())])] * 2, join="concat", axis=0)
    changing(Tensor(data=[1.0, 0.0]))
    with pytest.raises(ValueError, match=r"has shape \(2,\), but had \(1,\)"):
        changing(Tensor(data=[1.0, 1.0]))


def same_samples():
    (order,) = distributed.batches(20, 20, seed=RANK)
    whole = np.random.default_rng(0).permutation(20)
    assert order.tolist() == whole[distributed.shard(20)].tolist()


def unanswered():
    """The sender leaves its send out of backward."""
    if RANK == 0:
        distributed.send(Tensor(2), 1)
    elif RANK == 1:
        distributed.receive(2, 0).sum().backward()
    with pytest.raises(distributed.RankError, match="add the result of each send"):
        distributed.barrier()
    job().communicator.imbalance = 0


if __name__ == "__main__":
    if int(sys.argv[2]) == SIZE:
        collectives()
    distributed.grid(int(sys.argv[2]))
    if distributed.data_group().size == 1:
        windows()
    for model_kind in (Transformer, Inception, Lopsided, UNet):
        matches_one_process(model_kind, Path(sys.argv[1]))
    mistakes()
    same_samples()
    if SIZE == 2:
        branches_with_inputs_of_their_own()
        a_rank_without_weights()
        refusals()
    unanswered()
