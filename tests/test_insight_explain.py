"""`explain` shows the plan that a step would run, and undoes the step."""

import html
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest

from singa_like import autograd, insight, layer, module, opt, sonnx, tensor
from singa_like.insight import roofline, step
from tests.support import Classifier, assert_same, assert_same_states, batch, parameter, randn

HOSTILE = "</script><img src=x onerror=alert(1)><!--$style"


@pytest.fixture(autouse=True)
def _little_timing(monkeypatch):
    monkeypatch.setattr(step, "_SECONDS_OF_TIMING", 0)
    monkeypatch.setattr(roofline, "_SECONDS_EACH", 0)
    monkeypatch.setattr(roofline, "_LONG_ENOUGH_NANOSECONDS", 0)


class InParts(module.Module):
    def __init__(self):
        self.first, self.second = layer.Linear(8), layer.Linear(3)
        self.set_optimizer(opt.SGD(0.1))

    def forward(self, x):
        h = self.first(x)
        h = autograd.tanh(h)
        return self.second(h)

    def loss(self, out, y):
        return autograd.softmax_cross_entropy(out, y)

    def optim(self, loss):
        self.optimizer(loss)


def described(data, numbers):
    """The name, phase, layer and source text of each of these operations."""
    pairs = [(op, data["sites"][op["site"]]) for op in map(data["operations"].__getitem__, numbers)]
    return [(op["name"], at["phase"], at["layer"], at["lines"][0]["text"]) for op, at in pairs]


def test_kernels_point_to_the_forward_lines():
    data = InParts().explain(*batch()).data
    in_kernels = {found for k in data["kernels"] for found in described(data, k["operations"])}
    assert in_kernels >= {
        ("linear", "forward", "first", "h = self.first(x)"),
        ("tanh", "forward", "", "h = autograd.tanh(h)"),
        ("tanh gradient", "backward", "", "h = autograd.tanh(h)"),
        ("linear gradient", "backward", "second", "return self.second(h)"),
        ("update", "update", "first", "h = self.first(x)"),
        ("update", "update", "second", "return self.second(h)"),
    }
    assert (
        data["sites"][0]["lines"][0]["number"]
        == InParts.forward.__wrapped__.__code__.co_firstlineno + 1
    )
    assert data["flops"] == 2 * 4 * (2 * 6 * 8 + 3 * 8 * 3)
    for number, kernel in enumerate(data["kernels"]):
        assert kernel["operations"]
        assert all(operand < number for operand in kernel["operands"])


def test_the_roofline_share_is_the_least_time_over_the_time(dev):
    data = insight.explain(layer.Linear(64, 32, bias=False), randn(16, 64)).data
    (kernel,) = [k for k in data["kernels"] if k["flops"]]
    roofs = roofline.Roofline(**data["roofline"])
    least = max(2 * 16 * 64 * 32 / roofs.peak, kernel["bytes"] / roofs.bandwidth(kernel["bytes"]))
    assert kernel["roofline"] == pytest.approx(least / kernel["nanoseconds"])


@pytest.mark.parametrize("steps_before", [0, 1])
def test_training_goes_on_as_if_nothing_had_happened(dev, steps_before):
    def trained(*, explains):
        dev.SetRandSeed(0)
        model = Classifier(opt.Adam(0.1), dropout=0.5)
        for _ in range(steps_before):
            model(*batch())
        if explains:
            kernels = len(model.explain(*batch(seed=1)).data["kernels"])
            assert len(model.optimizer.get_states()["parameters"]) == 5 * steps_before
            assert model.optimizer.step_counter == steps_before
        before = dev.stats()["kernels"]
        loss = model(*batch())
        assert not explains or dev.stats()["kernels"] - before == kernels
        return {**model.get_states(), "loss": loss}

    dev.EnableGraph(False)
    assert_same_states(trained(explains=True), trained(explains=False))


def test_lazy_weights_attributes_and_outside_state_are_put_back():
    outside, sgd, draws = parameter([2]), opt.SGD(0.5), tensor.Tensor().device._random_state

    class Untidy(module.Module):
        def __init__(self):
            self.dense, self.losses = layer.Linear(1), []
            self.graph(False)

        def train_one_batch(self, x):
            x *= 2
            loss = (self.dense(x) * outside).sum()
            self.losses.append(float(loss))
            sgd(loss)

    model, x, outside_before = Untidy(), randn(2, 3), outside.numpy()
    data = model.explain(x).data
    assert (model.losses, model.get_params(), model._uses_graph) == ([], {}, False)
    assert (sgd.step_counter, x.device._random_state) == (0, draws)
    assert_same(outside, outside_before)
    assert_same(x, randn(2, 3))
    assert data["flushes"][0]["line"]["text"] == "self.losses.append(float(loss))"
    assert len(data["flushes"]) == 2


def test_a_step_that_fails_is_undone_too():
    model = Classifier(opt.SGD(0.1))
    states = model.get_states()
    with pytest.raises(IndexError, match="outside"):
        model.explain(batch()[0], tensor.from_numpy(np.array([0, 1, 2, 7])))
    assert_same_states(model.get_states(), states)


def test_memory_in_each_mode():
    class Chain(module.Module):
        def forward(self, x):
            return autograd.exp(autograd.tanh(x.reshape(-1)) * x.reshape(-1))

    data = Chain().eval().explain(randn(10, 100)).data
    assert [(op["name"], op["live_bytes"]) for op in data["eager"]] == [
        *[("reshape", 0), ("tanh", 4000), ("reshape", 4000), ("mul", 8000), ("exp", 8000)]
    ]
    (kernel,) = data["kernels"]
    assert (kernel["live_bytes"], kernel["bytes"], kernel["bound"]) == (4000, 8000, "memory")


def test_loops_over_time_and_onnx_models():
    x = randn(3, 2, 4)
    data = insight.explain(layer.LSTM(4, 4), x).data
    assert {name for k in data["kernels"] for name, *_ in described(data, k["operations"])} >= {
        "recurrent"
    }
    assert all(kernel["operations"] for kernel in data["kernels"])
    imported = sonnx.SONNXModel(sonnx.export(layer.Linear(5), [x])).eval()
    assert imported.explain(x).data["flops"] == 2 * 6 * 4 * 5


class Tags(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.found = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.found.append((tag, dict(attributes)))


def test_the_page_is_whole_and_names_stay_text(tmp_path):
    class Named(module.Module):
        def forward(self, x):
            return self.parts[HOSTILE](x)  # </script><img src=y onerror=alert(2)>

    Named.__name__ = HOSTILE
    model = Named()
    model.parts = {HOSTILE: layer.ReLU()}
    explanation = model.explain(randn(2), path=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    tags = Tags(page).found
    assert [tag for tag, _ in tags if tag in ("script", "img", "link")] == ["script", "script"]
    assert not any({"src", "href"} & attributes.keys() for _, attributes in tags)
    assert not re.search(r"innerHTML|outerHTML|insertAdjacentHTML|document\.write", page)
    assert f"<h1>{html.escape(HOSTILE)}</h1>" in page
    (site,) = json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["sites"]
    assert site["layer"] == f"parts.{HOSTILE}"
    assert site["lines"][0]["text"].endswith("<img src=y onerror=alert(2)>")
    ((tag, frame),) = Tags(explanation._repr_html_()).found
    assert (tag, frame["sandbox"], frame["srcdoc"]) == ("iframe", "allow-scripts", page)
