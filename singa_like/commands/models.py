"""The commands on an ONNX file: `check` and `bench`."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from onnx import ModelProto

from singa_like import sonnx
from singa_like.commands.inputs import Dims, Shapes, declaration, example_inputs, required_inputs
from singa_like.commands.output import one_line, show
from singa_like.device import device_query, set_num_threads
from singa_like.ir.types import kind_of

T = TypeVar("T")

_BENCH_SECONDS, _FEWEST_RUNS, _WARM_UP_RUNS = 2, 5, 2


def check(path: str, dim: Dims, shape: Shapes, device: str) -> None:
    model = sonnx.load(path)
    opsets = (f"{each.domain or 'ai.onnx'} {each.version}" for each in model.opset_import)
    operators = Counter(node.op_type for node in model.graph.node).most_common()
    show("Opsets", ", ".join(opsets))
    show("Inputs", *map(declaration, required_inputs(model)))
    show("Outputs", *map(declaration, model.graph.output))
    show("Operators", ", ".join(f"{count} {name}" for name, count in operators))
    rep = sonnx.prepare(model, device)
    inputs = _inputs(model, dim, shape)
    with _on_made_up_inputs():
        outputs = rep.run(inputs)
    names = (value.name for value in model.graph.output)
    show("Gives", *(f"{name}: {_described(y)}" for name, y in zip(names, outputs, strict=True)))
    show("Result", "the model runs")


def bench(
    path: str, dim: Dims, shape: Shapes, device: str, runs: int | None, threads: int | None
) -> None:
    if threads:
        set_num_threads(threads)
    model = sonnx.load(path)
    rep, preparing = _timed(lambda: sonnx.prepare(model, device))
    show("Device", device_query(rep.device.id()))
    inputs = _inputs(model, dim, shape)
    with _on_made_up_inputs():
        first, *_ = [_timed(lambda: rep.run(inputs))[1] for _ in range(1 + _WARM_UP_RUNS)]
    times, end = list[float](), time.perf_counter() + _BENCH_SECONDS
    while len(times) < (runs or _FEWEST_RUNS) or (not runs and time.perf_counter() < end):
        times.append(_timed(lambda: rep.run(inputs))[1])
    show("Prepare", f"{preparing:.1f} ms")
    show("First run", f"{first:.1f} ms, with compiling")
    spread = f"fastest {min(times):.3f}, 90th percentile {np.percentile(times, 90):.3f}"
    show("Later runs", f"{statistics.median(times):.3f} ms, the median of {len(times)} ({spread})")


def _inputs(model: ModelProto, dims: Dims, shapes: Shapes) -> dict[str, Any]:
    inputs = example_inputs(model, dict(dims), dict(shapes))
    show("Run on", *(f"{name}: {_described(x)}" for name, x in inputs.items()))
    return inputs


@contextmanager
def _on_made_up_inputs() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        hint = "--dim and --shape choose other sizes"
        raise RuntimeError(f"the trial run failed: {one_line(error)} ({hint})") from error


def _timed(function: Callable[[], T]) -> tuple[T, float]:
    """Its result, and the milliseconds that it took."""
    start = time.perf_counter()
    return function(), 1e3 * (time.perf_counter() - start)


def _described(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "nothing" if value is None else f"a sequence of {len(value)}"
    is_finite = kind_of(value.dtype) != "f" or np.isfinite(value).all()
    return f"{value.dtype} {list(value.shape)}" + ("" if is_finite else ", with NaN or infinity")
