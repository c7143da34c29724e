"""Random convolutional blocks, where a tile's edge or a fused neighbour could go wrong."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from singa_like import autograd, device, tensor
from tests import references
from tests.support import OTHER_HOSTS, assert_close, device_like, mode, normal, seeded


@st.composite
def convolutions(draw):
    """Shapes and options. Half are 3x3 with a stride of 1, which has its own algorithm."""
    channels = st.sampled_from([1, 3, 16, 33, 64, 100])
    group, inputs, outputs, kernel = 1, draw(channels), draw(channels), (3, 3)
    options = {"padding": draw(st.tuples(*[st.integers(0, 2)] * 4))}
    if draw(st.booleans()):
        kernel, options["stride"] = (draw(st.tuples(*[st.integers(1, 3)] * 2)) for _ in range(2))
        options["dilation"], group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 2, 24]))
        inputs, outputs = (1, 1) if group == 24 else (inputs, outputs)
    image = draw(st.tuples(st.integers(5, 21), st.integers(5, 21)))
    x = (draw(st.integers(1, 9)), inputs * group, *image)
    return (x, (outputs * group, inputs, *kernel)), options | {"group": group}


def block(conv, tanh, x, w, b, options):
    y = conv(tanh(x), w, b, **options)
    return y * tanh(y.mean((0, 2, 3), keepdims=True)) + y


def value_and_gradients(arrays, options, dtype):
    leaves = [tensor.Tensor(data=a, dtype=dtype, requires_grad=True) for a in arrays]
    y = block(autograd.conv, autograd.tanh, *leaves, options)
    return [t.numpy() for t in (y, *autograd.grad(y * y, leaves))]


@seeded(15)
@given(convolutions(), st.sampled_from(list(OTHER_HOSTS)))
@example((((5, 64, 12, 12), (1, 64, 3, 3)), {"padding": (2, 0, 0, 1)}), "avx2")
@example((((3, 130, 4, 7), (150, 130, 3, 3)), {"padding": 1}), "avx2")  # Few tiles.
@example((((9, 40, 7, 8), (70, 40, 3, 3)), {"padding": 1, "stride": 2}), "neon")  # Short rows.
def test_a_fused_convolution_matches_float64(convolution, unit):
    (x, w), options = convolution
    arrays = normal(*x), normal(*w, seed=1) / (3 * w[1] ** 0.5), normal(w[0], seed=2)
    device.set_default_device(device.create_cpu_device())
    exact = value_and_gradients(arrays, options, "float64")
    wide = [array.astype(np.float64) for array in arrays]
    assert_close(exact[0], block(references.conv, np.tanh, *wide, options))
    device.set_default_device(device_like(unit))
    with mode(graph=True):
        for found, expected in zip(
            value_and_gradients(arrays, options, "float32"), exact, strict=True
        ):
            assert_close(found, expected)
