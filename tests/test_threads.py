"""Kernel threads, Python threads and forks."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from singa_like import autograd, device, opt, tensor
from singa_like.backends.cpu.limits import memory_bytes
from singa_like.backends.cpu.threads import default_thread_count
from singa_like.device.device import _random_lock
from singa_like.device.scope import current
from singa_like.ir.types import _types_lock
from tests.support import (
    Classifier,
    assert_same_states,
    batch,
    device_like,
    mode,
    parameter,
    randn,
    run_python,
)

FORK_AFTER_TRAINING = """
import os, signal
from singa_like import device, opt
from tests.support import Classifier, batch

device.set_num_threads(2)
model = Classifier(opt.SGD())
model(*batch(50_000))
if (child := os.fork()) == 0:
    signal.alarm(60)
else:
    assert os.waitpid(child, 0)[1] == 0
print(float(model(*batch(50_000))), float(model(*batch(7))), flush=True)
"""


def write_cgroups(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ("", {}, 16),
    ],
)
@pytest.mark.one_device
def test_cgroup_quotas_limit_the_threads(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.delenv("SINGA_LIKE_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    write_cgroups(tmp_path, groups, files)
    assert default_thread_count(tmp_path) == expected


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/memory.max": "4096", "a/b/memory.max": "max"}),
        ("5:memory:/", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
@pytest.mark.one_device
def test_cgroups_limit_the_memory(tmp_path, groups, files):
    assert memory_bytes(tmp_path) > 4096
    write_cgroups(tmp_path, groups, files)
    assert memory_bytes(tmp_path) == 4096


@pytest.mark.parametrize("count", [0, -1, 1.5, 10**6])
@pytest.mark.one_device
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match=str(count)):
        device.set_num_threads(count)


@pytest.mark.one_device
def test_results_do_not_depend_on_the_thread_count(monkeypatch):
    many_cores = device_like("avx512")
    device.set_default_device(many_cores)

    def bits(threads):
        monkeypatch.setattr(many_cores, "threads", threads)
        x, w = randn(16, 24, 20, 20), parameter(randn(40, 24, 3, 3))
        with mode(graph=True):
            loss = tensor.tanh(autograd.conv(x, w, padding=1)).mean() + randn(500_001).sum()
            return [t.numpy().tobytes() for t in (loss, *autograd.grad(loss, [w]))]

    assert bits(1) == bits(2) == bits(5)


def test_modes_and_buffers_belong_to_one_thread(dev):
    w = parameter([1, 2])
    pending = w * 2
    with autograd.no_grad():
        assert not in_another_thread(dev.graph_enabled)
        assert in_another_thread(lambda: w + 1).requires_grad
    assert current.scope.recordings
    assert pending.numpy().tolist() == [2, 4]


def test_another_thread_can_use_a_pending_tensor(dev):
    pending = tensor.ones((3,)) * 2
    assert in_another_thread(lambda: (pending + 1).numpy().tolist()) == [3, 3, 3]
    assert (pending * 2).numpy().tolist() == [4, 4, 4]


def test_a_pending_tensor_outlives_its_thread(dev):
    def record():
        dev.EnableGraph(True)
        return tensor.ones((3,)) * 2

    assert (in_another_thread(record) + 1).numpy().tolist() == [3, 3, 3]


def test_threads_train_at_once_as_they_would_alone(graph):
    def train(seed):
        model = Classifier(opt.Adam(0.01), graph=graph)
        for step in range(15):
            model(*batch(20_000, seed + step))
        return model.get_states()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(train, range(4)))
    for seed, states in enumerate(together):
        assert_same_states(states, train(seed))


@pytest.mark.one_device
def test_a_forked_child_trains_on_like_its_parent():
    result = run_python("-c", FORK_AFTER_TRAINING)
    assert result.returncode == 0, result.stderr
    child, parent = result.stdout.splitlines()
    assert child == parent


@pytest.mark.parametrize("lock", [_random_lock, _types_lock], ids=["random", "types"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.one_device
def test_a_child_does_not_wait_for_a_lock_that_another_thread_held(lock):
    with ThreadPoolExecutor(1) as other:
        other.submit(lock.acquire).result()
        if (child := os.fork()) == 0:
            signal.alarm(20)
            try:
                os._exit(tensor.random((1, 1, 13, 1, 1)).size())
            finally:
                os._exit(1)
        other.submit(lock.release).result()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 13
