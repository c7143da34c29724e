"""Many Python threads, and pools of forked workers, that compile and train at once."""

import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from singa_like import device, opt
from tests.support import Classifier, assert_same_states, batch

pytestmark = [
    pytest.mark.one_device,
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


@pytest.fixture(autouse=True)
def _often_switched(dev):
    dev.EnableGraph(False)
    device.set_num_threads(2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def train(seed, steps=150):
    """The seeds differ in mode and optimizer, and share some shapes."""
    model = Classifier((opt.Adam, opt.SGD)[seed % 2](0.01), graph=seed % 3 > 0)
    for step in range(steps):
        model(*batch(20_000 if step % 25 == 0 else 4 + (seed + step) % 3, seed + step))
        if step % 50 == 49:
            device.get_default_device().ResetGraph()
    return {name: value.numpy() for name, value in model.get_states().items()}


def test_threads_train_as_they_would_alone():
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(train, range(8)))
    for seed, states in enumerate(together):
        assert_same_states(states, train(seed))


def test_workers_forked_while_threads_train_do_as_their_parent():
    context, expected = multiprocessing.get_context("fork"), [train(1, 5), train(3, 5)]
    with ThreadPoolExecutor(3) as threads:
        busy = [threads.submit(train, seed, 400) for seed in (2, 4, 6)]
        # Each task has a new worker, so the forks fall at many points of the threads' steps.
        with context.Pool(2, maxtasksperchild=1) as workers:
            found = workers.starmap_async(train, [(1, 5), (3, 5)] * 15, chunksize=1).get(90)
        for each in busy:
            each.result()
    for states, wanted in zip(found, expected * 15, strict=True):
        assert_same_states(states, wanted)
