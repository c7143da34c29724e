"""The disk cache saves compiles, and whatever happens to it costs only time."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from singa_like import device, tensor
from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.target import host
from singa_like.backends.disk_cache import DiskCache
from tests.support import assert_close, mode, normal, run_python

pytestmark = pytest.mark.one_device


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SINGA_LIKE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def generated_by_new_device(target=None):
    """Runs a small program, checks it, and tells how many functions LLVM had to compile."""
    fresh, x = device.Device(CpuBackend(target)), normal(20, 20)
    with mode(graph=True):
        t = tensor.from_numpy(x, fresh)
        assert_close(tensor.tanh(t @ t).sum(0), np.tanh(x.astype(np.float64) @ x).sum(0))
    return fresh.stats()["generated"]


def test_a_filled_cache_saves_every_compile(folder):
    assert generated_by_new_device() > 0
    assert generated_by_new_device() == 0


def test_four_processes_fill_an_empty_cache(folder):
    script = f"import {__name__} as test; test.generated_by_new_device()"
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: run_python("-c", script), range(4)))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 4
    assert generated_by_new_device() == 0


@pytest.mark.parametrize("kept", [0, 10, -1])
def test_truncated_entries_are_compiled_again(folder, kept):
    count = generated_by_new_device()
    for entry in folder.iterdir():
        entry.write_bytes(entry.read_bytes()[:kept])
    assert generated_by_new_device() == count
    assert generated_by_new_device() == 0


def test_an_unusable_folder_only_costs_time(folder):
    folder.write_text("a file is in the way")
    assert generated_by_new_device() == generated_by_new_device() > 0


def test_a_read_only_folder_still_serves_what_it_has(folder, monkeypatch):
    count = generated_by_new_device()
    next(folder.iterdir()).unlink()

    def refuse(*args, **options):
        raise PermissionError

    # Permissions would not bind a superuser.
    monkeypatch.setattr("tempfile.NamedTemporaryFile", refuse)
    monkeypatch.setattr("os.utime", refuse)
    assert generated_by_new_device() == generated_by_new_device() == 1 < count


def test_a_process_killed_while_it_writes_an_entry_does_no_harm(folder):
    script = (
        f"import os, pathlib, {__name__} as test;"
        "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9); test.generated_by_new_device()"
    )
    assert run_python("-c", script).returncode == -9
    assert generated_by_new_device() > 0
    assert generated_by_new_device() == 0


def test_another_cpu_does_not_get_this_ones_code(folder):
    count = generated_by_new_device()
    assert generated_by_new_device(host()._replace(cpu="generic")) == count


def test_the_size_is_bounded(folder):
    cache = DiskCache(folder, most_bytes=50_000)
    for number in range(200):
        cache.put(str(number), bytes(1000))
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 50_000
    assert cache.get("199") == bytes(1000)
    assert cache.get("0") is None
