"""Callbacks that write a run's numbers to files. A job's first rank does so."""

import csv
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

from singa_like.distributed.job import job
from singa_like.layer.sizes import positive
from singa_like.train.run import Callback, Run, own_path

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CSVLog(Callback):
    """A row for each epoch. The file always has just this run's history, also after resuming."""

    def __init__(self, path: os.PathLike[str] | str) -> None:
        self.path = path

    def begin(self, run: Run) -> None:
        self._path, self._columns = own_path(self.path), list[str]()

    def after_epoch(self, run: Run) -> None:
        if job().rank:
            return
        is_new = not _numbers(run.history[-1]).keys() <= set(self._columns)
        rows = [*map(_numbers, run.history if is_new else run.history[-1:])]
        with self._path.open("w" if is_new else "a", newline="", encoding="utf-8") as file:
            if is_new:
                self._columns = list(dict.fromkeys(name for row in rows for name in row))
                # So that a spreadsheet takes a name for text.
                names = ["'" * name.startswith(_FORMULA_STARTS) + name for name in self._columns]
                csv.writer(file).writerow(names)
            csv.DictWriter(file, self._columns).writerows(rows)


class TensorBoard(Callback):
    """Writes each epoch's numbers, and `step_loss` after `every` so many steps, by step."""

    def __init__(self, folder: os.PathLike[str] | str, every: int = 50) -> None:
        try:
            from tensorboardX import SummaryWriter  # noqa: PLC0415
        except ImportError as error:
            raise ImportError(f'{error}. It needs pip install "singa_like[tensorboard]"') from error
        self.folder, (self.every,) = folder, positive("TensorBoard", (every,))
        self._open = SummaryWriter

    def begin(self, run: Run) -> None:
        # What an interrupted run wrote after its last checkpoint is hidden.
        self._writer = self._open(
            str(own_path(self.folder).resolve()),
            purge_step=run.step + 1,
            write_to_disk=job().rank == 0,
        )
        run.cleanups.callback(self._writer.close)

    def after_step(self, run: Run) -> None:
        if run.step % self.every == 0:
            self._writer.add_scalar("step_loss", run.loss, run.step)

    def after_epoch(self, run: Run) -> None:
        for name, value in _numbers(run.history[-1]).items():
            if name != "step":
                self._writer.add_scalar(name, value, run.step)
        self._writer.flush()


def _numbers(record: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in record.items() if isinstance(value, Real)}
