"""A checkpoint loses nothing, and one that cannot be loaded changes nothing."""

import io
import json
import os
import signal
import stat
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import safetensors.numpy

from singa_like import autograd, device, layer, module, opt, tensor
from singa_like.checkpoint import CheckpointError, safetensors_file, singa_zip
from singa_like.checkpoint.nesting import flatten
from tests import resumable
from tests.support import (
    ROOT,
    Classifier,
    assert_same,
    assert_same_states,
    batch,
    normal,
    randn,
    run_python,
)


class Parts(module.Module):
    """Calls its layers in the order of their names."""

    def __init__(self, **parts):
        vars(self).update(parts)
        self.order = sorted(name for name, part in parts.items() if isinstance(part, layer.Layer))

    def forward(self, x):
        for name in self.order:
            x = getattr(self, name)(x)
        return x

    def train_one_batch(self, x):
        self.optimizer(autograd.tanh(self.forward(x)).sum())


class Halving(opt.DecayScheduler):
    def call(self, step):
        return self.init_value / 2**step


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def trained(steps=2, *, graph=True):
    model = Classifier(opt.Adam(0.1), graph=graph, dropout=0.5)
    for seed in range(steps):
        model(*batch(seed=seed))
    return model


def in_bits(value):
    """Something that is equal only for the same types and bits."""
    arrays = {}
    text = json.dumps(flatten(value, "", arrays))
    return text, {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}


def everything(model):
    optimizer = model.optimizer and model.optimizer.get_states(model.get_params())
    return in_bits([model.get_states(), optimizer, device.get_default_device()._random_state])


def refusal(model, path):
    before = everything(model)
    with pytest.raises(CheckpointError, match="nothing has changed") as caught:
        model.load_states(path)
    assert everything(model) == before
    return caught.value.causes


def write_singa_zip(path, weights, aux, save=np.savez):
    arrays, packed = weights | aux, io.BytesIO()
    save(packed, **arrays)
    attributes = {
        name: {"state_type": int(name in aux), "shape": array.shape, "dtype": 0}
        for name, array in arrays.items()
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tensor_dict.npz", packed.getvalue())
        archive.writestr("states_attr.json", json.dumps(attributes))


def rewrite_manifest(path, change):
    """Keeps its checksum right."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    text = metadata["singa_like.manifest"] = change(metadata["singa_like.manifest"])
    metadata["singa_like.checksum"] = str(zlib.crc32(text.encode()))
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata)


def arrays_of(model):
    return {name: t.numpy() for name, t in model.get_states().items()}


@pytest.mark.parametrize("use_graph", [False, True], ids=["eager", "graph"])
@pytest.mark.one_device
def test_a_run_resumed_in_a_new_process_is_bit_identical(tmp_path, use_graph):
    half, whole, resumed = (tmp_path / name for name in ("half", "whole", "resumed"))
    model = resumable.Reader(graph=use_graph)
    model.optimizers["body"].set_options(model.norm.get_params(), weight_decay=0, lr_scale=2)
    model.optimizers["body"].set_options(model.conv.b, lr=opt.StepDecay(0.1, [2]))
    resumable.train(model, 5)
    model.save_states(half, {"step": 5})
    resumable.train(model, resumable.STEPS - 5)
    model.save_states(whole)
    run = run_python("-m", "tests.resumable", half, resumed, use_graph)
    assert run.returncode == 0, run.stderr
    found, wanted, earlier = map(safetensors_file.read, (resumed, whole, half))
    assert earlier.optimizers["optimizers.body"]["batches"] == 2
    assert (earlier.weights["conv.W"] != wanted.weights["conv.W"]).all()
    assert in_bits(tuple(found)) == in_bits(tuple(wanted))


@pytest.mark.one_device
def test_a_writer_killed_halfway_leaves_the_old_checkpoint(path):
    source = Parts(a=layer.Linear(2, 3))
    source.save_states(path, {"old": True})
    # The kernel kills it when the new file reaches the limit.
    script = """if True:
        import resource, signal, sys, numpy
        from singa_like import module
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        module.Module().save_states(sys.argv[1], {"big": numpy.ones(1 << 18)})
    """
    assert run_python("-c", script, path).returncode == -signal.SIGXFSZ
    assert source.load_states(path) == {"old": True}


@pytest.mark.parametrize("error", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_only_the_old_checkpoint(path, monkeypatch, error):
    def fail(_):
        raise error

    module.Module().save_states(path, {"old": True})
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        module.Module().save_states(path)
    assert list(path.parent.iterdir()) == [path]
    assert module.Module().load_states(path) == {"old": True}


def test_state_matches_by_name_and_not_by_order(graph, path):
    source = Parts(a=layer.Linear(3, 3), b=layer.Linear(3, 3), optimizer=opt.Adam(0.1))
    target = Parts(optimizer=opt.Adam(), b=layer.Linear(3, 3), a=layer.Linear(3, 3))
    source.graph(graph), target.graph(graph)
    source(randn(2, 3))
    source.save_states(path)
    target.load_states(path)
    source(randn(2, 3, seed=1)), target(randn(2, 3, seed=1))
    assert_same_states(target.get_states(), source.get_states())


def test_loading_rewinds_a_model_that_has_trained_on(graph, path):
    model = trained(graph=graph)
    model.save_states(path)
    saved = everything(model)
    model(*batch())
    after, compiles = everything(model), device.get_default_device().stats()["compiles"]
    model.optimizer.lr = 5
    model.load_states(path)
    assert everything(model) == saved
    model(*batch())
    assert everything(model) == after
    assert device.get_default_device().stats()["compiles"] == compiles


def test_sums_of_gradients_in_another_layout_resume_exactly(graph, path):
    optimizer = opt.SGD(1, clip_norm=0.1, accumulate=2)
    model = Parts(a=layer.Conv2d(8, 16, 3), optimizer=optimizer).to_type("float64")
    model.graph(graph)
    for seed in range(8):
        x = randn(2, 8, 4, 4, seed=seed).as_type("float64")
        model(x)
        model.save_states(path)
        model(x * 2)
        wanted = everything(model)
        model.load_states(path)
        model(x * 2)
        assert everything(model) == wanted


def test_a_mismatch_lists_every_difference(path):
    source = Parts(a=layer.Linear(2, 3), b=layer.RMSNorm(3), c=layer.RMSNorm(3))
    source.optimizer = opt.Adam()
    source.save_states(path)
    target = Parts(a=layer.Linear(4, 3), b=layer.RMSNorm(3).to_type("float64"), d=layer.RMSNorm(3))
    target.optimizer = opt.SGD()
    assert refusal(target, path) == [
        "a.W has shape (2, 3) in the file, and (4, 3) in the model",
        "b.scale is float32 in the file, and float64 in the model",
        "d.scale is in the model, but not in the file",
        "c.scale is in the file, but not in the model",
        "optimizer: the state is that of Adam, not SGD",
    ]


def test_other_optimizers_or_schedules_are_a_mismatch(path):
    Parts(optimizer=opt.SGD(Halving(1))).save_states(path)
    assert "['optimizer']; the model, ['other']" in refusal(Parts(other=opt.SGD()), path)[0]
    assert "Halving" in refusal(Parts(optimizer=opt.SGD()), path)[0]
    target = Parts(optimizer=opt.SGD(Halving(3)))
    target.load_states(path)
    assert target.optimizer.lr_value == 3


def test_a_model_without_its_weights_yet_is_told_so(path):
    Parts(a=layer.Linear(2, 3)).save_states(path)
    target = Parts(a=layer.Linear(3))
    assert "call compile" in refusal(target, path)[-1]
    target.compile([randn(1, 2)])
    target.load_states(path)


def test_weights_only_converts_floats_and_leaves_the_rest(path):
    source, target = trained(), Classifier(opt.SGD()).to_type("float64")
    source.save_states(path, {"epoch": 1})
    device.get_default_device().SetRandSeed(7)
    assert target.load_states(path, weights_only=True) == {"epoch": 1}
    assert_same(target.out.W, source.out.W.numpy().astype(np.float64))
    assert (target.optimizer.step_counter, device.get_default_device()._random_state) == (0, (7, 0))


def test_a_model_for_inference_needs_no_optimizer(path):
    source, target = trained(), Classifier(None)
    source.save_states(path)
    target.load_states(path)
    assert_same_states(target.get_states(), source.get_states())


@pytest.mark.parametrize("kind", ["own", "singa"])
def test_a_damaged_file_is_refused_or_loads_whole(path, kind):
    source, target, random = trained(), trained(1), np.random.default_rng(0)
    start = path.with_name("start")
    target.save_states(start)
    if kind == "own":
        source.save_states(path, {"epoch": 3, "best": np.arange(3.0)})
    else:
        write_singa_zip(path, arrays_of(source), {"best": np.arange(3.0)})
    data, before = path.read_bytes(), everything(target)
    expected = in_bits(target.load_states(path)), everything(target)
    target.load_states(start)
    versions = [data[:size] for size in (*range(10), *random.integers(len(data), size=30), -1)]
    for place in (*range(16), *range(-120, 0), *random.integers(len(data), size=300)):
        versions.append(bytearray(data))
        versions[-1][place] ^= 1 << random.integers(8)
    refused = 0
    for version in versions:
        path.write_bytes(version)
        try:
            aux = target.load_states(path)
        except CheckpointError:
            refused += 1
            assert everything(target) == before
        else:
            assert (in_bits(aux), everything(target)) == expected
            target.load_states(start)
    assert refused > len(versions) / 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{"weights"', '["weights"'),
        ('"checksums"', '"others"'),
        ('"aux": ', '"aux": ' + "[" * 100_000),
        ('"random_state": {"tuple": [', '"random_state": {"tuple": [0, '),
        ('["steps", 2]', '["steps", "2"]'),
        ('["slots", {', '["other", {'),
        ('{"tensor": "@', '{"array": "@'),
        ('["lr", 0.1]', '["lr", {"dict": [["schedule", "Absent"]]}]'),
    ],
    ids=range(8),
)
@pytest.mark.one_device
def test_a_malformed_manifest_is_refused_though_its_checksum_is_right(path, old, new):
    trained(graph=False).save_states(path)
    rewrite_manifest(path, lambda text: text.replace(old, new, 1))
    assert "malformed" in refusal(trained(1, graph=False), path)[0]


@pytest.mark.one_device
def test_a_size_that_a_zip_only_claims_is_not_allocated(path):
    header, packed = {"descr": "<f4", "fortran_order": False, "shape": (2**50,)}, io.BytesIO()
    with zipfile.ZipFile(packed, "w") as inner, inner.open("W.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("tensor_dict.npz", packed.getvalue())
        archive.writestr("states_attr.json", "{}")
    assert "does not fit its shape" in refusal(trained(0), path)[0]


@pytest.mark.one_device
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_zip_is_unpacked_only_as_far_as_the_model_explains(path, monkeypatch, save):
    monkeypatch.setattr(singa_zip, "_SPARE_BYTES", 1 << 10)
    write_singa_zip(path, {"a.W": np.zeros((1024, 1024), np.float32)}, {}, save)
    small, large = (Parts(a=layer.Linear(n, n, bias=False)) for n in (2, 1024))
    tracemalloc.start()
    (cause,), (_, peak) = refusal(small, path), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert "would unpack to 4,194," in cause
    assert peak < 1 << 20
    large.load_states(path)
    assert not large.a.W.numpy().any()


@pytest.mark.one_device
@pytest.mark.parametrize(
    ("weights", "fields"),
    [
        ({}, {"unsent": np.zeros((1, 3), np.float32)}),
        ({}, {"options": {}}),
        ({"out.W": np.zeros((8, 3))}, {}),
    ],
)
def test_another_ranks_state_must_fit_too(path, weights, fields):
    model = trained(1, graph=False)
    model.save_states(path)
    contents = safetensors_file.read(path)
    contents.optimizers["optimizer"]["ranks"] = [
        {"weights": {}, "parameters": {}},
        {"weights": weights, "parameters": {"out.W": fields}},
    ]
    safetensors_file.write(path, contents)
    assert "out.W on rank 1 of optimizer is malformed" in refusal(model, path)[0]


def test_a_later_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(safetensors_file, "FORMAT_VERSION", 99)
        Parts().save_states(path)
    assert "version is 99" in refusal(Parts(), path)[0]


def test_aux_states_come_back_as_they_were(graph, path):
    plain = {
        "numbers": [1, -0.5, float("inf"), 2**80, True, None],
        "text": 'é\n\0"\udc80',
        "nested": {1: (), (2, "b"): [{}], None: {"tensor": "x"}, "": {"dict": []}},
        "generator": np.random.default_rng(3).bit_generator.state,
    }
    arrays = {
        "strided": normal(4, 6).T[::2],
        "empty": np.zeros((0, 2), np.int8),
        "0-d": np.array(True),
        "swapped": np.arange(3, dtype=">i4"),
        "a/b": np.ones(1, np.float16),
        "a": {"b": np.uint64(2**63)},
    }
    aux = {
        **plain,
        **arrays,
        "nan": float("nan"),
        "pending": randn(2, 3).T() * 2,
        "\udc80": randn(),
    }
    Parts().save_states(path, aux)
    found = Parts().load_states(path)
    assert in_bits(found) == in_bits(aux)
    assert {name: found[name] for name in plain} == plain
    assert_same(found["strided"], arrays["strided"])
    assert_same(found["swapped"], np.arange(3, dtype=np.int32))
    assert (type(found["a"]["b"]), type(found["pending"])) == (np.uint64, tensor.Tensor)
    found["strided"] += 1
    assert in_bits(Parts().load_states(path)) == in_bits(aux)


@pytest.mark.parametrize("value", [{1}, print, b"", 1j, np.array(["a"]), np.array([None])])
def test_aux_states_that_would_need_pickle_are_refused(path, value):
    with pytest.raises(TypeError, match="aux/held/0 cannot be saved"):
        Parts().save_states(path, {"held": [value]})
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_other_dtypes_resume_exactly(graph, path, dtype):
    source, target = (
        Parts(a=layer.Linear(3, 2), optimizer=opt.Adam(0.1)).to_type(dtype) for _ in range(2)
    )
    source.graph(graph), target.graph(graph)
    x = randn(2, 3).as_type(dtype)
    source(x)
    source.save_states(path, {"x": x})
    source(x), target(target.load_states(path)["x"])
    assert target.a.W.dtype.name == dtype
    assert everything(target) == everything(source)


def test_saving_through_a_symlink_keeps_the_link(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    for epoch in range(2):
        Parts().save_states(str(link), {"epoch": epoch})
    assert link.is_symlink()
    assert Parts().load_states(path) == Parts().load_states(link) == {"epoch": 1}


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_permissions(path):
    before = os.umask(0o027)
    try:
        Parts().save_states(path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    path.chmod(0o604)
    Parts().save_states(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o604


def test_only_a_writable_regular_file_is_replaced(path, monkeypatch):
    pipe = path.with_name("pipe")
    os.mkfifo(pipe)
    for other in (pipe, path.parent):
        with pytest.raises(FileExistsError, match="not a regular file"):
            Parts().save_states(other)
    with pytest.raises(FileNotFoundError, match="no folder"):
        Parts().save_states(path / "inner")
    Parts().save_states(path)
    path.chmod(0o444)
    if os.geteuid() == 0:  # Root may write anything.
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match="read-only"):
        Parts().save_states(path)


def test_singas_zip_loads(path):
    source, target = trained(), trained(1)
    write_singa_zip(path, arrays_of(source), {"epoch": np.array([4], np.int32)})
    assert_same_states(target.load_states(path), {"epoch": np.array([4], np.int32)})
    assert_same_states(target.get_states(), source.get_states())
    assert target.optimizer.step_counter == 1
    write_singa_zip(path, arrays_of(source), {"pickled": np.array([None])})
    assert "not a whole SINGA checkpoint" in refusal(target, path)[0]


def test_plain_safetensors_go_both_ways(path):
    source, target = trained(), trained(1)
    source.save_states(path)
    arrays = safetensors.numpy.load_file(path)
    halves = {name: arrays[name].astype(np.float16) for name in source.get_states()}
    safetensors.numpy.save_file(halves, path, {"format": "np"})
    assert target.load_states(path) == {}
    assert_same(target.out.W, source.out.W.numpy().astype(np.float16).astype(np.float32))
    safetensors.numpy.save_file(halves | {"out.b": np.arange(3)}, path)
    assert refusal(target, path) == ["out.b is int64 in the file, and float32 in the model"]


def test_format_version_1_loads_whole():
    model = Parts(a=layer.Linear(1, 2), b=layer.BatchNorm1d(2), optimizer=opt.SGD())
    aux = model.load_states(ROOT / "tests/data/checkpoint_v1.safetensors")
    assert {name: t.numpy().tolist() for name, t in model.get_states().items()} == {
        "a.W": [[0.75, 1.5]],
        "a.b": [0, 0],
        "b.scale": [1, 1],
        "b.bias": [0, 0],
        "b.running_mean": [3, 4],
        "b.running_var": [5, 6],
    }
    states = model.optimizer.get_states(model.get_params())
    assert (states["step_counter"], states["accumulate"], states["batches"]) == (1, 2, 1)
    assert model.optimizer.lr == opt.WarmUp(opt.StepDecay(0.5, [3], 0.25), 2)
    assert (model.optimizer.momentum, model.optimizer.clip_norm) == (0.5, 100)
    (state,) = states["parameters"].values()
    assert (state["steps"], state["options"]) == (1, {"lr_scale": 0.5})
    assert state["slots"]["velocity"].numpy().tolist() == [[2, 4]]
    assert state["gradient_sum"].numpy().tolist() == [[7, 8]]
    assert device.get_default_device()._random_state == (2**63 + 5, 1)
    assert in_bits(aux) == in_bits(
        {
            "epoch": 7,
            "best": (np.float32(0.5), np.arange(2)),
            "t": tensor.ones((1,)),
            3: [None, "é"],
        }
    )


class WithOwnStates(module.Module):
    """Lists its states as SINGA's character model does."""

    def __init__(self, extra=()):
        self.linear, self.extra = layer.Linear(2, 2), dict(extra)
        self.hx, self.cx, self.scratch = (tensor.random((2,)) for _ in range(3))

    def get_states(self):
        return super().get_states() | {self.hx.name: self.hx, self.cx.name: self.cx} | self.extra

    def set_states(self, states):
        self.hx.copy_from(states[self.hx.name])
        super().set_states(states)


def test_attributes_that_a_layers_own_get_states_adds_are_saved(tmp_path):
    first, second = WithOwnStates(), WithOwnStates()
    first.save_states(tmp_path / "own")
    second.load_states(tmp_path / "own")
    assert list(second.get_states()) == ["linear.W", "linear.b", "hx", "cx"]
    assert_same_states(second.get_states(), first.get_states())
    assert (second.scratch != first.scratch).all()
    second.set_states(first.get_states())
    with pytest.raises(TypeError, match=r"'epoch'.*could not be restored"):
        WithOwnStates({"epoch": 3}).save_states(tmp_path / "own")


def test_weights_that_share_a_name_are_refused(tmp_path):
    model = Parts(heads={1: layer.Linear(2, 2), "1": layer.Linear(2, 2)})
    with pytest.raises(ValueError, match=r"2 weights are named heads\.1\.W"):
        model.save_states(tmp_path / "file")
