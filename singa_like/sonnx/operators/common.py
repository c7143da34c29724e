"""What several families of operators share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from singa_like.ir.graph import Op
from singa_like.ir.types import Shape, as_integers, kind_of
from singa_like.sonnx.registry import operator
from singa_like.sonnx.values import UnsupportedError, as_known, as_tensor, dtype_of
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.indexing import Selection


def register_op(name: str, op: Op) -> None:
    operator(name)(lambda *operands: apply(op, *operands))


def is_float(x: Tensor) -> bool:
    return kind_of(x.dtype) == "f"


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
