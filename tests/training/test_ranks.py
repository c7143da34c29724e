"""`fit` and populations in real jobs."""

import re

import pytest

from tests.support import mpirun

pytestmark = pytest.mark.one_device


def run(ranks, folder, name):
    return mpirun(ranks, "-m", "tests.training.ranks", folder, name)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_killed_in_mid_epoch_resumes_bit_for_bit(tmp_path, ranks):
    assert "signal 9" in run(ranks, tmp_path, "killed").stdout
    result = run(ranks, tmp_path, "resumed")
    assert result.returncode == 0, result.stdout


def test_trainers_of_two_ranks_exchange_and_mutate_their_models(tmp_path):
    result = run(4, tmp_path, "populations")
    assert result.returncode == 0, result.stdout


def test_the_example_replaces_its_bad_learning_rates():
    result = mpirun(4, "examples/population.py", "--epochs", 3)
    assert result.returncode == 0, result.stdout
    assert {"1", "3"} <= set(re.findall(r"trainer (\d) \S+ is replaced", result.stdout))
    finals = re.findall(r"-> (\S+), test accuracy (\S+)", result.stdout)
    assert [0.005 < float(lr) < 0.1 and float(score) > 0.85 for lr, score in finals] == [True] * 4
