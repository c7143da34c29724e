"""Shows a run on standard error: a line for each epoch and, in a terminal or notebook, a bar."""

import sys
import time

from singa_like.train.run import Callback, Run

_SECONDS_BETWEEN_DRAWINGS = 0.25


class Progress(Callback):
    def begin(self, run: Run) -> None:
        from rich import console, progress  # noqa: PLC0415

        self._console = console.Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = (
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
        )
        self._bar = progress.Progress(
            "{task.description}",
            *columns,
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        )
        self._task = self._bar.add_task("", total=run.epochs * len(run.loader), completed=run.step)
        self._due = float("inf")
        if self._console.is_interactive or self._console.is_jupyter:
            run.cleanups.enter_context(self._bar)
            self._due = 0

    def after_step(self, run: Run) -> None:
        if (now := time.monotonic()) > self._due:
            self._due = now + _SECONDS_BETWEEN_DRAWINGS
            description = f"epoch {run.epoch + 1}, loss {run.loss:.4f}"
            self._bar.update(self._task, description=description, completed=run.step, refresh=True)

    def after_epoch(self, run: Run) -> None:
        record = dict(run.history[-1])
        seconds = record.pop("seconds")
        shown = [f"{name} {x:.4g}" for name, x in record.items() if isinstance(x, float)]
        line = f"epoch {run.epoch}/{run.epochs}: {', '.join(shown)} ({seconds:.1f} s)"
        self._console.print(line, soft_wrap=True)

    def end(self, run: Run) -> None:
        if run.stopped:
            self._console.print(f"stopped after step {run.step}: {run.stopped}", soft_wrap=True)
