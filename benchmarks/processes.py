"""Starts workers, each with caches of its own, and takes turns among them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from statistics import median

# Long enough for an idle worker's threads to stop spinning.
SETTLE_SECONDS = 0.25


class Session(ExitStack):
    """Ends its workers, and removes their caches, when it closes."""

    def __init__(self) -> None:
        super().__init__()
        self._workers: list[Worker] = []

    def end_unready(self) -> None:
        """Those that are still warming up would disturb the timing of the others."""
        for worker in self._workers:
            if worker.answers < 2:
                worker.process.kill()

    def new_cache(self) -> str:
        return self.enter_context(tempfile.TemporaryDirectory())

    def start(self, *arguments: str, cache: str | None = None, **variables: str) -> "Worker":
        cache = cache or self.new_cache()
        environment = os.environ | {"SINGA_LIKE_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        time.sleep(SETTLE_SECONDS)
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.worker", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment | variables,
        )
        self._workers.append(worker := Worker(self.enter_context(process), started))
        return worker


class Worker:
    def __init__(self, process: subprocess.Popen, started: float):
        self.process, self.started = process, started
        self.rss = self.answers = 0

    def read(self) -> dict:
        line = self.process.stdout.readline()
        if not line:
            raise SystemExit(f"this worker failed: {' '.join(self.process.args)}")
        answer = json.loads(line)
        self.rss, self.answers = answer["rss"], self.answers + 1
        return answer

    def ask(self, question=None) -> dict:
        time.sleep(SETTLE_SECONDS)
        print(json.dumps(question), file=self.process.stdin, flush=True)
        return self.read()

    def time_a_round(self):
        return self.ask()["times"]


class Trainer:
    """A worker that has taken its first two steps."""

    def __init__(
        self, session: Session, framework: str, variant: str, name: str, cache: str | None = None
    ):
        self.worker = session.start("train", framework, variant, name, cache=cache)
        self.losses = [self.worker.read()["loss"]]
        self.first_step = time.perf_counter() - self.worker.started
        self.losses.append(self.worker.read()["loss"])
        self.times: list[float] = []

    def time_a_round(self) -> None:
        self.times += self.worker.time_a_round()

    @property
    def step(self) -> float:
        return median(self.times)
