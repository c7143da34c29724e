"""Real jobs under mpirun. Each runs several of the scenarios, to spare start-up time."""

import os
import re
import subprocess
import sys
import time

import pytest

from tests.support import ROOT, mpirun

pytestmark = pytest.mark.one_device

ON_ANY_NUMBER = ["dense", "sharing_data", "half", "cores"]
SCENARIOS = {
    2: [
        *("synchronised_norm", "lazy_layers", "late_layer_before_a_synchronised_norm"),
        *("changed_on_one_rank", "partial", "resume"),
        *("separate_heads", "earlier_state", "frozen_backbone", "statistics_by_hand"),
    ],
    3: [
        *("sharded", "uneven_use", "sparse", "by_hand", "mismatches", "resume_on_other_ranks"),
        "waits_in_a_ring",
    ],
    4: [],
}


def run(ranks, folder, *scenarios):
    return mpirun(ranks, "-m", "tests.distributed.scenarios", folder, *scenarios)


def test_each_scenario_passes_on_its_number_of_ranks(tmp_path):
    """In one test, since three ranks load what two have saved."""
    for ranks, own in SCENARIOS.items():
        result = run(ranks, tmp_path, *ON_ANY_NUMBER, *own)
        assert result.returncode == 0, result.stdout
        assert re.findall(r"passed (\w+)", result.stdout) == [*ON_ANY_NUMBER, *own]


@pytest.mark.parametrize(
    ("scenario", "shown"),
    [
        ("raises", r"(?s)Rank 1 failed.*KeyError: 'the cause'"),
        ("exits", "at a training step on rank 0; at its exit on rank 1"),
        ("exits_before_an_exchange", "rank 1 is at its exit"),
        ("both_receive", "wait for each other in different exchanges"),
        ("is_killed", "signal 9"),
    ],
)
def test_a_rank_that_fails_ends_the_job(tmp_path, scenario, shown):
    result = run(2, tmp_path, scenario)
    assert result.returncode != 0
    assert re.search(shown, result.stdout), result.stdout
    assert time.time() - float(re.search(r"failing at (\S+)", result.stdout)[1]) < 30


@pytest.mark.parametrize(("ranks", "per_model"), [(2, 2), (4, 4), (4, 2)])
def test_ranks_that_share_a_model_match_one_process(tmp_path, ranks, per_model):
    result = mpirun(ranks, "-m", "tests.distributed.sharing", tmp_path, per_model)
    assert result.returncode == 0, result.stdout


def test_a_launcher_from_another_mpi_is_refused():
    command = [sys.executable, "-c", "from singa_like import opt; opt.DistOpt(opt.SGD())"]
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    result = subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=60, check=False
    )
    assert result.returncode != 0
    assert "there are 2 ranks (OMPI_COMM_WORLD_SIZE), but MPI says 1" in result.stderr


@pytest.mark.parametrize(
    ("failure", "shown"), [("1 / 0", "Rank 1 failed"), ("sys.exit()", "at its exit on rank 1")]
)
def test_a_rank_that_fails_before_it_joins_ends_the_job(failure, shown):
    script = f"""import os, sys; from singa_like import distributed
if os.environ["PMI_RANK"] == "1": {failure}
distributed.barrier()"""
    result = mpirun(2, "-c", script)
    assert result.returncode != 0
    assert shown in result.stdout
