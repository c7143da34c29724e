"""Asking for gradients, and the scopes that decide what is recorded."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

from singa_like.device.scope import scoped
from singa_like.tensor import Tensor, zeros_like
from singa_like.tensor.backward import leaf_gradients
from singa_like.tensor.promotion import beside, require_tensor


def no_grad() -> AbstractContextManager[None]:
    """Within this, the calling thread records no history."""
    return scoped(gradients=False)


def enable_grad() -> AbstractContextManager[None]:
    """Within this, history is recorded even in `no_grad` and by a Module in evaluation mode."""
    return scoped(gradients=True)


def backward(
    y: Tensor, dy: Tensor | float | None = None, *, retain_graph: bool = False
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter that `y` depends on, with its gradient. `dy` is ones by default."""
    found = leaf_gradients(y, _seed(y, dy), retain_graph=retain_graph)
    # Each is let go as it is handed over, so that one that has been used need not be stored.
    found.reverse()
    return (pair for pair in (found.pop() for _ in range(len(found))) if pair[0].stores_grad)


def gradients(
    y: Tensor, dy: Tensor | float | None = None, *, retain_graph: bool = False
) -> dict[Tensor, Tensor]:
    return dict(backward(y, dy, retain_graph=retain_graph))


def grad(
    y: Tensor, xs: Sequence[Tensor], dy: Tensor | float | None = None, *, retain_graph: bool = False
) -> list[Tensor]:
    """The gradient for each of `xs`, which must have no history; zeros for those `y` ignores."""
    xs = [xs] if isinstance(xs, Tensor) else list(xs)
    require_tensor(*xs)
    for number, x in enumerate(xs):
        if not x.requires_grad or x.creator is not None:
            raise ValueError(f"grad: xs[{number}] must require a gradient and have no history")
    found = dict(leaf_gradients(y, _seed(y, dy), retain_graph=retain_graph))
    return [found[x] if x in found else zeros_like(x) for x in xs]


def _seed(y: Tensor, dy: Tensor | float | None) -> Tensor | None:
    require_tensor(y)
    if isinstance(dy, int | float):
        return zeros_like(y).set_value(dy)
    return None if dy is None else beside(dy, y)
