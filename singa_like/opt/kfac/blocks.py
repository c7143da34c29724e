"""Finds, on the tape, the weights whose curvature is a Kronecker product."""

import math
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from singa_like.distributed.job import data_group
from singa_like.distributed.replicas import replicas
from singa_like.ir.types import Shape
from singa_like.ops.recurrent import CELLS
from singa_like.tensor import Tensor
from singa_like.tensor.base import Creator, Custom
from singa_like.tensor.history import entries_behind

P = TypeVar("P", bound=Hashable)

Runs: TypeAlias = tuple[tuple[int, int], ...]
"""The start and length of each."""

# The numbers of each op's weights among its operands. Any bias follows the last.
_WEIGHTS = {
    "linear": (1,),
    "matmul": (1,),
    "conv": (1,),
    "conv_with_bias": (1,),
    "recurrent": (1, 2),
}


class Block(NamedTuple, Generic[P]):
    """A weight as one (inputs, outputs) matrix for each group, with any bias as a further row."""

    weight: P
    groups: int
    bias: P | None = None
    runs: Runs = ()
    """The parts of the bias that make up that row."""

    def parameters(self) -> list[P]:
        return [self.weight] if self.bias is None else [self.weight, self.bias]


class Use(NamedTuple):
    """One op's use of a weight."""

    entry: Creator
    position: int
    """Of the weight among the entry's parents."""
    block: Block[Tensor]


def find_uses(loss: Tensor, wanted: Container[int] | None) -> list[Use]:
    """`wanted` has the ids of the parameters to train, if not of all."""
    entries = entries_behind(loss.creator) if loss.creator else []
    return [use for entry in entries if entry.name in _WEIGHTS for use in _uses(entry, wanted)]


def merged(blocks: Iterable[Block[P]]) -> list[Block[P]]:
    """One for each weight. It keeps a bias only if all the weight's uses have that one."""
    by_weight: dict[P, list[Block[P]]] = {}
    for block in blocks:
        by_weight.setdefault(block.weight, []).append(block)
    return [
        first
        if all(_joins_bias_alike(first, other) for other in others)
        else Block(weight, first.groups)
        for weight, (first, *others) in by_weight.items()
        if all(other.groups == first.groups for other in others)
    ]


def of_all_ranks(blocks: Iterable[Block[Tensor]]) -> list[Block[Tensor]]:
    """In the same order on each, and with those that only others have used. This is a meeting."""
    own = [
        Block(weight._replica.number, groups, None if bias is None else bias._replica.number, runs)
        for weight, groups, bias, runs in blocks
    ]
    said = data_group().meet("K-FAC's choice of layers", own)

    def known_by(number: int) -> Tensor:
        return replicas().chosen(1 << number)[0]

    return [
        Block(known_by(weight), groups, None if bias is None else known_by(bias), runs)
        for weight, groups, bias, runs in merged(block for each in said for block in each)
    ]


def factor_shapes(block: Block[Tensor], max_width: float) -> tuple[Shape, Shape]:
    """For the inputs and for the outputs. A factor that would be too wide is only its diagonal."""
    inputs, outputs = block.weight.shape[:2]
    if block.weight.ndim() > 2:
        inputs, outputs = math.prod(block.weight.shape[1:]), inputs // block.groups

    def shape(width: int) -> Shape:
        return (block.groups, width, width) if width <= max_width else (block.groups, width)

    return shape(inputs + bool(block.runs)), shape(outputs)


def _joins_bias_alike(a: Block[P], b: Block[P]) -> bool:
    # In a set, since == on Tensors compares their elements.
    return a.runs == b.runs and len({a.bias, b.bias}) == 1


def _uses(entry: Creator, wanted: Container[int] | None) -> Iterator[Use]:
    trained = {
        position: parent
        for position, parent in enumerate(entry.parents)
        if isinstance(parent, Tensor)
        and parent.stores_grad
        and (wanted is None or id(parent) in wanted)
    }
    if not trained:
        return
    if isinstance(entry, Custom):
        raise RuntimeError(
            f"KFAC: a {entry.name} with a weight to train ran within autograd.checkpoint, which "
            "does not keep the inputs that the curvature is made from"
        )
    targets, attrs = entry.pullback.targets, entry.pullback.origin.attrs
    operands = {targets[position]: parent for position, parent in trained.items()}
    numbers = _WEIGHTS[entry.name]
    bias = operands.get(numbers[-1] + 1)
    for number in numbers:
        weight = operands.get(number)
        if weight is not None and weight.size() and (weight.ndim() == 2 or "groups" in attrs):
            runs = () if bias is None else _runs_of_bias(bias.size(), number, attrs)
            block = Block(weight, attrs.get("groups", 1), bias, runs)
            yield Use(entry, targets.index(number), block)


def _runs_of_bias(size: int, operand: int, attrs: Mapping[str, str]) -> Runs:
    """A GRU's candidate has one bias for its product with `Wx`, and another for that with `Wh`."""
    cell = CELLS.get(attrs.get("kind", ""))
    if cell is None or not cell.splits_last_gate:
        return ((0, size),)
    width = size // cell.arguments
    shared = size - 2 * width
    return (0, shared), (shared + (operand - 1) * width, width)
