"""Merges nests that run the same loops, so that one pass over memory serves them all."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from singa_like.compiler.dag import Dag
from singa_like.compiler.stages import NestStage, Stage
from singa_like.compiler.storage import MOST_COST
from singa_like.ir.kernel import Body, Buffer, Nest, Step

_MOST_STEPS = 256


def fuse_loops(stages: Sequence[Stage], outputs: Collection[Buffer]) -> list[Stage]:
    dag, current = Dag(stages), list(stages)
    writers = Counter(buffer for stage in stages for buffer in stage.writes)
    whole = {
        vertex
        for vertex, stage in enumerate(stages)
        if isinstance(stage, NestStage) and not stage.private and not stage.nest.scatters
        if all(writers[buffer] == 1 for buffer in stage.writes)
    }
    for pair in list(_candidates(stages, dag, whole)):
        first, second = sorted(map(dag.find, pair), key=dag.rank.__getitem__)
        early, late = current[first], current[second]
        assert isinstance(early, NestStage)
        assert isinstance(late, NestStage)
        if first != second and _fit(early, late) and dag.between(first, second, 0) == []:
            kept, absorbed = sorted((first, second))
            name, sources = f"{early.name}+{late.name}", early.sources + late.sources
            current[kept] = NestStage(name, _joined(early.nest, late.nest), sources)
            dag.merge(kept, absorbed)
    return _without_dead_stores([current[vertex] for vertex in dag.ordered(int)], outputs)


def _candidates(stages: Sequence[Stage], dag: Dag, whole: set[int]) -> Iterator[tuple[int, int]]:
    """Reductions of the same data, then producers with their consumers."""
    siblings = defaultdict(list)
    for vertex in sorted(whole):
        stage = stages[vertex]
        if isinstance(stage, NestStage) and stage.nest.reduced:
            for buffer in stage.reads:
                if buffer.size > 1:
                    siblings[buffer, stage.nest.extents, stage.nest.reduced].append(vertex)
    for group in siblings.values():
        yield from itertools.pairwise(group)
    for vertex in sorted(whole):
        for producer in sorted(dag.before[vertex] & whole, reverse=True):
            yield producer, vertex


def _fit(early: NestStage, late: NestStage) -> bool:
    first, second = early.nest, late.nest
    if first.extents != second.extents or len(first.body) + len(second.body) > _MOST_STEPS:
        return False
    if first.reduced and second.reduced and first.reduced != second.reduced:
        return False
    if sum([step.cost for step in first.body + second.body]) > MOST_COST:
        return False
    stores = {store.buffer: store for store in first.stores}
    return all(
        store.index == step.index and not (step.args or store.combine or store.guard is not None)
        for step in second.body
        if step.op == "load" and (store := stores.get(step.detail))
    )


def _joined(first: Nest, second: Nest) -> Nest:
    body = Body()
    stores = body.absorb(first)
    values = {store.buffer: store.value for store in stores}

    def stored_value(step: Step) -> int | None:
        return values.get(step.detail) if step.op == "load" else None

    stores += body.absorb(second, stored_value)
    return Nest(first.extents, tuple(body.steps), tuple(stores), first.reduced | second.reduced)


def _without_dead_stores(stages: list[Stage], outputs: Collection[Buffer]) -> list[Stage]:
    needed, kept = set(outputs), []
    for stage in reversed(stages):
        if isinstance(stage, NestStage) and not needed.issuperset(stage.writes):
            live = tuple(store for store in stage.nest.stores if store.buffer in needed)
            if not live:
                continue
            body = Body()
            stores = tuple(body.absorb(stage.nest._replace(stores=live)))
            reduced = stage.nest.reduced if any(s.combine for s in stores) else frozenset()
            nest = stage.nest._replace(body=tuple(body.steps), stores=stores, reduced=reduced)
            stage = NestStage(stage.name, nest, stage.sources)  # noqa: PLW2901
        needed.update(stage.reads)
        kept.append(stage)
    return kept[::-1]
