"""Callbacks that write checkpoints."""

import math
import os
import signal
import threading
from pathlib import Path
from typing import Any

import numpy as np

from singa_like.checkpoint import CheckpointError, states
from singa_like.distributed.job import barrier, data_group, job
from singa_like.layer.sizes import positive
from singa_like.train.run import Callback, Run, own_path


class Checkpoint(Callback):
    """Resumes from `path` if it exists. Saves there after each epoch, and `every` so many steps.

    On SIGTERM, the run saves after its present step, and the process exits.
    """

    def __init__(self, path: os.PathLike[str] | str, every: int | None = None) -> None:
        self.path = path
        self.every = None if every is None else positive("Checkpoint", (every,))[0]

    def begin(self, run: Run) -> None:
        self._path = own_path(self.path)
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: run.interrupt(number))
            run.cleanups.callback(signal.signal, signal.SIGTERM, before or signal.SIG_DFL)
        if any(job().meet("the search for a checkpoint", self._path.exists())):
            self._resume(run)

    def after_step(self, run: Run) -> None:
        if self.every and run.step % self.every == 0:
            self._save(run)

    def after_epoch(self, run: Run) -> None:
        self._save(run)

    def end(self, run: Run) -> None:
        if run.signal and run.step:
            self._save(run)

    def _resume(self, run: Run) -> None:
        contents = states.read(self._path)
        if not isinstance(contents.aux, dict) or "fit" not in contents.aux:
            raise CheckpointError(self._path, ["fit did not write it, and would write over it"])
        run.set_callback_states(contents.aux["fit"])
        if states.has_unbuilt_layers(run.model):
            # Only a step is sure to reach them all, and loading undoes it.
            run.caller.train(next(iter(run.loader)), keeps_output=bool(run.metrics))
        states.restore(run.model, contents, self._path)
        run.set_states(contents.aux["fit"])

    def _save(self, run: Run) -> None:
        # Minus infinity passes, since masks are made of it.
        is_finite = all((t._read() < np.inf).all() for t in states.tensors_of(run.model).values())
        if all(job().meet("a checkpoint", is_finite)):
            _save(run, self._path, {"fit": run.get_states()})
        elif not any(each.replaces_models for each in run.callbacks):
            run.stop(f"its weights are not finite, so {self._path} was left as it was")


class KeepBest(Callback):
    """Keeps the `k` epochs with the best `monitor` in `folder`. `paths` has them, best first."""

    def __init__(
        self, folder: os.PathLike[str] | str, k: int = 1, monitor: str = "val_loss"
    ) -> None:
        self.folder, (self.k,), self.monitor = folder, positive("KeepBest", (k,)), monitor
        self.paths: list[Path] = []

    def begin(self, run: Run) -> None:
        self._folder = own_path(self.folder)
        self._folder.mkdir(exist_ok=True)
        # A run that resumes may not have kept its earlier epochs.
        gone = {n for n in range(1, run.epoch + 1) if not self._path_of(n).exists()}
        self._gone, *_ = job().meet("the search for the best epochs", gone)
        self.paths = self._best(run)

    def after_epoch(self, run: Run) -> None:
        before, self.paths = self.paths, self._best(run)
        if self._path_of(run.epoch) in self.paths:
            _save(run, self._path_of(run.epoch), run.history[-1])
        for path in set(before) - set(self.paths) if job().rank == 0 else ():
            path.unlink(missing_ok=True)

    def _best(self, run: Run) -> list[Path]:
        ranked = sorted((c, n) for n, c in enumerate(run.costs(self.monitor), 1) if c < math.inf)
        return [self._path_of(epoch) for _, epoch in ranked if epoch not in self._gone][: self.k]

    def _path_of(self, epoch: int) -> Path:
        return self._folder / f"epoch-{epoch:04}.safetensors"


def _save(run: Run, path: Path, aux: dict[str, Any]) -> None:
    if data_group().rank == 0:
        run.model.save_states(path, aux)
    barrier()
