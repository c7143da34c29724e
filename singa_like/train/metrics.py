"""Measures of a model's outputs against their targets. Class scores lie along the last axis."""

import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from singa_like.ir.types import FLOAT64, Array
from singa_like.layer.sizes import positive


class Metric:
    """A subclass defines `measure`. Its totals and counts are summed over batches and ranks."""

    name: str
    higher_is_better = False

    def measure(self, outputs: Array, targets: Array) -> tuple[Any, float]:
        """A batch's total, which may be an array, and how many things that is the total of."""
        raise NotImplementedError(f"{type(self).__name__} defines no measure")

    def result(self, total: Any, count: float) -> Any:
        return float(total / count) if count else float("nan")


Named: TypeAlias = Metric | str | Callable[[Array, Array], float]


class _Classifying(Metric):
    higher_is_better = True

    def __init__(self, *, threshold: float | None = None, ignore_index: int | None = None) -> None:
        self.threshold, self.ignore_index = threshold, ignore_index

    def _scores_and_classes(self, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """A row of scores, and its true class, for each target that counts."""
        if self.threshold is not None:
            targets = _paired(self.name, outputs, targets).reshape(-1)
            outputs = np.stack([np.full_like(outputs, self.threshold), outputs], -1).reshape(-1, 2)
        elif outputs.ndim < 2 or outputs.shape[-1] < 2:
            raise ValueError(
                f"{self.name}: outputs of shape {outputs.shape} have one score for each sample. "
                f"Give {type(self).__name__} a threshold: 0 for logits, or 0.5 for probabilities"
            )
        elif targets.shape == outputs.shape:
            targets = targets.argmax(-1)
        elif targets.size * outputs.shape[-1] != outputs.size:
            raise ValueError(
                f"{self.name}: targets of shape {targets.shape} do not fit scores {outputs.shape}"
            )
        scores, given = outputs.reshape(-1, outputs.shape[-1]), targets.reshape(-1)
        if self.ignore_index is not None:
            scores, given = scores[given != self.ignore_index], given[given != self.ignore_index]
        is_class = (given >= 0) & (given < scores.shape[1]) & (given % 1 == 0)
        if not is_class.all():
            raise ValueError(
                f"{self.name}: the target {given[~is_class][0]} is not one of "
                f"{scores.shape[1]} classes"
            )
        return scores, given.astype(np.intp)


class TopK(_Classifying):
    """The share of targets among the `k` highest scores. The earlier of equal ones is higher."""

    def __init__(self, k: int = 5, *, ignore_index: int | None = None) -> None:
        super().__init__(ignore_index=ignore_index)
        (self.k,), self.name = positive("TopK", (k,)), f"top{k}"

    def measure(self, outputs: Array, targets: Array) -> tuple[int, int]:
        scores, classes = self._scores_and_classes(outputs, targets)
        own = np.take_along_axis(scores, classes[:, None], 1)
        is_earlier = np.arange(scores.shape[1]) < classes[:, None]
        places = ((scores > own) | ((scores == own) & is_earlier)).sum(1)
        return int(((places < self.k) & ~np.isnan(scores).any(1)).sum()), len(classes)


class Accuracy(_Classifying):
    """With a `threshold`, each output is the score of a yes-or-no question."""

    name = "accuracy"

    def measure(self, outputs: Array, targets: Array) -> tuple[int, int]:
        scores, classes = self._scores_and_classes(outputs, targets)
        chosen, is_answer = _choices(scores)
        return int(((chosen == classes) & is_answer).sum()), len(classes)


class ConfusionMatrix(_Classifying):
    """Counts, with a row for each true class and a column for each predicted one."""

    name = "confusion"

    def measure(self, outputs: Array, targets: Array) -> tuple[Array, int]:
        scores, classes = self._scores_and_classes(outputs, targets)
        (chosen, is_answer), count = _choices(scores), scores.shape[1]
        cells = np.bincount((classes * count + chosen)[is_answer], minlength=count * count)
        return cells.reshape(count, count), len(classes)

    def result(self, total: Any, count: float) -> Any:
        return total


class MAE(Metric):
    """The mean absolute error, over all elements."""

    name = "mae"

    def measure(self, outputs: Array, targets: Array) -> tuple[float, int]:
        errors = outputs.astype(FLOAT64) - _paired(self.name, outputs, targets)
        return float(np.abs(errors).sum()), errors.size


class _Function(Metric):
    def __init__(self, function: Callable[[Array, Array], float]) -> None:
        self._function, self.name = function, getattr(function, "__name__", type(function).__name__)

    def measure(self, outputs: Array, targets: Array) -> tuple[float, int]:
        return float(self._function(outputs, targets)) * len(targets), len(targets)


def as_metrics(given: Named | Iterable[Named]) -> list[Metric]:
    metrics = [
        *map(_as_metric, [given] if isinstance(given, str | Metric) or callable(given) else given)
    ]
    names = ["epoch", "step", "seconds", "loss", *(metric.name for metric in metrics)]
    for name in {name for name in names if names.count(name) > 1}:
        raise ValueError(f"two measures are named {name!r}; set another `name` on one")
    return metrics


def _as_metric(given: Named) -> Metric:
    if isinstance(given, Metric):
        return given
    if callable(given) and not isinstance(given, type):
        return _Function(given)
    kinds: dict[object, type[Metric]] = {m.name: m for m in (Accuracy, MAE, ConfusionMatrix)}
    if given in kinds:
        return kinds[given]()
    if found := re.fullmatch(r"top(\d+)", str(given)):
        return TopK(int(found[1]))
    raise ValueError(
        f"{given!r} is not a metric: give a Metric object, a function of outputs and targets, or "
        "one of 'accuracy', 'top5' with any number, 'mae' and 'confusion'"
    )


def _choices(scores: Array) -> tuple[Array, Array]:
    """Each row's class, and whether it has one: a row with a NaN does not."""
    chosen = scores.argmax(1)
    return chosen, ~np.isnan(scores[np.arange(len(scores)), chosen])


def _paired(name: str, outputs: Array, targets: Array) -> Array:
    """The targets in the outputs' shape, which may differ only in axes of one element."""
    if outputs.squeeze().shape != targets.squeeze().shape:
        raise ValueError(
            f"{name}: targets of shape {targets.shape} do not fit outputs of {outputs.shape}"
        )
    return targets.reshape(outputs.shape)
