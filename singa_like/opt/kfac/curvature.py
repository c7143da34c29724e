"""Records the work on a block's factors, and shares the inversions out among the ranks."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from singa_like.device.signature import Signature, known, remember
from singa_like.distributed.group import Group
from singa_like.distributed.step import chunks
from singa_like.distributed.transfers import Broadcast, Sum, row_major_orders, start
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT64
from singa_like.ops.elementwise import add, reciprocal
from singa_like.ops.exchange import Transfer
from singa_like.ops.movement import identity
from singa_like.opt.kfac import formulas
from singa_like.opt.kfac.blocks import Runs
from singa_like.opt.kfac.probes import Moments
from singa_like.tensor import Tensor, from_numpy
from singa_like.tensor.base import apply
from singa_like.tensor.promotion import cast, scalar


class Inversion(NamedTuple):
    factor: Tensor
    other: Tensor
    damping: float

    @property
    def cost(self) -> int:
        return self.factor.size() * math.prod(self.factor.shape[2:])

    def record(self) -> Tensor:
        damping = scalar(self.damping, FLOAT64, self.factor)
        factor, (shift,) = (
            self.factor,
            _record(formulas.damping_shift, self.factor, self.other, damping),
        )
        if factor.ndim() == 2:
            return apply(reciprocal, apply(add, factor, cast(shift, factor.dtype)))
        if factor.device.is_host:
            return apply(formulas.shifted_inverse, factor, shift)
        # A GPU's graph cannot call the host, so here the step is cut in two.
        inverse = formulas.shifted_inverse.reference(factor._read(), shift._read())
        return from_numpy(inverse, factor.device)


class Curvature(NamedTuple):
    """Of one block: roughly the Kronecker product of its inputs' and its outputs' factors."""

    inputs: Tensor
    outputs: Tensor
    inputs_inverse: Tensor
    outputs_inverse: Tensor
    batches: Tensor
    """How many have gone into the factors."""

    def with_batch(self, moments: Moments, decay: float) -> Self:
        kept = self.inputs, self.outputs, self.batches
        weight = scalar(decay, self.inputs.dtype, self.inputs)
        inputs, outputs, batches = _record(formulas.averaged, *kept, weight, *moments)
        return self._replace(inputs=inputs, outputs=outputs, batches=batches)

    def inversions(self, damping: float) -> list[Inversion]:
        a, g = self.inputs, self.outputs
        return [Inversion(a, g, damping), Inversion(g, a, damping)]

    def with_inverses(self, inverses: Mapping[Tensor, Tensor]) -> Self:
        """Those of its factors, if they are among `inverses`."""
        return self._replace(
            inputs_inverse=inverses.get(self.inputs, self.inputs_inverse),
            outputs_inverse=inverses.get(self.outputs, self.outputs_inverse),
        )

    def become(self, other: "Curvature") -> None:
        """In place, and only if the step succeeds."""
        for own, new in zip(self, other, strict=True):
            if own is not new:
                own._assign(apply(identity, new)._value)

    def precondition(self, gradients: Sequence[Tensor], runs: Runs) -> list[Tensor]:
        inverses = self.inputs_inverse, self.outputs_inverse
        return _record(formulas.preconditioned, *inverses, *gradients, runs=runs)


def summed(tensors: Sequence[Tensor], ranks: Group) -> list[Tensor]:
    return _exchanged(tensors, Sum(ranks.engine(tensors[0].device)))


def invert(inversions: Sequence[Inversion], ranks: Group | None) -> dict[Tensor, Tensor]:
    """Each factor's inverse. With `ranks`, each makes its share, and sends the others that."""
    if ranks is None:
        return {each.factor: each.record() for each in inversions}
    shares, inverses = _shared_out(inversions, ranks.size), dict[Tensor, Tensor]()
    # Before any exchange, so that the ranks work at the same time.
    own = [each.record() for each in shares[ranks.rank]]
    for owner, share in enumerate(shares):
        if factors := [each.factor for each in share]:
            transfer = Broadcast(ranks.engine(factors[0].device), owner)
            received = _exchanged(own if owner == ranks.rank else factors, transfer)
            inverses.update(zip(factors, received, strict=True))
    return inverses


def _shared_out(inversions: Sequence[Inversion], count: int) -> list[list[Inversion]]:
    """The costliest first, each to the rank that has least to do."""
    shares: list[list[Inversion]] = [[] for _ in range(count)]
    loads = [0] * count
    for inversion in sorted(inversions, key=lambda each: each.cost, reverse=True):
        idlest = loads.index(min(loads))
        shares[idlest].append(inversion)
        loads[idlest] += inversion.cost
    return shares


def _exchanged(tensors: Sequence[Tensor], transfer: Transfer) -> list[Tensor]:
    alike = chunks(tensors, sys.maxsize, sys.maxsize)
    return [x for chunk in alike for x in start(transfer, chunk, row_major_orders(chunk))()]


def _record(
    formula: Callable[..., Sequence[Node]], *operands: Tensor, **attrs: Any
) -> list[Tensor]:
    """As one op, which is traced once."""
    types, first = [x._type for x in operands], operands[0]
    key = (formula, *types, *attrs.items())
    if (signature := known.get(key)) is None:
        inputs = [*map(placeholder, types)]
        graph = Graph(inputs, formula(*inputs, **attrs))
        signature = remember(key, Signature.of_graph(formula.__name__, graph))
    values = first.device.record(signature, [x._value for x in operands])
    return [first._wrap(*pair, first.device) for pair in zip(values, signature.types, strict=True)]
