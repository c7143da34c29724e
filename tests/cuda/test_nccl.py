"""NCCL with one rank, where a sum or a broadcast changes nothing."""

import numpy as np
import pytest

from singa_like import layer, opt, tensor
from singa_like.distributed.job import data_group
from singa_like.distributed.transfers import Broadcast, Delivery, start
from singa_like.ops.collective import Piece
from tests.support import assert_close, assert_same, normal


@pytest.fixture(autouse=True)
def _new_communicator(monkeypatch):
    monkeypatch.setattr(data_group(), "_engines", {})


@pytest.mark.parametrize("buffers", [False, True])
def test_values_pass_through_a_sum_and_a_broadcast(gpu, buffers):
    gpu.EnableGraph(buffers)
    arrays, shared = [normal(5, 7), normal(300)], opt.DistOpt(opt.SGD())
    tensors = [tensor.from_numpy(x, gpu) * 2 for x in arrays]
    shared.fused_all_reduce(tensors)
    shared.wait()
    results = start(Broadcast(data_group().engine(gpu), 0), tensors, [(1, 0), (0,)])()
    for result, x in zip(results, arrays, strict=True):
        assert_same(result, 2 * x)


@pytest.mark.parametrize("buffers", [False, True])
def test_a_route_moves_a_piece_of_its_block(gpu, buffers):
    gpu.EnableGraph(buffers)
    x = normal(40)
    delivery = Delivery(data_group().engine(gpu), (Piece(0, 3, 5),), (Piece(0, 20, 5),))
    (result,) = start(delivery, [tensor.from_numpy(x, gpu) * 2], [(0,)])()
    assert_same(result, 2 * np.concatenate([x[:20], x[3:8], x[25:]]))


@pytest.mark.parametrize("method", ["update_half", "partial_update", "sparse_update"])
def test_a_step_is_the_same_as_on_the_cpu(gpu, method):
    gpu.EnableGraph(True)
    x, w, results = normal(8, 16), normal(16, 4), []
    for where in (gpu, gpu.host()):
        net, shared = layer.Linear(16, 4), opt.DistOpt(opt.SGD(0.01))
        net.set_params({"W": w, "b": np.zeros(4)})
        for _ in range(2):
            getattr(shared, f"backward_and_{method}")(net(tensor.from_numpy(x, where)).sum(), 1)
        results.append(net.W.numpy())
    assert_close(*results)
