"""The NaN check, the log of compiles and the Chrome trace."""

import json
import logging
import re
import threading
import time

import numpy as np
import pytest

from singa_like import autograd, device, insight, layer, module, opt, tensor
from singa_like.device.signature import known
from tests.support import (
    ROOT,
    Classifier,
    assert_same,
    assert_same_states,
    batch,
    parameter,
    randn,
    run_python,
)


def nan_message(function):
    with pytest.raises(insight.NanError) as caught, insight.check_nans():
        function()
    return re.sub(rf"{re.escape(__file__)}:\d+", "HERE", str(caught.value))


def test_the_first_op_to_make_a_nan_is_named_even_if_no_result_has_one(graph):
    x, kept = tensor.from_numpy(np.float32([1, -1])), []

    def program():
        y = tensor.log(x * 2)
        kept.append(tensor.sqrt(y) > 0)

    assert nan_message(program) == (
        "log made a NaN in its float32[2] result, at HERE (y = tensor.log(x * 2))"
    )


def test_given_nans_and_infinities_pass(graph):
    with insight.check_nans():
        y = tensor.from_numpy(np.float32([np.nan, 1])) / 0
    assert_same(y, np.float32([np.nan, np.inf]))


@pytest.mark.parametrize("way", ["plain", "create_graph", "checkpoint"])
def test_a_nan_in_backward_names_the_forward_line(graph, way):
    x, kept = parameter([0, 1]), []

    def roots(x):
        harmless = tensor.sqrt(x + 1)
        return harmless + tensor.sqrt(x) * 0

    def program():
        y = autograd.checkpoint(roots, x) if way == "checkpoint" else roots(x)
        kept.append(autograd.grad(y.sum(), x, create_graph=way == "create_graph"))

    message = nan_message(program)
    assert way == "create_graph" or message.startswith("sqrt gradient made a NaN")
    assert message.endswith("in the backward pass of HERE (return harmless + tensor.sqrt(x) * 0)")


def test_backward_is_checked_even_if_forward_was_not(graph):
    x, kept = parameter([0]), []
    y = (tensor.sqrt(x) * 0).sum()
    assert nan_message(lambda: kept.append(autograd.grad(y, x))).startswith("sqrt gradient")


def test_a_nan_in_the_update_changes_nothing(graph):
    p, adam = parameter([1, 2]), opt.Adam(0.1)

    def program():
        adam((p * np.inf).sum())

    assert nan_message(program) == (
        "update made a NaN in its float32[2] result, from an operand with an infinity, "
        "in the optimizer's step at HERE (adam((p * np.inf).sum()))"
    )
    assert_same(p, np.float32([1, 2]))
    assert adam.step_counter == 0


def test_the_layer_is_named():
    net = layer.Sequential(layer.ReLU(), layer.Linear(2, 1))
    net.layers[1].W.copy_from_numpy(np.float32([[np.inf], [1]]))
    assert nan_message(lambda: net(tensor.zeros((1, 2)))).endswith(", in the layer layers.1")


def test_checking_changes_no_bit_and_leaves_no_hook(graph):
    def trained():
        device.get_default_device().SetRandSeed(0)
        model = Classifier(opt.Adam(0.1), graph=graph, dropout=0.5)
        for seed in range(2):
            model(*batch(seed=seed))
        return model.get_states()

    expected, execute, signatures = trained(), device.Device.execute, dict(known)
    with insight.check_nans():
        assert_same_states(trained(), expected)
    assert device.Device.execute is execute
    assert signatures.items() <= known.items()


def test_other_threads_and_index_errors_are_left_alone(graph):
    x, found = -tensor.ones((1,)), []
    with insight.check_nans():
        thread = threading.Thread(target=lambda: found.append(float(tensor.log(x))))
        thread.start()
        thread.join()
        with pytest.raises(IndexError, match="is 5, outside"):
            float(x[tensor.from_numpy(np.array([5]))])
    assert np.isnan(found[0])


@pytest.fixture
def logged(dev, caplog):
    """Runs a function, and gives the messages of its flushes."""

    def run(function, *arguments):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "singa_like"):
            held = function(*arguments)
            dev.Sync()
            del held
        return [re.sub(r"\S+\.py:\d+", "HERE", message) for message in caplog.messages]

    return run


def test_the_log_says_what_differs_from_the_nearest_graph(logged):
    def step(x, last=tensor.exp, axis=0, keeps=False):
        h = x * x
        y = last(h.sum(axis))
        return (h, y) if keeps else y

    x, at_h, at_y = randn(2, 3), "at HERE (h = x * x)", "at HERE (y = last(h.sum(axis)))"
    (first,) = logged(step, x)
    assert re.fullmatch(r"compiling a \d-op graph: there is no earlier graph", first)
    assert logged(step, x) == []
    logged(tensor.tanh, randn(4, 3))
    for arguments, reason in [
        ([randn(4, 3)], f"mul {at_h} has shape (4, 3) in operand 0, not (2, 3)"),
        ([x, tensor.tanh], f"it has tanh {at_y}, where an earlier graph had exp {at_y}"),
        ([x, tensor.exp, 1], f"sum {at_y} has axes=(1,), not (0,)"),
        ([x, tensor.exp, 0, True], f"it keeps the float32[2,3] result of mul {at_h}"),
        ([x, lambda s: -tensor.exp(s)], "where an earlier graph ended"),
        ([tensor.Tensor((2, 3), dtype="float64")], "has dtype float64 in operand 0, not float32"),
    ]:
        (message,) = logged(step, *arguments)
        assert message.endswith(reason)


def test_the_log_names_the_line_that_splits_a_step_once(logged):
    class Peeks(module.Module):
        def forward(self, x):
            h = x * x
            return h + h if h.sum() > 0 else h

    model, x = Peeks().eval(), randn(2)
    split, *_ = logged(model, x)
    assert split.endswith("a value is read at HERE (return h + h if h.sum() > 0 else h)")
    assert logged(model, x) == []


@pytest.mark.one_device
def test_the_environment_turns_both_on():
    program = (
        "from singa_like import device, tensor; device.get_default_device().EnableGraph(True)\n"
        "float(-tensor.ones((1,)))\n"
        "float(tensor.log(-tensor.ones((1,))))"
    )
    result = run_python("-c", program, SINGA_LIKE_CHECK_NANS=1, SINGA_LIKE_LOG_COMPILES=1)
    assert "singa_like: compiling a 1-op graph: there is no earlier graph" in result.stderr
    assert result.stderr.endswith("log made a NaN in its float32[1] result, at <string>:3\n")


def test_the_chrome_trace_nests_kernels_and_compiles_in_flushes(dev, tmp_path):
    x, w, path = randn(16, 64), randn(64, 32), tmp_path / "trace.json"
    start = time.perf_counter_ns() / 1e3
    with insight.chrome_trace(path):
        for _ in range(2):
            (x @ w).numpy()
    whole = {"ts": start, "dur": time.perf_counter_ns() / 1e3 - start}
    events = json.loads(path.read_text())["traceEvents"]

    def within(outer, category):
        end = outer["ts"] + outer["dur"]
        return [e for e in events if e["cat"] == category and outer["ts"] <= e["ts"] <= end]

    flushes = within(whole, "flush")
    assert [len(within(flush, "compile")) for flush in flushes] == [2, 0]
    for flush in flushes:
        assert flush["args"]["line"].endswith("((x @ w).numpy())")
        (run,) = within(flush, "run")
        kernels = within(run, "kernel")
        assert sum(kernel["args"]["flops"] for kernel in kernels) == 2 * 16 * 64 * 32
        assert 0 < sum(kernel["dur"] for kernel in kernels) <= run["dur"] <= flush["dur"]


@pytest.mark.one_device
def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    manual = (ROOT / "docs/inspecting.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("singa_like.insight.roofline._LONG_ENOUGH_NANOSECONDS", 0)
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})
    assert re.search(r"```text\n(Layer.*?)```", manual, re.DOTALL)[1] in capsys.readouterr().out
    assert {path.name for path in tmp_path.iterdir()} == {"step.html", "trace.json"}
