"""examples/mnist.py, run as a user runs it."""

import gzip
import re

import numpy as np
import pytest

from tests.support import ROOT, run_python

pytestmark = pytest.mark.one_device

EXAMPLE = ROOT / "examples" / "mnist.py"


@pytest.fixture
def folder(tmp_path):
    """Some of the bundled digits, as IDX files."""
    random = np.random.default_rng(0)
    with np.load(EXAMPLE.with_name("mnist_5k.npz")) as data:
        for prefix, part in (("train", "train"), ("t10k", "test")):
            chosen = random.permutation(len(data[f"{part}_labels"]))[:640]
            for kind in ("images", "labels"):
                array = data[f"{part}_{kind}"][chosen]
                header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
                path = tmp_path / f"{prefix}-{kind}-idx{array.ndim}-ubyte"
                path.write_bytes(header + array.tobytes())
    return tmp_path


def compress(folder):
    for path in list(folder.iterdir()):
        path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


def accuracy(*options):
    result = run_python(EXAMPLE, *options)
    assert result.returncode == 0, result.stderr
    return float(re.fullmatch(r"test accuracy: (\d\.\d{3})", result.stdout.splitlines()[-1])[1])


def refusal(folder):
    result = run_python(EXAMPLE, "--data", folder)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr


def test_the_bundled_digits_are_learnt():
    assert accuracy() >= 0.95


def test_plain_and_gzipped_files_give_the_same_result(folder):
    plain = accuracy("--data", folder, "--epochs", 2)
    compress(folder)
    assert accuracy("--data", folder, "--epochs", 2) == plain > 0.7


@pytest.mark.parametrize("gzipped", [False, True])
def test_a_truncated_file_is_named(folder, gzipped):
    if gzipped:
        compress(folder)
    (path,) = folder.glob("t10k-images*")
    path.write_bytes(path.read_bytes()[:-100])
    assert path.name in refusal(folder)


def test_a_missing_file_is_named(folder):
    (folder / "train-labels-idx1-ubyte").unlink()
    assert "train-labels-idx1-ubyte" in refusal(folder)
