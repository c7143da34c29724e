"""The example scripts, run small and as a user runs them. mnist.py has tests of its own."""

import pickle
import re
import runpy

import numpy as np
import pytest

from tests.support import ROOT, assert_same, mpirun, run_python

pytestmark = pytest.mark.one_device

EXAMPLES = ROOT / "examples"
VERSE = "The cat naps in the café.\nThe dog digs for a bone.\n"
SMALL_RESNET = ("--blocks", 1, "--width", 4, "--batch", 20)


def output(script, *options, **environment):
    result = run_python(EXAMPLES / script, *options, **environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(script, *options):
    result = run_python(EXAMPLES / script, *options)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr


def figures(name, printed):
    return [float(figure) for figure in re.findall(rf"{name} ([\d.]+)", printed)]


def function(script, name):
    return runpy.run_path(EXAMPLES / script)[name]


@pytest.fixture
def photos(tmp_path):
    """CIFAR-10's files, holding noisy images whose colour tells their class."""
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    random = np.random.default_rng(0)
    colours = 40 + 80 * np.array(list(np.ndindex(3, 2, 2)))
    for name in [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]:
        labels = np.arange(100) % 10
        pixels = colours[labels].repeat(32 * 32, axis=1) + random.integers(-40, 40, (100, 3072))
        np.column_stack([labels, pixels]).astype(np.uint8).tofile(folder / f"{name}.bin")
    return folder


def test_shared_models_learn_the_same_in_less_memory():
    result = mpirun(2, EXAMPLES / "model_parallel.py", "--steps", 2, "--width", 64, "--side", 32)
    assert result.returncode == 0, result.stdout
    losses = np.array(re.findall(r"loss (\S+) -> (\S+), and (\S+) -> (\S+)", result.stdout), float)
    np.testing.assert_allclose(losses[:, :2], losses[:, 2:], atol=2e-4)
    assert figures("optimizer state:", result.stdout)[0] <= 0.6
    assert figures("activations:", result.stdout)[1] <= 0.6


def test_the_tour_of_tensors_gets_its_sums_right():
    printed = output("tensors.py")
    assert "even entries: [ 6 20 18 40]" in printed
    assert "second derivative: [ 6. 12. 18.]" in printed
    assert "y = 2.0 x0 -3.0 x1 +0.5" in printed


def test_the_cnn_learns_the_digits():
    assert figures("accuracy", output("cnn_module.py", "--epochs", 2))[-1] > 0.9


def test_the_gan_finds_every_cluster():
    printed = output("gan.py", "--steps", 1500)
    first, *_, last = re.findall(r"(\d+)% of points in a cluster, (\d) of 8", printed)
    assert int(first[0]) < 20
    assert int(last[0]) > 60
    assert last[1] == "8"


def test_the_resnet_learns_and_resumes(photos, tmp_path):
    options = (*SMALL_RESNET, "--checkpoint", tmp_path / "runs" / "resnet.safetensors")
    first = output("cifar_resnet.py", photos, *options, "--epochs", 2)
    resumed = output("cifar_resnet.py", photos.parent, *options, "--epochs", 5)
    assert re.findall(r"epoch (\d):", first + resumed) == list("12345")
    losses = figures("loss", first + resumed)
    assert losses[2] < losses[0] * 0.7
    assert losses[-1] < losses[1] * 0.7
    assert figures("accuracy", resumed)[-1] > 0.9


def test_the_pickled_cifar_is_refused_with_advice(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({"labels": [0]}))
    assert "cifar-10-binary.tar.gz" in refusal("cifar_resnet.py", tmp_path)


@pytest.mark.parametrize("script", ["char_lstm.py", "gpt.py"])
def test_a_language_model_learns_a_verse(script, tmp_path):
    path = tmp_path / "verse.txt"
    path.write_text(VERSE * 20, encoding="utf-8")
    printed = output(script, path, "--steps", 250, "--width", 32, PYTHONIOENCODING="ascii")
    log, sample = printed.split("sample:\n")
    assert figures("loss", log)[-1] < 0.2
    # An ASCII terminal must not cost the user the sample.
    assert VERSE.replace("é", "?") in sample


@pytest.mark.parametrize("script", ["char_lstm.py", "gpt.py"])
def test_a_missing_text_is_named(script, tmp_path):
    assert "absent.txt" in refusal(script, tmp_path / "absent.txt")


def test_the_default_text_is_there():
    assert function("characters.py", "read")(function("characters.py", "DEFAULT_FILE"), 1000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_and_line_ends_leave_the_text_the_same(tmp_path, encoding, newline):
    path = tmp_path / "verse.txt"
    path.write_text(VERSE, encoding=encoding, newline=newline)
    text = function("characters.py", "read")(path, len(VERSE))
    assert_same(np.array(text.alphabet)[text.ids], list(VERSE))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (VERSE.encode("cp1252"), "is not UTF-8"),
        (VERSE.encode("utf-16"), "is not UTF-8"),
        (b"", "is empty"),
        ("\n".encode("utf-8-sig"), "is empty"),
        (b"Too short", "has 9 characters, and training needs 10"),
    ],
    ids=["cp1252", "utf-16", "empty", "blank", "short"],
)
def test_an_unusable_text_is_explained(tmp_path, data, message):
    path = tmp_path / "verse.txt"
    path.write_bytes(data)
    with pytest.raises(ValueError, match=f"verse.txt {message}"):
        function("characters.py", "read")(path, 10)


def test_an_exported_model_is_fine_tuned_and_exported_again(tmp_path):
    source, target = tmp_path / "lenet.onnx", tmp_path / "tuned.onnx"
    trained, exported = figures(":", output("onnx_export.py", source, "--epochs", 1))
    assert trained == exported > 0.85
    assert figures("onnx:", output("onnx_finetune.py", source, target, "--epochs", 1))[0] > 0.9


def test_two_ranks_learn_the_digits_from_a_fiftieth_of_the_bytes():
    result = mpirun(2, "examples/mnist_mpi.py", "--dist-option", "sparseTopK", "--epochs", "3")
    found = re.search(r"bytes sent per step: (\d+)\ntest accuracy: 0.9\d\d\n$", result.stdout)
    assert found, result.stdout
    assert 4 * 431_080 / int(found[1]) == pytest.approx(50, abs=0.1)
