"""`fit`, its metrics and its callbacks, in one process."""

import csv
import io
import math
import signal
import struct
import sys
import weakref

import numpy as np
import pytest
from onnx import parser
from tensorboardX.proto.event_pb2 import Event

from singa_like import autograd, checkpoint, data, layer, module, opt, sonnx, train
from singa_like.tensor import Tensor
from tests.support import assert_close, assert_same, assert_same_states
from tests.training.models import HELD_OUT, TRAINING, At, Net, Plain, timeless, weights


def fit(model, epochs=2, *callbacks, **options):
    options = {"batch_size": 20, "validation": HELD_OUT, "progress": False} | options
    return train.fit(model, TRAINING, epochs, callbacks=callbacks, **options)


class WithOptim(Net):
    def optim(self, loss):
        self.optimizer(loss)


class WithStep(Net):
    def train_one_batch(self, x, y):
        out = self.forward(x)
        self.optimizer(loss := self.loss(out, y))
        return out, loss


class Identity(module.Module):
    def forward(self, x):
        return x


class Scripted(train.Callback):
    def __init__(self, *values, name="val_loss"):
        self.values, self.name, self.weights = values, name, []

    def after_epoch(self, run):
        run.history[-1][self.name] = self.values[run.epoch - 1]
        self.weights.append(weights(run.model))


@pytest.mark.parametrize("kind", [Plain, Net, WithOptim, WithStep])
@pytest.mark.parametrize("in_graph", [False, True])
def test_each_protocol_trains_as_a_loop_written_by_hand(kind, in_graph):
    model = kind(opt.SGD(0.1, 0.9))
    model.graph(in_graph)
    run = fit(
        model, metrics="accuracy", loss=autograd.softmax_cross_entropy if kind is Plain else None
    )
    by_hand, loader = WithStep(opt.SGD(0.1, 0.9)), data.Loader(TRAINING, 20, shuffle=True)
    for record in run.history:
        steps = [(*by_hand.train()(x, y), y) for x, y in loader]
        assert record["loss"] == pytest.approx(
            sum(float(v) * len(y) for _, v, y in steps) / 50, 1e-5
        )
        assert record["accuracy"] == sum(int((o.argmax(1) == y).sum()) for o, _, y in steps) / 50
        scores = by_hand.eval()(Tensor(data=HELD_OUT[0]))
        expected = by_hand.loss(scores, Tensor(data=HELD_OUT[1]))
        assert record["val_loss"] == pytest.approx(float(expected), 1e-5)
    assert (run.step, run.epoch, run.stopped, model.training) == (6, 2, None, True)
    assert_close(train.predict(model, HELD_OUT, batch_size=7), scores)


def test_fields_go_to_forward_by_position_and_by_name():
    class Two(module.Module):
        def forward(self, a, b, scale=None):
            return (a - b) * scale, a

    x = np.arange(5.0)
    fields = data.from_arrays(a=3 * x, b=x, wanted=2 * x + 1, scale=np.ones(5))
    assert train.evaluate(Two(), fields, "mae", batch_size=2) == {"mae": 1}
    first, second = train.predict(Two(), data.Loader(fields, 2, shuffle=True))
    assert_close(first, 2 * x)
    assert_close(second, 3 * x)


def test_metrics_have_their_textbook_values():
    scores = np.array([[3, 2, 1], [1, 1, 0], [0, 2, 5], [9, np.nan, 0], [0, 1, 2]])
    labels = np.array([0, 1, 0, 1, 2])

    def rows(outputs, _):
        return outputs[:, 0].mean()

    found = train.evaluate(
        Identity(), (scores, labels), ["accuracy", "top1", "top2", "confusion", rows], batch_size=2
    )
    assert_same(found.pop("confusion"), [[1, 0, 1], [1, 0, 0], [0, 0, 1]])
    assert found == pytest.approx({"accuracy": 0.4, "top1": 0.4, "top2": 0.6, "rows": 2.6})
    assert train.Accuracy().measure(scores, np.eye(3)[labels]) == (2, 5)
    assert train.Accuracy(ignore_index=0).measure(scores[None], labels[None]) == (1, 3)
    assert train.Accuracy(threshold=0).measure(np.array([[-1.0], [2], [3]]), labels[:3]) == (2, 3)
    assert train.MAE().measure(np.array([[1.0], [5]]), np.array([2, 2])) == (4, 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit(Plain(opt.SGD())), "no loss"),
        (lambda: fit(Net(None)), "no optimizer"),
        (lambda: fit(Net(opt.SGD()), metrics="acc"), "'acc' is not a metric"),
        (lambda: fit(Net(opt.SGD()), metrics=["mae", "mae"]), "two measures"),
        (lambda: fit(Net(opt.SGD()), metrics="mae"), r"\(\d+,\) do not fit"),
        (lambda: fit(Net(opt.SGD()), 1, train.EarlyStopping), "a Callback object"),
        (lambda: fit(Net(opt.SGD()), 1, train.EarlyStopping("f1")), "'f1' is not among"),
        (lambda: train.predict(Identity(), np.zeros((0, 2))), "no batches"),
        (lambda: train.predict(Identity(), data.Loader(HELD_OUT, 8, drop_last=True)), "leave"),
        (lambda: train.fit(Net(opt.SGD()), *TRAINING), "the data is one argument"),
        (lambda: train.evaluate(Identity(), HELD_OUT), "nothing to measure"),
        (lambda: train.Accuracy().measure(np.zeros((2, 1)), np.zeros(2)), "a threshold"),
        (lambda: train.TopK(2).measure(np.zeros((1, 3)), np.array([3])), "not one of 3"),
        (lambda: train.Population(2), "must divide the number of ranks, 1"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.parametrize("step", [4, 6])
def test_sigterm_saves_and_the_run_resumes_bit_for_bit(tmp_path, step):
    def attempt(name, *others):
        folder = tmp_path / name
        own = train.Checkpoint(folder / "run"), train.CSVLog(folder / "log"), train.EarlyStopping()
        return fit(Net(opt.Adam(0.05)), 3, *own, *others, metrics=["accuracy", "confusion"])

    whole, handler = attempt("whole"), signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        attempt("cut", At(step, lambda _: signal.raise_signal(signal.SIGTERM)))
    assert signal.getsignal(signal.SIGTERM) is handler
    resumed = attempt("cut", At(step, lambda _: pytest.fail("a step was repeated")))
    assert_same_states(weights(resumed.model), weights(whole.model))
    np.testing.assert_equal(timeless(resumed.history), timeless(whole.history))
    rows = list(csv.DictReader(io.StringIO((tmp_path / "cut/log").read_text())))
    assert [float(row["val_loss"]) for row in rows] == [r["val_loss"] for r in whole.history]
    assert_same_states(weights(attempt("cut").model), weights(whole.model))


def test_a_checkpoint_is_never_spoilt(tmp_path):
    path, model = tmp_path / "run", Net(opt.SGD())
    spoil = At(5, lambda run: run.model.out.W.set_value(math.nan))
    run = fit(model, 9, train.Checkpoint(path, every=1), spoil)
    assert (run.step, "not finite" in run.stopped) == (5, True)
    assert model.load_states(path)["fit"]["step"] == 4
    spoil_statistic = At(5, lambda run: run.model.norm.running_var.set_value(math.inf))
    assert fit(model, 9, train.Checkpoint(path, every=1), spoil_statistic).step == 5
    model.save_states(path)
    with pytest.raises(checkpoint.CheckpointError, match="fit did not write it"):
        fit(model, 1, train.Checkpoint(path))
    run = fit(Net(opt.SGD()), 9, spoil, train.StopOnNonFinite())
    assert (run.step, run.stopped) == (6, "the loss is nan")


def test_the_best_epochs_are_kept_and_restored(tmp_path):
    script = Scripted(0.5, 0.9, math.nan, 0.6, 0.95, name="val_accuracy")
    best = train.KeepBest(tmp_path, 2, "val_accuracy")
    stopping = train.EarlyStopping("val_accuracy", patience=2)
    run = fit(Net(opt.SGD()), 5, script, best, stopping, metrics="accuracy")
    assert (run.epoch, run.stopped) == (4, "val_accuracy has not improved since epoch 2")
    assert_same_states(weights(run.model), script.weights[1])
    assert [path.name for path in best.paths] == [f"epoch-000{n}.safetensors" for n in (2, 4)]
    assert sorted(tmp_path.iterdir()) == best.paths
    assert run.model.load_states(best.paths[1])["val_accuracy"] == 0.6
    assert_same_states(weights(run.model), script.weights[3])


def test_best_weights_from_another_sharing_of_the_model_are_refused():
    stopping, run = train.EarlyStopping(), fit(Net(opt.SGD()), 1)
    stopping.set_states({name: t[:1] for name, t in run.model.get_states().items()}, run)
    with pytest.raises(ValueError, match="shared among other ranks"):
        stopping.begin(run)


def test_logs_hold_the_history_and_names_stay_text(tmp_path):
    logs = train.CSVLog(tmp_path / "log.csv"), train.TensorBoard(tmp_path / "board", every=2)
    run = fit(Net(opt.SGD()), 2, Scripted(1, 2, name="=A1,"), *logs)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "log.csv").read_text())))
    assert [row["'=A1,"] for row in rows] == ["1", "2"]
    found = {}
    for path in (tmp_path / "board").iterdir():
        records = io.BytesIO(path.read_bytes())
        while header := records.read(12):
            event = Event.FromString(records.read(struct.unpack("<QI", header)[0] + 4)[:-4])
            found |= {(v.tag, event.step): v.simple_value for v in event.summary.value}
    assert found["val_loss", 6] == pytest.approx(run.history[1]["val_loss"])
    assert [step for tag, step in found if tag == "step_loss"] == [2, 4, 6]


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_has_a_bar_only_in_a_terminal(monkeypatch, is_terminal):
    shown = io.StringIO()
    shown.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", shown)
    monkeypatch.setattr("os.environ", {"TERM": "xterm"})
    run = fit(Net(opt.SGD()), progress=True)
    assert f"epoch 2/2: loss {run.history[1]['loss']:.4g}, val_loss" in shown.getvalue()
    assert ("1/6" in shown.getvalue()) == is_terminal


def test_a_model_with_one_field_learns_to_reproduce_it():
    class Copier(module.Module):
        def __init__(self):
            self.only = layer.Linear(4)
            self.set_optimizer(opt.Adam(0.1))

        def forward(self, x):
            return self.only(x)

    run = train.fit(
        Copier(), TRAINING[0], 30, batch_size=10, loss=autograd.mse_loss, progress=False
    )
    assert run.history[-1]["loss"] < 1e-3


def test_an_onnx_model_with_two_inputs_and_a_mask_trains_and_is_saved(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 3] a, float[n, 3] b) => (float[n, 3] y)
        <float[3] w = {1, 1, 1}, float[3] floor = {-inf, -inf, 0}>
        { s = Add(a, b)  t = Mul(s, w)  y = Max(t, floor) }"""
    model, x = sonnx.SONNXModel(parser.parse_model(text)), np.ones((4, 3), np.float32)
    model.set_optimizer(opt.SGD(0.1))
    assert_same(train.predict(model, (x, x))[0], 2 * x)
    saving = train.Checkpoint(tmp_path / "run")
    run = train.fit(model, (x, x, x), 2, loss=autograd.mse_loss, callbacks=saving, progress=False)
    assert run.stopped is None
    assert run.history[1]["loss"] < run.history[0]["loss"]


def test_outputs_may_be_a_dict():
    class Named(module.Module):
        def forward(self, x):
            return {"same": x, "twice": x + x}

    x = HELD_OUT[0]
    assert train.evaluate(Named(), (x, x), "mae") == {"mae": 0}
    assert_same(train.predict(Named(), x)["twice"], 2 * x)


def test_a_model_with_two_losses_and_two_optimizers_is_measured_and_mutated():
    class Pair(Net):
        def train_one_batch(self, x, y):
            self.optimizer(loss := self.loss(self.forward(x), y))
            return loss, loss

    model = Pair(opt.SGD(0.1))
    model.critic = opt.KFAC(0.02, inverse_every=20)
    for names in [(), ("critic.inverse_every",)]:
        mutate = train.Perturb(*names, factors=[2])
        contest = train.RegularizedEvolution(train.Population(), HELD_OUT, mutate=mutate)
        (record,) = fit(model, 1, contest, metrics="accuracy").history
    assert ("accuracy" in record, "val_accuracy" in record) == (False, True)
    assert (model.optimizer.lr, model.critic.lr, model.critic.inverse_every) == (0.2, 0.04, 40)


def test_the_best_epoch_is_kept_before_a_contest_replaces_its_model(tmp_path):
    contest = train.RegularizedEvolution(
        train.Population(),
        HELD_OUT,
        mutate=lambda *_: {"width": 4},
        settings={"width": 8},
        build=lambda width: Net(opt.SGD(), width),
    )
    with pytest.raises(ValueError, match="restore_best=False"):
        fit(Net(opt.SGD()), 1, contest, train.EarlyStopping())
    model, best = Net(opt.SGD()), train.KeepBest(tmp_path)
    assert fit(model, 1, contest, best).model.out.W.shape == (4, 3)
    assert model.load_states(best.paths[0])["epoch"] == 1


def test_a_resumed_run_validates_alike_and_lists_only_epochs_that_it_has(tmp_path):
    def attempt(epochs, *callbacks):
        validation = data.Loader(HELD_OUT, 7, shuffle=True, drop_last=True)
        return fit(Net(opt.SGD()), epochs, *callbacks, validation=validation).history

    saving, best = train.Checkpoint(tmp_path / "run"), train.KeepBest(tmp_path, 2)
    attempt(1, saving)
    assert timeless(attempt(2, saving, best)) == timeless(attempt(2))
    assert best.paths == [tmp_path / "epoch-0002.safetensors"]


def test_what_earlier_steps_returned_is_not_held():
    returned, held = [], []

    class Watched(WithStep):
        def train_one_batch(self, x, y):
            result = super().train_one_batch(x, y)
            returned.extend(map(weakref.ref, result))
            return result

    note = At(3, lambda _: held.extend(ref() for ref in returned[:4]))
    fit(Watched(opt.SGD()), 1, note, metrics="accuracy")
    assert held == [None] * 4


def test_grid_search_ranks_every_combination():
    results = train.grid_search(lambda a, b: a * b, {"a": [1, math.nan, 3], "b": iter([2])})
    assert results[:2] == [({"a": 1, "b": 2}, 2), ({"a": 3, "b": 2}, 6)]
    assert math.isnan(results[2][1])
