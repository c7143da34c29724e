"""The settings of an optimizer, and their checks."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from singa_like.opt.schedules import DecayScheduler, Setting, value_at

_NO_PARAMETERS = ". An optimizer is given no parameters: optimizer(loss) finds them"


class _Scheduled(float):
    """True even at zero, so that a schedule never turns its term off, or changes the kernel."""

    def __bool__(self) -> bool:
        return True


class Hyperparameter:
    """An attribute that takes a number in `[0, limit)`, or a schedule of such numbers."""

    def __init__(self, limit: float = math.inf, *, is_shared: bool = False) -> None:
        self._limit = limit
        self.is_shared = is_shared
        """Whether it must be the same for all parameters."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: object, owner: type) -> Any:
        return self if optimizer is None else vars(optimizer)[self._name]

    def __set__(self, optimizer: object, setting: Setting) -> None:
        vars(optimizer)[self._name] = self.checked(optimizer, setting)

    def checked(self, optimizer: object, setting: Setting) -> Setting:
        if isinstance(setting, DecayScheduler):
            return setting
        if not isinstance(setting, int | float | np.number | np.bool_):
            is_collection = isinstance(setting, Iterable) and not isinstance(setting, str)
            given = type(setting).__name__ if is_collection else repr(setting)
            hint = _NO_PARAMETERS if is_collection and self._name == "lr" else ""
            raise TypeError(
                f"{type(optimizer).__name__}: {self._name} must be a number or a DecayScheduler, "
                f"not {given}{hint}"
            )
        return self.value(optimizer, float(setting), 0)

    def value(self, optimizer: object, setting: Setting, step: int) -> float:
        value = value_at(setting, step)
        if not 0 <= value < self._limit:
            raise ValueError(
                f"{type(optimizer).__name__}: {self._name} must be in "
                f"[0, {self._limit}), not {value}"
            )
        return _Scheduled() if value == 0 and isinstance(setting, DecayScheduler) else value


class Count(Hyperparameter):
    """One that takes only positive whole numbers."""

    def value(self, optimizer: object, setting: Setting, step: int) -> int:
        value = value_at(setting, step)
        if not (value >= 1 and float(value).is_integer()):
            raise ValueError(
                f"{type(optimizer).__name__}: {self._name} must be a positive integer, not {value}"
            )
        return int(value)
