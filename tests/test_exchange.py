"""Values that cross to other libraries: DLPack and ONNX's TensorProto."""

import gc

import numpy as np
import pytest
from onnx import numpy_helper

from singa_like import autograd, module, tensor
from singa_like.tensor import Tensor
from tests.support import assert_same, normal, parameter, run_python

DTYPES = ["float32", "float64", "float16", "int8", "int64", "uint16", "bool"]
VIEWS = [lambda x: x, lambda x: x.transpose(), lambda x: x[::-1, ::2], lambda x: x[:0]]
VIEWS.append(lambda x: x[1, 2, ...])


def values(dtype):
    return np.arange(12).reshape(3, 4).astype(dtype)


@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_to_proto(graph, dtype):
    for view in VIEWS:
        x = view(tensor.from_numpy(values(dtype)))
        x.name = "x"
        assert x.to_proto().name == "x"
        assert_same(numpy_helper.to_array(x.to_proto()), view(values(dtype)))


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_both_ways(graph, dtype):
    for view in VIEWS:
        expected = view(values(dtype))
        assert_same(np.from_dlpack(view(tensor.from_numpy(values(dtype))), device="cpu"), expected)
        imported = tensor.from_dlpack(expected)
        assert_same(autograd.max(imported, imported), expected)


def test_bfloat16_crosses_between_tensors(graph):
    x = tensor.from_numpy(values("bfloat16")).T()
    assert_same(tensor.from_dlpack(x) * 2, values("bfloat16").T * 2)


def test_an_import_shares_memory_unless_it_copies(graph):
    source = np.zeros(3, np.float32)
    shared, copied = tensor.from_dlpack(source), tensor.from_dlpack(source, copy=True)
    source[0] = 1
    assert ((shared + 1).tolist(), copied.tolist()) == ([2, 1, 1], [0, 0, 0])


@pytest.mark.one_device
def test_an_export_shares_memory_with_its_own_tensor_only(graph):
    x = tensor.ones((3,)) * 2
    earlier = x.clone()
    np.from_dlpack(x, copy=True)[1] = 7
    np.from_dlpack(x)[0] = 5
    assert (x.tolist(), earlier.tolist()) == ([5, 2, 2], [2, 2, 2])
    assert np.shares_memory(np.from_dlpack(x), np.from_dlpack(x.data))


@pytest.mark.one_device
def test_an_export_does_not_reach_what_backward_saved(graph):
    w, x = parameter([1, 2]), tensor.ones((2,))
    y = w * x
    np.from_dlpack(x)[:] = 9
    assert autograd.grad(y, w)[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    "duplicate",
    [
        Tensor.clone,
        Tensor.detach,
        tensor.to_host,
        lambda t: t.as_type("float32"),
        lambda t: tensor.zeros((3,)).copy_data(t),
        lambda t: tensor.copy_data_to_from(tensor.zeros((3,)), t, 3),
    ],
)
def test_a_copy_of_a_shared_tensor_is_not_shared(graph, duplicate):
    source = np.ones(3, np.float32)
    copied = duplicate(tensor.from_dlpack(source))
    source[:] = 2
    assert copied.tolist() == [1, 1, 1]


@pytest.mark.one_device
def test_an_export_outlives_its_tensor_and_later_steps(graph):
    array = normal(300, 300)
    exported = np.from_dlpack(tensor.from_numpy(array) + 1)
    gc.collect(1)
    for _ in range(3):
        (tensor.from_numpy(array) + 2).numpy()
    assert_same(exported, array + 1)


def test_a_read_only_import_is_never_written_to(graph):
    source = np.broadcast_to(np.float32(1), (2, 3))
    x = tensor.from_dlpack(source)
    x[0, 0] = 5
    x += 1
    assert (x.tolist(), source.max()) == ([[6, 2, 2], [2, 2, 2]], 1)


def test_an_unaligned_import(graph):
    source = np.zeros(4 * 70_001 + 1, np.uint8)[1:].view(np.float32)
    source[:] = 2
    assert float((tensor.from_dlpack(source) + 1).sum()) == 3 * 70_001


@pytest.mark.parametrize(("source", "message"), [([1], "list"), (np.ones(1, complex), "complex")])
def test_what_cannot_be_imported(source, message):
    with pytest.raises(TypeError, match=message):
        tensor.from_dlpack(source)


@pytest.mark.one_device
def test_what_is_slow_to_import_waits_until_it_is_needed(tmp_path):
    script = f"""
import sys
from singa_like import module, tensor
assert not {{"ml_dtypes", "onnx", "llvmlite", "cupy"}} & set(sys.modules)
print(module.Module().load_states({str(tmp_path / "halves")!r})["x"].dtype)
"""
    module.Module().save_states(tmp_path / "halves", {"x": tensor.ones(2, dtype="bfloat16")})
    result = run_python("-c", script)
    assert (result.stdout, result.stderr) == ("bfloat16\n", "")
