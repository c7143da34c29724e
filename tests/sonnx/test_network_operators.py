"""What onnx's node tests miss: seeded combinations of attributes, judged by onnxruntime."""

import numpy as np
import onnxruntime
import pytest
from onnx import TypeProto, defs, helper
from onnx.reference import ReferenceEvaluator

from singa_like import autograd, device, tensor
from singa_like.device.scope import scoped
from singa_like.sonnx.backend import SingaBackend
from singa_like.sonnx.values import UnsupportedError

AUTO_PADS = ["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def floats(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def between(self, low, high, *shape):
        return self.random.uniform(low, high, shape).astype(np.float32)

    def ints(self, low, high, count=None):
        return self.random.integers(low, high, count, endpoint=True).tolist()

    def bytes(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def one_of(self, *choices):
        return choices[self.random.integers(len(choices))]

    def maybe(self, value):
        return self.one_of(value, None)

    def window(self, rank, dilates=True):
        kernel, auto_pad = self.ints(2, 3, rank), self.one_of(*AUTO_PADS)
        found = {"kernel_shape": kernel, "strides": self.ints(1, 2, rank), "auto_pad": auto_pad}
        if auto_pad == "NOTSET":
            found["pads"] = [self.ints(0, size - 1) for size in kernel * 2]
        if dilates and "SAME" not in auto_pad:  # onnxruntime leaves dilations out of that padding.
            found["dilations"] = self.ints(1, 2, rank)
        return found


def model_of(name, opset, inputs, outputs=1, **attributes):
    """The model of one node, and what to feed it."""
    inputs = inputs[: defs.get_schema(name, opset).max_input]
    while inputs[-1] is None:  # onnxruntime can crash on a last input that has no name.
        inputs.pop()
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
    node = helper.make_node(name, names, [f"y{n}" for n in range(outputs)], **attributes)
    given = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feed.items()
    ]
    wanted = [helper.make_value_info(name, TypeProto()) for name in node.output]
    graph = helper.make_graph([node], name, given, wanted)
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def prepare(model):
    return SingaBackend.prepare(model, device.get_default_device())


def ours(model, feed):
    return prepare(model).run(feed)


def assert_agrees(model, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    for actual, expected in zip(ours(model, feed), session.run(None, feed), strict=True):
        tolerance = 1e-4 if expected.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            actual, expected, tolerance, tolerance, err_msg=str(model.graph), strict=True
        )


def conv(draw):
    rank, group = draw.ints(1, 3), draw.ints(1, 2)
    window, x = draw.window(rank), draw.floats(2, 2 * group, *draw.ints(5, 7, rank))
    w, b = draw.floats(3 * group, 2, *window["kernel_shape"]), draw.maybe(draw.floats(3 * group))
    return model_of("Conv", draw.one_of(7, 11, 22), [x, w, b], group=group, **window)


def conv_transpose(draw):
    rank, group = draw.ints(1, 3), draw.ints(1, 2)
    window, x = draw.window(rank), draw.floats(2, 2 * group, *draw.ints(4, 5, rank))
    w, b = draw.floats(2 * group, 3, *window["kernel_shape"]), draw.maybe(draw.floats(3 * group))
    if draw.ints(0, 1):
        window["output_padding"] = [draw.ints(0, step - 1) for step in window["strides"]]
    else:
        steps = zip(x.shape[2:], window["strides"], strict=True)
        window["output_shape"] = [n * step - draw.ints(0, 1) for n, step in steps]
    return model_of("ConvTranspose", draw.one_of(7, 11, 22), [x, w, b], group=group, **window)


def max_pool(draw):
    rank, opset = draw.ints(1, 3), draw.one_of(8, 12, 22)
    window, shape = draw.window(rank, opset > 8), (2, 2, *draw.ints(5, 8, rank))
    x = draw.bytes(np.int8, *shape) // 16 if opset == 12 else draw.floats(*shape)
    window |= {"ceil_mode": draw.ints(0, 1)} if opset == 22 else {}
    return model_of("MaxPool", opset, [x], 2, storage_order=draw.ints(0, 1), **window)


def average_pool(draw):
    rank, counts_padding = draw.ints(1, 3), draw.ints(0, 1)
    window = draw.window(rank, not counts_padding) | {"count_include_pad": counts_padding}
    x = draw.floats(2, 2, *draw.ints(5, 8, rank))
    return model_of("AveragePool", 22, [x], ceil_mode=draw.ints(0, 1), **window)


def lp_pool(draw):
    x, window = draw.floats(2, 2, 7, 6), draw.window(2)
    return model_of("LpPool", 22, [x], p=draw.ints(1, 3), ceil_mode=draw.ints(0, 1), **window)


def batch_norm(draw):
    x = draw.floats(4, 3, *draw.ints(2, 3, draw.ints(0, 2)))
    opset, outputs, options = draw.one_of(
        (7, 1, {"spatial": 0}), (9, 1, {}), (15, 3, {"training_mode": 1, "momentum": 0.7})
    )
    weights = draw.between(0.5, 2, 4, *(x.shape[1:] if opset == 7 else (3,)))
    return model_of("BatchNormalization", opset, [x, *weights], outputs, **options)


def layer_norm(draw):
    x, axis = draw.floats(2, 3, 4), draw.ints(-3, 2)
    scale, bias = draw.floats(2, *draw.one_of(x.shape[axis:], (4,)))
    return model_of("LayerNormalization", 17, [x, scale, draw.maybe(bias)], 3, axis=axis)


def attention(draw):
    past, heads = draw.one_of(0, 2), draw.ints(1, 2)
    q, (k, v) = draw.floats(2, 2, 3, 4), draw.floats(2, 2, heads, 3, 4)
    mask = draw.one_of(None, draw.floats(3, 3 + past), ~np.eye(3, 3 + past, 1, bool))
    cache = [*draw.floats(2, 2, heads, past, 4)] if past else []
    options = {"is_causal": draw.ints(0, 1), "scale": draw.maybe(0.3)}
    return model_of("Attention", 23, [q, k, v, mask, *cache], 1 + len(cache), **options)


def recurrent_inputs(draw, name, directions):
    rows, states = 2 * GATES[name], draw.floats(2, directions, 3, 2)
    weights = [draw.floats(directions, *shape) for shape in ((rows, 3), (rows, 2), (2 * rows,))]
    return [draw.floats(4, 3, 3), *weights, np.array([4, 1, 3], np.int32), *states]


def recurrent(draw):
    name, direction = draw.one_of(*GATES), draw.one_of("forward", "reverse", "bidirectional")
    directions, functions = 1 + (direction == "bidirectional"), max(GATES[name] - 1, 1)
    x, w, r, *optional = recurrent_inputs(draw, name, directions)
    options = {"linear_before_reset": draw.ints(0, 1)} if name == "GRU" else {}
    if draw.ints(0, 1):
        optional.append(draw.floats(directions, 6))
        options |= {"input_forget": draw.ints(0, 1)} if name == "LSTM" else {}
        options["clip"] = draw.maybe(0.8)
        names = ["HardSigmoid", "Softsign", "ScaledTanh"][:functions] * directions
        options["activations"] = names
        options["activation_alpha"], options["activation_beta"] = draw.between(0.2, 1, 2, 4)
    inputs, outputs = [x, w, r, *map(draw.maybe, optional)], 2 + (name == "LSTM")
    opset = draw.one_of(7, 14, 22)
    return model_of(name, opset, inputs, outputs, hidden_size=2, direction=direction, **options)


def resize(draw):
    mode, x = draw.one_of("nearest", "linear", "cubic"), draw.floats(1, 2, *draw.ints(5, 9, 2))
    transformation = draw.one_of(
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    )
    options = {
        "mode": mode,
        "coordinate_transformation_mode": transformation,
        "nearest_mode": draw.one_of("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "cubic_coeff_a": draw.one_of(-0.5, -0.75),
        "exclude_outside": int(mode == "cubic") * draw.ints(0, 1),
        "antialias": int(mode != "nearest") * draw.ints(0, 1),
        "extrapolation_value": 7.0,
    }
    if draw.ints(0, 1):
        roi = np.float32([0, 0, *draw.between(-0.2, 0.3, 2), 1, 1, *draw.between(0.7, 1.2, 2)])
        scales = np.float32([1, 1, draw.one_of(0.5, 0.7, 1.5, 2), draw.one_of(0.4, 1.3, 3)])
        return model_of("Resize", 19, [x, roi, scales], **options)
    roi = np.float32([*draw.between(-0.2, 0.3, 2), *draw.between(0.7, 1.2, 2)])
    options["keep_aspect_ratio_policy"] = draw.one_of("stretch", "not_larger", "not_smaller")
    sizes = [draw.one_of(2, 3, 4, 10, 13) for _ in range(2)]
    return model_of("Resize", 19, [x, roi, None, sizes], axes=[2, 3], **options)


def old_resize(draw):
    name, opset = draw.one_of(("Upsample", 7), ("Upsample", 9), ("Resize", 10))
    scales = np.float32([1, 1, draw.one_of(1.5, 2), 0.6 if name == "Resize" else 3])
    options = {"mode": draw.one_of("nearest", "linear"), "scales": scales if opset == 7 else None}
    return model_of(name, opset, [draw.floats(1, 2, 5, 7), scales], **options)


def grid_sample(draw):
    mode = draw.one_of("nearest", "linear", "cubic")
    rank = 2 if mode == "cubic" else draw.ints(2, 3)
    x, grid = draw.floats(2, 3, *draw.ints(2, 5, rank)), draw.floats(2, *[3] * rank, rank) * 2
    options = {"padding_mode": draw.one_of("zeros", "border", "reflection"), "mode": mode}
    return model_of("GridSample", 20, [x, grid], align_corners=draw.ints(0, 1), **options)


def regions(draw):
    x, images = draw.floats(2, 3, 8, 9), draw.ints(0, 1, 4)
    rois = np.sort(draw.between(-4, 22, 4, 2, 2), 1).reshape(4, 4)
    if not draw.ints(0, 2):
        inputs = [x, np.column_stack([np.float32(images), rois])]
        return model_of("MaxRoiPool", 13, inputs, pooled_shape=[2, 4], spatial_scale=0.5)
    options = {"mode": draw.one_of("avg", "max"), "sampling_ratio": draw.ints(0, 2)}
    options |= {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    return model_of("RoiAlign", draw.one_of(10, 16), [x, rois, images], **options)


def integer_conv(draw):
    window, zeros = draw.window(2), [draw.bytes(np.uint8) for _ in range(3)]
    x, w = draw.bytes(np.uint8, 1, 96, 5, 6), draw.bytes(np.uint8, 2, 96, *window["kernel_shape"])
    if draw.ints(0, 1):
        return model_of("ConvInteger", 10, [x, w, *zeros[:2]], **window)
    scales, bias = [np.float32(2**-5), np.float32([2**-6, 2**-7]), np.float32(32)], [999, -99999]
    inputs = [x, scales[0], zeros[0], w, scales[1], zeros[1], scales[2], zeros[2], np.int32(bias)]
    return model_of("QLinearConv", 10, inputs, **window)


def suppression(draw):
    inputs = [draw.between(0, 4, 2, 30, 4), draw.floats(2, 3, 30), [draw.ints(1, 30)]]
    inputs += [draw.between(0, 0.6, 1), draw.maybe(draw.floats(1))]
    return model_of("NonMaxSuppression", 11, inputs, center_point_box=draw.ints(0, 1))


CASES = {
    **dict.fromkeys([conv, batch_norm, layer_norm, lp_pool, attention, old_resize], 6),
    **dict.fromkeys([conv_transpose, max_pool, average_pool, grid_sample, regions], 8),
    integer_conv: 4,
    suppression: 4,
    recurrent: 14,
    resize: 30,
}


@pytest.mark.parametrize(
    ("case", "seed"), [(case, seed) for case, count in CASES.items() for seed in range(count)]
)
def test_agrees_with_onnxruntime(case, seed):
    assert_agrees(*case(Draw(seed)))


@pytest.mark.parametrize("length", [7, 131, 400])
def test_fourier_transforms_agree_with_numpy(length):
    x = Draw(0).floats(2, 150, 1).astype(np.float64)
    (spectrum,) = ours(*model_of("DFT", 20, [x, length], onesided=1))
    np.testing.assert_allclose(spectrum @ [1, 1j], np.fft.rfft(x[..., 0], length), atol=1e-10)
    (back,) = ours(*model_of("DFT", 20, [spectrum, length], onesided=1, inverse=1))
    np.testing.assert_allclose(back[:, :150], x[:, :length], atol=1e-10)


@pytest.mark.parametrize("length", [20, 400, 1024])
def test_the_first_and_last_frequencies_of_a_real_signal_are_real(length):
    x = Draw(0).floats(2, length, 1)
    (spectrum,) = ours(*model_of("DFT", 20, [x], onesided=1))
    assert not spectrum[:, [0, -1], 1].any()


@pytest.mark.parametrize(
    ("name", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_packed_formats_agree_with_onnx(name, size):
    blocks = Draw(0).bytes(np.uint8, 4, size)
    blocks[:, :4] //= 3  # Which keeps the scales and offsets finite.
    options = {"format": f"gguf:{name}", "shape": [2, 64]}
    model, feed = model_of("DequantizePacked", 29, [blocks.ravel()], **options)
    np.testing.assert_array_equal(ours(model, feed), ReferenceEvaluator(model).run(None, feed))


def assert_gradients_are_right(model, feed):
    varied = {name: x.astype(np.float64) for name, x in feed.items() if x.dtype.kind == "f"}
    fixed = {name: tensor.from_numpy(x) for name, x in feed.items() if name not in varied}
    for value in model.graph.input:
        if value.name in varied:
            value.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(float))
    prepared = prepare(model)

    def joined_outputs(*tensors):
        outputs = prepared.run(fixed | dict(zip(varied, tensors, strict=True)))
        return autograd.cat([y.reshape(-1) for y in outputs])

    autograd.gradcheck(joined_outputs, [*map(tensor.from_numpy, varied.values())])


@pytest.mark.parametrize(
    ("name", "options"), [("LSTM", {}), ("GRU", {"linear_before_reset": 1}), ("GRU", {})]
)
def test_recurrent_gradients(name, options):
    inputs = recurrent_inputs(Draw(0), name, 1)
    assert_gradients_are_right(*model_of(name, 22, inputs, 2, direction="reverse", **options))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_gradients(mode):
    inputs = [Draw(0).floats(1, 7, 3), None, None, [1, 3, 5]]
    assert_gradients_are_right(*model_of("Resize", 19, inputs, mode=mode, antialias=1))


def test_batch_norm_moves_its_statistics_only_when_fine_tuning():
    x, weights = Draw(0).floats(4, 3, 2), np.ones((4, 3), np.float32)
    model, feed = model_of("BatchNormalization", 15, [x, *weights], training_mode=1, momentum=0.5)
    prepared, tensors = prepare(model), [*map(tensor.from_numpy, feed.values())]
    for is_training, mean in ((False, 1), (True, (1 + x.mean((0, 2))) / 2)):
        with scoped(training=is_training):
            prepared.run(tensors)
        np.testing.assert_allclose(tensors[3].numpy(), mean, 1e-6)


@pytest.mark.parametrize("opset", [7, 22])
def test_dropout_follows_the_mode_and_its_mask_says_what_is_kept(opset):
    x = Draw(0).floats(1000)
    prepared = prepare(model_of("Dropout", opset, [x], 2)[0])
    for is_training, share in ((False, 1), (True, 0.5)):
        with scoped(training=is_training):
            y, mask = (each.numpy() for each in prepared.run([tensor.from_numpy(x)]))
        assert mask.dtype == (x.dtype if opset == 7 else bool)
        assert mask.mean() == pytest.approx(share, abs=0.1)
        np.testing.assert_array_equal(y, x * mask / share)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("Resize", {"mode": "area"}, "mode 'area'"),
        ("RNN", {"activations": ["Swish"]}, "activation 'Swish'"),
        ("QuantizeLinear", {"output_dtype": 22}, "INT4"),
    ],
)
def test_unknown_choices_are_refused_when_preparing(name, options, cause):
    model, _ = model_of(name, 22, [np.float32([1])] * 3, **options)
    with pytest.raises(UnsupportedError, match=cause):
        SingaBackend.prepare(model)
