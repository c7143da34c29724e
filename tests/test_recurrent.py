"""The recurrent layers against a loop in NumPy, which complex steps differentiate exactly."""

import numpy as np
import pytest

from singa_like import autograd, device, layer, module, opt, tensor
from tests.op_table.recurrent import reference
from tests.support import OTHER_HOSTS, assert_close, assert_same, device_like, normal, randn


def make(kind, hidden=5, **options):
    if kind in ("tanh", "relu"):
        return layer.RNN(None, hidden, nonlinearity=kind, **options)
    return (layer.LSTM if kind == "lstm" else layer.GRU)(None, hidden, **options)


def wide(t):
    return t.numpy().astype(np.float64)


def cells_of(rnn):
    return [[wide(t) for t in cell.get_params().values()] for cell in rnn.cells]


def check(rnn, shape, lengths=None, dtype="float32", dev=None, tolerance=1e-5):
    """The results, and the slope of a blend of them along a direction in each operand."""
    count, states = rnn.num_layers * rnn.directions, 1 + (rnn.kind == "lstm")
    shapes = [shape, *[(count, shape[1], rnn.hidden_size)] * states]
    x, *first = inputs = [
        tensor.Tensor(device=dev, dtype=dtype, data=normal(*s, seed=n), requires_grad=True)
        for n, s in enumerate(shapes)
    ]
    axes = (1, 0, 2) if rnn.batch_first else (0, 1, 2)
    y, *last = rnn(x.transpose(axes), first if states == 2 else first[0], lengths)
    results, operands = [y.transpose(axes), *last], [*inputs, *rnn.get_params().values()]
    blend = [np.sign(normal(*t.shape, seed=9)) for t in results]
    total = sum((t.as_type("float64") * b).sum() for t, b in zip(results, blend, strict=True))
    gradients, arrays = autograd.grad(total, operands), list(map(wide, operands))

    def expected(x, *rest):
        size = 2 + rnn.bias
        cells = [rest[n : n + size] for n in range(states, len(rest), size)]
        return reference(rnn.kind, x, rest[:states], cells, rnn.directions, lengths)

    assert {t.dtype.name for t in (*results, *gradients)} == {dtype}
    for found, wanted in zip(results, expected(*arrays), strict=True):
        assert_close(wide(found), wanted, tolerance)
    for number, gradient in enumerate(map(wide, gradients)):
        direction = normal(*gradient.shape, seed=20 + number).astype(np.float64)
        moved = expected(
            *(a + 1e-30j * direction if n == number else a for n, a in enumerate(arrays))
        )
        slope = sum((t.imag * b).sum() for t, b in zip(moved, blend, strict=True)) * 1e30
        assert abs((gradient * direction).sum() - slope) <= tolerance * np.linalg.norm(gradient)


@pytest.mark.parametrize(
    ("kind", "options", "shape", "lengths"),
    [
        ("tanh", {"num_layers": 2, "bidirectional": True}, (4, 3, 6), None),
        ("relu", {"bias": False, "batch_first": True}, (4, 3, 6), [4, 1, 2]),
        ("lstm", {"bidirectional": True}, (4, 3, 6), [2, 0, 4]),
        ("gru", {"bidirectional": True, "batch_first": True}, (4, 3, 6), [3, 4, 1]),
        ("gru", {"bias": False, "hidden": 1}, (1, 1, 1), None),
        ("lstm", {}, (4, 0, 6), None),
        ("gru", {}, (4, 0, 6), []),
    ],
)
def test_values_and_gradients(graph, kind, options, shape, lengths):
    check(make(kind, **options), shape, lengths)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3), ("bfloat16", 3e-2)]
)
def test_other_dtypes(graph, dtype, tolerance):
    check(make("lstm"), (4, 3, 6), dtype=dtype, tolerance=tolerance)


@pytest.mark.parametrize("unit", OTHER_HOSTS)
def test_a_heavier_case_on_other_hosts(unit):
    device.get_default_device().EnableGraph(True)
    check(make("lstm", 70), (6, 37, 45), np.arange(37) % 7, dev=device_like(unit))


def test_a_list_of_steps_gives_a_list_and_states_keep_their_form(graph):
    lstm, x, h0 = layer.LSTM(6, 5, batch_first=True), randn(4, 3, 6), randn(3, 5, seed=1)
    outs, h, c = lstm(list(x), (h0, h0 * 2))
    wanted = reference("lstm", wide(x), [wide(h0)[None], 2 * wide(h0)[None]], cells_of(lstm))
    assert isinstance(outs, list)
    for found, value in zip((tensor.stack(outs), h[None], c[None]), wanted, strict=True):
        assert_close(found, value)


@pytest.mark.parametrize("lengths", [None, [2, 4, 0]])
@pytest.mark.parametrize(("mode", "kind"), [("lstm", "lstm"), ("vanilla", "relu")])
def test_cudnn_rnn_gives_all_outputs_or_the_last(graph, mode, kind, lengths):
    rnn, x = layer.CudnnRNN(5, "relu", rnn_mode=mode, use_mask=bool(lengths)), randn(3, 4, 6)
    given = lengths and tensor.from_numpy(np.int32(lengths))
    y, zeros = rnn(x, seq_lengths=given), [np.zeros((1, 3, 5))] * (1 + (kind == "lstm"))
    wanted, *_ = reference(kind, wide(x).swapaxes(0, 1), zeros, cells_of(rnn), 1, lengths)
    assert_close(y, wanted.swapaxes(0, 1))
    rnn.return_sequences = False
    assert_close(rnn(x, seq_lengths=given), wanted[np.array(lengths or 4) - 1, range(3)])


def test_nan_in_the_padding_reaches_nothing(graph):
    gru, x = layer.GRU(6, 5), normal(4, 3, 6)

    def gradients():
        y, h = gru(tensor.from_numpy(x), None, [4, 2, 3])
        return autograd.grad(y.sum() + h.sum(), gru.get_params().values())

    clean = gradients()
    x[2:, 1] = np.nan
    for found, wanted in zip(gradients(), clean, strict=True):
        assert_close(found, wanted.numpy())


def test_dropout_lies_between_layers_and_only_in_training(graph):
    rnn, x, zeros = layer.RNN(6, 5, 2, dropout=0.5), randn(4, 3, 6), [np.zeros((2, 3, 5))]
    cells = cells_of(rnn)
    assert_close(rnn.eval()(x)[0], reference("tanh", wide(x), zeros, cells)[0])
    autograd.training = True
    x.device.SetRandSeed(1)
    mask = wide(autograd.dropout(tensor.ones((4, 3, 5)), 0.5))
    x.device.SetRandSeed(1)
    between = reference("tanh", wide(x), zeros, cells[:1])[0] * mask
    assert_close(rnn.train()(x)[0], reference("tanh", between, zeros, cells[1:])[0])


def test_the_function_runs_backwards_too(graph):
    x, weights, h = randn(4, 3, 6), [randn(6, 5), randn(5, 5) * 0.3, randn(5)], randn(3, 5)
    y, last = autograd.recurrent(x, weights, [h], "tanh", reverse=True)
    wanted = reference("tanh", wide(x)[::-1], [wide(h)[None]], [list(map(wide, weights))])
    assert_close(y, wanted[0][::-1])
    assert_same(last, y[0])


class Tagger(module.Module):
    def __init__(self, *, graph=True, detach=True):
        self.lstm, self.state, self.detach = layer.LSTM(8, 16), None, detach
        self.optimizer = opt.SGD(0.01)
        self.graph(graph)

    def train_one_batch(self, x):
        y, *state = self.lstm(x, self.state)
        self.optimizer((y * y).mean())
        self.state = [t.detach() for t in state] if self.detach else state


def test_compiled_code_does_not_grow_with_the_steps(tmp_path, monkeypatch):
    counts = []
    for steps in (4, 400):
        monkeypatch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path / str(steps)))
        device.set_default_device(dev := device.Device())
        model, x = Tagger(), randn(steps, 128, 8)  # Too large for its kernels to be merged.
        before = dev.stats()
        model(x)
        counts.append([dev.stats()[key] - before[key] for key in ("kernels", "generated")])
    assert counts[0] == counts[1]


def test_a_detached_state_keeps_memory_flat(graph):
    model, x, live = Tagger(graph=graph), randn(4, 512, 8), []
    x.device.ResetGraph()  # A larger spare block from an earlier test would count as growth.
    for _ in range(12):
        model(x)
        live.append(x.device.stats()["live_bytes"])
    assert live[-1] <= live[4]  # By then a GPU has captured its graphs, which hold some memory.


def test_a_state_with_history_is_a_clear_error(graph):
    model, x = Tagger(graph=graph, detach=False), randn(4, 512, 8)
    model(x)
    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        model(x)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: layer.LSTM(6, 0), ValueError, "positive"),
        (lambda x: layer.LSTM(6, 5, 2), ValueError, "num_layers by name"),
        (lambda x: layer.RNN(6, 5, nonlinearity="gru"), ValueError, "tanh or relu"),
        (lambda x: layer.GRU(6, 5, dropout=2), ValueError, "dropout"),
        (lambda x: layer.CudnnRNN(5, rnn_mode="other"), ValueError, "rnn_mode"),
        (layer.CudnnRNN(5, use_mask=True), ValueError, "seq_lengths"),
        (lambda x: layer.GRU(6, 5)(x[0]), ValueError, "3 axes"),
        (lambda x: layer.GRU(6, 5)(x[:0]), ValueError, "with a step"),
        (lambda x: layer.GRU(6, 5)([]), ValueError, "stack"),
        (lambda x: layer.GRU(6, 5)(x.numpy()), TypeError, "ndarray"),
        (lambda x: layer.GRU(6, 5)(x[..., :4]), ValueError, "for 4 features"),
        (lambda x: layer.GRU(6, 5, 2)(x, randn(3, 5)), ValueError, r"\(2, 3, 5\)"),
        (lambda x: layer.LSTM(6, 5)(x, randn(2, 3, 5)), TypeError, "pair"),
        (lambda x: layer.GRU(6, 5)(x, None, [1, 2]), ValueError, "one for each"),
        (lambda x: layer.GRU(6, 5)(x, None, [1, 2, 5])[0].numpy(), IndexError, "length"),
        (lambda x: layer.GRU(6, 5)(x, None, [1, 2, -1])[0].numpy(), IndexError, "length"),
        (lambda x: autograd.recurrent(x, [x], [x], "gru"), ValueError, "three weights"),
    ],
)
def test_misuse_raises(graph, action, error, message):
    with pytest.raises(error, match=message):
        action(randn(4, 3, 6))


def test_the_first_call_may_name_its_input():
    assert layer.CudnnRNN(5)(x=tensor.ones((2, 3, 4))).shape == (2, 3, 5)
