"""The readers of .npy, .npz, HDF5, IDX and CIFAR-10 files, and sample lists."""

import gzip
import re
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from singa_like import data
from singa_like.data.readers import compressed, hdf5, stored
from tests.support import assert_same, assert_same_states, normal

pytestmark = pytest.mark.one_device

X, Y = normal(9, 2, 3), np.arange(9)
CHOSEN = [8, 2, 3, 4, 2, 0]
EXPECTED = {"samples": X[CHOSEN], "labels": Y[CHOSEN]}
LAYOUTS = {"plain": X, "fortran": np.asfortranarray(X), "big-endian": X.astype(">f4")}
IDX_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[1 << 30, 10], ids=["mapped", "read"])
def _each_way(request, monkeypatch):
    monkeypatch.setattr(stored, "MAPPED_BYTES", request.param)


def cut(name, count=1):
    Path(name).write_bytes(Path(name).read_bytes()[:-count])


def resident_file_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:File|Shmem):\s*(\d+)", status)))


@pytest.mark.parametrize("x", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.usefixtures("_each_way")
def test_numpy_files(x):
    np.save("x.npy", x)
    np.save("y.npy", Y)
    assert_same_states(data.from_npy("x.npy", "y.npy").read(CHOSEN), EXPECTED)
    for save in (np.savez, np.savez_compressed):
        save("both.npz", y=Y, x=x)
        assert data.from_npz("both.npz").fields == ("y", "x")
        found = data.from_npz("both.npz", "x", labels="y").read(CHOSEN)
        assert_same_states(found, EXPECTED)


def test_bad_numpy_files_are_named():
    np.save("objects.npy", np.array([{}]))
    np.save("short.npy", X)
    np.savez("some.npz", x=X, y=Y[1:])
    np.savez("torn.npz", x=X)
    cut("short.npy")
    cut("torn.npz", 40)
    with pytest.raises(TypeError, match=r"objects\.npy must hold real numbers"):
        data.from_npy("objects.npy")
    for read, message in [
        (lambda: data.from_npy("short.npy"), "short.npy is cut short"),
        (lambda: data.from_npy("some.npz"), "some.npz is damaged, or in another format"),
        (lambda: data.from_npz("torn.npz"), "torn.npz is damaged"),
        (lambda: data.from_npz("some.npz", "z"), "some.npz has no array 'z', only x, y"),
        (lambda: data.from_npz("some.npz"), "(y in some.npz) has 8"),
    ]:
        with pytest.raises(ValueError, match=re.escape(message)):
            read()


@pytest.mark.parametrize(
    ("method", "shape", "message"),
    [
        (zipfile.ZIP_STORED, (10,), "has 72 bytes of data for int64 of"),
        (zipfile.ZIP_DEFLATED, (2**50,), "has 72 bytes of data for int64 of"),
        (zipfile.ZIP_STORED, (-1, -9), "is damaged"),
        (zipfile.ZIP_BZIP2, (9,), "is compressed by another method"),
    ],
)
def test_an_npz_member_must_be_what_its_header_says(method, shape, message):
    with zipfile.ZipFile("a.npz", "w", method) as archive, archive.open("y.npy", "w") as file:
        header = {"descr": "<i8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(Y.tobytes())
    with pytest.raises(ValueError, match=rf"y in a\.npz {message}"):
        data.from_npz("a.npz")


def test_nothing_is_unpacked_that_could_not_be_used(monkeypatch):
    np.savez_compressed("a.npz", x=X, y=Y, short=Y[1:])
    Path("huge").write_bytes(gzip.compress(np.array([0x802, 2**31, 2**31], ">u4").tobytes()))
    monkeypatch.setattr(compressed, "UNPACKED_BYTES", X.nbytes)
    assert_same(data.from_npz("a.npz", "x").read()["samples"], X)
    monkeypatch.delattr(compressed.Compressed, "unpack")
    with pytest.raises(MemoryError, match=r"x in a\.npz and y in a\.npz would unpack to 288 bytes"):
        data.from_npz("a.npz", "x", "y")
    with pytest.raises(ValueError, match="differ in their numbers of samples"):
        data.from_npz("a.npz", "y", "short")
    with pytest.raises(MemoryError, match="huge would unpack"):
        data.from_idx("huge")


def test_a_file_that_changes_is_not_read_as_it_was_laid_out():
    np.save("x.npy", X)
    dataset = data.from_npy("x.npy")
    np.save("x.npy", X[:2])
    with pytest.raises(ValueError, match=r"x\.npy has changed"):
        dataset.read()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("files", "shuffle"), [(1, False), (1, True), (128, True)])
def test_streaming_keeps_few_pages_resident(monkeypatch, files, shuffle):
    monkeypatch.setattr(stored, "MAPPED_BYTES", 2 << 20)
    for number in range(files):
        np.savez(f"{number}.npz", x=np.ones((512 // files, 1 << 16), np.uint8))
    loader = data.Loader(data.from_sample_list(Path().glob("*.npz"), data.from_npz), 4, shuffle)
    next(iter(loader))
    before = resident_file_bytes()
    assert max(resident_file_bytes() for _ in loader) - before < 4 << 20


@pytest.mark.parametrize(
    "storage", [{}, {"dtype": ">f4"}, {"chunks": (2, 2, 3), "compression": "gzip", "dtype": ">f4"}]
)
@pytest.mark.usefixtures("_each_way")
def test_hdf5(storage):
    with h5py.File("a.h5", "w", userblock_size=512) as file:
        file.create_dataset("run/x", data=X, **storage)
        file["y"] = Y
        file.create_dataset("unwritten", (9,), np.int8, fillvalue=7)
    assert data.from_hdf5("a.h5").fields == ("run/x", "unwritten", "y")
    found = data.from_hdf5("a.h5", "/run/x", "y", seven="unwritten").read(CHOSEN)
    assert_same_states(found, EXPECTED | {"seven": np.full(6, 7, np.int8)})
    with pytest.raises(ValueError, match=r"a\.h5 has no array 'run', only run/x, unwritten, y"):
        data.from_hdf5("a.h5", "run")


def test_few_of_many_hdf5_files_stay_open(monkeypatch):
    monkeypatch.setattr(hdf5, "_MOST_OPEN", 2)
    for number in Y:
        with h5py.File(f"{number}.h5", "w") as file:
            file.create_dataset("x", data=X[number, None], chunks=True)
    whole = data.from_sample_list([f"{number}.h5" for number in Y], data.from_hdf5)
    assert_same(whole.read()["x"], X)
    assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_DATASET) == 2


def test_damage_to_hdf5_is_named():
    with h5py.File("a.h5", "w") as file:
        array = file.create_dataset("x", data=X, chunks=(3, 2, 3), compression="gzip")
        array.id.write_direct_chunk((3, 0, 0), b"not gzip")
    assert_same(data.from_hdf5("a.h5", "x")[2][0], X[2])
    with pytest.raises(ValueError, match=r"x in a\.h5, rows 4 to 4, is damaged"):
        data.from_hdf5("a.h5", "x")[4]
    cut("a.h5", 100)
    with pytest.raises(ValueError, match=r"a\.h5 is damaged"):
        data.from_hdf5("a.h5")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=re.escape('pip install "singa_like[data]"')):
        data.from_hdf5("a.h5")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("dtype", IDX_CODES)
def test_idx(dtype, pack):
    x = abs(X * 30).astype(dtype)
    header = np.array([IDX_CODES[dtype] << 8 | 3, *x.shape], ">u4").tobytes()
    Path("x").write_bytes(pack(header + x.astype(f">{dtype}").tobytes()))
    assert_same(data.from_idx("x").read(CHOSEN)["samples"], x[CHOSEN])
    cut("x")
    with pytest.raises(ValueError, match=r"^x (has \d+ bytes of data|is damaged)"):
        data.from_idx("x")


@pytest.mark.parametrize("content", [b"", b"\0\0\x08\x03\0\0", b"<html>"])
def test_what_is_not_idx_is_named(content):
    Path("x").write_bytes(content)
    with pytest.raises(ValueError, match="x is not an IDX file"):
        data.from_idx("x")


@pytest.mark.usefixtures("_each_way")
def test_cifar():
    records = np.random.default_rng(0).integers(10, size=(6, 2, 3073), dtype=np.uint8)
    Path("cifar-10-batches-bin").mkdir()
    for stem, some in zip(
        [*(f"data_batch_{n}" for n in "12345"), "test_batch"], records, strict=True
    ):
        some.tofile(f"cifar-10-batches-bin/{stem}.bin")
    for dataset, some in [
        (data.from_cifar10("."), np.concatenate(records[:5])),
        (data.from_cifar10("cifar-10-batches-bin", train=False), records[5]),
    ]:
        expected = {"samples": some[:, 1:].reshape(-1, 3, 32, 32), "labels": some[:, 0]}
        assert_same_states(dataset.read(), expected)
        assert dataset.classes[9] == "truck"


@pytest.mark.parametrize(
    "content", [b"", bytes(3072), b"\x0a" * 3073], ids=["empty", "cut", "label"]
)
def test_a_damaged_cifar_file_is_named(content):
    Path("test_batch.bin").write_bytes(content)
    with pytest.raises(ValueError, match=r"test_batch\.bin is damaged.*binary version"):
        data.from_cifar10(".", train=False)


def test_a_sample_list_names_files_and_their_samples():
    Path("runs").mkdir()
    np.save("runs/a.npy", Y)
    np.save("runs/b c.npy", Y + 10)
    lines = "# For training\nb c.npy only 7 1:3\n\na.npy\texcept 0:6, 8\n"
    Path("runs/list.txt").write_text(lines, newline="\r\n")
    listed = data.from_sample_list("runs/list.txt", data.from_npy)
    assert listed.read()["samples"].tolist() == [11, 12, 17, 6, 7]
    with pytest.raises(ValueError, match=r"(?s)9 is not among the 9 samples.*in entry 2"):
        data.from_sample_list(["runs/a.npy", "runs/a.npy only 9"], data.from_npy)
