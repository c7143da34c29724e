"""The loader: its batches, its position and its threads."""

import itertools
import json
import threading

import numpy as np
import pytest

from singa_like import data, device, opt
from singa_like.distributed.job import data_group
from tests.support import Classifier, assert_same, assert_same_states, mpirun, normal, run_python

X, Y = normal(10, 6), np.arange(10)
one_device = pytest.mark.one_device


class Noting:
    """Notes which samples are read, and by which threads."""

    def __init__(self, bad=None):
        self.bad, self.read, self.threads = bad, [], set()

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        if index == self.bad:
            raise OSError("unreadable")
        self.read.append(index)
        self.threads.add(threading.current_thread())
        return X[index], Y[index]


def noisy(batch, random):
    return batch | {"samples": batch["samples"] + random.normal(size=batch["samples"].shape)}


def labels(loader):
    return [batch.labels.tolist() for batch in loader]


def contents(batches):
    return [[each.tolist() for each in batch] for batch in batches]


def test_a_batch_is_tensors_by_position_and_by_name():
    loader = data.Loader({"x": X.astype(np.float64), "y": Y}, 4)
    *_, last = batches = list(loader)
    assert (len(loader), [batch.weight for batch in batches]) == (3, [4, 4, 2])
    x, y = last
    assert x is last.x is last["x"] is last[0]
    assert (last.fields, last.indices.tolist()) == (("x", "y"), [8, 9])
    assert x.device is device.get_default_device()
    assert_same(x, X[8:])
    assert_same(y, Y[8:])
    x += 1
    assert_same(next(itertools.islice(loader, 2, None)).x, X[8:])
    with pytest.raises(AttributeError, match="no field 'labels', only x, y"):
        _ = last.labels


@one_device
def test_dtypes_can_be_asked_for():
    wide = (X.astype(">f8") + 1e9, Y.astype(">i2"))
    x, y = next(iter(data.Loader(wide, 10, dtypes={"samples": "float64"})))
    assert_same(x, X.astype(np.float64) + 1e9)
    assert_same(y, Y.astype(np.int16))


@one_device
def test_each_epoch_has_an_order_of_its_own_that_the_seed_fixes():
    loader, twin, other = (data.Loader((X, Y), 10, True, seed) for seed in (1, 1, 2))
    (first,), (second,) = labels(loader), labels(loader)
    assert sorted(first) == sorted(second) == Y.tolist()
    assert [second] != [first] == labels(twin) != labels(other)
    assert (loader.epoch, loader.step) == (2, 0)


@one_device
def test_drop_last():
    loader = data.Loader((X, Y), 4, drop_last=True)
    assert (len(loader), labels(loader)) == (2, [[0, 1, 2, 3], [4, 5, 6, 7]])


@one_device
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("options", [{"prefetch": 0}, {"workers": 3}, {"cache": True}])
def test_it_resumes_from_every_step_without_reading_what_it_skips(options, drop_last):
    unbroken = data.Loader((X, Y), 3, True, 5, noisy, drop_last=drop_last)
    labels(unbroken)
    states, batches = zip(*[(unbroken.get_states(), b) for b in unbroken], strict=True)
    next_epoch = contents(unbroken)
    for done, saved in enumerate(states, 1):
        source = Noting()
        loader = data.Loader(source, 3, True, 0, noisy, drop_last=drop_last, **options)
        loader.set_states(json.loads(json.dumps(saved)))
        source.read.clear()
        assert (loader.epoch, loader.step) == (1, done)
        assert contents(loader) == contents(batches[done:])
        assert sorted(source.read) == sorted(n for batch in batches[done:] for n in batch.indices)
        assert contents(loader) == next_epoch


@one_device
def test_it_resumes_with_another_batch_size():
    before, after = (data.Loader((X, Y), size, shuffle=True) for size in (3, 4))
    seen = next(iter(before)).labels.tolist()
    after.set_states(before.get_states())
    assert sorted(itertools.chain(seen, *labels(after))) == Y.tolist()


def test_training_resumes_bit_for_bit_from_a_checkpoint(tmp_path):
    def start():
        model = Classifier(opt.SGD(0.1, momentum=0.9))
        return model, data.Loader((X, Y % 3), 5, shuffle=True, transform=noisy)

    (model, loader), (resumed, its_loader) = start(), start()
    for batch in loader:
        model(*batch)
        if loader.step == 1:
            model.save_states(tmp_path / "half.safetensors", {"loader": loader.get_states()})
    its_loader.set_states(resumed.load_states(tmp_path / "half.safetensors")["loader"])
    for batch in its_loader:
        resumed(*batch)
    assert_same_states(resumed.get_states(), model.get_states())


@one_device
def test_a_loop_that_is_left_costs_the_next_no_samples():
    loader = data.Loader((X, Y), 4, shuffle=True)
    stale = iter(loader)
    first = next(stale).labels.tolist()
    assert (loader.step, data_group().samples) == (1, 4)
    fresh = iter(loader)
    assert next(fresh).labels.tolist() == first
    with pytest.raises(RuntimeError, match="two loaders"):
        next(stale)
    assert data_group().samples == 4
    del fresh
    assert (loader.epoch, data_group().samples) == (0, None)


@one_device
def test_batches_are_weighed_when_handed_out():
    assert [data_group().samples for _ in data.Loader(Noting(), 4, prefetch=3)] == [4, 4, 2]
    assert data_group().samples is None


@one_device
def test_only_slow_sources_get_a_thread_and_a_cache_reads_once():
    threads, source = [], Noting()

    def note(batch, random):
        threads.append(threading.current_thread() is not threading.main_thread())
        return batch

    labels(data.Loader((X, Y), 10, transform=note))
    cached = data.Loader(source, 10, transform=[data.Normalize(1, 2), note], cache=True)
    source.read.clear()
    assert contents(cached) == contents(cached)
    assert (threads, source.read) == ([False, True, False], Y.tolist())


@one_device
def test_an_error_comes_at_its_own_batch_and_no_thread_stays():
    source, seen = Noting(bad=7), []
    with pytest.raises(OSError, match=r"(?s)unreadable.*in sample 7"):
        seen.extend(y.tolist() for _, y in data.Loader(source, 2, prefetch=4, workers=2))
    assert seen == [[0, 1], [2, 3], [4, 5]]
    next(iter(data.Loader(source, 1)))
    assert {thread for thread in source.threads if thread.is_alive()} == {threading.main_thread()}


@one_device
def test_an_open_iteration_does_not_block_exit_and_no_extra_is_loaded():
    program = """
import sys
from singa_like import data
batches = iter(data.Loader(range(100), 2))
print(next(batches).samples.tolist(), {"h5py", "PIL", "pyarrow"} & set(sys.modules))
"""
    result = run_python("-c", program)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[0, 1] set()\n", "")


@one_device
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"samples": 11}, "for samples=11, and this has 10"),
        ({"shuffle": True}, "for shuffle=True"),
        ({"position": 11}, "beyond 10"),
        ({"epoch": 0.5}, "epoch must be an integer"),
    ],
)
def test_states_that_do_not_fit_change_nothing(change, message):
    loader = data.Loader((X, Y), 4)
    before = loader.get_states()
    with pytest.raises(ValueError, match=message):
        loader.set_states(before | {"seed": 9} | change)
    assert loader.get_states() == before


@one_device
def test_ranks_share_each_batch():
    result = mpirun(2, "-m", "tests.loading.two_ranks")
    assert (result.returncode, result.stdout.count("checked")) == (0, 2), result.stdout
