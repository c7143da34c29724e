"""Export of modules, of dynamic axes and of Tensors' history."""

import copy
import gc
import math
import threading
import weakref

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmarks.with_singa_like import Model
from benchmarks.workloads import LSTM, MAIN
from singa_like import autograd, layer, opt, sonnx, tensor
from tests.support import (
    Classifier,
    assert_close,
    assert_same,
    assert_same_states,
    batch,
    normal,
    parameter,
    randn,
)
from tests.test_workloads import SMALL_BATCHES

pytestmark = pytest.mark.one_device


def runners(model):
    """onnxruntime and the library's own import, as functions from arrays to a list of arrays."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [value.name for value in model.graph.input]
    return [
        lambda arrays: session.run(None, dict(zip(names, arrays, strict=True))),
        sonnx.prepare(model).run,
    ]


def assert_agrees(model, function, *calls):
    """Each call is an array, or a list of them."""
    both = runners(model)
    for call in calls:
        arrays = call if isinstance(call, list) else [call]
        expected = function(*map(tensor.from_numpy, arrays))
        expected = expected if isinstance(expected, list | tuple) else [expected]
        for run in both:
            for actual, wanted in zip(run(arrays), expected, strict=True):
                assert actual.dtype == wanted.dtype
                assert_close(actual, wanted.numpy())


def operators(model):
    return [node.op_type for node in model.graph.node if node.op_type != "Constant"]


def shapes(values):
    return {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in values
    }


def weights(model):
    return {w.name: onnx.numpy_helper.to_array(w) for w in model.graph.initializer}


def trained(*, graph=True):
    model = Classifier(opt.SGD(0.1), graph=graph, dropout=0.5)
    for seed in range(2):
        model(*batch(seed=seed))
    return model


@pytest.mark.parametrize("name", MAIN)
def test_a_workload_agrees_at_two_batch_sizes(name):
    model, (size, *rest) = Model(MAIN[name]).eval(), SMALL_BATCHES[name]
    inputs = [MAIN[name].batch((n, *rest))[0] for n in (size, 1)]
    assert_agrees(sonnx.export(model, inputs[:1], dynamic_axes=[0]), model, *inputs)


def test_a_transformer_takes_any_length_from_an_example_that_fills_its_context():
    model = Model(MAIN["gpt"]).eval()
    example, *others = (MAIN["gpt"].batch(shape)[0] for shape in ((1, 128), (3, 7), (1, 1)))
    exported = sonnx.export(model, [example], dynamic_axes={"x": {0: "batch", 1: "steps"}})
    assert shapes(exported.graph.output) == {"output": ["batch", "steps", 256]}
    assert operators(exported).count("Attention") == 4
    assert_agrees(exported, model, *others)


def test_the_recurrent_workload_takes_any_length_and_batch():
    model = Model(LSTM).eval()
    inputs = [LSTM.batch(shape)[0] for shape in ((4, 4), (1, 3))]
    assert_agrees(sonnx.export(model, inputs[:1], dynamic_axes=[0, 1]), model, *inputs)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_is_one_operator_for_each_direction(kind):
    cell = getattr(layer, kind)(3, 4, bidirectional=True)
    for seed, weight in enumerate(cell.get_params().values()):
        weight.copy_from_numpy(normal(*weight.shape, seed=seed) / 2)

    def run(x, lengths):
        return [*cell(x), *cell(x, seq_lengths=lengths)]

    calls = [[normal(5, 3, 3), np.array([5, 0, 2])], [normal(2, 1, 3), np.array([1])]]
    model = sonnx.export(run, calls[0], dynamic_axes={0: {0: "t", 1: "n"}, 1: {0: "n"}})
    assert operators(model).count(kind) == 4
    assert_same_states(weights(model), cell.get_states())
    assert_agrees(model, run, *calls)


def test_a_module_exports_in_evaluation_mode_and_is_left_as_it_was(graph):
    model = trained(graph=graph)
    model.norm.train()
    model.drop.train()
    states, random_state = model.get_states(), model.out.W.device._random_state
    exported = sonnx.export(model, [randn(4, 6)], dynamic_axes={0: [0]})
    assert (model.training, model.norm._mode, model.hidden._mode) == (True, True, None)
    assert model.out.W.device._random_state == random_state
    assert_same_states(model.get_states(), states)
    assert_same_states(weights(exported), states)
    assert operators(exported) == ["MatMul", "BatchNormalization", "Tanh", "Gemm"]
    model.norm.eval()
    model.drop.eval()
    assert_agrees(exported, model.eval(), normal(4, 6), normal(1, 6))


@pytest.mark.parametrize(
    "through", [lambda m: m.forward, lambda m: lambda x: m(+x), lambda m: lambda x: m.forward(+x)]
)
def test_layers_that_a_function_calls_are_in_evaluation_mode_too(through):
    model = trained().train()
    exported = sonnx.export(through(model), randn(4, 6))
    assert model.training
    assert_agrees(exported, model.eval(), normal(4, 6))


@pytest.mark.parametrize("is_built", [False, True])
def test_what_forward_keeps_in_attributes_is_undone(is_built):
    class Caching(layer.Layer):
        def __init__(self):
            self.linear, self.ones, self.last = layer.Linear(2), {}, None

        def forward(self, x):
            if len(x) not in self.ones:
                self.ones[len(x)] = tensor.ones((len(x), 1)) * 2
            self.last = self.linear(x) * self.ones[len(x)]
            return self.last

    model = Caching()
    last = model(randn(11, 3)) if is_built else None
    exported = sonnx.export(model, randn(4, 3), dynamic_axes=[0])
    assert model.last is last
    assert list(model.ones) == [11] * is_built
    assert_agrees(exported, model, normal(4, 3), normal(2, 3))


def test_inputs_and_outputs_are_named_and_kept_apart():
    def function(first, pair, scale, unused):
        return {"total": first + pair[0] * scale, "same": pair[1], "more": [first, first * 2]}

    x = randn(2, 3)
    model = sonnx.export(function, [x, (x, x), 3, x])
    assert list(shapes(model.graph.input)) == ["first", "pair", "pair_1", "unused"]
    assert list(shapes(model.graph.output)) == ["total", "same", "more", "more_1"]
    arrays = [normal(2, 3, seed=seed) for seed in range(4)]
    assert_agrees(model, lambda a, b, c, _: [a + b * 3, c, a, a * 2], arrays)


def test_inputs_may_be_keywords():
    model = sonnx.export(lambda a, b: (a - b,) * 2, {"b": randn(2), "a": randn(2)})
    assert list(shapes(model.graph.output)) == ["output", "output_1"]
    assert_agrees(model, lambda b, a: (a - b,) * 2, [normal(2), normal(2, seed=1)])


@pytest.mark.parametrize(
    ("make", "operator", "opset", "ir_version"),
    [
        (lambda: layer.Conv2d(4, 2, 3), "Conv", 20, 9),
        (lambda: layer.ConvTranspose2d(4, 2, 3), "ConvTranspose", 20, 9),
        (lambda: layer.MaxPool2d(2), "MaxPool", 20, 9),
        (lambda: layer.AvgPool2d(2), "AveragePool", 20, 9),
        (layer.LayerNorm, "LayerNormalization", 20, 9),
        (layer.InstanceNorm, "InstanceNormalization", 20, 9),
        (layer.GELU, "Gelu", 20, 9),
        (layer.LeakyReLU, "LeakyRelu", 20, 9),
        (layer.SoftMax, "Softmax", 20, 9),
        (lambda: lambda x: autograd.clip(x, 0, 1), "Clip", 20, 9),
        (lambda: lambda x: autograd.resize(x, 7), "Resize", 20, 9),
        (lambda: lambda x: tensor.topk(x, 2)[1], "TopK", 20, 9),
        (lambda: layer.GroupNorm(2), "GroupNormalization", 21, 10),
        (layer.RMSNorm, "RMSNormalization", 23, 11),
        (lambda: lambda x: autograd.attention(x, x, x, causal=True), "Attention", 23, 11),
    ],
)
def test_a_composite_is_one_operator_in_the_oldest_versions(make, operator, opset, ir_version):
    function, x = make(), normal(2, 4, 5, 5)
    model = sonnx.export(function, x)
    assert operators(model) == [operator]
    assert (model.opset_import[0].version, model.ir_version) == (opset, ir_version)
    assert_agrees(model, function, x)


def test_mixed_precision_exports_as_float32():
    model = trained().eval()
    plain = sonnx.export(model, randn(4, 6))
    model.compile([randn(4, 6)], is_train=False, precision="bfloat16")
    assert sonnx.export(model, randn(4, 6)) == plain


def test_an_imported_model_exports_again():
    model = trained().eval()
    imported = sonnx.SONNXModel(sonnx.export(model, randn(4, 6), dynamic_axes=[0]))
    again = sonnx.export(imported, randn(4, 6), dynamic_axes=[0])
    assert_same_states(weights(again), model.get_states())
    assert_agrees(again, model, normal(3, 6))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "reads a value"),
        (lambda x: tensor.from_numpy(x.numpy()) + x, "reads a value"),
        (lambda x: x[x > 0], "reads a value"),
        (lambda x: x + tensor.random(x.shape), "random"),
        (lambda x: 3, "Tensors, not int"),
    ],
)
def test_what_has_no_graph_is_refused(function, message):
    with pytest.raises(sonnx.ExportError, match=message):
        sonnx.export(function, randn(2, 3))


def with_first_row_set(x):
    y = x.clone()
    y[0] = 1
    return y


def causal_mask(x):
    return x @ x.T() + np.triu(np.full((len(x), len(x)), -9, np.float32), 1)


FOLLOWING_THE_BATCH = {
    "reshape": lambda x: x.reshape((x.shape[0], 2, 3)),
    "flatten": lambda x: x.reshape((x.shape[0] * 2, 3)),
    "same shape at one size": lambda x: x.reshape((6, x.shape[0])),
    "divisor": lambda x: x.sum(0) / x.shape[0],
    "reciprocal": lambda x: x * (0.3 / x.size()),
    "root": lambda x: x / math.sqrt(x.shape[0] + 1),
    "variance": lambda x: x.std(0) + x.var(),
    "last row": lambda x: x[-1],
    "shift": lambda x: x[1:] - x[:-1],
    "first rows": lambda x: x[:3],
    "last rows": lambda x: x[-3:],
    "middle rows": lambda x: x[1:4],
    "truncation": lambda x: x[:512],
    "strided": lambda x: x[::2] + x[::-2],
    "half": lambda x: x[: (len(x) + 1) // 2],
    "fill": lambda x: tensor.concatenate([x, tensor.full((len(x), 2), len(x))], 1),
    "arange": lambda x: x + tensor.arange(1, 2 * len(x), 2).reshape((-1, 1)),
    "triangle": lambda x: tensor.tril(x @ x.T()),
    "mask": causal_mask,
    "square": lambda x: (x @ x.T()).reshape((len(x) ** 2,)),
    "assignment": with_first_row_set,
    "constant output": lambda x: tensor.zeros((len(x), 2)),
    "loss": lambda x: autograd.mse_loss(x, x * x) + autograd.softmax_cross_entropy(x, x.argmax(1)),
}


@pytest.mark.parametrize("example", [1, 6])
@pytest.mark.parametrize("name", FOLLOWING_THE_BATCH)
def test_numbers_that_come_from_the_batch_size_follow_it(name, example):
    function = FOLLOWING_THE_BATCH[name]
    model = sonnx.export(function, randn(example, 6), dynamic_axes={"x": {0: "batch"}})
    assert_agrees(model, function, *(normal(size, 6) for size in (1, 5, 6, 22)))


def test_images_may_have_any_size_that_the_module_takes():
    conv = layer.Conv2d(2, 4, 3, stride=2, padding=1)

    def function(x):
        n, _, height, width = x.shape
        patches = x.reshape((n, 2, height // 4, 4, width // 4, 4)).mean((3, 5))
        y = autograd.upsample(conv(x), "nearest", [1, 1, 2, 2])
        return patches, (y / (height * width)).reshape((n, 4, height * width))

    model = sonnx.export(function, randn(1, 2, 8, 8), dynamic_axes=[0, 2, 3])
    assert_agrees(model, function, normal(1, 2, 8, 8), normal(3, 2, 4, 20))


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if len(x) == 1 else x,
        lambda x: x * (2 if len(x) in (1, 4) else 3),
        lambda x: x + 1 if len(x) % 2 else x - 1,
        lambda x: x / max(len(x), 3),
        lambda x: -x if len(x) > 500 else x,
        lambda x: x * math.log(len(x) + 1),
        lambda x: x + normal(len(x), 1),
        lambda x: sum(x[n] for n in range(len(x))),
        lambda x: x.reshape([n for n in x.shape if n != 1]),
    ],
)
def test_what_depends_on_a_size_in_another_way_is_refused(function, example):
    with pytest.raises(sonnx.ExportError, match=r"axis 'rows' cannot be dynamic.*(node|outputs)"):
        sonnx.export(function, randn(example, 3), dynamic_axes={0: {0: "rows", 1: "columns"}})


def test_an_axis_that_the_weights_fix_is_refused():
    with pytest.raises(sonnx.ExportError, match=r"'width' cannot be dynamic.*width=9.*ValueError"):
        sonnx.export(layer.Linear(6, 2), randn(4, 6), dynamic_axes={"x": {1: "width"}})


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"c": [0]}, r"no input 'c'.*\['a', 'b'\]"),
        ({2: [0]}, "no input 2"),
        ({"a": [2]}, "no axis 2"),
        ({"a": {0: "n"}, "b": {0: "n"}}, "'n' is both 2 and 3"),
    ],
)
def test_wrong_axes_are_named(axes, message):
    with pytest.raises(ValueError, match=message):
        sonnx.export(lambda a, b: a @ b, [randn(2, 3), randn(3, 4)], dynamic_axes=axes)


def test_the_usual_script_exports_inference_forms_from_the_tape(graph):
    model, x = trained(graph=graph), randn(4, 6)
    autograd.training = True
    exported = sonnx.to_onnx([x], [model.forward(x)], "classifier")
    assert exported.graph.name == "classifier"
    assert operators(exported) == ["MatMul", "BatchNormalization", "Tanh", "Gemm"]
    assert_same_states(weights(exported), model.get_states())
    assert_agrees(exported, model.eval(), normal(4, 6, seed=1))


def test_the_first_call_of_plain_layers_exports(graph):
    net = layer.Sequential(layer.Conv2d(1, 2, 3), layer.BatchNorm2d(), layer.Dropout(0.5))
    autograd.training = True
    x = tensor.Tensor((2, 1, 5, 5)).gaussian(0, 1)
    exported = sonnx.to_onnx([x], [net(x)])
    assert_same_states(weights(exported), net.get_states())
    assert_agrees(exported, net.eval(), normal(2, 1, 5, 5))


def test_the_tape_holds_given_values_and_frozen_weights(graph):
    w, frozen, given = parameter(normal(3, 3)), parameter(normal(3, 3, seed=1)), randn(3)
    frozen.requires_grad, frozen.name = False, "frozen"

    def function(x):
        return ((x @ w @ frozen)[1:, [2, 0, 1]] * 2 + given - np.arange(3.0)).sum(0)

    x = randn(4, 3) / 255
    model = sonnx.to_onnx([x], [function(x)])
    assert sorted(weights(model)) == ["frozen", "weight"]
    assert_agrees(model, function, normal(4, 3, seed=2))


def test_an_input_may_be_an_inner_value():
    hidden = randn(2, 3) @ parameter(normal(3, 3))
    assert operators(sonnx.to_onnx([hidden], [autograd.relu(hidden)])) == ["Relu"]


class Doubling(autograd.Operator):
    def forward(self, x):
        return x * 2


def added_in_place(x):
    total = tensor.zeros(x.shape)
    total += x
    return total


def assigned(x):
    copies = tensor.zeros(x.shape)
    copies[:] = x
    return copies


W = normal(3, 3)
BEYOND_THE_TAPE = {
    "before the weights": lambda x, w: (x * 2) @ w,
    "beside the weights": lambda x, w: x @ w + x.sum(),
    "no weights": lambda x, w: x + 1,
    "no gradient": lambda x, w: (x @ w).argmax(1),
    "detached": lambda x, w: x @ w + (x @ w).detach(),
    "in place": lambda x, w: x @ w + added_in_place(x),
    "assigned": lambda x, w: x @ w + assigned(x),
    "copied": lambda x, w: x @ w + tensor.zeros(x.shape).copy_data(x * 2),
    "operator": lambda x, w: Doubling()(x @ w)[0],
    "checkpoint": lambda x, w: autograd.checkpoint(autograd.matmul, x, w),
}


@pytest.mark.parametrize("name", BEYOND_THE_TAPE)
def test_what_the_tape_lacks_is_refused_and_a_recording_has_it(name, graph):
    function, x, w = BEYOND_THE_TAPE[name], randn(2, 3), parameter(W)
    with pytest.raises(sonnx.ExportError, match=r"sonnx\.recording\(\)"):
        sonnx.to_onnx([x], [function(x, w)])
    with sonnx.recording():
        y = function(x, w)
    y.numpy()
    assert_agrees(sonnx.to_onnx([x], [y]), lambda x: function(x, w), normal(2, 3, seed=1))


@pytest.mark.parametrize("training", [False, True])
def test_a_recording_has_a_module_in_either_mode(training, graph):
    model, x = trained(graph=graph).train(training), randn(4, 2, 3)
    with sonnx.recording(), autograd.no_grad():
        model.forward(x.reshape((4, 6)))
        y = model.forward(x.reshape((4, 6)))
    exported = sonnx.to_onnx([x], [y])
    assert_same_states(weights(exported), model.get_states())
    model.eval()
    assert_agrees(exported, lambda x: model(x.reshape((4, 6))), normal(4, 2, 3, seed=1))


def test_a_long_history_exports():
    y = x = randn(2)
    with sonnx.recording():
        for _ in range(1500):
            y = -y
    assert len(operators(sonnx.to_onnx(x, y))) == 1500


def test_a_value_computed_before_the_recording_is_not_baked_in():
    x = randn(2, 3)
    earlier = x * 2
    with sonnx.recording():
        y = x + earlier
    with pytest.raises(sonnx.ExportError, match=r"operand of add.*sonnx\.recording"):
        sonnx.to_onnx([x], [y])
    assert operators(sonnx.to_onnx([x, earlier], [y])) == ["Add"]


def test_the_positions_that_a_mask_chose_are_not_baked_in():
    x = randn(2, 3)
    with sonnx.recording():
        y = x[x > 0]
    with pytest.raises(sonnx.ExportError, match="operand of take"):
        sonnx.to_onnx([x], [y])


def test_a_recording_is_for_its_own_thread():
    x, results = randn(2), []
    with sonnx.recording():
        other = threading.Thread(target=lambda: results.append(x + 1))
        other.start()
        other.join()
    with pytest.raises(sonnx.ExportError):
        sonnx.to_onnx([x], results)


def test_an_output_must_come_from_the_inputs_as_they_are():
    x, w = randn(2, 3), parameter(W)
    with pytest.raises(sonnx.ExportError, match="cannot be traced to the inputs"):
        sonnx.to_onnx([x], [randn(2, 3) @ w])
    y = x @ w
    y.sum().backward()
    with pytest.raises(sonnx.ExportError, match="released"):
        sonnx.to_onnx([x], [y])
    y = x @ w
    x += 1
    with pytest.raises(sonnx.ExportError, match="changed in place"):
        sonnx.to_onnx([x], [y + x])


def test_history_keeps_no_computed_value_alive_and_makes_no_cycle():
    x, w = randn(2, 3), parameter(normal(3))
    gc.disable()
    try:
        with sonnx.recording():
            inner = x * 2
            total = tensor.zeros((2, 3))
            total += inner + w
        values = [weakref.ref(each._value) for each in (inner, total)]
        del inner
        assert values[0]() is None
        del total
        assert values[1]() is None
    finally:
        gc.enable()


def test_a_copy_of_a_tensor_is_not_taken_for_it():
    x = randn(3)
    twin = copy.deepcopy(x)
    model = sonnx.to_onnx([x], [x * parameter([1, 1, 1]) + twin])
    for run in runners(model):
        assert_same(run([np.zeros(3, np.float32)])[0], twin)


def test_history_refuses_what_was_made_from_a_tensors_values():
    x, w = tensor.random((2,)) + 1, tensor.random((2,))
    for result in (
        lambda: (x * w)[autograd.nonzero(x)],
        lambda: x + autograd.constant_of_shape(x // 1),
    ):
        with sonnx.recording():
            y = result()
        with pytest.raises(sonnx.ExportError):
            sonnx.to_onnx([x], [y])


def test_an_imported_model_leaves_a_history_in_evaluation_too():
    x, net = tensor.random((2, 3)), layer.Linear(4)
    imported = sonnx.SONNXModel(sonnx.export(net, [x])).eval()
    imported(x)
    with sonnx.recording():
        (y,) = imported(x)
    other = tensor.random((2, 3))
    (again,) = sonnx.prepare(sonnx.to_onnx([x], [y])).run([other.numpy()])
    np.testing.assert_allclose(again, net(other).numpy(), rtol=1e-5, atol=1e-6)
