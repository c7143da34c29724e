"""Puts a reduction of rows in one kernel with the work on the same rows before and after it.

That makes single kernels of softmax, the norms and their gradients. A team of threads takes
its row through all the nests, so what they pass to each other is still in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from singa_like.backends.cuda.schedule import Alignment, Loops, Team, schedule, schedule_by_rows
from singa_like.compiler.dag import Dag
from singa_like.compiler.loops import simplify_loops, split_loop
from singa_like.compiler.stages import NestStage, Stage
from singa_like.ir.index import AXIS, Index, axes, flatten
from singa_like.ir.kernel import Body, Buffer, Nest, Store
from singa_like.ir.types import dense_strides

_MOST_STEPS, _FEW_ELEMENTS = 512, 1 << 14
# A nest may join with rows longer than the reduction's, if that is no more than this for a thread.
_MOST_ELEMENTS_OF_A_THREAD = 8


@dataclass(eq=False)
class Group:
    """The nests of one kernel. It is open to more if `row_length` is that of a reduction."""

    stages: list[NestStage]
    phases: list[Loops]
    team: Team
    row_length: int | None = None


def with_split_reductions(
    stages: Sequence[Stage], alignment: Alignment
) -> tuple[list[Stage], dict[int, Group]]:
    """The stages, with a long reduction to few results made two; and a kernel for each nest."""
    result: list[Stage] = []
    groups: dict[int, Group] = {}

    def add(stage: NestStage, loops: Loops, team: Team) -> None:
        groups[len(result)] = Group([stage], [loops], team, _row_length(loops, team))
        result.append(stage)

    for stage in stages:
        if not isinstance(stage, NestStage):
            result.append(stage)
            continue
        loops, team = schedule(simplify_loops(stage.nest), alignment)
        if team.splits == 1:
            add(stage, loops, team)
            continue
        sums = [store for store in loops.nest.stores if store.combine]
        partials = {s.buffer: Buffer(s.buffer.size * team.splits, s.buffer.dtype) for s in sums}
        nest = loops.nest.renamed(partials)
        add(NestStage(stage.name, nest), loops._replace(nest=nest), team)
        combination = _combination(sums, partials, team.splits)
        rows = schedule_by_rows(combination, len(combination.extents) - 1, alignment)
        add(NestStage("combine", combination), rows, Team(32 if team.splits > 16 else 4))
    return result, groups


def merge_rows(
    groups: dict[int, Group], dag: Dag, aliases: Mapping[Buffer, Buffer], alignment: Alignment
) -> None:
    """Merges the vertices of `dag` too. `aliases` are the outputs that may lie in an input."""
    for vertex in sorted(groups):
        for producer in sorted(dag.before[dag.find(vertex)], reverse=True):
            first, second = dag.find(producer), dag.find(vertex)
            if first == second or first not in groups or second not in dag.after[first]:
                continue
            joined = _joined(groups[first], groups[second], aliases, alignment)
            if joined and dag.between(first, second, 0) == []:
                dag.merge(first, second)
                groups[first] = joined
                del groups[second]


def _combination(sums: Sequence[Store], partials: Mapping[Buffer, Buffer], splits: int) -> Nest:
    count, body = sums[0].buffer.size, Body()
    at = axes((count, splits))
    stores = [
        Store(s.buffer, at[0], body.load(partials[s.buffer], flatten(at, (1, count))), s.combine)
        for s in sums
    ]
    return simplify_loops(Nest((count, splits), tuple(body.steps), tuple(stores), frozenset([1])))


def _row_length(loops: Loops, team: Team) -> int | None:
    extents = loops.nest.extents
    are_rows = bool(loops.inner) and min(loops.inner) == len(loops.outer)
    # With few elements, the launches that are saved matter more than how memory is walked.
    is_worthwhile = loops.vector in loops.inner or math.prod(extents) <= _FEW_ELEMENTS
    if not (are_rows and is_worthwhile and team.is_adjacent and team.splits == 1):
        return None
    return math.prod(extents[axis] for axis in loops.inner)


def _joined(
    first: Group, second: Group, aliases: Mapping[Buffer, Buffer], alignment: Alignment
) -> Group | None:
    seed = max(first, second, key=lambda group: group.row_length or 0)
    if seed.row_length is None or max(first.team.splits, second.team.splits) > 1:
        return None
    if sum(len(loops.nest.body) for loops in first.phases + second.phases) > _MOST_STEPS:
        return None
    rows = math.prod(seed.phases[0].nest.extents[axis] for axis in seed.phases[0].outer)
    longest = max(seed.row_length, _MOST_ELEMENTS_OF_A_THREAD * seed.team.size)
    phases = []
    for loops in first.phases + second.phases:
        found = _by_rows(loops.nest, rows)
        if found is None or math.prod(loops.nest.extents) > rows * longest:
            return None
        phases.append(schedule_by_rows(*found, alignment))
    if not _stay_in_their_rows(phases, aliases):
        return None
    return Group(first.stages + second.stages, phases, seed.team, seed.row_length)


def _by_rows(nest: Nest, rows: int) -> tuple[Nest, int] | None:
    """`nest` with leading loops that count `rows`, and how many those are."""
    count = 0
    while rows > 1 and count < len(nest.extents):
        if nest.extents[count] % rows == 0 and nest.extents[count] > rows:
            nest = split_loop(nest, count, nest.extents[count] // rows)
        if rows % nest.extents[count]:
            return None
        rows, count = rows // nest.extents[count], count + 1
    reduces_rows = not nest.reduced or nest.reduced == set(range(count, len(nest.extents)))
    return (nest, count) if rows == 1 and reduces_rows and not nest.scatters else None


def _stay_in_their_rows(phases: Sequence[Loops], aliases: Mapping[Buffer, Buffer]) -> bool:
    """Whether no team touches memory that another writes."""
    if phases[0].units == 1:
        return True
    pitches: dict[Buffer, set[int | None]] = {
        aliases.get(store.buffer, store.buffer): set() for p in phases for store in p.nest.stores
    }
    users: dict[Buffer, set[int]] = {buffer: set() for buffer in pitches}
    for number, loops in enumerate(phases):
        for buffer, index in (*loops.nest.loads(), *(store[:2] for store in loops.nest.stores)):
            if (memory := aliases.get(buffer, buffer)) in pitches:
                pitches[memory].add(_pitch(index, loops))
                users[memory].add(number)
    shared = [pitches[buffer] for buffer, numbers in users.items() if len(numbers) > 1]
    return all(len(found) == 1 and None not in found for found in shared)


def _pitch(index: Index, loops: Loops) -> int | None:
    """The length of the run of memory that each row keeps to, if they lie one after another."""
    extents = loops.nest.extents[: len(loops.outer)]
    last = {atom.of: weight for atom, weight in index.terms if atom.kind == AXIS}.get(
        len(extents) - 1, 0
    )
    rest = index - flatten(axes(extents), dense_strides(extents)) * last
    return last if rest.low >= 0 and rest.high < last else None
