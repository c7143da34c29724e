"""The update rules. A number that is left out turns its term off."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ops.elementwise import absolute, sqrt, where
from singa_like.opt.hyperparameters import Hyperparameter
from singa_like.opt.optimizer import Optimizer, Settings
from singa_like.opt.schedules import Setting


class SGD(Optimizer):
    """`v = momentum * v + (1 - dampening) * g`, from zero; then `p -= lr * v`."""

    momentum, dampening, nesterov = Hyperparameter(), Hyperparameter(), Hyperparameter()

    def __init__(
        self,
        lr: Setting = 0.1,
        momentum: Setting = 0,
        dampening: Setting = 0,
        weight_decay: Setting = 0,
        nesterov: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(lr, weight_decay, **options)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")
        self.momentum, self.dampening, self.nesterov = momentum, dampening, nesterov

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        lr, momentum, gain = settings["lr"], settings["momentum"], 1 - settings["dampening"]
        if not momentum:
            return {"lr": lr * gain, **_decay_of(settings)}
        lookahead = {"lookahead": momentum} if settings["nesterov"] else {}
        return {"lr": lr, "momentum": momentum, "gain": gain, **lookahead, **_decay_of(settings)}

    def slot_names(self, settings: Settings) -> Sequence[str]:
        return ("velocity",) if settings["momentum"] else ()

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        g = _decayed(g, p, numbers)
        if not slots:
            return [p - numbers["lr"] * g]
        velocity = flushed(numbers["momentum"] * slots[0] + numbers["gain"] * g)
        direction = g + numbers["lookahead"] * velocity if "lookahead" in numbers else velocity
        return [p - numbers["lr"] * direction, velocity]


class AdaGrad(Optimizer):
    """`h += g * g`, from zero; then `p -= lr * g / sqrt(h + epsilon)`."""

    epsilon = Hyperparameter()

    def __init__(
        self, lr: Setting = 0.1, epsilon: Setting = 1e-8, weight_decay: Setting = 0, **options: Any
    ) -> None:
        super().__init__(lr, weight_decay, **options)
        self.epsilon = epsilon

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        return {"lr": settings["lr"], "epsilon": settings["epsilon"], **_decay_of(settings)}

    def slot_names(self, settings: Settings) -> Sequence[str]:
        return ("squares",)

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        g = _decayed(g, p, numbers)
        if "rho" in numbers:
            squares = flushed(numbers["rho"] * slots[0] + numbers["gain"] * (g * g))
        else:
            squares = slots[0] + g * g
        return [p - g / sqrt(squares + numbers["epsilon"]) * numbers["lr"], squares]


class RMSProp(AdaGrad):
    """As AdaGrad, but `h = rho * h + (1 - rho) * g * g`."""

    rho = Hyperparameter(1)

    def __init__(
        self,
        lr: Setting = 0.1,
        rho: Setting = 0.9,
        epsilon: Setting = 1e-8,
        weight_decay: Setting = 0,
        **options: Any,
    ) -> None:
        super().__init__(lr, epsilon, weight_decay, **options)
        self.rho = rho

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        return super().numbers(settings, step) | {
            "rho": settings["rho"],
            "gain": 1 - settings["rho"],
        }


class Adam(Optimizer):
    """With bias correction, and `epsilon` outside the root."""

    beta_1, beta_2, epsilon = Hyperparameter(1), Hyperparameter(1), Hyperparameter()

    def __init__(
        self,
        lr: Setting = 0.001,
        beta_1: Setting = 0.9,
        beta_2: Setting = 0.999,
        epsilon: Setting = 1e-8,
        weight_decay: Setting = 0,
        **options: Any,
    ) -> None:
        super().__init__(lr, weight_decay, **options)
        self.beta_1, self.beta_2, self.epsilon = beta_1, beta_2, epsilon

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        beta_1, beta_2 = settings["beta_1"], settings["beta_2"]
        root_correction = (1 - beta_2**step) ** 0.5
        return {
            "rate": settings["lr"] * root_correction / (1 - beta_1**step),
            "epsilon": settings["epsilon"] * root_correction,
            "beta_1": beta_1,
            "beta_2": beta_2,
            "gain_1": 1 - beta_1,
            "gain_2": 1 - beta_2,
            **_decay_of(settings),
        }

    def slot_names(self, settings: Settings) -> Sequence[str]:
        return ("mean", "mean_square")

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        g = _decayed(g, p, numbers)
        mean = flushed(numbers["beta_1"] * slots[0] + numbers["gain_1"] * g)
        mean_square = flushed(numbers["beta_2"] * slots[1] + numbers["gain_2"] * (g * g))
        change = mean / (sqrt(mean_square) + numbers["epsilon"]) * numbers["rate"]
        change = change + numbers["shrinkage"] * p if "shrinkage" in numbers else change
        return [p - change, mean, mean_square]


class AdamW(Adam):
    """Adam whose weight decay leaves the gradient alone: `p -= lr * weight_decay * p`."""

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        numbers = super().numbers(settings, step)
        if decay := numbers.pop("weight_decay", 0):
            numbers["shrinkage"] = settings["lr"] * decay
        return numbers


def _decay_of(settings: Settings) -> dict[str, float]:
    return {"weight_decay": settings["weight_decay"]} if settings["weight_decay"] else {}


def _decayed(g: Node, p: Node, numbers: Mapping[str, Node]) -> Node:
    return g + numbers["weight_decay"] * p if "weight_decay" in numbers else g


def flushed(average: Node) -> Node:
    """A dead unit's average would decay to a subnormal number, and slow each step from then on."""
    return where(absolute(average) < float(np.finfo(average.dtype).tiny) * 2**20, 0, average)
