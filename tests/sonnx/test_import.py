"""Whole models: their errors, their cached plans, and what is rewritten for inference."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from singa_like import autograd, device, sonnx, tensor
from singa_like.sonnx import pieces
from tests.support import assert_close, assert_same, normal


def model_of(text, opset=17, **weights):
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "own": 1]> {text}')
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def by_onnxruntime(model, *inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {v.name: x for v, x in zip(session.get_inputs(), inputs, strict=True)})


def dense(width=4):
    text = f"m (float[N, {width}] x) => (float[N, {width}] y) {{ h = Gemm(x, w, b) y = Tanh(h) }}"
    return model_of(text, w=normal(width, width) / width, b=normal(width, seed=1))


@pytest.fixture
def rewritten(monkeypatch):
    """The names of the ops in each graph that is compiled for inference."""
    found, rewrite = [], pieces.for_inference

    def noting(*arguments):
        traced = rewrite(*arguments)
        found.extend(node.op.name for node in traced.graph.nodes)
        return traced

    monkeypatch.setattr(pieces, "for_inference", noting)
    return found


def test_everything_that_is_unsupported_is_listed_at_once():
    model = model_of(
        """m (string[2] s, bool c, float[2] x) => (float[2] y) {
            t = StringNormalizer(s)
            y = If(c) <then_branch = a () => (float[2] u) { u = own.Magic(x) },
                       else_branch = b () => (float[2] v) { v = own.Trick(x) }>
        }"""
    )
    with pytest.raises(
        sonnx.UnsupportedError, match=r"StringNormalizer; own\.Magic; own\.Trick.*STRING"
    ):
        sonnx.prepare(model)
    assert not sonnx.SingaBackend.is_compatible(model)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "a cycle: .*Add node 'a'"),
        ("y = Add(x, ghost)", "nothing defines 'ghost'"),
        ("y = Relu(x) y = Tanh(x)", "'y' is defined twice"),
        ("y = Add(x)", "Add node 'y' cannot have 1 inputs"),
        ("y = Concat(x, x)", "lacks its attribute axis"),
    ],
)
def test_an_invalid_graph_is_refused_with_its_cause(nodes, message):
    with pytest.raises(sonnx.ModelError, match=message):
        sonnx.prepare(model_of(f"m (float[2] x) => (float[2] y) {{ {nodes} }}"))


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 1])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(sonnx.UnsupportedError, match=f"has opset {opset}"):
        sonnx.prepare(model_of("m (float[2] x) => (float[2] y) { y = Relu(x) }", opset))


def test_a_weight_with_too_little_data_is_named():
    model = dense()
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(sonnx.ModelError, match="data of 'w' does not fit"):
        sonnx.prepare(model)


def test_nodes_may_come_in_any_order():
    model = model_of("m (float[2] x) => (float[2] y) { y = Neg(a) a = Relu(x) }")
    assert_same(sonnx.prepare(model).run([np.float32([1, -1])])[0], np.float32([-1, 0]))


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"input": normal(2, 4)}, ValueError, r"no input 'input'; its own are \['x'\]"),
        ({}, ValueError, "'x' is missing"),
        ([normal(2, 4)] * 2, ValueError, r"inputs \['x'\], but got 2"),
        ([normal(2, 5)], ValueError, r"'x' must have shape \(N, 4\), not \(2, 5\)"),
        ([np.ones((2, 4))], TypeError, "'x' must be float32, not float64"),
        ([[1.0, 2.0]], TypeError, "'x' must be an array or a Tensor, not a list"),
    ],
)
def test_a_wrong_input_is_named(inputs, error, message):
    with pytest.raises(error, match=message):
        sonnx.prepare(dense()).run(inputs)


@pytest.mark.parametrize("rows", [3, 40_000], ids=["light", "compiled"])
def test_errors_of_shape_and_of_value_name_their_cause(rows):
    text = "m (int64[N] at, float[A, B] x) => (float[N, 4] y) { r = Gather(w, at) y = Add(r, x) }"
    rep = sonnx.prepare(model_of(text, w=normal(5, 4)), device.get_default_device())
    at = np.zeros(rows, np.int64)
    with pytest.raises(ValueError, match=r"in the Add node 'y': .*do not broadcast"):
        rep.run([at, normal(2, 3)])
    assert_same(rep.run([at, normal(1, 4) * 0])[0][-1], normal(5, 4)[0])
    with pytest.raises(IndexError, match=r"is 5, outside \[-5, 5\)"):
        rep.run([at + 5, normal(1, 4)])


def test_each_shape_is_planned_once_and_all_share_the_packed_weights(dev):
    model, sizes = dense(512), []
    rep = sonnx.prepare(model, dev)
    for batch in (200, 14, 20, 200):
        x = normal(batch, 512)
        assert_close(rep.run([x])[0], by_onnxruntime(model, x)[0])
        sizes.append((dev.stats()["compiles"], len(rep._inference._prepared)))
    assert sizes[3] == sizes[2]
    assert sizes[2][1] == sizes[0][1]


def test_a_plan_follows_a_change_of_weights(dev):
    rep, x = sonnx.prepare(dense(300), dev), normal(300, 300)
    rep.run([x])
    rep.tensor_map["w"].set_value(0)
    assert_close(rep.run([x])[0][0], np.tanh(normal(300, seed=1)))


def test_no_value_of_an_input_is_frozen_into_a_plan():
    text = """m (float[6] x, float[6] z, int64[2] shape, int64[1] at)
        => (float[A, B] y, float[1] v) {
        s = Sub(x, z) y = Reshape(s, shape) v = Gather(x, at) }"""
    rep, x = sonnx.prepare(model_of(text), device.get_default_device()), normal(6)
    for z, shape, at in ((x, (2, 3), 1), (x * 2, (3, 2), 4)):
        y, v = rep.run([x, z, np.array(shape), np.array([at])])
        assert_same(y, (x - z).reshape(shape))
        assert_same(v, x[[at]])


def test_random_operators_draw_anew_on_each_run():
    text = "m (float[9] x) => (float[9] y) { r = RandomNormal <shape = [9]> () y = Add(x, r) }"
    rep = sonnx.prepare(model_of(text), device.get_default_device())
    assert len({rep.run([normal(9)])[0].tobytes() for _ in range(3)}) == 3


def test_an_initializer_that_is_an_input_may_be_replaced():
    text = "m (float[2] x, float[2] w) => (float[2] y) { v = Identity(w) y = Add(x, v) }"
    rep, x = sonnx.prepare(model_of(text, w=np.float32([2, 3]))), np.float32([1, 1])
    assert_same(rep.run([x])[0], np.float32([3, 4]))
    assert_same(rep.run({"x": x, "w": x})[0], np.float32([2, 2]))


def test_results_are_the_callers_own():
    text = "m (float[2] x) => (float[2] y, float[2] w) { y = Identity(x) }"
    rep, x = sonnx.prepare(model_of(text, w=np.float32([2, 3]))), np.float32([1, 1])
    for result in rep.run([x]):
        result[:] = 0
    assert [y.tolist() for y in rep.run([x])] == [[1, 1], [2, 3]]


def test_inner_values_and_a_cut_model():
    rep, x = sonnx.prepare(dense()), normal(3, 4)
    y, h = rep.run([x], aux_output=["h"])
    assert_close(y, np.tanh(h))
    assert_close(rep.run([x], last_layers=-1)[0], h)
    with pytest.raises(ValueError, match="no value named 'k'"):
        rep.run([x], aux_output=["k"])


def test_tensors_give_tensors_with_gradients_in_training(graph):
    rep, x = sonnx.prepare(dense(), device.get_default_device()), tensor.from_numpy(normal(3, 4))
    (plain,) = rep.run([x])
    autograd.training = True
    (y,) = rep.run([x])
    assert not plain.requires_grad
    assert_close(autograd.grad(y.sum(), rep.tensor_map["b"])[0], (1 - plain.numpy() ** 2).sum(0))


def test_functions_of_the_model_take_their_attributes():
    model = model_of(
        """m (float[2] x) => (float[2] y) { y = own.Leak <slope = 0.5> (x) }
        <domain: "own", opset_import: ["": 17]>
        Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"""
    )
    assert_same(sonnx.prepare(model).run([np.float32([2, -2])])[0], np.float32([2, -1]))


NORM = "BatchNormalization(c, gain, shift, centre, spread)"


@pytest.mark.parametrize(
    ("nodes", "left"),
    [
        (f"c = Conv <pads = [1, 1, 1, 1]> (x, w) y = {NORM}", []),
        (f"c = Conv(x, w, shift) n = {NORM} s = Mul(by_channel, n) y = Add(s, by_channel)", []),
        (f"c = Conv(x, w) n = {NORM} y = Add(n, c)", ["fixed_batch_norm"]),
    ],
    ids=["norm", "norm and scale", "read twice"],
)
def test_batch_norms_fold_into_convolutions(nodes, left, rewritten):
    vectors = {name: normal(8, seed=n) for n, name in enumerate(("gain", "shift", "centre"))}
    model = model_of(
        f"m (float[N, 4, 9, 9] x) => (float[N, 8, H, W] y) {{ {nodes} }}",
        w=normal(8, 4, 3, 3),
        spread=normal(8) ** 2 + 0.1,
        by_channel=normal(8, 1, 1),
        **vectors,
    )
    x = normal(5, 4, 9, 9)
    assert_close(
        sonnx.prepare(model, device.get_default_device()).run([x])[0], by_onnxruntime(model, x)[0]
    )
    assert [name for name in rewritten if "norm" in name] == left


LAYER_NORM = """m = ReduceMean <axes = [{0}]> (x) c = Sub(x, m) p = Pow(c, two)
    v = ReduceMean <axes = [{0}]> (p) e = Add(v, small) r = Sqrt(e) u = Div(c, r)
    s = Mul(u, gain) y = Add(s, gain)"""
ATTENTION = """k = Transpose <perm = [0, 2, 1]> (x) p = MatMul(x, k) s = Div(p, {0})
    m = Add(s, mask) w = Softmax <axis = {1}> (m) y = MatMul(w, x)"""


@pytest.mark.parametrize(
    ("nodes", "op", "is_found"),
    [
        (
            "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
            "gelu",
            True,
        ),
        (
            "d = Div(x, two) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
            "gelu",
            False,
        ),
        (
            """c = Pow(x, three) m = Mul(c, cubic) a = Add(x, m) s = Mul(a, slope) t = Tanh(s)
            g = Add(t, one) h = Mul(x, half) y = Mul(h, g)""",
            "gelu_by_tanh",
            True,
        ),
        (LAYER_NORM.format(-1), "layer_norm", True),
        (LAYER_NORM.format(1), "layer_norm", False),
        (ATTENTION.format("two", -1), "attention", True),
        (ATTENTION.format("three", 2), "attention", True),
        (ATTENTION.format("two", 1), "attention", False),
    ],
)
def test_what_an_exporter_took_apart_is_recognised(nodes, op, is_found, rewritten):
    numbers = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root": 2**0.5, "small": 1e-3}
    numbers |= {"cubic": 0.044715, "slope": 0.7978846, "gain": normal(4), "mask": normal(1, 6)}
    model = model_of(
        f"m (float[N, 6, 4] x) => (float[N, 6, 4] y) {{ {nodes} }}",
        **{name: np.float32(value) for name, value in numbers.items() if name in nodes},
    )
    x = normal(3, 6, 4)
    assert_close(
        sonnx.prepare(model, device.get_default_device()).run([x])[0], by_onnxruntime(model, x)[0]
    )
    assert (op in rewritten) == is_found


def test_a_whole_number_serves_as_a_float_attribute():
    node = onnx.helper.make_node("LeakyRelu", ["x"], ["y"], alpha=2)
    assert sonnx.run_node(node, [np.float32([-1, 3])])[0].tolist() == [-2, 3]
