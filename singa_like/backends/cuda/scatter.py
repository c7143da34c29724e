"""Scatters whose indices may repeat, with no atomics, so that they add in the CPU's order.

The updates are sorted by where they go. The thread of a place's first update takes them all.
"""

import math

from singa_like.backends.cuda.evaluator import Evaluator, function
from singa_like.backends.cuda.sorting import merge_passes
from singa_like.backends.cuda.source import Code, Writer, size
from singa_like.compiler.stages import NestStage, Stage
from singa_like.ir.index import AXIS, Index, axis, flatten
from singa_like.ir.kernel import Body, Buffer, Nest, Store, axes_used
from singa_like.ir.types import INT64, ceil_div, dense_strides

_THREADS = 256


class SortedScatter(Stage):
    """`keys` and `origins` have a line of slots for each turn of the `lines` loops."""

    can_repeat = False

    def __init__(self, stage: NestStage, lines: list[int], keys: Buffer, origins: Buffer) -> None:
        super().__init__(stage.name, [*stage.reads, keys, origins], stage.writes)
        self.nest, self.lines, self.keys, self.origins = stage.nest, lines, keys, origins

    def code(self) -> Code:
        write, nest, (store,) = Writer(), self.nest, self.nest.stores
        steps, extents = Evaluator(write, nest.body), dict(enumerate(nest.extents))
        reduced = {n: extents[n] for n in sorted(nest.reduced)}
        slot, slots = min(reduced), math.prod(reduced.values())
        kept = {n: extent for n, extent in extents.items() if n not in reduced}
        units = dict(sorted({**kept, slot: slots}.items()))
        line = steps.index(_number_among(self.lines, nest) * slots)
        target, value = write.pointer(store.buffer), f"v{store.value}"

        write(
            f"const Index unit = block * {_THREADS} + threadIdx.x;",
            f"if (unit >= {size(math.prod(units.values()))}) return;",
        )
        steps.enter("unit", units)
        write(
            f"const int64 *keys = {write.pointer(self.keys)} + ({line});",
            f"const int64 *origins = {write.pointer(self.origins)} + ({line});",
            f"const Index begin = i{slot};",
            "if (begin > 0 && keys[begin - 1] == keys[begin]) return;",
            f"const Index end = place_among(keys, begin, {size(slots)}, keys[begin], true);",
            f"const Index place = keys[begin] + {steps.index(store.index - _key(nest))};",
            f"{store.buffer.dtype.name} total = {target}[place];",
        )
        steps.evaluate_ready(kept)
        write("#pragma unroll 4")
        first = "begin" if store.combine else "end - 1"
        with write.block(f"for (Index turn = {first}; turn < end; ++turn)"):
            steps.enter("Index(origins[turn])", reduced)
            steps.evaluate_ready(extents)
            value = f"{function(store.combine)}(total, {value})" if store.combine else value
            write(f"total = {value};")
        write(f"{target}[place] = total;")
        count = math.prod(nest.extents)
        return write.code(_THREADS, (ceil_div(count, _THREADS), 1))


def with_sorted_scatters(stages: list[Stage]) -> list[Stage]:
    return [new for stage in stages for new in _sorted(stage)]


def _sorted(stage: Stage) -> list[Stage]:
    if not isinstance(stage, NestStage) or not (stage.nest.scatters and stage.nest.reduced):
        return [stage]
    nest, body = stage.nest, Body()
    body.steps += nest.body
    key = body.index(_key(nest))
    lines = sorted(axes_used(body.steps)[key] - nest.reduced)
    loops = [*lines, *sorted(nest.reduced)]
    extents = tuple(nest.extents[n] for n in loops)
    keys = Buffer(math.prod(extents), INT64)

    whole = Nest(nest.extents, tuple(body.steps), (Store(keys, _number_among(loops, nest), key),))
    needed = Body()
    stores = tuple(needed.absorb(whole))
    new = {old: axis(number, extents[number]) for number, old in enumerate(loops)}
    old_axes = [new.get(old, Index()) for old in range(len(nest.extents))]
    key_nest = Nest(nest.extents, tuple(needed.steps), stores).reindexed(extents, old_axes, ())

    slots = math.prod(nest.extents[n] for n in nest.reduced)
    passes = list(merge_passes(keys, slots, with_origins=True))
    return [NestStage("places", key_nest), *passes, SortedScatter(stage, lines, *passes[-1].writes)]


def _key(nest: Nest) -> Index:
    """The part of where an update goes that two may have in common without being the same."""
    index = nest.stores[0].index
    terms = (term for term in index.terms if term[0].kind != AXIS or term[0].of in nest.reduced)
    return Index(tuple(terms))


def _number_among(loops: list[int], nest: Nest) -> Index:
    extents = tuple(nest.extents[n] for n in loops)
    return flatten(tuple(map(axis, loops, extents)), dense_strides(extents))
