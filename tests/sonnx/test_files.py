"""Loading and saving ONNX files, with and without external data."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from singa_like import layer, sonnx
from singa_like.sonnx import files
from tests.sonnx.test_import import model_of
from tests.support import assert_close, normal, randn, run_python

pytestmark = pytest.mark.one_device


def linear_model():
    return sonnx.export(layer.Linear(40, 30), randn(2, 40))


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(files, "_MOST_BYTES", 4000)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def with_external_data(path, location, **entries):
    """Writes a model whose weights are said to be at `location`. Gives it whole, and those."""
    whole = linear_model()
    model = onnx.ModelProto.FromString(whole.SerializeToString())
    weight = model.graph.initializer[0]
    data, weight.data_location = weight.raw_data, weight.EXTERNAL
    weight.ClearField("raw_data")
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return whole, data


def test_a_small_model_is_one_file(tmp_path):
    model = sonnx.export(layer.Linear(40, 30), randn(2, 40), str(tmp_path / "model.onnx"))
    assert list(contents(tmp_path)) == ["model.onnx"]
    assert sonnx.load(tmp_path / "model.onnx") == onnx.load(tmp_path / "model.onnx") == model


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        sonnx.load(tmp_path / "absent.onnx")
    with pytest.raises(FileNotFoundError, match=r"no folder.*absent"):
        sonnx.save(linear_model(), tmp_path / "absent" / "model.onnx")
    with pytest.raises(FileExistsError, match="not a regular file"):
        sonnx.save(linear_model(), tmp_path)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (numpy_helper.from_array(np.zeros(3)).SerializeToString(), "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_is_named(tmp_path, data, cause):
    (tmp_path / "bad.onnx").write_bytes(data)
    with pytest.raises(sonnx.ModelError, match=rf"bad\.onnx.*{cause}"):
        sonnx.load(tmp_path / "bad.onnx")


def test_a_cut_at_any_place_is_noticed(tmp_path):
    data = sonnx.export(layer.Linear(2, 2), randn(1, 2)).SerializeToString()
    for length in range(1, len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:length])
        with pytest.raises(sonnx.ModelError, match=r"cut\.onnx is truncated"):
            sonnx.load(tmp_path / "cut.onnx")


@pytest.mark.parametrize("location", ["../data", "a/../../data", "..\\data", "absolute", "link"])
def test_data_outside_the_folder_is_refused_before_it_is_read(tmp_path, monkeypatch, location):
    path, outside = tmp_path / "folder" / "model.onnx", tmp_path / "data"
    _, data = with_external_data(path, outside if location == "absolute" else location)
    outside.write_bytes(data)
    (path.parent / "link").symlink_to(outside)
    opened, real_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: opened.append(p) or real_open(p, *a, **k))
    with pytest.raises(sonnx.ModelError, match=r"model\.onnx.*'W'.*outside the model's folder"):
        sonnx.load(path)
    assert opened == [path]


def test_a_hugging_face_cache_loads(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main" / "onnx"
    whole, data = with_external_data(blobs / "1a", "model.onnx_data")
    (blobs / "2b").write_bytes(data)
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    assert sonnx.load(snapshot / "model.onnx") == whole


@pytest.mark.parametrize(
    ("entries", "size", "cause"),
    [
        ({}, None, "is missing"),
        ({}, 4799, "too short.*4799 of 4800"),
        ({"offset": 8, "length": 4800}, 4800, "too short.*4800 of 4808"),
        ({"offset": -1}, 4800, "offset or length"),
        ({"length": "9" * 5000}, 4800, "offset or length"),
    ],
)
def test_missing_or_short_data_is_named(tmp_path, entries, size, cause):
    with_external_data(tmp_path / "model.onnx", "weights.bin", **entries)
    if size:
        (tmp_path / "weights.bin").write_bytes(bytes(size))
    with pytest.raises(sonnx.ModelError, match=rf"'W', 'weights\.bin',.*{cause}"):
        sonnx.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(("name", "cause"), [(b"x" * 300, "is missing"), (b"\xff", "not text")])
def test_data_whose_name_no_file_can_have_is_refused(tmp_path, name, cause):
    path = tmp_path / "model.onnx"
    with_external_data(path, "?" * len(name))
    path.write_bytes(path.read_bytes().replace(b"location\x12\x01?", b"location\x12\x01" + name))
    with pytest.raises(sonnx.ModelError, match=cause):
        sonnx.load(path)


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("y = Softmax<axis = 0.5>(w)", "axis of the Softmax node 'y' must be INT"),
        ("y = Softmax<axis = 5>(w)", "in the Softmax node 'y'"),
        ("y = MatMul(w, w)", "in the MatMul node 'y'"),
        ("y = Gather(w, n)", "in the Gather node 'y'"),
        ("s = SequenceConstruct(w) y = Shape(s)", "Shape node 'y'"),
    ],
)
def test_a_bad_node_is_a_model_error(nodes, cause):
    model = model_of(f"m () => (float y) {{ {nodes} }}", w=np.ones((2, 3), int), n=[7])
    with pytest.raises(sonnx.ModelError, match=cause):
        sonnx.prepare(model).run([])


def test_functions_that_double_at_each_level_are_refused():
    header = '<domain: "own", opset_import: ["": 17, "own": 1]>'
    calls = [
        f"{header} F{n} (x) => (y) {{ h = own.F{n + 1}(x) y = own.F{n + 1}(h) }}" for n in range(50)
    ]
    model = model_of("m (float x) => (float y) { y = own.F0(x) }" + "\n".join(calls))
    with pytest.raises(sonnx.UnsupportedError, match="expand to"):
        sonnx.prepare(model)


def test_weights_beyond_float32_load_without_a_warning():
    model = model_of("m (double[2] x) => (double[2] y) { y = Add(x, w) }", w=[1e300, 1])
    assert list(sonnx.prepare(model).tensor_map) == ["w"]


def test_a_scale_whose_result_has_no_integer_extent_is_refused():
    model = model_of("m (float[2] x) => (float y) { y = Resize(x, , s) }", s=np.float32([1e30]))
    with pytest.raises(ValueError, match="no result is as large"):
        sonnx.prepare(model).run([normal(2)])


def test_a_negative_extent_is_refused():
    model = linear_model()
    model.graph.initializer[0].dims[0] = -1
    with pytest.raises(sonnx.ModelError, match="negative extent"):
        sonnx.prepare(model)


def test_a_huge_constant_is_not_made_while_loading():
    model = model_of("m () => (int64 y) { y = Range(a, b, a) }", a=1, b=2**50)
    prepared = sonnx.prepare(model)
    with pytest.raises(MemoryError):
        prepared.run([])


def test_constants_that_broadcast_to_a_huge_one_wait_for_a_run():
    row = np.zeros(1 << 17, np.float32)
    axes = {"c": row > 0, "a": row[:, None], "b": row[:, None, None]}
    prepared = sonnx.prepare(model_of("m () => (float y) { y = Where(c, a, b) }", **axes))
    with pytest.raises(MemoryError):
        prepared.run([])


@pytest.mark.parametrize("node", ["Gather(a, i)", 'Einsum<equation="ij,k->jk">(a, b)'])
def test_constants_that_multiply_to_a_huge_one_wait_for_a_run(node):
    row = np.zeros(1 << 21, np.float32)
    given = {"a": row[None], "b": row, "i": row.astype(np.int32)}
    prepared = sonnx.prepare(model_of(f"m () => (float y) {{ y = {node} }}", **given))
    with pytest.raises(MemoryError):
        prepared.run([])


def test_a_model_whose_data_is_not_loaded_is_not_saved(tmp_path):
    with_external_data(tmp_path / "model.onnx", "weights.bin")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    with pytest.raises(sonnx.ModelError, match="'W' is not loaded"):
        sonnx.save(model, tmp_path / "other.onnx")


@pytest.mark.usefixtures("low_limit")
def test_a_large_model_has_external_data_that_others_read(tmp_path):
    linear, offsets, x = layer.Linear(40, 30), normal(20, 30), normal(20, 40)
    path = tmp_path / "model.onnx"
    model = sonnx.export(lambda x: linear(x) + offsets, x)
    before = model.SerializeToString()
    sonnx.save(model, path)
    assert model.SerializeToString() == before
    assert path.stat().st_size < 1000
    assert sonnx.load(path) == model
    onnx.checker.check_model(path, full_check=True)
    expected = x @ linear.W.numpy() + offsets
    assert_close(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], expected)
    assert_close(sonnx.prepare(path).run([x])[0], expected)


@pytest.mark.usefixtures("low_limit")
def test_tensors_in_subgraphs_and_in_typed_fields_go_to_external_data(tmp_path):
    weight = helper.make_tensor("w", onnx.TensorProto.FLOAT, [2000], normal(2000))
    branch = helper.make_graph([], "branch", [], [], [weight])
    node = helper.make_node("If", ["c"], [], then_branch=branch, else_branch=branch)
    sonnx.save(helper.make_model(helper.make_graph([node], "g", [], [])), tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 1000
    for attribute in sonnx.load(tmp_path / "model.onnx").graph.node[0].attribute:
        assert_close(numpy_helper.to_array(attribute.g.initializer[0]), normal(2000))


@pytest.mark.usefixtures("low_limit")
def test_exporting_again_leaves_no_growth_and_no_stale_files(tmp_path):
    path, sizes = tmp_path / "model.onnx", []
    (tmp_path / "model.onnx.notes.data").write_bytes(b"mine")
    for _ in range(3):
        model = sonnx.export(layer.Linear(40, 30), randn(2, 40), path)
        sizes.append(sorted(map(len, contents(tmp_path).values())))
        assert sonnx.load(path) == model
        path.chmod(0o640)
    assert sizes == [sizes[0]] * 3
    assert len(sizes[0]) == 3
    sonnx.export(layer.Linear(2, 2), randn(1, 2), path)
    assert sorted(contents(tmp_path)) == ["model.onnx", "model.onnx.notes.data"]
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize("failing", ["fsync", "replace"])
def test_a_failed_save_changes_nothing(tmp_path, monkeypatch, failing):
    def fail(*_):
        raise OSError("the disk is full")

    sonnx.save(linear_model(), tmp_path / "model.onnx")
    before = contents(tmp_path)
    monkeypatch.setattr(os if failing == "fsync" else Path, failing, fail)
    with pytest.raises(OSError, match="full"):
        sonnx.save(linear_model(), tmp_path / "model.onnx")
    assert contents(tmp_path) == before


KILLED_SAVE = """
import os, pathlib, sys
from singa_like import layer, sonnx, tensor
sonnx.files._MOST_BYTES = 4000
pathlib.Path.replace = lambda *_: os._exit(9)
sonnx.export(layer.Linear(50, 30), tensor.zeros((2, 50)), sys.argv[1])
"""


@pytest.mark.usefixtures("low_limit")
def test_a_killed_save_leaves_the_old_model_and_the_next_clears_up(tmp_path):
    model, path = linear_model(), tmp_path / "model.onnx"
    sonnx.save(model, path)
    assert run_python("-c", KILLED_SAVE, path).returncode == 9
    assert len(contents(tmp_path)) == 4
    assert sonnx.load(path) == model
    sonnx.save(model, path)
    assert len(contents(tmp_path)) == 2
