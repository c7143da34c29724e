"""The onnx package's own node tests. Each one passes, or is refused for a reason listed here."""

import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

from singa_like import device, sonnx

REFUSED_OPERATORS = {
    *("ImageDecoder", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"),
    "TfIdfVectorizer",
    "AveragePool with dilations, ceil_mode and count_include_pad together",
    "DequantizePacked with the format 'gguf:q2_k'",
    *(f"ai.onnx.ml.{name}" for name in ("LabelEncoder", "TreeEnsemble")),
}
REFUSED_TYPES = re.compile(r"(\w+ with )?the type (STRING|COMPLEX\d+|FLOAT[468]E\w+|U?INT[24])")
TOO_OLD = re.compile(r"the model has opset [1-6],.*")
DEPENDS_ON_RANDOM_STREAM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
# These store what LogSoftmax gives. Their graphs cannot, as they round 1 + tiny before the Log.
STORED_FOR_ANOTHER_GRAPH = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?")
# These store float32's rounding noise where the answer is 0, and allow less error than that.
STORED_WITH_NOISE = re.compile(r"test_dft_inverse(_opset19)?")
BFLOAT16_RTOL = 2**-6  # As in onnx's own runner.

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose while they are being made.
    CASES = load_model_tests(kind="node")


def as_value(given):
    if isinstance(given, list):
        return [*map(as_value, given)]
    if isinstance(given, TensorProto):
        return numpy_helper.to_array(given)
    return None if given is None else np.asarray(given)


def is_plain(case):
    """Whether its inputs and outputs are all tensors of NumPy's own numbers or bools."""
    graph = case.model.graph
    return all(
        value.type.HasField("tensor_type") for value in (*graph.input, *graph.output)
    ) and all(
        as_value(value).dtype.type.__module__ == "numpy" and as_value(value).dtype.kind in "biuf"
        for inputs, outputs in case.data_sets
        for value in (*inputs, *outputs)
    )


def unlisted_reasons(refusal):
    reasons = str(refusal).rpartition("not supported: ")[2].split("; ")
    return [
        reason
        for reason in reasons
        if reason not in REFUSED_OPERATORS
        and not REFUSED_TYPES.fullmatch(reason)
        and not TOO_OLD.fullmatch(reason)
    ]


def assert_agrees(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for pair in zip(actual, expected, strict=True):
            assert_agrees(*pair, case)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if DEPENDS_ON_RANDOM_STREAM.fullmatch(case.name):
            return
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(actual, expected)
        else:
            rtol = max(case.rtol, BFLOAT16_RTOL) if expected.dtype.name == "bfloat16" else case.rtol
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(actual, expected, rtol, case.atol)


def expected_of(case, inputs, stored):
    if STORED_WITH_NOISE.fullmatch(case.name):
        exact = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
        return [np.stack([exact.real, exact.imag], -1).astype(np.float32)]
    if not STORED_FOR_ANOTHER_GRAPH.fullmatch(case.name):
        return stored
    evaluated = ReferenceEvaluator(case.model).run(None, {"x": inputs[0]})
    assert not np.allclose(evaluated[0], stored[0], case.rtol, case.atol), "onnx has mended it"
    return evaluated


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name.removeprefix("test_"))
def test_node(case):
    try:
        model = sonnx.SingaBackend.prepare(case.model, device.get_default_device())
    except sonnx.UnsupportedError as refusal:
        unlisted = unlisted_reasons(refusal)
    else:
        unlisted = []
        for inputs, outputs in case.data_sets:
            given = as_value([*inputs])
            assert_agrees(model.run(given), expected_of(case, given, as_value([*outputs])), case)
    assert not unlisted


@pytest.mark.one_device
def test_nine_in_ten_plain_cases_are_not_refused():
    plain = [case for case in CASES if is_plain(case)]
    accepted = [case for case in plain if sonnx.SingaBackend.is_compatible(case.model)]
    assert len(accepted) >= 0.9 * len(plain) > 0
