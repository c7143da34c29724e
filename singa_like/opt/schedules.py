"""Hyperparameters that change with the number of steps taken so far."""

import dataclasses
import math
from typing import Any, TypeAlias


class DecayScheduler:
    """Subclasses define `call`."""

    def __init__(self, init_value: float = 0) -> None:
        self.init_value = init_value

    def call(self, step: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} defines no call")

    def __call__(self, step: int) -> float:
        return float(self.call(step))


Setting: TypeAlias = float | DecayScheduler


def value_at(setting: Setting, step: int) -> float:
    return setting(step) if isinstance(setting, DecayScheduler) else setting


@dataclasses.dataclass
class Constant(DecayScheduler):
    init_value: float

    def call(self, step: int) -> float:
        return self.init_value


@dataclasses.dataclass
class _Decay(DecayScheduler):
    init_value: float
    decay_steps: int

    def __post_init__(self) -> None:
        if not self.decay_steps > 0:
            raise ValueError(
                f"{type(self).__name__}: decay_steps must be positive, not {self.decay_steps}"
            )


@dataclasses.dataclass
class ExponentialDecay(_Decay):
    """Times `decay_rate` every `decay_steps`: smoothly or, with `staircase`, at once."""

    decay_rate: float
    staircase: bool = False

    def call(self, step: int) -> float:
        periods = step // self.decay_steps if self.staircase else step / self.decay_steps
        return self.init_value * math.pow(self.decay_rate, periods)


@dataclasses.dataclass
class CosineDecay(_Decay):
    """Down half a cosine to `final_value` at `decay_steps`, where it stays."""

    final_value: float = 0

    def call(self, step: int) -> float:
        share = (1 + math.cos(math.pi * min(step / self.decay_steps, 1))) / 2
        return self.final_value + (self.init_value - self.final_value) * share


@dataclasses.dataclass
class StepDecay(DecayScheduler):
    """Times `decay_rate` from each of the steps `boundaries` on."""

    init_value: float
    boundaries: list[int]
    decay_rate: float = 0.1

    def __post_init__(self) -> None:
        self.boundaries = list(self.boundaries)

    def call(self, step: int) -> float:
        return self.init_value * self.decay_rate ** sum(step >= edge for edge in self.boundaries)


@dataclasses.dataclass
class WarmUp(DecayScheduler):
    """Rises evenly to `after` in `warmup_steps`, and then follows that from its start."""

    after: Setting
    warmup_steps: int

    def call(self, step: int) -> float:
        if step < self.warmup_steps:
            return value_at(self.after, 0) * (step + 1) / self.warmup_steps
        return value_at(self.after, step - self.warmup_steps)


_BUILT_IN = {
    kind.__name__: kind for kind in (Constant, ExponentialDecay, CosineDecay, StepDecay, WarmUp)
}


def described(setting: Any) -> Any:
    """As plain data. Of a schedule that the user has written, that is only the name."""
    if not isinstance(setting, DecayScheduler):
        return setting
    if type(setting) not in _BUILT_IN.values():
        return {"own schedule": type(setting).__name__}
    names = [field.name for field in dataclasses.fields(setting)]  # type: ignore[arg-type]
    fields = {name: described(getattr(setting, name)) for name in names}
    return {"schedule": type(setting).__name__, **fields}


def rebuilt(description: Any, present: Any) -> Any:
    """The inverse of `described`. The user's own schedule must be in its place in `present`."""
    if not isinstance(description, dict):
        return description
    if "own schedule" in description:
        if described(present) != description:
            raise ValueError(f"it followed a {description['own schedule']}, but is now {present!r}")
        return present
    fields = {k: rebuilt(v, getattr(present, k, None)) for k, v in description.items()}
    return _BUILT_IN[fields.pop("schedule")](**fields)
