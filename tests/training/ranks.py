"""What each rank of a test job runs. Usage: python -m tests.training.ranks FOLDER NAME"""

import math
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from singa_like import distributed, opt, train
from singa_like.distributed.job import world
from singa_like.tensor import Tensor
from tests.training.models import HELD_OUT, TRAINING, At, Net, timeless, weights


def fit(model, epochs, *callbacks, **options):
    return train.fit(
        model, TRAINING, epochs, batch_size=8, callbacks=callbacks, progress=False, **options
    )


def resumable(path, *callbacks):
    model, saving = Net(opt.DistOpt(opt.Adam(0.05))), train.Checkpoint(path, every=3)
    return fit(model, 3, saving, *callbacks, validation=HELD_OUT, metrics="accuracy")


def signal_the_last_rank(number):
    return lambda _: distributed.rank() + 1 == distributed.size() and os.kill(os.getpid(), number)


def killed(folder):
    resumable(folder / "cut", At(8, signal_the_last_rank(signal.SIGKILL)))


def resumed(folder):
    steps = []
    with pytest.raises(SystemExit, match="143"):
        resumable(folder / "cut", At(6, steps.append), At(10, signal_the_last_rank(signal.SIGTERM)))
    again, whole = resumable(folder / "cut", At(10, steps.append)), resumable(folder / "whole")
    assert not steps
    np.testing.assert_equal(weights(again.model), weights(whole.model))
    assert timeless(again.history) == timeless(whole.history)
    scores = whole.model.eval()(Tensor(data=HELD_OUT[0][:17])).numpy()
    found = train.predict(whole.model, HELD_OUT[0][:17], batch_size=8)
    np.testing.assert_allclose(found, scores, atol=1e-5)
    if distributed.size() > 1:
        with pytest.raises(ValueError, match="must be wrapped"):
            fit(Net(opt.SGD()), 1)


def ltfb(population):
    """Trainer 0 diverges, and the last trainer has an epoch more than the others."""
    model = Net(opt.DistOpt(opt.SGD(0.01 * (1 + population.index), 0.9)))
    spoil = At(1, lambda run: population.index or run.model.out.W.set_value(math.nan))
    contest, seen = train.LTFB(population, HELD_OUT, every=2), []

    def note(run):
        momentum = model.optimizer.get_states()["parameters"]["out.W"]["slots"]
        seen.append(
            (weights(model), {k: v.numpy() for k, v in momentum.items()}, model.optimizer.lr)
        )

    fit(model, 1 + (population.index + 1 == population.size), spoil, contest, At(2, note))
    first = contest.log[0]
    assert (first.step, first.trainer, math.isnan(first.score)) == (2, 0, True)
    assert all(not event.score <= event.source_score for event in contest.log)
    states = population.gather(seen[0])
    np.testing.assert_equal(states[0], states[first.source])
    assert states[0][2] == 0.01 * (1 + first.source)


def architectures(population, folder):
    def build(width):
        return Net(opt.DistOpt(opt.Adam(0.05)), width)

    def widen(settings, _):
        return {"width": settings["width"] + 1, "lr": settings["lr"] / 2}

    def attempt(epochs):
        settings = {"width": 4 + 2 * population.index}
        contest = train.RegularizedEvolution(
            population, HELD_OUT, mutate=widen, settings=settings, build=build
        )
        run = fit(build(**settings), epochs, contest, train.Checkpoint(folder / "evolving"))
        assert run.model.out.W.shape == (contest.settings["width"], 3)
        return run, contest

    attempt(1)
    run, contest = attempt(2)
    assert len({event.trainer for event in contest.log}) == 2, "the oldest goes each time"
    for event in [event for event in contest.log if event.trainer == population.index]:
        assert run.model.optimizer.lr == event.settings["lr"] < 0.05
        assert contest.settings == {"width": event.settings["width"]}
    assert run.model.optimizer.step_counter == run.step


def interrupted(population, folder):
    """Only the last trainer gets the signal, and stops before a contest that the other reaches."""

    def attempt(name, *others):
        contest = train.TruncationSelection(population, HELD_OUT, every=3)
        model = Net(opt.DistOpt(opt.SGD(0.01 * (1 + population.index), 0.9)))
        fit(model, 2, contest, train.Checkpoint(folder / name), *others)
        return weights(model), contest.log

    with pytest.raises(SystemExit, match="143"):
        attempt("cut", *[At(2, signal_the_last_rank(signal.SIGTERM))] * population.index)
    np.testing.assert_equal(attempt("cut"), attempt("whole"))


def populations(folder):
    population = train.Population(2)
    assert (population.size, population.index, distributed.size()) == (2, world().rank // 2, 2)
    ltfb(population)
    interrupted(population, folder)
    architectures(population, folder)
    results = train.grid_search(
        lambda a: distributed.total(a) + 100 * population.index, {"a": [1, 2, 3]}, population
    )
    assert results == [({"a": 1}, 2), ({"a": 3}, 6), ({"a": 2}, 104)]


if __name__ == "__main__":
    globals()[sys.argv[2]](Path(sys.argv[1]))
