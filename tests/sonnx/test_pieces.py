"""Models that read their own values, and so run as several plans."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from singa_like import device, sonnx, tensor
from singa_like.sonnx import pieces, tracing
from tests.sonnx.test_import import by_onnxruntime, model_of
from tests.support import assert_close, assert_same, mode, normal


def detector():
    """A fixed body, and then a tail whose shapes follow the scores."""
    text = """m (float[100, 100] x, float limit) => (float[N, 100] y, int64[2] size, float[100] s) {
        p = MatMul(x, w) h = Tanh(p) s = ReduceMax <axes = [1], keepdims = 0> (p)
        known = Shape(h) high = Greater(s, limit) places = NonZero(high) at = Squeeze(places, zero)
        kept = Gather(h, at) y = Relu(kept) found = Shape(y) size = Add(known, found) }"""
    return model_of(text, w=normal(100, 100) / 10, zero=[0])


@pytest.fixture
def traced(monkeypatch):
    """The operators that have been traced or interpreted."""
    found, trace = [], pieces.run_step

    def noting(step, *arguments):
        found.append(step.op_type)
        trace(step, *arguments)

    monkeypatch.setattr(pieces, "run_step", noting)
    return found


def assert_agrees(rep, model, *inputs):
    for found, wanted in zip(rep.run([*inputs]), by_onnxruntime(model, *inputs), strict=True):
        assert_close(found, wanted)


def test_only_what_follows_a_new_shape_is_planned_again(dev, traced):
    model, x = detector(), normal(100, 100, seed=1)
    rep = sonnx.prepare(model, dev)
    assert_agrees(rep, model, x, np.array(2, np.float32))
    traced.clear()
    assert_agrees(rep, model, x[::-1], np.array(2, np.float32))
    assert traced == ["NonZero"]
    for limit in (3, -9, 9):
        assert_agrees(rep, model, x, np.array(limit, np.float32))
    assert "Relu" in traced
    assert "MatMul" not in traced


def test_a_new_offset_needs_no_new_plan(dev, traced):
    text = """m (float[9, 4] x, int64[1] start) => (float[2, 4] y) {
        end = Add(start, two) part = Slice(x, start, end) y = Exp(part) }"""
    model = model_of(text, two=[2])
    rep = sonnx.prepare(model, dev)
    for start in range(5):
        assert_agrees(rep, model, normal(9, 4), np.array([start]))
    assert traced.count("Exp") == 1


def test_sequences_and_known_values_cross_a_cut(dev):
    text = """m (float[N] x, bool c) => (float[M] y, float[N] x) {
        n = Shape(x) ones = ConstantOfShape <value = float[1] {1}> (n) a = Neg(x)
        both = SequenceConstruct(a, ones)
        z = If(c) <then_branch = t () => (float[N] u) { u = Exp(a) },
                   else_branch = e () => (float[N] v) { v = Abs(x) }>
        all = SequenceInsert(both, z) y = ConcatFromSequence <axis = 0> (all) }"""
    model = model_of(text)
    rep = sonnx.prepare(model, dev)
    for length, condition in ((3, True), (3, False), (5, False), (0, True)):
        assert_agrees(rep, model, normal(length), np.array(condition))


def test_each_branch_is_planned_once(dev, traced):
    text = """m (float[4, 4] x, bool c) => (float[4, 4] y, float[4, 4] z) {
        y, z = If(c) <
            then_branch = t () => (float[4, 4] u, float[4, 4] k) <float[1] two = {2}> {
                p = MatMul(x, w) u = Mul(p, two) k = Identity(w) },
            else_branch = e () => (float[4, 4] v, float[4, 4] j) { v = Abs(x) j = Identity(x) }>
    }"""
    model = model_of(text, w=normal(4, 4))
    rep = sonnx.prepare(model, dev)
    for seed in range(6):
        assert_agrees(rep, model, normal(4, 4, seed=seed), np.array(seed % 2 == 0))
    assert traced.count("MatMul") == traced.count("Abs") == 1


def test_the_first_run_draws_as_later_ones_do(dev):
    text = """m (float[9] x) => (float[9] y) {
        a = RandomNormal <shape = [9]> () b = Add(x, a) c = RandomUniformLike(b) y = Mul(b, c) }"""
    rep, results = sonnx.prepare(model_of(text), dev), []
    for _ in range(2):
        for each in (dev, dev.host()):
            each.SetRandSeed(3)
        results += rep.run([normal(9)])
    assert_same(*results)


def test_a_model_too_long_for_one_graph_is_cut(dev, monkeypatch):
    monkeypatch.setattr(tracing, "_MOST_OPERATIONS", 4)
    nodes = " ".join(f"x{n + 1} = Sin(x{n})" for n in range(15))
    model = model_of(f"m (float[3] x0) => (float[3] x15) {{ {nodes} }}")
    assert_agrees(sonnx.prepare(model, dev), model, normal(3))


def test_each_result_is_a_tensor_of_its_own(dev):
    rep = sonnx.prepare(detector(), dev)
    x, limit = tensor.from_numpy(normal(100, 100)), tensor.full((), 2)
    results = rep.run([x, limit], aux_output=["x", "s", "w"])
    assert len({*map(id, [*results, x, rep.tensor_map["w"]])}) == len(results) + 2


@pytest.mark.one_device
def test_threads_find_the_cuts_together():
    model, x = detector(), normal(100, 100, seed=1)
    rep, limits = sonnx.prepare(model), np.linspace(1, 3, 12, dtype=np.float32)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda limit: assert_agrees(rep, model, x, np.array(limit)), limits))


def test_tracing_leaves_the_draws_of_other_threads_alone(dev, monkeypatch):
    drawn, run_step = [], pieces.run_step

    def draw():
        drawn.append(tensor.random((4,), dev).numpy().tobytes())

    def interrupted(*arguments):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(draw).result()
        run_step(*arguments)

    monkeypatch.setattr(pieces, "run_step", interrupted)
    model = model_of("m (float[3] x) => (float[3] y) { a = Sin(x) b = Cos(a) y = Exp(b) }")
    assert_agrees(sonnx.prepare(model, dev), model, normal(3))
    assert len(set(drawn)) == len(drawn) == 3


def test_a_weight_that_has_been_replaced_is_not_read(dev):
    model = model_of("m (float[N, 2] x) => (float[N, 2] y) { y = Mul(x, w) }", w=normal(2))
    rep = sonnx.prepare(model, dev)
    rep.run([normal(1, 2)])
    old = rep.tensor_map["w"]
    with mode(graph=False):
        rep.tensor_map["w"] = old.clone()
        old.set_value(0)
    assert_agrees(rep, model, normal(3, 2))


def test_arrays_can_be_run_while_something_else_is_traced():
    rep = sonnx.prepare(detector(), device.get_default_device())
    inputs = [normal(100, 100), np.array(2, np.float32)]
    exported = sonnx.export(lambda x: x * float(rep.run(inputs)[0].sum()), [normal(3)])
    assert_close(by_onnxruntime(exported, normal(3))[0], normal(3) * rep.run(inputs)[0].sum())


def test_a_bad_index_names_its_node(dev):
    text = "m (float[3] x, int64[N] at) => (float[N] y) { g = Gather(x, at) y = Exp(g) }"
    with pytest.raises(IndexError, match=r"in the Gather node 'g': .* is 7"):
        sonnx.prepare(model_of(text), dev).run([normal(3), np.array([7])])


@pytest.mark.parametrize(("room", "traces"), [(1 << 20, 4), (1 << 10, 5)])
def test_plans_are_kept_while_there_is_room(room, traces, dev, traced, monkeypatch):
    monkeypatch.setattr(pieces, "_FEWEST_FORMS", 2)
    monkeypatch.setattr(pieces, "_ROOM", room)
    rep = sonnx.prepare(model_of("m (float[N] x) => (float[N] y) { y = Exp(x) }"), dev)
    for length in (1, 2, 3, 4, 3, 1):
        rep.run([normal(length)])
    assert len(traced) == traces
