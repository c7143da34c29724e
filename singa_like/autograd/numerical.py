"""Compares gradients with finite differences."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from singa_like.autograd.engine import enable_grad, grad
from singa_like.ir.types import FLOAT64, Array
from singa_like.tensor import Tensor

_MOST_ELEMENTS = 64


def gradcheck(
    function: Callable[..., Any],
    inputs: Any,
    *,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-4,
    atol: float = 1e-6,
) -> bool:
    """True if the derivatives of `function(*inputs)` are right, up to `order`; if not, raises.

    The floating-point Tensors among `inputs` are checked, in float64: along a random direction, and
    at up to 64 single elements of each. Every call draws the same random numbers.
    """
    args = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    checked = [n for n, x in enumerate(args) if isinstance(x, Tensor) and x._type.kind == "f"]
    if not checked or order < 1:
        raise ValueError("gradcheck: needs a floating-point Tensor and an order of at least 1")
    device = args[checked[0]].device
    start, random_state = [np.asarray(args[n], FLOAT64) for n in checked], device._random_state

    def derivative(level: int, point: Sequence[Array]) -> tuple[Tensor, list[Tensor]]:
        """One number that depends on all the derivatives of that level, and the inputs."""
        device._random_state = random_state
        xs = [Tensor(device=device, dtype=FLOAT64, data=x, requires_grad=True) for x in point]
        given = dict(zip(checked, xs, strict=True))
        total = _blend(function(*(given.get(n, arg) for n, arg in enumerate(args))))
        for _ in range(level):
            total = _blend(grad(total, xs, create_graph=True))
        return total, xs

    def slope(level: int, which: int, direction: Array) -> float:
        ahead, behind = (
            derivative(
                level, [x + step * direction if n == which else x for n, x in enumerate(start)]
            )
            for step in (eps, -eps)
        )
        return (float(ahead[0]) - float(behind[0])) / (2 * eps)

    with enable_grad():
        for level in range(order):
            for which, gradient in enumerate(grad(*derivative(level, start))):
                for place, direction in _directions(start[which]):
                    found = float((gradient.numpy() * direction).sum())
                    expected = slope(level, which, direction)
                    if not abs(found - expected) <= atol + rtol * abs(expected):
                        raise AssertionError(
                            f"gradcheck: for input {checked[which]}, {place}, the derivative of "
                            f"order {level + 1} is {found:.8g}; "
                            f"finite differences give {expected:.8g}"
                        )
    return True


def _blend(results: Any) -> Tensor:
    """A sum of all the elements, with weights that are random but the same each time."""
    random = np.random.default_rng(0)
    listed = results if isinstance(results, tuple | list) else [results]
    floats = [y for y in listed if isinstance(y, Tensor) and y._type.kind == "f"]
    if not floats:
        raise ValueError("gradcheck: the function must return a floating-point Tensor")
    parts = [(y.as_type(FLOAT64) * random.uniform(0.5, 1.5, y.shape)).sum() for y in floats]
    return sum(parts[1:], parts[0])  # type: ignore[no-any-return]


def _directions(x: Array) -> Iterator[tuple[str, Array]]:
    random = np.random.default_rng(1)
    for position in sorted(random.permutation(x.size)[:_MOST_ELEMENTS]):
        index = tuple(map(int, np.unravel_index(position, x.shape)))
        direction = np.zeros_like(x)
        direction[index] = 1
        yield f"at {index}", direction
    yield "along a random direction", np.asarray(random.standard_normal(x.shape))
