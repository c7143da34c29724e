"""Methods and functions that change a Tensor, and those that make one."""

import operator

import numpy as np
import pytest

from singa_like import autograd, tensor
from singa_like.tensor import Tensor
from tests import references
from tests.support import assert_close, assert_same, normal, parameter, randn

A, B = normal(3, 3) ** 2 + 1, normal(3, 3, seed=1) + 3
BY_ROWS = [f"{verb}_{part}" for verb in ("add", "mult", "div") for part in ("row", "column")]
WRITERS = {
    "add": (tensor.add, A + B),
    "sub": (tensor.sub, A - B),
    "eltwise_mult": (tensor.eltwise_mult, A * B),
    "div": (tensor.div, A / B),
    "pow": (tensor.pow, A**B),
    "mult": (tensor.mult, A @ B),
    "softmax": (lambda a, _, out: tensor.softmax(a, out), references.softmax(A)),
    "sum": (lambda a, b, out: tensor.sum(tensor.stack([a, b]), 0, out), A + B),
}


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
)
def test_in_place_operators_change_the_tensor_and_keep_its_history(graph, name):
    plain, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    w, b = parameter(A), parameter(B)
    x = w * 1
    assert in_place(x, b) is x
    assert_close(x, plain(A, B))
    assert x.requires_grad == (name != "floordiv")
    if x.requires_grad:
        assert_close(tensor.stack(autograd.grad(x, [w, b])), autograd.grad(plain(w, b), [w, b]))


@pytest.mark.parametrize("name", ["iand", "ior", "ixor"])
def test_in_place_logic(graph, name):
    x, other = tensor.arange(8), np.full(8, 5)
    getattr(operator, name)(x, other)
    assert_same(x, getattr(operator, name)(np.arange(8), other))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_an_update_keeps_the_dtype_and_is_not_recorded_on_a_parameter(graph, dtype):
    w = Tensor(data=[1, 2], dtype=dtype, stores_grad=True)
    w -= Tensor(data=[0.5, 0.25], dtype="float64", requires_grad=True)
    assert (w.tolist(), w.dtype, w.creator, w.stores_grad) == ([0.5, 1.75], dtype, None, True)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("target", ["fresh", "first", "second"])
def test_out_takes_the_result(graph, name, target):
    (function, expected), a, b = WRITERS[name], tensor.from_numpy(A), tensor.from_numpy(B)
    out = {"fresh": tensor.full((3, 3), np.nan), "first": a, "second": b}[target]
    assert function(a, b, out) is out
    assert_close(out, expected)
    assert a is out or np.array_equal(a, A)
    assert b is out or np.array_equal(b, B)


@pytest.mark.parametrize("name", WRITERS)
def test_out_has_the_history_of_the_result(graph, name):
    (function, _), w, b, out = WRITERS[name], parameter(A), tensor.from_numpy(B), Tensor((3, 3))
    function(w, b, out)
    assert_close(autograd.grad(out, w, b), autograd.grad(function(w, b, None), w, b))
    function(b, b, out)
    assert (out.creator, out.requires_grad) == (None, False)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Tensor((2, 3, 3)), ValueError, r"\[3,3\].*\[2,3,3\]"),
        (lambda: Tensor((3, 3), dtype="int"), TypeError, "float32.*int32"),
        (lambda: Tensor((2, 3, 3))[0], TypeError, "came from indexing"),
        (lambda: np.zeros((3, 3)), TypeError, "ndarray"),
    ],
)
def test_an_out_that_does_not_fit_is_left_alone(graph, name, make, error, message):
    out = make()
    with pytest.raises(error, match=message):
        WRITERS[name][0](tensor.from_numpy(A), tensor.from_numpy(B), out)
    assert not np.asarray(out).any()


def test_functions_that_accumulate_write_to_their_last_argument(graph):
    y, v = tensor.from_numpy(A), tensor.from_numpy(B[0])
    tensor.axpy(2, tensor.from_numpy(B), y)
    tensor.add_row(3, v, 0.5, y)
    tensor.add_column(1, v, 2, y)
    assert_close(y, A + 2 * B + 6 * B[0] + B[0][:, None])


@pytest.mark.parametrize("name", BY_ROWS)
def test_arithmetic_by_rows_and_columns_is_deprecated(graph, name):
    verb, part = name.split("_")
    x, function = tensor.from_numpy(A), {"add": np.add, "mult": np.multiply, "div": np.divide}[verb]
    with pytest.warns(DeprecationWarning, match=name) as caught:
        getattr(x, name)(tensor.from_numpy(B[0]))
    assert caught[0].filename == __file__
    assert_close(x, function(A, B[0] if part == "row" else B[0][:, None]))
    with pytest.warns(DeprecationWarning, match=name), pytest.raises(ValueError, match=part):
        getattr(x, name)(randn(2))
    with pytest.warns(DeprecationWarning, match=name), pytest.raises(TypeError, match="indexing"):
        getattr(x[:], name)(randn(3))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int8", "bool"])
def test_to_type_changes_the_tensor_itself(graph, dtype):
    x = tensor.from_numpy(B) + 0
    other, handle = x.clone(), x.data
    assert x.to_type(dtype) is x
    assert_same(x, B.astype(dtype))
    assert_same(handle, x)
    assert_same(other, B)


def test_to_type_keeps_a_history_or_a_parameter(graph):
    w = parameter([1, 2])
    y = (w * 3).to_type("float16")
    assert_same(autograd.grad(y, w)[0], np.float32([3, 3]))
    assert not (w * 3).to_type("int").requires_grad
    w *= 2
    w.to_type("float64")
    assert_same(autograd.gradients(w * w)[w], np.float64([4, 8]))
    with pytest.raises(TypeError, match=r"gradient.*int32"):
        w.to_type("int")


def test_to_type_after_an_update_in_the_same_graph(graph):
    x = tensor.ones((2,))
    x += 1
    x.to_type("int64")
    x += 1
    assert_same(x, [3, 3])


def test_reset_like(graph):
    x = (parameter(A) * 2).T()
    x += 1
    assert x.reset_like(tensor.arange(5)) is x
    assert_same(x, np.zeros(5, np.int64))
    assert (x.creator, x.requires_grad, x.is_transpose()) == (None, False, False)
    w = parameter(A).reset_like(Tensor((2,)))
    assert_same(autograd.gradients(w * 2)[w], np.float32([2, 2]))


@pytest.mark.parametrize(("size", "to", "start"), [(4, 0, 0), (3, 3, 5), (0, 6, 9), (6, 0, 2)])
def test_copy_data_to_from(graph, size, to, start):
    dst, expected = tensor.arange(6.0).reshape((2, 3)), np.arange(6, dtype=np.float32)
    kept = dst.clone()
    tensor.copy_data_to_from(dst, parameter(B).T(), size, to, start)
    expected[to : to + size] = B.T.ravel()[start : start + size]
    assert_same(dst, expected.reshape(2, 3))
    assert (dst.requires_grad, kept.tolist()) == (False, [[0, 1, 2], [3, 4, 5]])


def test_copy_data_within_one_tensor(graph):
    x = tensor.arange(6)
    assert_same(tensor.copy_data_to_from(x, x, 4, 2), [0, 1, 0, 1, 2, 3])


@pytest.mark.parametrize(
    "fill",
    [
        lambda t: t.set_value(1),
        lambda t: t.copy_from(np.ones(4)),
        lambda t: t.copy_from(parameter([1] * 4)),
        lambda t: tensor.bernoulli(1, t),
        lambda t: tensor.gaussian(1, 0, t),
        lambda t: tensor.uniform(1, 1, t),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fills_drop_the_history(graph, fill, dtype):
    x = parameter(normal(2, 2)).as_type(dtype) * 2
    assert fill(x) is x
    assert_same(x, np.ones((2, 2), dtype))
    assert (x.creator, x.requires_grad) == (None, False)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda t: tensor.copy_data_to_from(t, randn(9), 5), ValueError, r"\[4\].*5 elements"),
        (lambda t: tensor.copy_data_to_from(t, randn(9), 2, 0, 8), ValueError, r"\[9\].*from 8"),
        (lambda t: tensor.copy_data_to_from(t, randn(9), -1, 2), ValueError, "-1 elements"),
        (lambda t: t.copy_from(randn(3)), ValueError, r"\[3\].*\[4\]"),
        (lambda t: t.set_value(None), TypeError, "real numbers"),
        (lambda t: t.bernoulli(1.5), ValueError, r"bernoulli.*1\.5"),
        (lambda t: t.gaussian(0, -1), ValueError, "gaussian.*-1"),
        (lambda t: t.to_type("complex64"), TypeError, "complex64"),
        (lambda t: t.reset_like((2,)), TypeError, "tuple"),
    ],
)
def test_a_refused_change_changes_nothing(graph, action, error, message):
    x = tensor.ones((4,))
    with pytest.raises(error, match=message):
        action(x)
    assert_same(x, np.ones(4, np.float32))
