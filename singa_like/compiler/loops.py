"""Reshapes a nest's loops so that its indices are as simple as they can be."""

from singa_like.ir.index import AXIS, DIV, MOD, Index, axis
from singa_like.ir.kernel import Nest


def simplify_loops(nest: Nest) -> Nest:
    """Split loops to remove divisions, then join neighbours that walk memory as one."""
    while (found := _divided_loop(nest)) is not None:
        nest = split_loop(nest, *found)
    return _joined(nest)


def _divided_loop(nest: Nest) -> tuple[int, int] | None:
    for index in nest.indices():
        for atom in index.atoms():
            for inner, weight in atom.of.terms if atom.kind in (DIV, MOD) else ():
                if inner.kind == AXIS and weight > 0 and atom.by % weight == 0:
                    factor, extent = atom.by // weight, nest.extents[inner.of]
                    if 1 < factor < extent and extent % factor == 0:
                        return inner.of, factor
    return None


def split_loop(nest: Nest, loop: int, factor: int) -> Nest:
    """Into an outer loop, and an inner one of `factor` turns just after it."""
    old = nest.extents
    extents = (*old[:loop], old[loop] // factor, factor, *old[loop + 1 :])
    new = [axis(number, extent) for number, extent in enumerate(extents)]
    old_axes = [*new[:loop], new[loop] * factor + new[loop + 1], *new[loop + 2 :]]
    reduced = [n for n in range(len(extents)) if n - (n > loop) in nest.reduced]
    return nest.reindexed(extents, old_axes, reduced)


def _joined(nest: Nest) -> Nest:
    indices = set(nest.indices())
    indices.update([a.of for i in indices for a in i.atoms() if isinstance(a.of, Index)])
    weights = [{a.of: w for a, w in index.terms if a.kind == AXIS} for index in indices]
    runs: list[list[int]] = []
    for loop, extent in enumerate(nest.extents):
        outer = runs[-1][-1] if runs else -1
        same_role = runs and (loop in nest.reduced) == (outer in nest.reduced)
        if same_role and all(w.get(outer, 0) == w.get(loop, 0) * extent for w in weights):
            runs[-1].append(loop)
        elif extent > 1:
            runs.append([loop])
    if len(runs) == len(nest.extents):
        return nest
    extents = [1] * len(runs)
    old_axes = [Index()] * len(nest.extents)
    for number, run in enumerate(runs):
        for loop in run:
            extents[number] *= nest.extents[loop]
        # The innermost loop's stride is that of the whole run.
        old_axes[run[-1]] = axis(number, extents[number])
    reduced = [number for number, run in enumerate(runs) if run[0] in nest.reduced]
    return nest.reindexed(tuple(extents), old_axes, reduced)
