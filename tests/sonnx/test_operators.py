"""What onnx's node tests leave out: old opsets, odd shapes and types, gradients, and plans."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, TypeProto, helper, numpy_helper, parser

from singa_like import autograd, device, sonnx, tensor
from tests.support import assert_close, assert_same, normal

LEAST, MOST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
X, EMPTY = normal(2, 3, 4), np.zeros((2, 0, 3), np.float32)
WHOLE = np.array([[-7, 9, 4], [5, -2, 4]], np.int32)
PLACES = np.array([[1, 1, -1], [1, 0, 1], [-1, 0, 0], [0, 1, 1], [1, 1, 0]])


def ints(*values):
    return np.array(values, np.int64)


def f32(value):
    return np.array(value, np.float32)


def node_model(name, opset, inputs, attributes, *, known=False):
    """The model and its feed. With `known`, all inputs but the first are constants."""
    attributes = dict(attributes)
    outputs = [f"y{number}" for number in range(attributes.pop("outputs", 1))]
    names = ["" if x is None else f"x{number}" for number, x in enumerate(inputs)]
    given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    fed = {name: x for name, x in given.items() if name == "x0" or not known}
    graph = helper.make_graph(
        [helper.make_node(name, names, outputs, **attributes)],
        name,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in fed.items()
        ],
        [helper.make_value_info(name, TypeProto()) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in given.items() if name not in fed],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9
    ), fed


def text_model(text, opset=18):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> {text}')


def prepared(model):
    return sonnx.prepare(model, device.get_default_device())


def run(name, opset, *inputs, **attributes):
    model, fed = node_model(name, opset, inputs, attributes)
    return prepared(model).run(fed)[0]


def assert_as_onnxruntime(model, fed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, fed)
    for ours, theirs in zip(prepared(model).run(fed), expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs)


def case(name, opset, *inputs, **attributes):
    return pytest.param(name, opset, inputs, attributes, id=f"{name}-{opset}")


OLD_FORMS = [
    *(case(name, 11, X, axis=-2) for name in ("Softmax", "LogSoftmax", "Hardmax")),
    *(
        case(f"Reduce{name}", 11, abs(X), axes=[-1, 0], keepdims=0)
        for name in ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp")
    ),
    case("ReduceSumSquare", 7, X),
    case("Clip", 7, X, min=-0.5),
    case("Pad", 7, X, pads=[0, 1, -1, 0, 2, 1], value=1.5),
    case("Pad", 7, X, pads=[0, 1, 2, 0, 2, 1], mode="reflect"),
    case("Slice", 9, X, starts=[1, -3], ends=[9, -1], axes=[0, 2]),
    case("Split", 7, X, axis=2, split=[1, 3], outputs=2),
    case("Split", 11, X, axis=-1, outputs=2),
    case("Squeeze", 11, X[:1, :1], axes=[-2]),
    case("Squeeze", 7, X[:1, :1]),
    case("Unsqueeze", 11, X, axes=[-1, 0]),
    case("TopK", 9, X, k=2, outputs=2),
    case("Scatter", 9, X[0], PLACES[:2] % 3, X[1, :2, :3] * 0),
    case("Gemm", 7, X[0], X[1], X[0, 0, :3], transB=1, alpha=2.0, beta=0.5),
    case("ThresholdedRelu", 10, X),
]
EMPTY_TENSORS = [
    *(case(name, 13, EMPTY, axis=1) for name in ("Softmax", "LogSoftmax", "Hardmax", "Flatten")),
    *(case(f"Reduce{name}", 18, EMPTY, ints(1)) for name in ("Sum", "Prod", "Max", "L2")),
    case("ReduceMin", 18, EMPTY, ints(2)),
    case("Concat", 13, EMPTY, X[..., :3], axis=-2),
    case("CumSum", 14, EMPTY, 1, exclusive=1),
    case("Gather", 13, X, ints(), axis=1),
    case("MatMul", 13, EMPTY[..., 0], EMPTY[0]),
    case("NonZero", 13, EMPTY),
    case("Range", 11, 3, 3, 1),
    case("Slice", 13, X, ints(2), ints(1), ints(-1)),
    case("Split", 13, X, ints(0, 2), outputs=2),
    case("Tile", 13, X, ints(1, 0, 2)),
]
INTEGERS = [
    *(case(f"Reduce{name}", 18, WHOLE, ints(0)) for name in ("Sum", "Mean", "Prod", "L1", "L2")),
    case("Div", 14, np.int32([-9, 9]), np.int32([4, -4])),
    case("Mod", 13, WHOLE, np.int32(-4)),
    case("Mod", 13, WHOLE, np.int32(-4), fmod=1),
    case("Pow", 15, WHOLE, np.int64(3)),
    case("Pow", 15, abs(WHOLE), f32(0.5)),
    case("Clip", 13, WHOLE, np.int32(-2), np.int32(4)),
    case("CumSum", 14, WHOLE, -1, reverse=1, exclusive=1),
    case("MatMul", 13, WHOLE, WHOLE.T),
    case("ArgMax", 13, WHOLE, axis=-2, select_last_index=1, keepdims=0),
    case("Range", 11, 2**60, 2**60 + 7, 3),
    case("Trilu", 14, WHOLE.astype(np.int64), -1, upper=0),
    case("Trilu", 14, WHOLE > 0),
]
OTHERS = [
    *(case("Pow", 15, abs(X), f32(exponent)) for exponent in (2, 3, 0.5, -1.5, [[[[2]]]])),
    *(
        case("ScatterElements", 18, X[0, :2, :3], PLACES, normal(5, 3), reduction=name)
        for name in ("add", "mul", "max", "min")
    ),
    case("ScatterND", 18, X, PLACES[:, :2], normal(5, 4), reduction="mul"),
    case("GatherND", 13, X, PLACES.T[:2, :, None], batch_dims=1),
    case("Gather", 13, X, -1, axis=-2),
    case("Gather", 13, X, PLACES, axis=-1),
    case("Clip", 13, X),
    case("Det", 11, normal(3, 5, 5)),
    case("Det", 11, f32([[0, 1, 2], [0, 3, 4], [0, 5, 6]])),
    case("Mod", 13, X, f32(-0.3), fmod=1),
    case("Pad", 18, X, ints(1, 2), f32(7), ints(-2)),
    case("ReduceLogSumExp", 18, f32([[1000, 1000], [-np.inf, 0]]), ints(1)),
    case("ReverseSequence", 10, X, ints(3, 1), batch_axis=0, time_axis=1),
    case("Slice", 13, X, ints(MOST), ints(LEAST), ints(-1), ints(-2)),
    case("Unique", 11, f32(WHOLE), sorted=0, outputs=4),
]


@pytest.mark.parametrize("known", [False, True], ids=["fed", "known"])
@pytest.mark.parametrize(
    ("name", "opset", "inputs", "attributes"), [*OLD_FORMS, *EMPTY_TENSORS, *INTEGERS, *OTHERS]
)
def test_agrees_with_onnxruntime(name, opset, inputs, attributes, known):
    assert_as_onnxruntime(*node_model(name, opset, inputs, attributes, known=known))


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 12), (13, 1 / 4)])
def test_softmax_has_the_default_axis_of_its_opset(opset, share):
    assert_close(run("Softmax", opset, X * 0), np.full(X.shape, share))


def test_an_input_without_a_name_keeps_its_position():
    assert_same(run("Clip", 13, X, None, f32(0.25)), np.minimum(X, 0.25))


def test_reduce_sum_with_empty_axes():
    assert_same(run("ReduceSum", 13, X, ints(), noop_with_empty_axes=1), X)
    assert_close(run("ReduceSum", 13, X, ints(), keepdims=0), X.sum(dtype=np.float64))


@pytest.mark.parametrize(
    ("name", "opset", "inputs", "attributes"),
    [
        case("Gather", 13, X, 2),
        case("GatherND", 13, X, ints(0, 3)),
        case("ScatterND", 18, X, ints(0, -4), X[0, 0], reduction="max"),
    ],
)
@pytest.mark.parametrize("known", [False, True], ids=["fed", "known"])
def test_an_index_out_of_range_is_an_error(name, opset, inputs, attributes, known):
    model, fed = node_model(name, opset, inputs, attributes, known=known)
    with pytest.raises(IndexError, match="outside"):
        prepared(model).run(fed)


def test_random_operators_have_their_distributions():
    like = np.zeros(4000, np.float32)
    drawn = run("RandomNormalLike", 22, like, mean=3.0, scale=2.0, dtype=TensorProto.DOUBLE)
    assert drawn.dtype == np.float64
    np.testing.assert_allclose([drawn.mean(), drawn.std()], [3, 2], atol=0.15)
    drawn = run("RandomUniform", 22, shape=[4000], low=-1.0, high=3.0)
    np.testing.assert_allclose([drawn.min(), drawn.max()], [-1, 3], atol=0.02)
    assert abs(run("Bernoulli", 22, like + 0.2).mean() - 0.2) < 0.03
    classes = run("Multinomial", 22, f32([[0, -np.inf, np.log(3)]]), sample_size=4000)
    assert classes.dtype == np.int32
    np.testing.assert_allclose(np.bincount(classes[0]) / 4000, [0.25, 0, 0.75], atol=0.03)


def test_each_run_draws_anew():
    model = prepared(node_model("RandomNormal", 22, [], {"shape": [8]})[0])
    assert not np.array_equal(model.run([])[0], model.run([])[0])


BRANCH = """g (float[3] x) => (float[3] y) {
    total = ReduceSum <keepdims = 0> (x)
    zero = Constant <value_float = 0.0> ()
    positive = Greater(total, zero)
    y = If(positive) <then_branch = a () => (float[3] z) { z = Mul(x, x) },
                      else_branch = b () => (float[3] z) { z = Neg(x) }>
}"""
POWERS = """g (float[3] x) => (float[3] y, float[?, 3] all) {
    count = Constant <value_int = COUNT> ()
    y, all = Loop(count, "", x) <body = b (int64 i, bool go, float[3] p)
                                        => (bool on, float[3] q, float[3] seen) {
        on = Identity(go)
        q = Mul(p, x)
        seen = Identity(p)
    }>
}"""
DOUBLING = """g (float x) => (float y) {
    yes = Constant <value = bool {1}> ()
    y = Loop("", yes, x) <body = b (int64 i, bool go, float p) => (bool on, float q) {
        q = Add(p, p)
        limit = Constant <value_float = 20.0> ()
        on = Less(q, limit)
    }>
}"""
PRODUCTS = """g (float[3] x) => (float y, float[3] all) {
    one = Constant <value_float = 1.0> ()
    y, all = Scan(one, x) <num_scan_inputs = 1, scan_input_directions = [1],
                           body = b (float p, float item) => (float q, float seen) {
        q = Mul(p, item)
        seen = Identity(q)
    }>
}"""
BATCHED_SUMS = """g (int64[2] lengths, float[2, 4] start, float[2, 3, 4] x)
                    => (float[2, 4] y, float[2, 3, 4] all) {
    y, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[4] p, float[4] item) => (float[4] q, float[4] seen) {
        q = Add(p, item)
        seen = Identity(q)
    }>
}"""
SEQUENCES = """g (float[2, 3, 4] x) => (float[3, 2, 4] y, int64 n) {
    last = Constant <value_int = -1> ()
    parts = SplitToSequence <axis = -2, keepdims = 0> (x)
    item = SequenceAt(parts, last)
    fewer = SequenceErase(parts)
    more = SequenceInsert(fewer, item, last)
    y = ConcatFromSequence <axis = 0, new_axis = 1> (more)
    n = SequenceLength(fewer)
}"""
THRICE = POWERS.replace("COUNT", "3")


@pytest.mark.parametrize(
    ("text", "opset", "fed"),
    [
        pytest.param(THRICE, 13, {"x": f32([1, 2, 3])}, id="for"),
        pytest.param(POWERS.replace("COUNT", "0"), 13, {"x": f32([1, 2, 3])}, id="never"),
        pytest.param(DOUBLING, 13, {"x": f32(3)}, id="while"),
        pytest.param(PRODUCTS, 16, {"x": f32([2, 3, 4])}, id="scan"),
        pytest.param(BATCHED_SUMS, 8, {"lengths": ints(2, 3), "start": X[:, 0], "x": X}, id="old"),
        pytest.param(SEQUENCES, 13, {"x": X}, id="sequences"),
    ],
)
def test_control_flow_agrees_with_onnxruntime(text, opset, fed):
    assert_as_onnxruntime(text_model(text, opset), fed)


def gradient_of(model, value):
    x = tensor.Tensor(data=f32(value), stores_grad=True)
    autograd.training = True
    prepared(model).run([x])[0].sum().backward()
    return x.grad.numpy()


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        pytest.param(BRANCH, [1, 2, 3], [2, 4, 6], id="then"),
        pytest.param(BRANCH, [1, 2, -4], [-1, -1, -1], id="else"),
        pytest.param(THRICE, [1, 2, 3], [4, 32, 108], id="for"),
        pytest.param(DOUBLING, 3, 8, id="while"),
        pytest.param(PRODUCTS, [2, 3, 4], [12, 8, 6], id="scan"),
    ],
)
def test_gradients_pass_through_control_flow(text, x, expected, graph):
    assert_close(gradient_of(text_model(text), x), f32(expected))


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("ReduceProd", [[2, 0, 5]], [0, 10, 0]),
        ("CumProd", [[2, 0, 5], 0], [1, 12, 0]),
        ("Det", [[[1, 2], [3, 4]]], [[4, -3], [-2, 1]]),
        ("LogSoftmax", [[0, 0, -np.log(2)]], [-0.2, -0.2, 0.4]),
    ],
)
def test_gradients_of_formulas(name, inputs, expected):
    model, _ = node_model(name, 26, [f32(inputs[0]), *inputs[1:]], {}, known=True)
    assert_close(gradient_of(model, inputs[0]), f32(expected))


@pytest.mark.parametrize("text", [THRICE, PRODUCTS], ids=["for", "scan"])
def test_a_loop_of_known_length_reads_nothing(text, monkeypatch):
    model, x = prepared(text_model(text)), tensor.from_numpy(f32([1, 2, 3]))
    monkeypatch.setattr(tensor.Tensor, "_read", lambda _: pytest.fail("a value was read"))
    model.run([x])
