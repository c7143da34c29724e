"""`python -m singa_like`."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import singa_like
from singa_like.backends.disk_cache import default_cache
from singa_like.commands import main
from tests.support import run_python

pytestmark = pytest.mark.one_device


def saved(path, nodes, shape=("batch", 3)):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weight = numpy_helper.from_array(np.ones((3, 2), np.float32), "w")
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("mine", 1)]
    graph = helper.make_graph(nodes, "graph", [x], [y], [weight])
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path


@pytest.fixture
def command(capsys):
    """Gives the exit code, the output with single spaces, and the errors."""

    def run(*arguments):
        code, (output, errors) = main([*map(str, arguments)]), capsys.readouterr()
        return code, re.sub(" +", " ", output), errors

    return run


@pytest.fixture
def product(tmp_path):
    return saved(tmp_path / "model.onnx", [helper.make_node("MatMul", ["x", "w"], ["y"])])


def test_info_reports_what_is_broken_and_starts_no_job():
    program = (
        "import runpy, sys\n"
        "try: runpy.run_module('singa_like', run_name='__main__')\n"
        "finally: print('started:', 'mpi4py.MPI' in sys.modules and "
        "sys.modules['mpi4py.MPI'].Is_initialized())"
    )
    result = run_python("-c", program, "info", SINGA_LIKE_NUM_THREADS="many")
    assert (result.returncode, result.stderr) == (0, "")
    lines = dict(line.split(maxsplit=1) for line in result.stdout.splitlines() if line[0] != " ")
    assert list(lines) == ["Versions", "CPU", "Threads", "GPU", "MPI", "Cache", "started:"]
    assert lines["Versions"].startswith(f"singa_like {singa_like.__version__}, Python 3.")
    assert "SINGA_LIKE_NUM_THREADS must be a positive integer, not 'many'" in lines["Threads"]
    assert lines["started:"] == "False"


def test_check_describes_a_model_and_runs_it(command, product):
    assert command("check", product, "--dim", "batch=5") == (
        0,
        "Opsets ai.onnx 20, mine 1\nInputs x: float32 [batch, 3]\nOutputs y: float32 of any shape\n"
        "Operators 1 MatMul\nRun on x: float32 [5, 3]\nGives y: float32 [5, 2]\n"
        "Result the model runs\n",
        "",
    )


def test_check_lists_every_unsupported_operator(command, tmp_path):
    nodes = [
        helper.make_node("Odd\x1b[2J", ["x"], ["h"], domain="mine"),
        helper.make_node("StringNormalizer", ["h"], ["y"]),
    ]
    code, output, errors = command("check", saved(tmp_path / "odd.onnx", nodes))
    assert (code, errors.count("\n")) == (1, 1)
    assert errors.endswith("not supported: StringNormalizer; mine.Odd\\x1b[2J\n")
    assert "Inputs x: float32 [batch, 3]" in output
    assert "\x1b" not in output


@pytest.mark.parametrize("name", ["check", "bench"])
def test_a_bad_file_or_option_gives_one_line(command, product, tmp_path, name):
    (tmp_path / "cut.onnx").write_bytes(product.read_bytes()[:30])
    (tmp_path / "empty.onnx").touch()
    nodes = onnx.load(product).graph.node
    for arguments, cause in [
        ([tmp_path / "none.onnx"], "none.onnx: No such file or directory"),
        ([tmp_path], "Is a directory"),
        ([tmp_path / "empty.onnx"], "empty.onnx is empty"),
        ([tmp_path / "cut.onnx"], "cut.onnx is truncated"),
        ([product, "--dim", "rows=2"], "no dynamic dimension 'rows'; its own are ['batch']"),
        ([product, "--shape", "x=2,4"], "must have shape (batch, 3), not (2, 4)"),
        ([saved(tmp_path / "any.onnx", nodes, None)], "give one as --shape x="),
        ([saved(tmp_path / "free.onnx", nodes, [2, "n"])], "the trial run failed"),
    ]:
        code, _, errors = command(name, *arguments)
        assert (code, errors.count("\n")) == (1, 1)
        assert cause in errors


def test_bench_takes_shapes_runs_and_threads(command, product):
    code, output, _ = command("bench", product, "--shape", "x=7,3", "--runs", 3, "--threads", 1)
    assert code == 0
    assert "Device CPU, with 1 threads\nRun on x: float32 [7, 3]\n" in output
    median, fastest = re.search(r"runs (\S+) ms, the median of 3 \(fastest (\S+),", output).groups()
    assert 0 < float(fastest) <= float(median)


def test_cache_clear_removes_only_its_own_entries(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path))
    others = {tmp_path / name for name in ("notes.txt", "linux.kernel", "a" * 64)}
    for path in others:
        path.write_text("mine")
    (folder := tmp_path / f"{'b' * 64}.kernel").mkdir()
    for key in "ab":
        default_cache().put(key, bytes(100_000))
    assert command("cache", "clear") == (0, f"Removed 2 kernels, 0.2 MB, in {tmp_path}\n", "")
    assert set(tmp_path.iterdir()) == {*others, folder}
    monkeypatch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path / "none"))
    assert command("cache", "clear")[1].startswith("Removed 0 kernels")
