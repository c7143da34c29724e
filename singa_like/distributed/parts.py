"""How a rank's weight stands to the whole model's, when ranks share a model."""

from typing import NamedTuple

from singa_like.ir.types import Shape
from singa_like.ops.movement import with_extent


class Part(NamedTuple):
    copies: int
    """How many of the model's ranks hold these same elements."""
    axis: int | None = None
    """The one that the whole is cut along, if it is cut."""
    start: int = 0
    stop: int = 0
    extent: int = 0

    @property
    def place(self) -> tuple[slice, ...]:
        """Its index in the whole."""
        if self.axis is None:
            return ()
        return (*[slice(None)] * self.axis, slice(self.start, self.stop))

    def whole_shape(self, shape: Shape) -> Shape:
        return shape if self.axis is None else with_extent(shape, self.axis, self.extent)
