"""The kinds of primitive, which differ in how they become kernel IR.

An op of none of these kinds, with no `expand`, runs its NumPy reference as a host call.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from singa_like.ir.graph import Node, Op
from singa_like.ir.index import Index
from singa_like.ir.kernel import Body
from singa_like.ir.types import TensorType

Coordinates: TypeAlias = tuple[Index, ...]
Gradients: TypeAlias = Sequence[Node | None]


class Reader(Protocol):
    """Gives the elements of nodes as steps of the body being built."""

    body: Body

    def read(self, node: Node, at: Coordinates, guard: int | None = None) -> int:
        """The element of `node` at `at`, which must be in range wherever `guard` holds."""

    def read_or(self, node: Node, at: Coordinates, guard: int | None, fill: float) -> int:
        """The element of `node` at `at`, or `fill` if that is out of range."""

    def offset(self, node: Node, high: int) -> Index:
        """The integer scalar `node`, known to lie in `[0, high]`, as an index."""


class Pointwise(Op):
    """Each element of the result is a scalar formula, so it fuses into whatever reads it."""

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        raise NotImplementedError


class View(Pointwise):
    """Each element of the result is an element of the first operand."""

    arithmetic = False
    cost = 0

    def source(self, reader: Reader, node: Node, at: Coordinates) -> Coordinates:
        raise NotImplementedError

    def element(self, reader: Reader, node: Node, at: Coordinates, guard: int | None) -> int:
        return reader.read(node.args[0], self.source(reader, node, at), guard)


class Structured(Op):
    """Needs a kernel of its own, which the compiler or the back end provides.

    If it has an `expand`, that serves only to differentiate it.
    """


class Product(Op):
    """A matrix product or a convolution. In 16 bits it adds up in float32, and rounds once."""

    multiplies = is_product = True


class Composite(Op):
    """Decorates a function of nodes. The op's type rule and gradient follow from that."""

    def __init__(self, expand: Callable[..., Node]) -> None:
        super().__init__(expand.__name__.rstrip("_"))
        self.expand = expand  # type: ignore[method-assign]


class ProductComposite(Composite, Product):
    pass


def require_kind(operand: TensorType, kinds: str) -> None:
    if operand.kind not in kinds:
        names = {"f": "floating-point", "i": "integer", "b": "bool"}
        wanted = " or ".join(name for kind, name in names.items() if kind in kinds)
        raise TypeError(f"needs {wanted} operands, not {operand.dtype}")


def require_same_dtype(*operands: TensorType) -> None:
    if len({operand.dtype for operand in operands}) > 1:
        raise TypeError("the operands must have the same dtype")


def require_shape(role: str, operand: TensorType | Node, shape: Sequence[Any]) -> None:
    if operand.shape != tuple(shape):
        raise ValueError(f"{role} must have shape {tuple(shape)}, not {operand.shape}")
