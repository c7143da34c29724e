"""The update rules of `ai.onnx.preview.training`, each for any number of weights."""

from collections.abc import Callable, Sequence

from singa_like import autograd, tensor
from singa_like.sonnx.registry import operator
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast

_DOMAIN = "ai.onnx.preview.training"


def _for_each_weight(
    rule: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], states: int, decay: float
) -> tuple[Tensor, ...]:
    """Inputs and results are grouped by their role: all the weights come first, and so on."""
    count, results = len(inputs) // (2 + states), []
    for number in range(count):
        x, gradient, *old = inputs[number::count]
        results.append([cast(y, x.dtype) for y in rule(x, gradient + decay * x, *old)])
    return tuple(y for role in zip(*results, strict=True) for y in role)


@operator("Momentum", domain=_DOMAIN)
def momentum(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    def rule(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        velocity = alpha * velocity + autograd.where(beta * gradient, gradient, step > 0)
        direction = gradient + alpha * velocity if mode == "nesterov" else velocity
        return x - rate * direction, velocity

    return _for_each_weight(rule, inputs, 1, norm_coefficient)


@operator("Adagrad", domain=_DOMAIN)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float,
    epsilon: float,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    decayed = rate / (1 + cast(step, rate.dtype) * decay_factor)

    def rule(x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
        squares = squares + gradient * gradient
        return x - decayed * gradient / (tensor.sqrt(squares) + epsilon), squares

    return _for_each_weight(rule, inputs, 1, norm_coefficient)


@operator("Adam", domain=_DOMAIN)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float,
    beta: float,
    epsilon: float,
    norm_coefficient: float,
    norm_coefficient_post: float,
) -> tuple[Tensor, ...]:
    time = cast(step, rate.dtype)
    unbiased = autograd.where(
        rate * tensor.sqrt(1 - beta**time) / (1 - alpha**time), rate, step > 0
    )

    def rule(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> Sequence[Tensor]:
        mean = alpha * mean + (1 - alpha) * gradient
        squares = beta * squares + (1 - beta) * gradient * gradient
        moved = x - unbiased * mean / (tensor.sqrt(squares) + epsilon)
        return (1 - norm_coefficient_post) * moved, mean, squares

    return _for_each_weight(rule, inputs, 2, norm_coefficient)
