"""A training step is one launch that nothing waits for, and is still all or nothing."""

import copy
import pickle

import numpy as np
import pytest

from singa_like import autograd, device, layer, opt, tensor
from singa_like.backends.cuda import gpu as gpu_module
from tests.support import Classifier, assert_close, assert_same, assert_same_states, batch, normal


def trained(on, steps, *, graph=True, each=lambda step, model, loss: None):
    """The model, and every loss, all of which are kept."""
    device.set_default_device(on)
    on.SetRandSeed(0)
    model, losses = Classifier(opt.Adam(0.05), graph=graph, dropout=0.25), []
    for step in range(steps):
        losses.append(model(*batch(seed=step)))
        each(step, model, losses[-1])
    return model, losses


def assert_alike(first, second):
    assert_close([float(x) for x in first[1]], [float(x) for x in second[1]], 1e-4)
    for name, value in first[0].get_states().items():
        assert_close(value, second[0].get_states()[name], 1e-4)


def test_a_step_is_one_graph_launch_and_waits_for_nothing(machine, on_gpu):
    model, _ = trained(on_gpu, 12)
    for step in range(12):
        if step == 8:
            machine.calls.clear()
        model.optimizer.lr = 0.01 * step
        model(*batch(seed=step))
    assert machine.calls.keys() == {"graph", "copy"}
    assert machine.calls["graph"] == 4


def test_replayed_steps_match_the_cpu_and_eager_mode(on_gpu):
    replayed = trained(on_gpu, 20)
    assert_alike(replayed, trained(on_gpu.host(), 20))
    assert_alike(replayed, trained(on_gpu, 20, graph=False))


def test_weights_that_move_or_are_shared_are_not_replayed_at_their_old_place(on_gpu):
    def meddle(kept):
        def each(step, model, loss):
            if step % 7 == 5:
                kept.append(model.get_states())
            if step == 16:
                model.set_states(kept[0])

        return each

    on_cpu, snapshots = [], []
    assert_alike(
        trained(on_gpu, 30, each=meddle(snapshots)), trained(on_gpu.host(), 30, each=meddle(on_cpu))
    )
    for found, expected in zip(snapshots, on_cpu, strict=True):
        assert_close(found["out.W"], expected["out.W"], 1e-4)


@pytest.mark.parametrize("computed", [False, True], ids=["uploaded", "computed"])
def test_a_bad_label_stops_its_own_step_and_changes_nothing(on_gpu, computed):
    def labelled(labels):
        labels = tensor.from_numpy(np.array(labels))
        return batch()[0], labels + 0 if computed else labels

    model = Classifier(opt.Adam(0.05))
    for _ in range(8):
        model(*labelled([0, 1, 2, 0]))
    before = {name: t.numpy() for name, t in model.get_states().items()}
    with pytest.raises(IndexError, match=r"a label is 3, outside \[0, 3\).*support.py"):
        model(*labelled([0, 3, 2, 0]))
    assert_same_states(model.get_states(), before)
    assert model.optimizer.step_counter == 8


def test_what_the_host_knew_of_indices_is_forgotten_when_they_change(on_gpu):
    rows, table = tensor.from_numpy(np.arange(4)), tensor.ones((4, 2))
    on_gpu.EnableGraph(True)
    rows += 1
    on_gpu.Sync()
    with pytest.raises(IndexError, match="is 4"):
        table[rows].numpy()


def test_a_step_that_cannot_be_captured_still_runs(machine, on_gpu, monkeypatch):
    def refuse(graph):
        raise RuntimeError("not supported")

    monkeypatch.setattr(gpu_module.runtime, "graphInstantiate", refuse)
    with pytest.warns(UserWarning, match="without a CUDA graph: not supported"):
        result = trained(on_gpu, 8)
    assert_alike(result, trained(on_gpu.host(), 8))


def test_pinned_memory_is_not_reused_before_its_copy_is_made(on_gpu):
    arrays = [np.full(5 << 20, number, np.float32) for number in range(15)]
    tensors = [tensor.from_numpy(array) for array in arrays]
    for array in arrays:
        array[:] = -1
    assert [np.unique(t.numpy()[::4099]).tolist() for t in tensors] == [[n] for n in range(15)]


def test_running_out_of_memory_gives_the_sizes_and_loses_nothing(on_gpu):
    x = tensor.ones((1 << 20,))
    on_gpu.EnableGraph(True)
    x += 1
    with pytest.raises(MemoryError, match=r"GPU 0 is out of memory: 4,194,304 MiB .* are free"):
        (x[:, None] + x).numpy()
    assert float(x.mean()) == 1


def test_an_arena_that_is_outgrown_goes_back_to_the_driver(machine, on_gpu):
    gpu = on_gpu.backend.gpu
    free, _ = gpu.memory_size()
    with gpu.lock, gpu.current():
        for mebibytes in (64, 65, 66):
            gpu.arena(mebibytes << 20)
    assert free - gpu.memory_size()[0] <= 66 << 20
    on_gpu.ResetGraph()


def test_profiling_times_each_kernel(on_gpu, capsys):
    on_gpu.SetVerbosity(1)
    try:
        trained(on_gpu, 7)
        on_gpu.PrintTimeProfiling()
    finally:
        on_gpu.SetVerbosity(0)
    assert "matmul" in capsys.readouterr().out


def test_a_model_moves_between_devices_in_mid_training(on_gpu, tmp_path):
    cpu, (model, _), (expected, _) = on_gpu.host(), *(trained(on_gpu.host(), 2) for _ in range(2))
    for each in (model, expected):
        each.drop.eval()
    for on in (on_gpu, cpu, on_gpu):
        model.on_device(on)
        model(*(x.to_device(on) for x in batch()))
        expected(*batch())
    model.save_states(tmp_path / "model")
    loaded, _ = trained(cpu, 1)
    loaded.load_states(tmp_path / "model")
    assert_close(loaded.out.W, expected.out.W, 1e-4)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert twin.out.W.device is on_gpu
        assert_same(twin.out.W, model.out.W)


def test_weights_made_beforehand_follow_the_first_input(gpu):
    conv, x = layer.Conv2d(8, 8, 3), normal(2, 8, 5, 5)
    expected = autograd.conv(tensor.from_numpy(x), conv.W, conv.b).numpy()
    assert_close(conv(tensor.from_numpy(x, gpu)), expected)
    assert conv.W._stored().strides == (288, 4, 96, 32)


def test_reshaping_and_transposing_launch_nothing(on_gpu):
    x, before = tensor.from_numpy(normal(4, 6)), on_gpu.stats()["kernels"]
    views = x.reshape((2, 12)), x.T()
    assert on_gpu.stats()["kernels"] == before
    x += 1
    assert_same(views[0], normal(4, 6).reshape(2, 12))
    assert_same(views[1], normal(4, 6).T)


def test_dlpack_lends_and_takes_gpu_memory(on_gpu):
    x = tensor.from_numpy(normal(4, 6)).T() * 2
    assert x.__dlpack_device__() == (2, 0)
    taken = tensor.from_dlpack(x)
    assert taken.device is on_gpu
    assert_same(taken, normal(4, 6).T * 2)
    with pytest.raises((BufferError, RuntimeError), match="device"):
        np.from_dlpack(x)
