"""Times exported libraries beside the same models called from Python, and in onnxruntime."""

import argparse
import ctypes
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks import onnx_models
from benchmarks.processes import SETTLE_SECONDS
from singa_like import deploy, device, layer, module, sonnx, tensor

CASES = [("lenet", 1), ("lenet", 256), ("resnet50", 1)]
CALLERS = ("C", "Python", "onnxruntime")
ROUND_SECONDS = 0.3


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Description(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_char_p),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("bytes", ctypes.c_size_t),
    )

    def empty(self) -> np.ndarray:
        return np.empty(self.shape[: self.rank], self.dtype.decode())


class Api:
    """An exported library's functions, without their prefix."""

    def __init__(self, files: deploy.Library) -> None:
        self.library, size, pointer = ctypes.CDLL(files.library), ctypes.c_size_t, ctypes.c_void_p
        for name, (result, *parameters) in {
            "input_count": [size],
            "output_count": [size],
            "input": [ctypes.POINTER(Description), size],
            "output": [ctypes.POINTER(Description), size],
            "create": [pointer, ctypes.c_char_p, ctypes.c_int],
            "run": [ctypes.c_int, pointer, pointer, size, pointer, size],
            "last_error": [ctypes.c_char_p],
            "destroy": [None, pointer],
        }.items():
            function = self.library[f"{files.header.stem}_{name}"]
            function.restype, function.argtypes = result, parameters
            setattr(self, name, function)

    def empty_outputs(self) -> list[np.ndarray]:
        return [self.output(number).contents.empty() for number in range(self.output_count())]

    def call(self, handle, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> Callable:
        """A call of `run` whose arguments are ready. The arrays have to outlive it."""
        given, wanted = (
            (Buffer * len(arrays))(*[(x.ctypes.data, x.nbytes) for x in arrays])
            for arrays in (inputs, outputs)
        )
        return partial(self.run, handle, given, len(given), wanted, len(wanted))


class LeNet(module.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = layer.Sequential(
            *(layer.Conv2d(20, 5, activation="RELU"), layer.MaxPool2d(2)),
            *(layer.Conv2d(50, 5, activation="RELU"), layer.MaxPool2d(2)),
            *(layer.Flatten(), layer.Linear(500), layer.ReLU(), layer.Linear(10)),
        )

    def forward(self, images):
        return self.layers(images)


class Result(NamedTuple):
    seconds: list[float]
    """The median of each of the `CALLERS`. C's includes what ctypes takes, under a microsecond."""
    library_bytes: int


def measure(name: str, batch: int, rounds: int) -> Result:
    from benchmarks.with_onnxruntime import onnx_model  # noqa: PLC0415

    with tempfile.TemporaryDirectory() as folder:
        model, path, inputs, from_python = _prepared(name, batch, Path(folder))
        files = deploy.export_library(model, inputs, folder, name=name)
        api, in_onnxruntime = Api(files), partial(onnx_model(str(path)), inputs)
        handle = api.create(bytes(files.weights), device.create_cpu_device().threads)
        outputs = api.empty_outputs()
        calls = [api.call(handle, inputs, outputs), from_python, in_onnxruntime]
        if not handle or calls[0]():
            raise SystemExit(api.last_error().decode())
        for (theirs,) in (from_python(), in_onnxruntime()):
            if np.linalg.norm(outputs[0] - theirs) > 1e-3 * np.linalg.norm(theirs):
                raise SystemExit(f"{name}: the results differ at batch {batch}")
        by_round = [[*map(_median_seconds, calls)] for _ in range(rounds)]
        api.destroy(handle)
        return Result([*map(median, zip(*by_round, strict=True))], files.library.stat().st_size)


def _prepared(name: str, batch: int, folder: Path) -> tuple:
    """What to export, its ONNX file, its inputs, and its call from Python."""
    if name != "lenet":
        path, inputs = onnx_models.model_file(name, folder), onnx_models.inputs(name, batch)
        return path, path, inputs, partial(sonnx.prepare(path).run, inputs)
    model, images, path = LeNet().eval(), tensor.random((batch, 1, 28, 28)), folder / "lenet.onnx"
    sonnx.export(model, [images], path)
    return model, path, [images.numpy()], lambda: [model(images).numpy()]


def _median_seconds(call: Callable) -> float:
    time.sleep(SETTLE_SECONDS)
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def print_results(rounds: int) -> None:
    from benchmarks.report import figure, print_table  # noqa: PLC0415

    rows = []
    for name, batch in CASES:
        seconds, size = measure(name, batch, rounds)
        rows.append([name, str(batch), *(figure(t, 1e3) for t in seconds), figure(size, 1e-3)])
    print_table(["Model", "Batch", *(f"{each}, ms" for each in CALLERS), "Library, kB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    print_results(parser.parse_args().rounds)
