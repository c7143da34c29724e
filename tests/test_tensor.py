"""Making Tensors, their dtypes, and their value semantics."""

import copy
import operator
import pickle

import numpy as np
import pytest

from singa_like import autograd, device, tensor
from singa_like.tensor import Tensor
from tests.support import assert_same, normal, parameter, randn


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Tensor((2, 3)), np.zeros((2, 3), "float32")),
        (Tensor, np.zeros((), "float32")),
        (lambda: tensor.linspace(0, 1, 3), np.array([0, 0.5, 1], "float32")),
        (lambda: tensor.full_like(tensor.arange(2), 7), np.array([7, 7])),
        (lambda: Tensor(data=np.ones(2)), np.ones(2, "float32")),
        (lambda: Tensor(data=np.ones(2, "uint8")), np.ones(2, "uint8")),
        (lambda: tensor.from_numpy(np.ones(2)), np.ones(2)),
        (lambda: tensor.from_numpy(np.ones(2, ">f4")), np.ones(2, "float32")),
        (lambda: tensor.full((2,), 7, dtype="int"), np.full(2, 7, "int32")),
        (lambda: tensor.ones_like(Tensor((0, 2), dtype="bool")), np.ones((0, 2), bool)),
        (lambda: tensor.arange(1, 2, 0.5), np.array([1, 1.5], "float32")),
        (lambda: tensor.arange(3, dtype=np.dtype("int8")), np.arange(3, dtype="int8")),
        (lambda: Tensor((3,)).copy_from_numpy(np.ones(2), 1), np.array([0, 1, 1], "float32")),
        (lambda: Tensor((1, 2)).copy_data(tensor.arange(2)), np.array([[0, 1]], "float32")),
    ],
)
def test_creation(graph, make, expected):
    assert_same(tensor.to_numpy(make()), expected)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: Tensor((2, -1)), ValueError, r"\(2, -1\)"),
        (lambda: Tensor((2,), data=[1, 2, 3]), ValueError, r"\(2,\).*\(3,\)"),
        (lambda: Tensor(data=["a"]), TypeError, "real numbers"),
        (lambda: Tensor(dtype="complex64"), TypeError, "complex64"),
        (lambda: Tensor(data=[1], requires_grad=True), TypeError, "int64"),
        (lambda: Tensor(device="cpu"), TypeError, "Device"),
        (lambda: Tensor() + Tensor(device=device.Device()), ValueError, "add: the operands are on"),
        (lambda: Tensor((2,)).copy_from_numpy(np.ones(3)), ValueError, "3 elements"),
        (lambda: bool(Tensor((2,))), ValueError, r"float32\[2\]"),
        (lambda: len(Tensor()), TypeError, "0-d"),
        (lambda: operator.iadd(Tensor((2,)), Tensor((3, 2))), ValueError, r"\[3,2\].*\[2\]"),
        (lambda: operator.iadd(tensor.arange(2), 0.5), TypeError, "float32.*int64"),
        (lambda: tensor.arange(2).gaussian(0, 1), TypeError, "gaussian.*int64"),
    ],
)
def test_misuse_raises(graph, action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("float16", 2.5, "float16"),
        ("float32", np.float64(2), "float32"),
        ("float32", np.ones(2), "float32"),
        ("uint8", 2, "uint8"),
        ("int64", 2.5, "float32"),
        ("bool", 2, "int32"),
        ("float16", Tensor(dtype="int64"), "float16"),
        ("float32", Tensor(dtype="float64"), "float64"),
        ("int8", Tensor(dtype="uint8"), "int16"),
    ],
)
def test_float64_never_appears_unasked(dtype, other, expected):
    x = tensor.ones((2,), dtype=dtype)
    other = other.clone().to_device(x.device) if isinstance(other, Tensor) else other
    assert (x * other).dtype == (other * x).dtype == expected


def test_integer_powers_are_exact(graph):
    base = Tensor(data=[3, -2, 0, 1, -1, 5], dtype="int32")
    exponent = Tensor(data=[19, 31, 0, -3, -3, -1], dtype="int32")
    assert (base**exponent).numpy().tolist() == [3**19, -(2**31), 1, 1, -1, 0]


def test_python_protocols(graph):
    x = tensor.arange(6).reshape((2, 3)) + 1
    assert (len(x), x.size(), x.ndim(), x.memsize(), x.is_empty()) == (2, 6, 2, 48, False)
    assert [row.numpy().tolist() for row in x] == [[1, 2, 3], [4, 5, 6]]
    assert (float(x[0, 1]), "abc"[x[0, 0]], f"{x.mean():.2f}") == (2.0, "b", "3.50")
    assert repr(x[0]) == "Tensor([1, 2, 3], dtype=int64)"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_copies_keep_the_value_and_the_role(graph, duplicate):
    w = parameter([1, 2])
    twin, result = duplicate(w), duplicate(w * 2)
    w += 1
    assert (twin.numpy().tolist(), twin.stores_grad, twin.requires_grad) == ([1, 2], True, True)
    assert (result.numpy().tolist(), result.requires_grad) == ([2, 4], False)


@pytest.mark.parametrize("rows", [2, 400])
@pytest.mark.parametrize(
    "change",
    [
        lambda t: operator.iadd(t, 1),
        lambda t: operator.setitem(t, 0, 7),
        lambda t: operator.setitem(t, [0], 7),
        lambda t: operator.imul(t.data, 2),
        lambda t: operator.setitem(t.data, 0, 7),
        lambda t: t.set_value(3),
        lambda t: t.uniform(0, 1),
    ],
)
def test_changing_a_tensor_changes_no_other(graph, rows, change):
    array = normal(rows, 200)
    relatives = [Tensor.clone, Tensor.detach, Tensor.T, Tensor.numpy, lambda t: t.reshape(-1)]
    for relative in relatives:
        before = np.array(relative(tensor.from_numpy(array)))
        x = tensor.from_numpy(array)
        other = relative(x)
        change(x)
        assert not np.array_equal(x, array)
        assert_same(other, before)
        if isinstance(other, Tensor):
            x = tensor.from_numpy(array)
            other = relative(x)
            change(other)
            assert not np.array_equal(other, before)
            assert_same(x, array)


@pytest.mark.parametrize("view", [Tensor.clone, Tensor.T, lambda t: t.reshape(-1)])
def test_a_clone_made_in_the_same_graph_as_an_update(graph, view):
    x = tensor.ones((2, 3))
    other = view(x)
    x *= 2
    assert (other.numpy().max(), x.numpy().max()) == (1, 2)


@pytest.mark.parametrize(
    "identity",
    [
        autograd.max,
        autograd.clip,
        autograd.dropout,
        lambda t: t.as_type("float32"),
        lambda t: t.sum(()),
        lambda t: tensor.concatenate([t]),
        lambda t: copy.deepcopy(t[:]),
        lambda t: autograd.gradients(parameter([0, 0]), t).popitem()[1],
    ],
)
def test_the_caller_owns_a_result_that_equals_its_operand(graph, identity):
    x = tensor.ones((2,))
    result = identity(x)
    result[0] = 5
    assert (result.numpy().tolist(), x.numpy().tolist()) == ([5, 1], [1, 1])


def test_an_update_may_read_its_own_transpose(graph):
    array = normal(300, 300)
    x = tensor.from_numpy(array)
    x += x.T()
    assert_same(x, array + array.T)


def test_writing_to_an_exported_array_changes_nothing(graph):
    x = tensor.ones((2,))
    x.numpy()[0] = np.asarray(x)[1] = 5
    assert x.numpy().tolist() == [1, 1]


def test_what_backward_saved_does_not_change(graph):
    w, x = parameter([1, 2, 3]), randn(3)
    expected, y = x.numpy(), w * x
    x[0] = 9
    x *= 2
    assert_same(autograd.grad(y, [w])[0], expected)


@pytest.mark.parametrize(
    "write", [lambda row: row.set_value(0), lambda row: row.data.uniform(0, 1)]
)
def test_filling_a_selection_is_refused(write):
    with pytest.raises(TypeError, match="came from indexing"):
        write(tensor.ones((2, 3))[0])


def test_numpy_functions_take_tensors():
    t = tensor.arange(4)
    assert (np.mean(t), np.concatenate([t, t]).size) == (1.5, 8)


def test_a_list_of_tensors_cannot_lose_its_gradients_silently():
    w = tensor.Tensor(requires_grad=True)
    with pytest.raises(TypeError, match="stack"):
        tensor.ones((2,)) * [w, w]


def test_a_masked_class_without_weight_adds_nothing_to_the_loss(graph):
    logits = tensor.Tensor(data=[[1, -np.inf]])
    assert float(autograd.softmax_cross_entropy(logits, np.array([[1.0, 0.0]]))) == 0


def test_singas_norms_are_divided_by_the_size(graph):
    x = parameter([[3, -4]]) * 1
    assert (x.l1(), x.l2(), Tensor((0,)).l2()) == (3.5, 2.5, 0)


def test_descriptions(graph):
    x = Tensor((2, 3), dtype="bfloat16") + 1.5
    assert (x.is_transpose(), x.T().is_transpose(), x.mem_size()) == (False, True, 12)
    assert (tensor.product(x.shape), tensor.sizeof(tensor.float16)) == (6, 2)
    assert (x[0, 0].item(), x.tolist()[0]) == (1.5, [1.5] * 3)
    assert repr(x[0]) == "Tensor([1.5, 1.5, 1.5], dtype=bfloat16)"
    assert_same(x.get_value(), np.full((2, 3), 1.5, "bfloat16"))


def test_identities_and_permutations(graph):
    assert_same(tensor.eye(2, 3), np.eye(2, 3, dtype="float32"))
    assert_same(tensor.eye(2, dtype="bool"), np.eye(2, dtype=bool))
    first, second = tensor.permutation(50).tolist(), tensor.permutation(50).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(50))
    assert tensor.permutation(0).shape == (0,)


def test_shapes_that_depend_on_values_follow_them(graph):
    w = parameter([1, 2, 3, 4])
    for limit in (1, 7, 9, 3):
        y, wanted = w * 2, np.float32([2, 4, 6, 8]) > limit
        assert_same(autograd.nonzero(y > limit), np.array(np.nonzero(wanted)))
        assert_same(autograd.grad(y[y > limit].sum(), w)[0], wanted * np.float32(2))
        y = w * 2
        y[y > limit] = 0
        assert_same(autograd.grad(y, w)[0], ~wanted * np.float32(2))
    assert autograd.nonzero(tensor.ones(())).shape == (0, 1)


def test_the_spread_of_equal_values_has_a_finite_gradient(graph):
    w = parameter([2, 2, 2])
    assert autograd.grad(w.std(), w)[0].tolist() == [0, 0, 0]


def test_the_cosine_with_a_vector_of_zeros_has_a_modest_gradient(graph):
    w = parameter([[0, 0]])
    (gradient,) = autograd.grad(autograd.cossim(w, Tensor(data=[[3.0, 4.0]])), w)
    assert abs(gradient.numpy()).max() <= 1


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_resizing_keeps_a_flat_image_flat(graph, dtype):
    flat = tensor.full((1, 1, 7, 5), 255, dtype=dtype)
    assert_same(autograd.resize(flat, (23, 19)), np.full((1, 1, 23, 19), 255, dtype))


def test_reshape_takes_its_extents_one_by_one_too():
    assert tensor.zeros((6,)).reshape(3, -1).shape == (3, 2)


def test_none_is_not_a_dtype():
    with pytest.raises(TypeError, match="None"):
        tensor.zeros((1,)).as_type(None)


@pytest.mark.parametrize(("length", "k"), [(1000, 10), (257, 3), (4096, 1), (130, 8)])
@pytest.mark.parametrize("largest", [False, True])
def test_a_few_of_many_are_chosen_as_a_stable_sort_would(length, k, largest, graph):
    x = np.random.default_rng(0).integers(-40, 40, (20, length)).astype(np.float32)
    x[0, -k:] = 99 if largest else -99
    positions = tensor.topk(tensor.from_numpy(x), k, largest=largest)[1]
    assert_same(positions, np.argsort(-x if largest else x, kind="stable")[:, :k])


def test_fills_and_copies_take_their_documented_keywords():
    t = tensor.from_numpy(a=np.zeros(2)).reset_like(t=tensor.zeros((3,))).set_value(x=1)
    assert tensor.zeros((3,)).copy_from_numpy(a=np.zeros(3)).copy_data(t=t).tolist() == [1, 1, 1]


def test_pad_sequences():
    padded, lengths = tensor.pad_sequences([[1, 2, 3], [], tensor.arange(1)], -1, multiple=4)
    assert_same(padded, np.array([[1, 2, 3, -1], [-1] * 4, [0, -1, -1, -1]]))
    assert lengths.tolist() == [3, 0, 1]
    padded, _ = tensor.pad_sequences([np.ones((1, 2)), np.ones((2, 2))])
    assert_same(padded, np.array([[[1, 1], [0, 0]], [[1, 1], [1, 1]]], "float32"))
    with pytest.raises(ValueError, match="steps must have one shape"):
        tensor.pad_sequences([np.ones((1, 2)), np.ones((1, 3))])
    with pytest.raises(TypeError, match="gradients would be lost"):
        tensor.pad_sequences([parameter([1])])
