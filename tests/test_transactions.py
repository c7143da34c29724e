"""After a failure or Ctrl-C, all state is from before the step, or all of it from after."""

import inspect
import signal
import sys

import numpy as np
import pytest

from singa_like import device, layer, opt, tensor
from tests.support import Classifier, assert_same_states, batch, randn


def trained_once(graph=True):
    device.get_default_device().SetRandSeed(0)
    model = Classifier(opt.Adam(0.1), graph=graph, dropout=0.25)
    model(*batch())
    return model


def fingerprint(model):
    """The state now and after one more step, which shows the optimizer's and the generator's."""
    now = [
        model.optimizer.step_counter,
        *(t.numpy().tobytes() for t in model.get_params().values()),
    ]
    now.append(model.norm.running_mean.numpy().tobytes())
    model(*batch(seed=2))
    return (*now, *(t.numpy().tobytes() for t in model.get_states().values()))


def interrupted(function, call):
    """Ctrl-C strikes at the library's function call number `call`. True if it got there."""
    calls = 0

    def trace(frame, event, _):
        nonlocal calls
        # Python drops an exception that is raised while it closes a generator.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        if frame.f_globals["__name__"].startswith("singa_like") and not is_generator:
            calls += 1
            if calls == call:
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)

    before = sys.gettrace()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_leaves_the_parameters_alone(graph, label):
    model = trained_once(graph)
    before = {name: t.numpy() for name, t in model.get_params().items()}
    with pytest.raises(IndexError, match=rf"label is {label}, outside \[0, 3\)"):
        model(randn(4, 6), tensor.from_numpy(np.array([0, 1, label, 2])))
    assert_same_states(model.get_params(), before)
    assert model.optimizer.step_counter == 1


def test_a_failed_flush_leaves_no_trace():
    expected, model = fingerprint(trained_once()), trained_once()
    with pytest.raises(IndexError):
        model(randn(4, 6), tensor.from_numpy(np.array([0, 1, 3, 2])))
    assert fingerprint(model) == expected


def test_the_error_names_the_line_that_recorded_the_index(dev):
    table = layer.Embedding(4, 2)
    line = inspect.currentframe().f_lineno + 1
    table(tensor.from_numpy(np.array([4])))
    with pytest.raises(IndexError, match=f"test_transactions.py:{line}"):
        dev.Sync()


def test_other_tensors_of_a_failed_flush_raise(dev):
    x = tensor.ones((4,))
    innocent = x * 2
    x += 1
    with pytest.raises(IndexError):
        x[tensor.from_numpy(np.array([4]))].numpy()
    with pytest.raises(RuntimeError, match=r"step failed.*IndexError"):
        innocent.numpy()
    assert (x + 1).numpy().tolist() == [2, 2, 2, 2]


def test_ctrl_c_at_any_point_is_all_or_nothing():
    before, model = fingerprint(trained_once()), trained_once()
    model(*batch(seed=1))
    outcomes = {before: 0, fingerprint(model): 0}
    for call in range(1, 10_000):
        model, data = trained_once(), batch(seed=1)
        if not interrupted(lambda model=model, data=data: model(*data), call):
            break
        found = fingerprint(model)
        assert found in outcomes, f"interrupted at call {call}"
        outcomes[found] += 1
    assert min(outcomes.values()) > 0


def test_an_impossible_tensor_is_a_memory_error():
    with pytest.raises(MemoryError):
        tensor.zeros((1 << 50,))


def test_an_impossible_result_is_a_memory_error_that_undoes_its_flush(dev):
    x = tensor.ones((1 << 17,))
    x += 1
    with pytest.raises(MemoryError):
        (x[:, None, None] + x[:, None] + x).numpy()
    assert float(x.mean()) == 1
