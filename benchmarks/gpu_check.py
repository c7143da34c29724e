"""Runs the GPU tests and benchmarks, the most basic first, and prints one table.

Usage: python -m benchmarks.gpu_check. It needs no network, and stops within ten minutes.
"""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib.util import find_spec
from statistics import geometric_mean

from benchmarks.processes import Session, Trainer
from benchmarks.workloads import MAIN
from singa_like import device

# Each stage ends by so many seconds after the start.
TESTS = [
    ("kernels", 60, ["tests/cuda/test_toolchain.py", "tests/cuda/test_kernels.py"]),
    ("libraries", 100, ["tests/cuda/test_libraries.py"]),
    ("steps and graphs", 140, ["tests/cuda/test_steps.py"]),
    ("op table", 220, ["tests/cuda/test_op_table.py", "tests/cuda/test_workloads.py"]),
    ("the whole suite", 440, ["-m", "gpu"]),
]
WARM_BY, END_BY = 490, 580
ROUNDS = 2
MODELS = {**dict.fromkeys(MAIN, "float32"), "resnet50_128": "bfloat16", "gpt2": "bfloat16"}
RUNNERS = [("singa_like", "graph"), ("torch", "eager"), ("torch", "compile")]

_start = time.monotonic()


def seconds_until(deadline: float) -> float:
    return max(deadline - (time.monotonic() - _start), 0)


def run_tests(arguments: list[str], deadline: float) -> tuple[bool, str]:
    """Whether they passed, and pytest's last line. What failed is shown at once."""
    processes = ["-n", str(min(os.cpu_count() or 1, 8))] if find_spec("xdist") else []
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=5", *processes]
    with subprocess.Popen(
        [*command, *arguments], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            output, _ = process.communicate(timeout=seconds_until(deadline))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return False, "ran out of time"
    if process.returncode:
        print(output, file=sys.stderr)
    return process.returncode == 0, "".join(output.splitlines()[-1:])


def start_trainers(session: Session, pool: ThreadPoolExecutor) -> dict[str, list[Future]]:
    """They compile while the tests run, and are timed when all is quiet."""
    return {
        name: [
            pool.submit(Trainer, session, framework, f"{variant}-cuda-{precision}-nhwc", name)
            for framework, variant in RUNNERS
        ]
        for name, precision in MODELS.items()
    }


def step_times(started: list[Future]) -> list[float | None]:
    """None for one that failed, was late, or does not compute what the first does."""
    ready = [f.result() if f.done() and not f.exception() else None for f in started]
    trainers = [trainer for trainer in ready if trainer]
    for _ in range(ROUNDS):
        for trainer in trainers if seconds_until(END_BY) else ():
            trainer.time_a_round()
    alike = [t for t in trainers if abs(t.losses[0] / trainers[0].losses[0] - 1) < 0.02]
    return [trainer.step if trainer in alike and trainer.times else None for trainer in ready]


def benchmark_rows(started: dict[str, list[Future]]) -> list[tuple[str, bool, str]]:
    rows, ratios = [], {}
    for name, futures in started.items():
        ours, *peers = step_times(futures)
        ratios[name] = [peer / ours if peer and ours else None for peer in peers]
        time_taken = f"{1000 * ours:8.2f} ms" if ours else "  no result"
        rows.append(
            (f"{name}, {MODELS[name]}", bool(ours), f"{time_taken}  {_shown(ratios[name])}")
        )
    columns = zip(*(ratios[name] for name in MAIN), strict=True)
    means = [geometric_mean(column) if all(column) else None for column in columns]
    return [*rows, ("mean of the first five", True, f"{'':11}  {_shown(means)}")]


def _shown(ratios: list[float | None]) -> str:
    eager, compiled = (f"{ratio:.2f}x" if ratio else "    -" for ratio in ratios)
    return f"{eager} PyTorch eager  {compiled} torch.compile"


def main() -> int:
    try:
        title = device.device_query(0)
    except RuntimeError as error:
        sys.exit(str(error))
    (name, deadline, arguments), *later = TESTS
    rows = [(name, *run_tests(arguments, deadline))]
    if rows[0][1]:
        with ThreadPoolExecutor(len(MODELS) * len(RUNNERS)) as pool, Session() as session:
            started = start_trainers(session, pool)
            rows += [(name, *run_tests(arguments, deadline)) for name, deadline, arguments in later]
            wait([f for each in started.values() for f in each], seconds_until(WARM_BY))
            session.end_unready()
            rows += benchmark_rows(started)
    print(title)
    for name, passed, text in rows:
        print(f"{name:26}{'ok' if passed else 'FAILED':8}{text}")
    return int(not all(passed for _, passed, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
