"""Asking for gradients, and the scopes that decide what is recorded."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np

from singa_like.device.scope import current, scoped
from singa_like.tensor import Tensor, zeros_like
from singa_like.tensor.backward import find_gradients
from singa_like.tensor.base import is_tracked
from singa_like.tensor.promotion import beside, require_tensor

_HINT = ". In no_grad() or a Module in evaluation mode, compute it within enable_grad()"


def no_grad() -> AbstractContextManager[None]:
    """Within this, the calling thread records no history."""
    return scoped(gradients=False)


def enable_grad() -> AbstractContextManager[None]:
    """Within this, history is recorded even in `no_grad` and by a Module in evaluation mode."""
    return scoped(gradients=True)


def backward(
    y: Tensor,
    dy: Tensor | float | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each parameter that `y` depends on, with its gradient. `dy` is ones by default."""
    found = find_gradients(y, _seed(y, dy), retain_graph=retain_graph, create_graph=create_graph)
    # Each is let go as it is handed over, so that one that has been used need not be stored.
    found.reverse()
    return (pair for pair in (found.pop() for _ in range(len(found))) if pair[0].stores_grad)


def gradients(
    y: Tensor,
    dy: Tensor | float | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[Tensor, Tensor]:
    return dict(backward(y, dy, retain_graph=retain_graph, create_graph=create_graph))


def grad(
    y: Tensor,
    xs: Tensor | Iterable[Tensor],
    dy: Tensor | float | None = None,
    create_graph: bool = False,
    *,
    retain_graph: bool = False,
) -> list[Tensor]:
    """The gradient for each of `xs`; zeros for those that `y` does not depend on.

    With `create_graph`, the gradients have a history, and so can be differentiated in their turn.
    """
    xs = [xs] if isinstance(xs, Tensor) else list(xs)
    require_tensor(*xs)
    for number, x in enumerate(xs):
        if not x.requires_grad:
            raise ValueError(
                f"grad: xs[{number}] must require a gradient; set its requires_grad before "
                f"computing y{_HINT}"
            )
    pairs = find_gradients(
        y, _seed(y, dy), xs, retain_graph=retain_graph, create_graph=create_graph
    )
    found = {id(x.creator or x): gradient for x, gradient in pairs}
    keys = [id(x.creator or x) for x in xs]
    # Zeros would be wrong for what nothing is recorded for. But `y` may be from before `no_grad`.
    if not found.keys() >= set(keys):
        is_earlier = y.requires_grad and current.scope.gradients is False
        for number, x in enumerate(xs):
            if not (keys[number] in found or is_earlier or is_tracked(x)):
                raise RuntimeError(f"grad: no history was recorded for xs[{number}]{_HINT}")
    _check_order(y, xs, create_graph=create_graph)
    results = [
        found[key] if key in found else zeros_like(x) for key, x in zip(keys, xs, strict=True)
    ]
    if len(set(keys)) == len(keys):
        return results
    with enable_grad():  # Each must be the caller's own, also for a Tensor that is listed twice.
        return [gradient.clone() for gradient in results]


def _check_order(y: Tensor, xs: Sequence[Tensor], *, create_graph: bool) -> None:
    """A constant `y` is allowed, but after a gradient without history it is likely a slip."""
    if not y.requires_grad and any(x._gradient_lacks_history for x in xs):
        warnings.warn(
            "grad: y has no history, so its gradients are zeros. If it comes from an earlier "
            "grad, give that call create_graph=True",
            stacklevel=3,
        )
    for x in xs:
        x._gradient_lacks_history = y.requires_grad and not create_graph


def _seed(y: Tensor, dy: Tensor | float | None) -> Tensor | None:
    require_tensor(y)
    if isinstance(dy, int | float | np.number):
        return zeros_like(y).set_value(float(dy))
    return None if dy is None else beside(dy, y)
