"""The update rules. A number that is left out turns its term off."""

from collections.abc import Mapping, Sequence

import numpy as np

from singa_like.ir.graph import Node
from singa_like.ops.elementwise import absolute, sqrt, where
from singa_like.opt.optimizer import Hyperparameter, Optimizer


class SGD(Optimizer):
    """`v = momentum * v + (1 - dampening) * g`, from zero; then `p -= lr * v`."""

    momentum, dampening, weight_decay = Hyperparameter(), Hyperparameter(), Hyperparameter()

    def __init__(
        self,
        lr: float = 0.1,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(lr)
        if nesterov and (not momentum or dampening):
            raise ValueError("SGD: nesterov needs a momentum and no dampening")
        self.momentum, self.dampening = momentum, dampening
        self.weight_decay, self.nesterov = weight_decay, nesterov

    def numbers(self, step: int) -> dict[str, float]:
        numbers = {"lr": self.lr, **_decay_of(self.weight_decay)}
        if not self.momentum:
            return numbers | {"lr": self.lr * (1 - self.dampening)}
        numbers |= {"momentum": self.momentum, "gain": 1 - self.dampening}
        if self.nesterov:
            numbers["lookahead"] = self.momentum
        return numbers

    def slot_names(self) -> Sequence[str]:
        return ("velocity",) if self.momentum else ()

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        g = _decayed(g, p, numbers)
        if not slots:
            return [p - numbers["lr"] * g]
        velocity = _flushed(numbers["momentum"] * slots[0] + numbers["gain"] * g)
        direction = g + numbers["lookahead"] * velocity if "lookahead" in numbers else velocity
        return [p - numbers["lr"] * direction, velocity]


class Adam(Optimizer):
    """With bias correction, and `epsilon` outside the root."""

    beta_1, beta_2 = Hyperparameter(1), Hyperparameter(1)
    epsilon, weight_decay = Hyperparameter(), Hyperparameter()

    def __init__(
        self,
        lr: float = 0.001,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr)
        self.beta_1, self.beta_2 = beta_1, beta_2
        self.epsilon, self.weight_decay = epsilon, weight_decay

    def numbers(self, step: int) -> dict[str, float]:
        root_correction = (1 - self.beta_2**step) ** 0.5
        return {
            "rate": self.lr * root_correction / (1 - self.beta_1**step),
            "epsilon": self.epsilon * root_correction,
            "beta_1": self.beta_1,
            "beta_2": self.beta_2,
            "gain_1": 1 - self.beta_1,
            "gain_2": 1 - self.beta_2,
            **_decay_of(self.weight_decay),
        }

    def slot_names(self) -> Sequence[str]:
        return ("mean", "mean_square")

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        g = _decayed(g, p, numbers)
        mean = _flushed(numbers["beta_1"] * slots[0] + numbers["gain_1"] * g)
        mean_square = _flushed(numbers["beta_2"] * slots[1] + numbers["gain_2"] * (g * g))
        change = mean / (sqrt(mean_square) + numbers["epsilon"]) * numbers["rate"]
        return [p - change, mean, mean_square]


def _decay_of(weight_decay: float) -> dict[str, float]:
    return {"weight_decay": weight_decay} if weight_decay else {}


def _decayed(g: Node, p: Node, numbers: Mapping[str, Node]) -> Node:
    return g + numbers["weight_decay"] * p if "weight_decay" in numbers else g


def _flushed(average: Node) -> Node:
    """A dead unit's average would decay to a subnormal number, and slow each step from then on."""
    return where(absolute(average) < float(np.finfo(average.dtype).tiny) * 2**20, 0, average)
