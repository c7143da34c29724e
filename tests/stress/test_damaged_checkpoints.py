"""A damaged checkpoint loads, or raises CheckpointError and changes nothing."""

import io
import json
import shutil
import struct
import zipfile

import numpy as np
import pytest

from singa_like import opt, tensor
from singa_like.checkpoint import CheckpointError
from tests.stress.mutation import EXTREMES, MARKS, assert_all_pass, changed, damaged
from tests.stress.rank_checkpoints import UPDATES, Replica, change_the_ranks_fields
from tests.support import Classifier, batch, mpirun
from tests.test_checkpoints import arrays_of, everything, rewrite_manifest, write_singa_zip

pytestmark = MARKS

AUX = {"epoch": (1, [2.5, None]), "array": np.arange(3), "number": np.float32(2)}
ODD_VALUES = [
    *(*EXTREMES, 2**64, 10**400, 0.5, float("nan"), None, True, "", "F64", "BOOL", "F8_E4M3"),
    *([], [1], [[]], {}, {"dict": []}, {"dict": [[[], 1]]}, {"tuple": 1}, {"tensor": "absent"}),
    *({"tensor": "out.b"}, {"array": "out.W"}, {"number": "out.b"}, {"tensor": "@aux/array"}),
]


@pytest.fixture
def model():
    rate = opt.WarmUp(opt.CosineDecay(0.05, 6), 2)
    model = Classifier(opt.Adam(rate, accumulate=2), graph=False, dropout=0.5)
    for _ in range(3):
        model(*batch())
    return model


@pytest.fixture
def path(tmp_path, model):
    model.save_states(tmp_path / "model", AUX | {"tensor": tensor.ones((2,))})
    return tmp_path / "model"


def changed_json(text, choose):
    return json.dumps(changed(json.loads(text), choose, ODD_VALUES))


def load_each(model, path, mutate, count):
    """`mutate` takes the file's bytes and a generator, and writes the file."""
    original, good = path.read_bytes(), path.with_name("good")
    model.save_states(good)
    before = everything(model)

    def attempt(choose):
        path.write_bytes(original)
        mutate(original, choose)
        try:
            model.load_states(path)
        except CheckpointError:
            assert everything(model) == before
            return
        try:
            float(model(*batch()))
        except ValueError as error:
            # What a schedule gives is checked at each step, whether or not it came from a file.
            if "lr must be in" not in str(error):
                raise
        finally:
            model.load_states(good)

    assert_all_pass(attempt, count)


@pytest.mark.parametrize("is_zip", [False, True])
def test_bytes(model, path, is_zip):
    if is_zip:
        write_singa_zip(path, arrays_of(model), {"epoch": np.arange(2)})
    load_each(model, path, lambda data, choose: path.write_bytes(damaged(data, choose)), 300)


def test_the_header(model, path):
    def mutate(data, choose):
        end = 8 + struct.unpack_from("<Q", data)[0]
        header = json.loads(data[8:end])
        if choose.random() < 0.3:
            del header["__metadata__"]
        text = json.dumps(changed(header, choose, ODD_VALUES)).encode()
        path.write_bytes(struct.pack("<Q", len(text)) + text + data[end:])

    load_each(model, path, mutate, 300)


def test_the_manifest_with_a_right_checksum(model, path):
    def mutate(_, choose):
        rewrite_manifest(path, lambda text: changed_json(text, choose))

    load_each(model, path, mutate, 1000)


@pytest.fixture(scope="module")
def of_two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    result = mpirun(2, "-m", "tests.stress.rank_checkpoints", "save", folder)
    assert result.returncode == 0, result.stdout
    return folder


@pytest.mark.parametrize("kind", UPDATES)
def test_the_states_of_two_ranks_on_one(of_two_ranks, tmp_path, kind):
    def mutate(_, choose):
        if choose.random() < 0.7:
            change_the_ranks_fields(path, choose)
        else:
            rewrite_manifest(path, lambda text: changed_json(text, choose))

    path = shutil.copy(of_two_ranks / kind, tmp_path / kind)
    load_each(Replica(kind), path, mutate, 500)


def test_the_states_of_two_ranks_on_two(of_two_ranks):
    result = mpirun(2, "-m", "tests.stress.rank_checkpoints", "load", of_two_ranks)
    assert result.returncode == 0, result.stdout


def rezipped(data, choose, change):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(packed, "w") as target:
        chosen = choose.choice(source.namelist())
        for name in source.namelist():
            member = source.read(name)
            target.writestr(name, change(name, member, choose) if name == chosen else member)
    return packed.getvalue()


def changed_member(name, data, choose):
    if name.endswith(".npz"):
        return rezipped(data, choose, changed_member)
    if name.endswith(".json"):
        return changed_json(data, choose)
    if choose.random() < 0.5:
        return damaged(data, choose)
    array, file = np.load(io.BytesIO(data)), io.BytesIO()
    descr = choose.choice(["<f4", ">f4", "<f2", "|O", "<U3", "<c8", "|V0", "|b1", "<M8[s]"])
    shape = choose.choice([array.shape, (choose.choice(EXTREMES), *array.shape[1:])])
    header = {"descr": descr, "fortran_order": choose.random() < 0.5, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + array.tobytes()


def test_the_members_of_a_zip_with_right_checksums(model, path):
    def mutate(data, choose):
        path.write_bytes(rezipped(data, choose, changed_member))

    write_singa_zip(path, arrays_of(model), {"epoch": np.arange(2)})
    load_each(model, path, mutate, 400)


def test_a_zip_whose_directory_repeats_itself(model, path):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as inner:
        inner.writestr("W.npy", b"")
        inner.filelist *= 100_000
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("tensor_dict.npz", packed.getvalue())
        archive.writestr("states_attr.json", "{}")
    with pytest.raises(CheckpointError, match="lists far more arrays"):
        model.load_states(path)
