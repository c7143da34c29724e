"""Adds up the loss and the metrics of an epoch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from singa_like.distributed.job import data_group
from singa_like.tensor import Tensor
from singa_like.train.metrics import Metric

# Batches are read and measured in runs. That spares a GPU its waits, and small batches their calls.
_MOST_BATCHES, _MOST_BYTES = 64, 1 << 20


class Tally:
    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._metrics = metrics
        self._sums: dict[str, tuple[Any, float]] = {}
        self._losses: list[tuple[Tensor, int]] = []
        self._pairs: list[tuple[Tensor, Tensor]] = []
        self._bytes = 0

    def add(self, samples: int, loss: Tensor | None, output: Tensor | None, target: Tensor) -> None:
        if not samples:
            return
        # Detached, or any that has had no backward pass would hold all its step's activations.
        if loss is not None:
            self._losses.append((loss.detach(), samples))
        if output is not None and self._metrics:
            self._pairs.append((output.detach(), target))
            self._bytes += output.memsize() + target.memsize()
        if len(self._losses) + len(self._pairs) > _MOST_BATCHES or self._bytes > _MOST_BYTES:
            self._measure()

    def results(self) -> dict[str, Any]:
        """Over all the ranks, which must all ask."""
        results = {metric.name: metric.result for metric in self._metrics}
        return {
            name: results.get(name, Metric().result)(total, count)
            for name, (total, count) in self.get_states().items()
        }

    def get_states(self) -> dict[str, tuple[Any, float]]:
        self._measure()
        whole = Tally(self._metrics)
        for sums in data_group().meet("the sums of metrics", self._sums):
            for name, (total, count) in sums.items():
                whole._add(name, total, count)
        return whole._sums

    def set_states(self, sums: Mapping[str, tuple[Any, float]]) -> None:
        self._sums = {} if data_group().rank else dict(sums)

    def _measure(self) -> None:
        for loss, samples in self._losses:
            self._add("loss", float(loss) * samples, samples)
        pairs = [(output.numpy(), target.numpy()) for output, target in self._pairs]
        for outputs, targets in _joined(pairs):
            for metric in self._metrics:
                self._add(metric.name, *metric.measure(outputs, targets))
        self._losses, self._pairs, self._bytes = [], [], 0

    def _add(self, name: str, total: Any, count: float) -> None:
        before = self._sums.get(name, (0, 0))
        self._sums[name] = before[0] + total, before[1] + count


def _joined(pairs: Sequence[tuple[Any, Any]]) -> Sequence[tuple[Any, Any]]:
    shapes = {(outputs.shape, targets.shape) for outputs, targets in pairs}
    if len(pairs) < 2 or len(shapes) > 1 or not all(shapes.pop()):
        return pairs
    outputs, targets = map(np.concatenate, zip(*pairs, strict=True))
    return [(outputs, targets)]
