"""Callbacks that end a run early."""

import math
from typing import Any

from singa_like.layer.sizes import positive
from singa_like.tensor import Tensor
from singa_like.train.run import Callback, Run


class StopOnNonFinite(Callback):
    def after_step(self, run: Run) -> None:
        if not math.isfinite(run.loss):
            run.stop(f"the loss is {run.loss}")


class EarlyStopping(Callback):
    """Stops once `monitor` has gone `patience` epochs without improving by more than `min_delta`.

    With `restore_best`, the run ends with the weights of the last epoch that did improve.
    """

    def __init__(
        self,
        monitor: str = "val_loss",
        patience: int = 3,
        min_delta: float = 0,
        *,
        restore_best: bool = True,
    ) -> None:
        (self.patience,) = positive("EarlyStopping", (patience,))
        self.monitor, self.min_delta, self.restore_best = monitor, min_delta, restore_best
        self._best: dict[str, Tensor] | None = None

    def begin(self, run: Run) -> None:
        self._best = self._best if run.history and self.restore_best else None
        if self._best is not None and _shapes(self._best) != _shapes(run.model.get_states()):
            raise ValueError(
                "EarlyStopping: the best weights were saved with the model shared among other "
                "ranks. Resume on as many for each model, or with restore_best=False"
            )
        self._stop_if_stale(run)

    def after_epoch(self, run: Run) -> None:
        if self.restore_best and self._best_epoch(run) == run.epoch:
            self._best = run.model.get_states()
        self._stop_if_stale(run)

    def end(self, run: Run) -> None:
        if self._best is not None:
            run.model.set_states(self._best)

    def get_states(self) -> Any:
        return self._best

    def set_states(self, states: Any, run: Run) -> None:
        self._best = states

    def _stop_if_stale(self, run: Run) -> None:
        if run.epoch - (best := self._best_epoch(run)) >= self.patience:
            run.stop(f"{self.monitor} has not improved since epoch {best}")

    def _best_epoch(self, run: Run) -> int:
        best, lowest = 0, math.inf
        for epoch, cost in enumerate(run.costs(self.monitor), 1):
            if cost < lowest - self.min_delta:
                best, lowest = epoch, cost
        return best


def _shapes(weights: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: weight.shape for name, weight in weights.items()}
