"""Runs the GPU tests and benchmarks, the most basic first, and prints one table.

Usage: python -m benchmarks.gpu_check. It needs no network, and stops within ten minutes.
"""

import contextlib
import math
import os
import signal
import subprocess
import sys
import threading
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
    ("NCCL, one rank", 160, ["tests/cuda/test_nccl.py"]),
    ("op table", 220, ["tests/cuda/test_op_table.py", "tests/cuda/test_workloads.py"]),
    ("the whole suite", 440, ["-m", "gpu"]),
]
WARM_BY, END_BY = 490, 580
ROUNDS, SECONDS_TO_REPORT = 2, 5
MODELS = {**dict.fromkeys(MAIN, "float32"), "resnet50_128": "bfloat16", "gpt2": "bfloat16"}
RUNNERS = OURS, EAGER, COMPILED = ("singa_like", "graph"), ("torch", "eager"), ("torch", "compile")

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
        output, remark = "", ""
        try:
            output, _ = process.communicate(timeout=seconds_until(deadline))
        except subprocess.TimeoutExpired:
            # Interrupted, pytest still says what has failed and how far it got.
            os.killpg(process.pid, signal.SIGINT)
            remark = "ran out of time: "
            with contextlib.suppress(subprocess.TimeoutExpired):
                output, _ = process.communicate(timeout=SECONDS_TO_REPORT)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        print(output, file=sys.stderr)
    return process.returncode == 0, remark + "".join(output.splitlines()[-1:])


def start_trainers(
    session: Session, pool: ThreadPoolExecutor, framework: str, variant: str
) -> dict[str, Future]:
    return {
        name: pool.submit(Trainer, session, framework, f"{variant}-cuda-{precision}-nhwc", name)
        for name, precision in MODELS.items()
    }


def is_timed(trainer: Trainer) -> bool:
    """Whether it got through a round. One that dies or hangs must not cost the others' results."""
    watchdog = threading.Timer(seconds_until(END_BY), trainer.worker.process.kill)
    watchdog.start()
    try:
        trainer.time_a_round()
    except (SystemExit, OSError):
        return False
    finally:
        watchdog.cancel()
    return True


def timed_trainers(started: list[Future]) -> list[Trainer | None]:
    """None for one that failed or was late."""
    trainers = [f.result() if f.done() and not f.exception() else None for f in started]
    for _ in range(ROUNDS):
        if seconds_until(END_BY):
            trainers = [t if t and is_timed(t) else None for t in trainers]
    return [trainer if trainer and trainer.times else None for trainer in trainers]


def computes_the_same(ours: Trainer, peer: Trainer) -> bool:
    return math.isclose(ours.losses[0], peer.losses[0], rel_tol=0.02)


def benchmark_rows(started: dict[str, list[Future]]) -> list[tuple[str, bool, str]]:
    rows, ratios = [], {}
    for name, futures in started.items():
        ours, *peers = timed_trainers(futures)
        ratios[name], passed, text = [None] * len(peers), False, "no result"
        if ours and not all(map(math.isfinite, ours.losses)):
            text = f"the losses are {ours.losses}"
        elif ours and not all(computes_the_same(ours, peer) for peer in peers if peer):
            text = f"the first losses differ: {[t and t.losses[0] for t in (ours, *peers)]}"
        elif ours:
            ratios[name] = [peer.step / ours.step if peer else None for peer in peers]
            passed, text = True, f"{1000 * ours.step:8.2f} ms  {_shown(ratios[name])}"
        rows.append((f"{name}, {MODELS[name]}", passed, text))
    columns = zip(*(ratios[name] for name in MAIN), strict=True)
    means = [geometric_mean(column) if all(column) else None for column in columns]
    return [*rows, ("mean of the first five", True, f"{'':11}  {_shown(means)}")]


def _shown(ratios: list[float | None]) -> str:
    eager, compiled = (f"{ratio:.2f}x" if ratio else "    -" for ratio in ratios)
    return f"{eager} PyTorch eager  {compiled} torch.compile"


def later_rows() -> list[tuple[str, bool, str]]:
    rows = []
    # Closing the input of a worker that has died can raise.
    with (
        contextlib.suppress(BrokenPipeError),
        ThreadPoolExecutor(len(MODELS) * len(RUNNERS)) as pool,
        Session() as session,
    ):
        # Those that compile do so while the tests run. All are timed when the GPU is quiet.
        ours, compiled = (start_trainers(session, pool, *runner) for runner in (OURS, COMPILED))
        rows += [(name, *run_tests(arguments, deadline)) for name, deadline, arguments in TESTS[1:]]
        eager = start_trainers(session, pool, *EAGER)
        started = {name: [ours[name], eager[name], compiled[name]] for name in MODELS}
        wait([f for each in started.values() for f in each], seconds_until(WARM_BY))
        session.end_unready()
        rows += benchmark_rows(started)
    return rows


def main() -> int:
    try:
        title = device.device_query(0)
    except RuntimeError as error:
        sys.exit(str(error))
    name, deadline, arguments = TESTS[0]
    rows = [(name, *run_tests(arguments, deadline))]
    if rows[0][1]:
        rows += later_rows()
    print(title)
    for name, passed, text in rows:
        print(f"{name:26}{'ok' if passed else 'FAILED':8}{text}")
    return int(not all(passed for _, passed, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
