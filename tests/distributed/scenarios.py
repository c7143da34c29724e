"""What each rank of a test job runs. Usage: python -m tests.distributed.scenarios FOLDER NAME..."""

import copy
import os
import signal
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from singa_like import autograd, device, distributed, layer, module, opt, tensor
from singa_like.backends.cpu.threads import default_thread_count
from singa_like.distributed.group import Favour, Group
from singa_like.distributed.job import data_group
from singa_like.tensor import Tensor

RANK, SIZE = distributed.rank(), distributed.size()
IMAGES = np.random.default_rng(0).normal(size=(4 * SIZE + 1, 2, 5, 5))
LABELS = np.arange(len(IMAGES)) % 3


class Net(module.Module):
    def __init__(self, optimizer, norm=None, drop=0, method="backward_and_update", **options):
        self.conv, self.norm = layer.Conv2d(4, 3, bias=norm is None), norm
        self.hidden, self.out = layer.Linear(9), layer.Linear(3)
        self.drop, self.method, self.options, self.peeks = drop, method, options, False
        self.set_optimizer(optimizer)

    def forward(self, x):
        x = self.norm(self.conv(x)) if self.norm else self.conv(x)
        if self.peeks:
            float(x.sum())
        x = autograd.tanh(self.hidden(autograd.flatten(x)))
        return self.out(autograd.dropout(x, self.drop) if self.drop else x)

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        if self.peeks:
            float(loss)
        getattr(self.optimizer, self.method)(loss, **self.options)
        return loss


def seed(number):
    device.get_default_device().SetRandSeed(number)


def batch(indices):
    return Tensor(data=IMAGES[indices]), Tensor(data=LABELS[indices])


def epoch(net):
    for indices in distributed.batches(len(IMAGES), 2):
        net(*batch(indices))


def states(net):
    return {name: value.numpy() for name, value in net.get_states().items()}


def of_each_rank(value):
    return data_group().meet("a comparison", value)


def assert_replicas_identical(net):
    first, *others = of_each_rank(states(net))
    for other in others:
        np.testing.assert_equal(other, first)


def assert_like_one_process(make, *, graph, norm=False, shard=False, peeks=False):
    """The last batch has one sample, and so leaves every rank but the first with none."""
    seed(RANK)
    net = Net(
        opt.DistOpt(make(), shard=shard), layer.SyncBatchNorm() if norm else None, threshold=30
    )
    alone = Net(make(), layer.BatchNorm2d() if norm else None)
    for model in (net, alone):
        model.compile([batch([0])[0]], use_graph=graph)
    alone.set_states(of_each_rank(states(net))[0])
    net.peeks = peeks and RANK == 1
    epoch(net)
    for start in range(0, len(IMAGES), 2 * SIZE):
        alone(*batch(slice(start, start + 2 * SIZE)))
    assert_replicas_identical(net)
    for name, value in states(alone).items():
        np.testing.assert_allclose(states(net)[name], value, 1e-4, 1e-5, err_msg=name)
    return net


def weights_after(gradients, method, steps=1, shape=(-1,), **options):
    """Of a weight that starts at zero, with a learning rate of -1."""
    g = Tensor(data=np.reshape(gradients, shape))
    w, optimizer = Tensor(g.shape, stores_grad=True), opt.DistOpt(opt.SGD(1))
    for _ in range(steps):
        getattr(optimizer, method)((w * g).sum(), **options)
    return -w.numpy().ravel()


def in_both_modes(scenario):
    def run(folder):
        for graph in (False, True):
            device.get_default_device().EnableGraph(graph)
            scenario(graph)
        device.get_default_device().Sync()
        device.get_default_device().EnableGraph(False)

    return run


@in_both_modes
def dense(graph):
    assert_like_one_process(lambda: opt.SGD(0.1, 0.9), graph=graph, peeks=True)


@in_both_modes
def synchronised_norm(graph):
    assert_like_one_process(lambda: opt.SGD(0.1), graph=graph, norm=True, peeks=True)


def sharded(_):
    def make():
        return opt.Adam(0.01, clip_norm=0.5, accumulate=2)

    net = assert_like_one_process(make, graph=True, shard=True)
    kept = [n for n, s in net.optimizer.get_states()["parameters"].items() if s["slots"]]
    assert sorted(sum(of_each_rank(kept), [])) == sorted(net.get_params())  # noqa: RUF017
    assert len(kept) < len(net.get_params())


@in_both_modes
def lazy_layers(graph):
    seed(RANK)
    net = Net(opt.DistOpt(opt.SGD(0.1)), layer.BatchNorm2d())
    net.graph(graph)
    assert len(set(of_each_rank(float(net(*batch([0, 1])))))) == 1
    epoch(net)
    assert_replicas_identical(net)
    seed(0)
    mask = layer.Dropout(0.5).train()(tensor.ones((64,))).numpy()
    assert len(set(of_each_rank(mask.tobytes()))) == SIZE
    assert len(set(of_each_rank(float(tensor.random((1,)).sum())))) == 1


@in_both_modes
def uneven_use(graph):
    class Uneven(Net):
        def forward(self, x):
            y = super().forward(x)
            y = self.first_only(y) if RANK == 0 else y
            return self.last_only(y) if RANK == SIZE - 1 else y

    seed(RANK)
    net = Uneven(opt.DistOpt(opt.SGD(0.1, weight_decay=0.1)))
    net.first_only, net.last_only, net.unused = layer.Linear(3), layer.Linear(3), layer.Linear(3, 3)
    net.graph(graph)
    net(*batch([0, 1]))
    before = states(net)
    epoch(net)
    assert_replicas_identical(net)
    np.testing.assert_equal(states(net)["unused.W"], before["unused.W"])
    assert (states(net)["first_only.W"] != before["first_only.W"]).all()


def late_layer_before_a_synchronised_norm(_):
    net = Net(opt.DistOpt(opt.SGD(0.1)), layer.SyncBatchNorm())
    net.graph(False)
    epoch(net)
    shift = Tensor((1,), stores_grad=True).set_value(RANK)
    x, y = batch([0, 1])
    net(x + shift if RANK == 1 else x, y)
    assert len(set(of_each_rank(float(shift.sum())))) == 1


def changed_on_one_rank(_):
    net = Net(opt.DistOpt(opt.SGD(0.1)))
    epoch(net)
    if RANK == 0:
        net.out.W.set_value(3)
    net(*batch([0, 1]))
    assert_replicas_identical(net)
    assert states(net)["out.W"].min() > 2
    seed(RANK)
    net.out.W.gaussian(0, 1)
    net(*batch([0, 1]))
    assert_replicas_identical(net)


def separate_heads(_):
    for make in (lambda: layer.Linear(2), lambda: layer.Sequential(layer.Linear(2))):
        seed(RANK)
        heads, optimizer = [make(), make()], opt.DistOpt(opt.SGD(0.1))
        optimizer(heads[RANK % 2](tensor.ones((1, 3))).sum())
        for head in heads:
            assert_replicas_identical(head)
    spare = Net(None) if RANK == 0 else None  # noqa: F841
    epoch(net := Net(opt.DistOpt(opt.SGD(0.1))))
    assert_replicas_identical(net)


def earlier_state(_):
    net = Net(inner := opt.SGD(0.1, 0.9))
    net(*batch([RANK]))
    for shard in (False, True, False, True):
        net.set_optimizer(opt.DistOpt(inner, shard=shard))
        epoch(net)
        assert_replicas_identical(net)
    epoch(twin := copy.deepcopy(net))
    epoch(net)
    np.testing.assert_equal(states(twin), states(net))


def frozen_backbone(_):
    class Probe(Net):
        def forward(self, x):
            with autograd.no_grad():
                x = autograd.flatten(self.conv(x))
            return self.out(x)

    seed(RANK)
    assert len(set(of_each_rank(float(Probe(opt.DistOpt(opt.SGD()))(*batch([0])))))) == 1


def statistics_by_hand(_):
    net, optimizer = layer.BatchNorm2d().train(), opt.DistOpt(opt.SGD(0.1))
    for parameter, gradient in autograd.backward((net(batch([RANK])[0]) ** 3).sum()):
        optimizer.all_reduce(gradient)
        optimizer.wait()
        optimizer.update(parameter, gradient)
    optimizer.step()
    assert_replicas_identical(net)


def sharing_data(_):
    np.testing.assert_equal(np.concatenate(of_each_rank(distributed.shard(9))), np.arange(9))
    own = np.arange(3.0)[distributed.shard(3)]
    assert distributed.mean(own.mean() if len(own) else np.nan, len(own)) == 1
    assert distributed.total(RANK) == sum(range(SIZE))
    seen = [i for b in distributed.batches(9, 2, seed=RANK) if data_group().samples for i in b]
    assert sorted(sum(of_each_rank(seen), [])) == list(range(9))  # noqa: RUF017
    distributed.weigh({0: 3, 1: 1}.get(RANK, 0))
    assert weights_after([5 if RANK else 1], "backward_and_update") == [2]
    distributed.weigh(None)


@in_both_modes
def half(graph):
    for value in (30_000, 1e-7):
        np.testing.assert_allclose(weights_after([value], "backward_and_update_half"), value, 0.01)
    clipped = weights_after([500, -1], "backward_and_update_half", clipping=True)
    np.testing.assert_allclose(clipped, [100, -1], 0.01)


@in_both_modes
def sparse(graph):
    method, gradients = "backward_and_sparse_update", [0.3, -2, 0.05, 1 + RANK]
    last = np.mean(1 + np.arange(SIZE))
    found = weights_after(gradients, method, 2, spars=0.5)
    np.testing.assert_allclose(found, [0.6, -4, 0, 2 * last], 1e-6)
    found = weights_after(gradients, method, 2, spars=0.5, corr=False)
    np.testing.assert_allclose(found, [0, -4, 0, 2 * last], 1e-6)
    each = np.random.default_rng(0).normal(size=(SIZE, 100_000))
    cutoffs = np.sort(abs(each))[:, [-1000]]
    before = Group.bytes_sent
    found = weights_after(each[RANK], method, spars=0.01, topK=True)
    np.testing.assert_allclose(found, (each * (abs(each) >= cutoffs)).mean(0), 1e-5, 1e-6)
    assert Group.bytes_sent - before == 8 * 1000
    assert np.isnan(weights_after([np.nan, 1, 2], method, spars=0.3, topK=True)[0])


def partial(_):
    net = Net(opt.DistOpt(opt.SGD(0.1, 0.9)), method="backward_and_partial_update", threshold=1)
    for name in ("out.b", "out.W", "hidden.b"):
        net(*batch([RANK]))
        first, second, *_ = of_each_rank(states(net))
        assert [key for key in first if (first[key] == second[key]).all()] == [name]
    net.method = "backward_and_update"
    epoch(net)
    assert_replicas_identical(net)


@in_both_modes
def by_hand(graph):
    optimizer, everyone = opt.DistOpt(opt.SGD(1)), sum(range(SIZE))
    a, b, c, d = (tensor.full((2, 3), float(RANK)) for _ in range(4))
    unread, rest = tensor.ones((2,)), tensor.zeros((2,))
    optimizer.all_reduce(a)
    optimizer.all_reduce(unread)
    optimizer.fused_all_reduce([b], send=False)
    optimizer.fused_all_reduce([c.data])
    optimizer.all_reduce_half(d)
    optimizer.sparsification(e := Tensor(data=[0.25, 4]), rest, 1, False)
    optimizer.wait()
    del unread
    for each in (a, b, c, d):
        np.testing.assert_equal(each.numpy(), everyone)
    assert (e.numpy().tolist(), rest.numpy().tolist()) == ([0, 4 * SIZE], [0.25, 0])
    optimizer.update(w := Tensor((2, 3), stores_grad=True), a)
    np.testing.assert_allclose(w.numpy(), -everyone / SIZE)


def cores(_):
    threads = device.get_default_device().threads
    assert threads == max(default_thread_count() // SIZE, 1)
    assert all(p["num_threads"] <= threads for p in threadpool_info() if p["user_api"] == "blas")


def mismatches(_):
    net = Net(opt.DistOpt(opt.SGD(0.1)))
    net.hidden = layer.Linear(9 + (RANK == 1))
    with pytest.raises(
        distributed.RankError, match=r"hidden.b is \S+9\S on rank.* \S+10\S on rank 1"
    ):
        net(*batch([0]))
    net = Net(opt.DistOpt(opt.SGD(0.1 + (RANK == 1))))
    with pytest.raises(distributed.RankError, match=r"lr is 0.1 on rank.* 1.1 on rank 1"):
        net(*batch([0]))
    with pytest.raises(distributed.RankError, match="at a barrier on rank 0; at a total"):
        distributed.total(1) if RANK else distributed.barrier()
    with pytest.raises(ValueError, match=f"world_size is 9, but MPI says {SIZE}"):
        opt.DistOpt(opt.SGD(), world_size=9)


class Greeting(Favour):
    granted = 0

    @classmethod
    def grant(cls, requests, context):
        cls.granted += 1


def waits_in_a_ring(_):
    """Each link is a group of its own, so no group holds the whole cycle."""
    links = [distributed.split(RANK in (n, (n + 1) % SIZE)) for n in range(SIZE)]
    onward, inward = links[RANK], links[RANK - 1]

    def send():
        distributed.send(tensor.ones((1,)), 1 - onward.rank, group=onward)

    def receive():
        return distributed.receive(1, 1 - inward.rank, group=inward).tolist()

    def relay(first, before_sending):
        if first == RANK:
            before_sending()
            send()
        assert receive() == [1]
        if first != RANK:
            send()

    with patch("singa_like.distributed.mpi._SLOW_SECONDS", 0.01):
        for slow in range(SIZE):  # The knocks of earlier turns must not add up to a cycle.
            relay(slow, lambda: time.sleep(0.05))
        relay(0, lambda: data_group().ask(Greeting(), None))
        assert Greeting.granted == 1
        ranks = f"ranks {RANK}, {(RANK - 1) % SIZE} and {(RANK - 2) % SIZE} wait for each other"
        with pytest.raises(distributed.RankError, match=ranks):
            receive()
    # Not a meeting, whose knock would hide the cycle from a rank that has yet to see it.
    data_group().communicator.all_say(None)
    send()


KINDS = {
    "plain": {},
    "sharded": {},
    "sparse": {"method": "backward_and_sparse_update", "spars": 0.1, "topK": True},
    "partial": {"method": "backward_and_partial_update", "threshold": 30},
}


def resumable(kind):
    optimizer = opt.DistOpt(opt.SGD(0.1, 0.9), shard=kind == "sharded")
    net = Net(optimizer, layer.BatchNorm2d(), 0.3, **KINDS[kind])
    net.compile([batch([0])[0]])
    return net


def resume(folder):
    for kind in KINDS:
        seed(RANK)
        epoch(net := resumable(kind))
        if RANK == 0:
            net.save_states(folder / f"{kind} by one")
        distributed.barrier()
        net.save_states(folder / kind)
        unsent = net.optimizer.get_states()["parameters"]["out.W"].get("unsent", 0)
        np.save(folder / f"{kind} unsent {RANK}", unsent)
        epoch(net)
        for name in (kind, f"{kind} by one"):
            seed(99)
            (again := resumable(kind)).load_states(folder / name)
            epoch(again)
            np.testing.assert_equal(states(again), states(net), name)
    assert copy.deepcopy(net).optimizer.step_counter == net.optimizer.step_counter


def resume_on_other_ranks(folder):
    for kind in KINDS:
        (net := resumable(kind)).load_states(folder / kind)
        fields = net.optimizer.get_states()["parameters"]
        assert all(each["slots"] and each["steps"] == 3 for each in fields.values())
        unsent = sum(map(np.load, folder.glob(f"{kind} unsent *")))
        np.testing.assert_allclose(
            distributed.total(fields["out.W"].get("unsent", 0)), unsent, 1e-5
        )
        epoch(net)
        net.optimizer.average_parameters()
        assert_replicas_identical(net)


def _train_until(failure, norm=None):
    net = Net(opt.DistOpt(opt.SGD(0.1)), norm)
    net.graph(False)
    for step in range(10**9):
        if step == 3 and RANK == 1:
            print("failing at", time.time(), flush=True)
            failure()
        net(*batch([0, 1]))


def raises(_):
    _train_until(lambda: {}["the cause"])


def exits(_):
    _train_until(sys.exit)


def exits_before_an_exchange(_):
    _train_until(sys.exit, layer.SyncBatchNorm())


def both_receive(_):
    if RANK:
        print("failing at", time.time(), flush=True)
    distributed.receive(2, 1 - RANK)


def is_killed(_):
    _train_until(lambda: os.kill(os.getpid(), signal.SIGKILL))


if __name__ == "__main__":
    for chosen in sys.argv[2:]:
        globals()[chosen](Path(sys.argv[1]))
        distributed.barrier()
        if RANK == 0:
            print("passed", chosen, flush=True)
