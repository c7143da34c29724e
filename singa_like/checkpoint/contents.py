"""What a checkpoint holds, whatever its format."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from singa_like.ir.types import Array


class Contents(NamedTuple):
    weights: Mapping[str, Array]
    """The parameters and running statistics."""
    optimizers: Mapping[str, Any]
    """`get_states()` of each, by its place in the model."""
    random_state: Sequence[int] | None
    aux: Any


MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""What Python raises when it is given data of another form than it expects."""


class CheckpointError(ValueError):
    """A file that is damaged, or does not fit the model."""

    def __init__(self, path: os.PathLike[str] | str, causes: Iterable[str]) -> None:
        self.path, self.causes = path, list(causes)
        super().__init__(path, self.causes)

    def __str__(self) -> str:
        return "\n  - ".join(
            [f"{self.path} was not loaded, and nothing has changed:", *self.causes]
        )
