"""Each reader's time and peak memory for a data set, and for one that is ten times larger.

Run `python -m benchmarks.reading [reader ...]`. It needs 1 GB of temporary disk space.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from singa_like import data

SHAPE = (3, 32, 32)
BLOCK = 1000
"""Samples. A file is the same random block, again and again."""
BATCH, ROUNDS = 64, 3


class Format(NamedTuple):
    blocks: int
    """In the smaller data set. If it were mapped, it would not be read as the larger is."""
    write: Callable[[Path, int], None]
    read: Callable[[Path], data.Dataset]


class Reading(NamedTuple):
    samples: int
    seconds: float
    """To open the data set and go through one shuffled epoch."""
    peak_bytes: int


def _pixels(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(10, size=(BLOCK, *shape), dtype=np.uint8)


def _repeated(blocks: int) -> np.ndarray:
    return np.tile(_pixels(*SHAPE), (blocks, 1, 1, 1))


def _write_npy(path: Path, blocks: int) -> None:
    with path.open("wb") as file:
        np.save(file, _repeated(blocks))


def _write_npz(path: Path, blocks: int) -> None:
    with path.open("wb") as file:
        np.savez(file, samples=_repeated(blocks))


def _write_hdf5(path: Path, blocks: int, **storage: object) -> None:
    import h5py  # noqa: PLC0415

    with h5py.File(path, "w") as file:
        file.create_dataset("samples", data=_repeated(blocks), **storage)


def _write_idx(path: Path, blocks: int) -> None:
    header = np.array([0x804, blocks * BLOCK, *SHAPE], ">u4")
    path.write_bytes(header.tobytes() + _pixels(*SHAPE).tobytes() * blocks)


def _write_cifar(path: Path, blocks: int) -> None:
    path.write_bytes(_pixels(3073).tobytes() * blocks)


def _write_csv(path: Path, blocks: int) -> None:
    rows = "".join(",".join(f"{n / 7:.4f}" for n in row) + "\n" for row in _pixels(20))
    path.write_text(rows * blocks)


def _write_images(path: Path, blocks: int) -> None:
    from PIL import Image  # noqa: PLC0415

    Image.fromarray(_pixels(32, 32, 3)[0]).save(encoded := io.BytesIO(), "JPEG")
    for number in range(blocks * BLOCK):
        (path / str(number % 10)).mkdir(parents=True, exist_ok=True)
        (path / str(number % 10) / f"{number}.jpg").write_bytes(encoded.getvalue())


FORMATS = {
    "npy": Format(25, _write_npy, data.from_npy),
    "npz": Format(25, _write_npz, data.from_npz),
    "hdf5": Format(25, _write_hdf5, data.from_hdf5),
    "chunked-hdf5": Format(5, lambda *a: _write_hdf5(*a, chunks=(1, *SHAPE)), data.from_hdf5),
    "idx": Format(25, _write_idx, data.from_idx),
    "cifar10": Format(25, _write_cifar, data.from_cifar10),
    "images": Format(1, _write_images, data.from_images),
    "csv": Format(25, _write_csv, lambda path: data.from_csv(path, header=False)),
}


def scaling(name: str) -> tuple[Reading, Reading]:
    """At one size and at ten times that, each in a new process, with the file in the page cache."""
    readings = []
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / name
            FORMATS[name].write(path, FORMATS[name].blocks * factor)
            command = [sys.executable, "-m", "benchmarks.reading", "--stream", name, path]
            readings.append(Reading(*json.loads(subprocess.check_output(command))))
    return readings[0], readings[1]


def _stream(name: str, path: Path) -> Reading:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        loader = data.Loader(FORMATS[name].read(path), BATCH, shuffle=True)
        samples = sum(batch.weight for batch in loader)
        times.append(time.perf_counter() - start)
        del loader
    # Not from getrusage, whose peak starts at that of the process that launched this one.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Reading(samples, min(times), 1024 * int(peak))


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--stream"]:
        print(json.dumps(_stream(arguments[1], Path(arguments[2]))))
        return
    print("| Reader | Samples | Seconds | Time at 10x ÷ 1x | Peak MB | Peak MB at 10x |")
    print("|---|---|---|---|---|---|")
    for name in arguments or FORMATS:
        small, large = scaling(name)
        times = f"{small.seconds:.3f} | {large.seconds / small.seconds:.1f}"
        peaks = f"{small.peak_bytes / 1e6:.0f} | {large.peak_bytes / 1e6:.0f}"
        print(f"| {name} | {small.samples} | {times} | {peaks} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
