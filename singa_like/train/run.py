"""The state of a call of `fit`, and the callbacks that watch it."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from singa_like.data import Batch, Loader
from singa_like.distributed.job import job, model_group, world
from singa_like.module import Module
from singa_like.tensor import Tensor
from singa_like.train.calling import Caller, Loss
from singa_like.train.metrics import Metric
from singa_like.train.tally import Tally


class Callback:
    """Every rank calls each method. What `get_states` gives is kept by `Checkpoint`."""

    replaces_models = False
    """Whether it may give the run another model, and so revive one that has diverged."""

    def begin(self, run: Run) -> None:
        """A run that resumes has its history by now."""

    def after_step(self, run: Run) -> None: ...

    def after_epoch(self, run: Run) -> None:
        """The epoch's record is the last of the history, and may be added to."""

    def end(self, run: Run) -> None:
        """Not after an exception; `run.cleanups` is an ExitStack for that."""

    def get_states(self) -> Any:
        return None

    def set_states(self, states: Any, run: Run) -> None: ...


class Run:
    def __init__(
        self,
        model: Module,
        loader: Loader,
        epochs: int,
        loss: Loss | None,
        metrics: Sequence[Metric],
        callbacks: Sequence[Callback],
    ) -> None:
        self.loader, self.epochs, self.metrics, self.callbacks = loader, epochs, metrics, callbacks
        self.given_loss, self.model = loss, model
        self.history: list[dict[str, Any]] = []
        self.step = 0
        self.stopped: str | None = None
        """Why it has ended early, if it has."""
        self.signal: int | None = None
        """One that has interrupted it, and ends the process."""
        self._caught: int | None = None
        self.cleanups = ExitStack()
        self.tally = Tally(metrics)
        self._loss: Tensor | float = math.nan

    @property
    def model(self) -> Module:
        """A contest that mutates the architecture puts another here."""
        return self._model

    @model.setter
    def model(self, model: Module) -> None:
        self._model, self.caller = model, Caller(model, self.loader.fields, self.given_loss)
        self.caller.require_trainable()

    @property
    def epoch(self) -> int:
        """How many are complete."""
        return len(self.history)

    @property
    def loss(self) -> float:
        """Of the last step, over all the ranks."""
        return float(self._loss)

    def stop(self, reason: str = "a callback stopped it") -> None:
        """Takes effect on all the ranks, once this step's or this epoch's callbacks have run."""
        self.stopped = self.stopped or reason

    def interrupt(self, signal: int) -> None:
        """May be called at any moment. The ranks learn of it together, between steps."""
        self._caught = signal

    def costs(self, name: str) -> list[float]:
        """Each epoch's value of `name`, turned so that lower is better, with NaN the worst."""
        for record in self.history:
            if not isinstance(record.get(name), int | float):
                numbers = [key for key, value in record.items() if isinstance(value, int | float)]
                raise ValueError(f"{name!r} is not among the epoch's numbers: {', '.join(numbers)}")
        higher = [m.name for m in self.metrics if m.higher_is_better]
        is_gain = name in higher or name.removeprefix("val_") in higher
        return [cost(record[name], higher_is_better=is_gain) for record in self.history]

    def take_step(self, batch: Batch) -> Tensor | None:
        """Gives the output, if the model shows it and a metric wants it."""
        output, loss = self.caller.train(batch, keeps_output=bool(self.metrics))
        self.tally.add(batch.weight, loss, output, self.caller.target(batch))
        self.step, self._loss = self.step + 1, loss
        if job().size > 1:
            said = job().meet("the end of a step", (float(loss), batch.weight))
            self._loss = sum(x * n for x, n in said if n) / sum(n for _, n in said)
        return output

    def must_stop(self) -> bool:
        """All the ranks must ask, and get the same answer."""
        said = [(self.stopped, self._caught)]
        if job().size > 1 and self.callbacks:
            said = job().meet("the choice to go on", said[0])
        for reason, signal in said:
            if reason or signal:
                self.stopped = reason or f"it got signal {signal}"
                self.signal = max(each or 0 for _, each in said) or None
                return True
        return False

    def get_states(self) -> dict[str, Any]:
        """All the ranks must ask."""
        own = {"history": self.history, "step": self.step, "tally": self.tally.get_states()}
        callbacks = {name: each.get_states() for name, each in self._named_callbacks().items()}
        # They may hold weights, of which each of a model's ranks has its own part.
        own["callbacks"] = model_group().meet("the callbacks' states", callbacks)
        return {**own, "loader": self.loader.get_states()}

    def set_states(self, states: Mapping[str, Any]) -> None:
        self.loader.set_states(states["loader"])
        self.history, self.step, self.tally = states["history"], states["step"], Tally(self.metrics)
        self.tally.set_states(states["tally"])

    def set_callback_states(self, states: Mapping[str, Any]) -> None:
        saved, group = states["callbacks"], model_group()
        for name, callback in self._named_callbacks().items():
            if (own := saved[group.rank % len(saved)].get(name)) is not None:
                callback.set_states(own, self)

    def _named_callbacks(self) -> dict[str, Callback]:
        """By class, so that a run may resume with more or fewer of them."""
        kinds = [type(callback).__name__ for callback in self.callbacks]
        return {f"{k} {kinds[:n].count(k)}": self.callbacks[n] for n, k in enumerate(kinds)}


def cost(value: float, *, higher_is_better: bool) -> float:
    return math.inf if math.isnan(value) else -value if higher_is_better else value


def own_path(path: os.PathLike[str] | str) -> Path:
    """Each trainer of a population has its number in the name. The folder is made."""
    path = Path(path)
    if job().size < world().size:
        path = path.resolve()
        path = path.with_stem(f"{path.stem}-trainer{world().rank // job().size}")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
