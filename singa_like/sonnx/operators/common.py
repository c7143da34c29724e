"""What several families of operators share."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.device.scope import scoped
from singa_like.ir.types import Shape, as_integers
from singa_like.sonnx.values import UnsupportedError, as_known, as_tensor, dtype_of, is_known
from singa_like.tensor import Tensor
from singa_like.tensor.indexing import Selection

F = TypeVar("F", bound=Callable[..., Any])


def keeps_known(*positions: int) -> Callable[[F], F]:
    """Makes a "raw" translator like a "pure" one, but known inputs at `positions` stay arrays."""

    def decorate(function: F) -> Any:
        @functools.wraps(function)
        def translator(*inputs: Any, **attributes: Any) -> Any:
            device = _device_of(inputs)
            arguments = [
                x if number in positions and is_known(x) else as_tensor(x, device)
                for number, x in enumerate(inputs)
            ]
            if not all(map(is_known, inputs)):
                return function(*arguments, **attributes)
            with scoped(buffering=False, precision=None):
                return as_known(function(*arguments, **attributes))

        return translator

    return decorate


def _device_of(values: Iterable[Any]) -> Device:
    """A random operator without inputs leaves its result on the CPU, so any other comes first."""
    return next((x.device for x in values if isinstance(x, Tensor) and x.device is not cpu), cpu)


def refuses_type(attribute: str) -> Callable[..., str | None]:
    """The `refusal` of an operator whose `attribute` names an element type."""

    def refusal(**attributes: Any) -> str | None:
        try:
            if attribute in attributes:
                dtype_of(attributes[attribute])
        except UnsupportedError as error:
            return str(error)
        return None

    return refusal


def integers(given: Any) -> Shape:
    """From an attribute or an input of any rank; none if it is left out."""
    return () if given is None else as_integers(np.ravel(as_known(given)).tolist())


def along(x: Tensor, axis: int, key: int | slice) -> Tensor:
    """`x`, indexed along the non-negative `axis`."""
    return Selection(x, (*[slice(None)] * axis, key)).get()


def flipped(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, slice(None, None, -1))


def positions_along(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2 and so on along the non-negative `axis`, to broadcast against `x`."""
    shape = (x.shape[axis], *[1] * (x.ndim() - axis - 1))
    return as_tensor(np.arange(shape[0], dtype=np.int64).reshape(shape), x.device)  # type: ignore[no-any-return]
