"""Sub-graph parallelism: each branch of a model is on ranks of its own."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from singa_like import autograd
from singa_like.device import get_default_device
from singa_like.device.scope import current
from singa_like.distributed import Group, RankError, model_group
from singa_like.distributed.collectives import route, tracked
from singa_like.distributed.group import even_bounds
from singa_like.distributed.job import sharing_among
from singa_like.distributed.parts import Part
from singa_like.ir.types import Shape
from singa_like.layer import Layer
from singa_like.ops.collective import Moves, Piece, Side
from singa_like.ops.movement import with_extent
from singa_like.parallel.randomness import own_draws, require_same_draws
from singa_like.parallel.sources import id_in_history, sources_of
from singa_like.tensor import Tensor
from singa_like.tensor.axes import checked_axis
from singa_like.tensor.base import Creator, is_tracked


class Branches(Layer):
    """Gives its replicated inputs to each layer, and joins their results by "sum" or "concat".

    Ranks take even runs of the branches. If there are more ranks, each branch gets a team, whose
    sizes `ranks` may give; the shared layers within it divide its work among them.
    """

    def __init__(
        self, *branches: Layer, join: str = "sum", axis: int = 1, ranks: Sequence[int] | None = None
    ) -> None:
        if join not in ("sum", "concat"):
            raise ValueError(f"Branches: join must be sum or concat, not {join!r}")
        if not branches or not all(isinstance(branch, Layer) for branch in branches):
            raise TypeError(
                "Branches: needs one or more layers; Sequential makes one of a function"
            )
        self.join, self.axis = join, axis
        self.branches: list[Layer | None] = list(branches)
        self._ranks = ranks
        self._extents: dict[object, tuple[Shape, list[int]]] = {}

    def initialize(self, *inputs: Any) -> None:
        group, count = model_group(), len(self.branches)
        require_same_draws(group, get_default_device())
        self._teams = _team_bounds(group.size, count, self._ranks)
        team = sum(start <= group.rank for start in self._teams) - 1
        own = range(*even_bounds(count, len(self._teams) - 1)[team : team + 2])
        if group.size > 1:
            self._require_separate_weights()
        self.branches = [each if n in own else None for n, each in enumerate(self.branches)]
        self._elsewhere = [f"branches.{n}." for n in range(count) if n not in own]
        self._parameters_marked = -1

    def forward(self, *inputs: Tensor | None) -> Tensor:
        if others := {type(x).__name__ for x in inputs if not isinstance(x, Tensor | None)}:
            raise TypeError(f"Branches: each input must be a Tensor or None, not a {min(others)}")
        group, device = model_group(), get_default_device()
        team, results = _team(group, tuple(self._teams)), []
        leaders = self._teams[:-1]
        shared = [_fanned_out(x, group, leaders) if isinstance(x, Tensor) else x for x in inputs]
        device = next((x.device for x in inputs if isinstance(x, Tensor)), device)
        for number, branch in enumerate(self.branches):
            with sharing_among(team), own_draws(device, number):
                if branch is not None:
                    # Or what one changed in place, only its own ranks would see.
                    results.append(branch(*(None if x is None else x.clone() for x in shared)))
        axis = checked_axis("Branches", results[0], self.axis) if self.join == "concat" else None
        if axis is None and len({result.shape for result in results}) > 1:
            raise ValueError(f"Branches: cannot add {[result.shape for result in results]}")
        own = (
            functools.reduce(operator.add, results) if axis is None else autograd.cat(results, axis)
        )
        own = self._tied(own, [x for x in shared if x is not None and is_tracked(x)], group)
        if group.size == 1:
            return own
        self._mark_weights(team)
        extents = self._agreed_extents(group, inputs, own, axis)
        flat = own.reshape(own.size()) if axis is None else own
        flat = flat if _are_weights_constant() else tracked(flat)
        there, back = _joining(group, self._teams, flat.shape, axis, extents)
        joined = route(flat, group, there, back)
        return joined.reshape(own.shape) if axis is None else joined

    def _tied(self, own: Tensor, inputs: Sequence[Tensor], group: Group) -> Tensor:
        """Backward must reach all the inputs on every rank, as the ranks add their gradients up."""
        if own._type.kind != "f" or not (inputs or (group.size > 1 and is_tracked(own))):
            return own
        sources = sources_of(own, inputs)
        for x in [x for x in inputs if id_in_history(x) not in sources]:
            own = own + x.reshape(x.size())[:0].sum().as_type(own.dtype)
        if group.size > 1:
            known = {*map(id_in_history, inputs), *(id(weight) for _, weight in self._tensors())}
            others = [sources[key] for key in sources.keys() - known]
            if any(isinstance(each, Creator) or each.stores_grad for each in others):
                raise ValueError(
                    "Branches: a branch uses a weight that it does not hold, or a value with a "
                    "history, which other ranks would get no gradient for. Pass it as an input"
                )
        return own

    def _agreed_extents(
        self, group: Group, inputs: Sequence[Any], own: Tensor, axis: int | None
    ) -> list[int]:
        """Each team's, along the axis of the join. The ranks meet once for each type of input."""
        key = (self.training, *(None if x is None else str(x._type) for x in inputs))
        if key not in self._extents:
            rest = own.shape if axis is None else with_extent(own.shape, axis, 0)
            said = group.meet("a join of branches", (own.shape, (rest, own.dtype.name)))
            if len({others for _, others in said}) > 1:
                results = ", ".join(f"{dtype}{list(shape)}" for shape, (_, dtype) in said)
                raise RankError(f"Branches: cannot {self.join} the ranks' results, {results}")
            leaders = self._teams[:-1]
            extents = [own.size() if axis is None else said[n][0][axis] for n in leaders]
            self._extents[key] = own.shape, extents
        shape, extents = self._extents[key]
        if shape != own.shape:
            raise ValueError(
                f"Branches: a result has shape {own.shape}, but had {shape} for inputs of the same "
                "shapes. The other ranks rely on its depending only on those"
            )
        return extents

    def _mark_weights(self, team: Group) -> None:
        if self._parameters_marked != Tensor._parameters_made:
            self._parameters_marked = Tensor._parameters_made
            for _, weight in self._tensors():
                weight._part = weight._part or Part(team.size)

    def _require_separate_weights(self) -> None:
        branches, self.branches = self.branches, []
        outside = {id(p): name for caller in current.scope.layers for name, p in caller._parts()}
        self.branches, owners = branches, dict[int, int]()
        for number, branch in enumerate(branches):
            parts = [branch, *(part for _, part in branch._parts())] if branch else []
            for part in filter(_is_or_makes_weights, parts):
                if id(part) in outside:
                    raise ValueError(
                        f"Branches: branch {number} is on only some ranks, so the model cannot "
                        f"also hold its weights as {outside[id(part)]}"
                    )
                if owners.setdefault(id(part), number) != number:
                    raise ValueError(
                        f"Branches: branches {owners[id(part)]} and {number} have weights in "
                        "common, which different ranks could not train together"
                    )


def _are_weights_constant() -> bool:
    """While a Module is evaluated they are, on the other ranks too."""
    return isinstance(current.scope.constants, set) and not current.scope.gradients


def _is_or_makes_weights(part: Tensor | Layer) -> bool:
    if isinstance(part, Tensor) or part.weight_names:
        return True
    return type(part).initialize is not Layer.initialize


def _team_bounds(ranks: int, branches: int, sizes: Sequence[int] | None) -> list[int]:
    if sizes is None or ranks == 1:
        return even_bounds(ranks, min(ranks, branches))
    if len(sizes) != branches or min(sizes) < 1 or sum(sizes) != ranks:
        raise ValueError(f"Branches: ranks={sizes} must share {ranks} among {branches} branches")
    return [0, *itertools.accumulate(sizes)]


@functools.cache
def _team(group: Group, bounds: tuple[int, ...]) -> Group:
    return group.split(sum(start <= group.rank for start in bounds))


def _fanned_out(x: Tensor, group: Group, leaders: Sequence[int]) -> Tensor:
    """Its gradient is the sum of the teams'. Each rank of a team has the team's whole."""
    if group.size == 1 or not is_tracked(x):
        return x
    size = x.size()
    kept = Side((size,), 0, (Piece(group.rank, 0, size),))
    back = _from_leaders(group, leaders, kept, (size,), [Piece(n, 0, size) for n in leaders])
    return route(x.reshape(size), group, Moves(kept, kept), back).reshape(x.shape)


def _joining(
    group: Group, teams: Sequence[int], own: Shape, axis: int | None, extents: Sequence[int]
) -> tuple[Moves, Moves]:
    """With no `axis`, flat results are added. Each rank keeps its team's part of the gradient."""
    starts = [0] * len(extents) if axis is None else [0, *itertools.accumulate(extents)]
    pieces, axis = [*map(Piece, teams, starts, extents)], axis or 0
    whole = with_extent(own, axis, pieces[-1].start + pieces[-1].length)
    part = [piece for piece in pieces if piece.peer <= group.rank][-1]._replace(peer=group.rank)
    kept = Side(own, axis, (part._replace(start=0),))
    there = _from_leaders(group, teams[:-1], kept, whole, pieces)
    return there, Moves(Side(whole, axis, (part,)), kept)


def _from_leaders(
    group: Group, leaders: Sequence[int], own: Side, whole: Shape, pieces: Sequence[Piece]
) -> Moves:
    receivers = range(group.size) if group.rank in leaders else ()
    copies = tuple(own.pieces[0]._replace(peer=peer) for peer in receivers)
    return Moves(own._replace(pieces=copies), Side(whole, own.axis, tuple(pieces)))
