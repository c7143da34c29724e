"""Applies transforms in turn, with those that can share one resampling joined."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from singa_like.data.dataset import Fields, call_on
from singa_like.data.geometry import Geometric, Warp
from singa_like.data.transforms import Transform

Step: TypeAlias = Transform | Callable[[Fields, Any], Mapping[str, Any]]
"""A function is given the batch, as a dict of arrays, and a NumPy Generator."""


class Pipeline:
    def __init__(self, steps: Step | Sequence[Step] | None) -> None:
        self._steps: list[Step] = []
        for step in steps if isinstance(steps, Sequence) else [] if steps is None else [steps]:
            if not callable(step):
                raise TypeError(f"a transform must be callable, and {step!r} is not")
            last = self._steps[-1] if self._steps else None
            if isinstance(last, Warp) and last.can_absorb(step):
                last.steps.append(step)
            elif isinstance(step, Geometric) and step.interpolates:
                self._steps.append(Warp(step))
            else:
                self._steps.append(step)
        self.is_random = any(not isinstance(s, Transform) or s.is_random for s in self._steps)

    def __call__(self, batch: Fields, random: Any) -> Fields:
        for step in self._steps:
            if isinstance(step, Transform):
                name = step.field_in(batch)
                batch[name] = step(batch[name], random)
            else:
                batch = call_on(step, batch, random)
        return batch
