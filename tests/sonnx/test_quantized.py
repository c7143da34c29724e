"""Products of bytes are exact, at sizes that are compiled."""

import numpy as np
import pytest
from onnx import helper, reference

from singa_like import sonnx
from tests.support import assert_same, device_like


def bytes_like(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run(op, inputs, dev, **attributes):
    node = helper.make_node(op, [*"abcd"[: len(inputs)]], ["y"], **attributes)
    return sonnx.SingaBackend.run_node(node, inputs, dev)[0], node


@pytest.fixture(params=["default", "avx512", "neon"])
def machine(request, dev):
    return dev if request.param == "default" else device_like(request.param)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((2, 70, 129), (129, 45)),
        ((3, 1, 20, 33), (2, 33, 17)),
        ((5, 4001), (4001, 9)),
        ((200, 91), (91,)),
        ((301,), (301, 130)),
        ((130, 1), (1, 130)),
    ],
)
def test_matrix_products(left, right, machine):
    a, b = bytes_like(left, np.uint8), bytes_like(right, np.int8, 1)
    found, _ = run("MatMulInteger", [a, b, np.uint8(255), np.int8(-128)], machine)
    assert_same(found, (a.astype(np.int32) - 255) @ (b.astype(np.int32) + 128))


def test_a_sum_that_overflows_wraps(dev):
    a = np.full((3, 40_000), 255, np.uint8)
    found, _ = run("MatMulInteger", [a, a.T], dev)
    assert_same(found, np.full((3, 3), 40_000 * 255**2).astype(np.int32))


@pytest.mark.parametrize(
    ("images", "filters", "attributes"),
    [
        ((2, 3, 21, 18), (20, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 15, 12, 12), (6, 5, 3, 3), {"group": 3, "pads": [1, 1, 1, 1]}),
        ((2, 24, 14, 14), (24, 1, 3, 3), {"group": 24, "dilations": [2, 1]}),
        ((1, 2, 400), (2, 1, 300), {"group": 2}),
    ],
)
def test_convolutions(images, filters, attributes, machine):
    x, w = bytes_like(images, np.uint8), bytes_like(filters, np.uint8, 1)
    inputs = [x, w, np.array(7, np.uint8), np.array(250, np.uint8)]
    found, node = run("ConvInteger", inputs, machine, **attributes)
    (wanted,) = reference.ReferenceEvaluator(node).run(None, dict(zip("abcd", inputs, strict=True)))
    assert_same(found, wanted)


def test_wider_operands_are_refused(dev):
    with pytest.raises(TypeError, match="int8 or uint8"):
        run("MatMulInteger", [np.full((2, 2), 1 << 20, np.int32)] * 2, dev)
