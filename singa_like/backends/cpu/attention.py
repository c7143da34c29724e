"""Takes attention over a long sequence, and its gradient, one run of keys at a time.

A run's keys and values stay in the cache while the queries stream by, and memory is linear in the
length. Each run waits for the sums of the last, or those would be fused and put off to the end,
with every run's terms kept until then.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.target import Target
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import INT64, ceil_div, is_half, round_up
from singa_like.ops.attention import Attended, attend, attention, attention_gradient
from singa_like.ops.elementwise import add
from singa_like.ops.movement import concatenate, full, pad, section, worth_keeping, write_slice
from singa_like.ops.ordering import after

_FEWEST_QUERIES, _FEWEST_KEYS = 64, 128
_KEYS_IN_A_PANEL = 16
# For a run's keys and values. Their gradients and a block of the scores take the rest.
_CACHE_SHARE = 0.25


class _Run(NamedTuple):
    queries: range
    """Those that may see any of the keys. A causal run starts on the diagonal."""
    keys: range

    def covers(self, mask: Node) -> Iterator[tuple[int, range]]:
        """The axes along which `mask` is not broadcast, each with this run's part of it."""
        for axis, steps in zip((mask.ndim - 2, mask.ndim - 1), self, strict=True):
            if axis >= 0 and mask.shape[axis] > 1:
                yield axis, steps

    def part_of(self, mask: Node) -> Node:
        for axis, steps in self.covers(mask):
            mask = section(mask, axis, steps.start, len(steps))
        return mask

    def spread(self, part: Node, mask: Node) -> Node:
        """The inverse of `part_of`, with zeros elsewhere."""
        widths = {a: (steps.start, mask.shape[a] - steps.stop) for a, steps in self.covers(mask)}
        return pad(part, widths=tuple(widths.get(a, (0, 0)) for a in range(mask.ndim)), fill=0)


def attention_by_runs(node: Node, target: Target) -> Graph | None:
    """None for any other op, and if the keys are few."""
    if node.op not in (attention, attention_gradient) or is_half(node.dtype):
        return None
    q, k, v, *_ = inputs = [placeholder(arg.type) for arg in node.args]
    queries, keys, causal = q.shape[-2], k.shape[-2], node.attrs["causal"]
    if queries < _FEWEST_QUERIES or not (q.size and v.size):
        return None
    key_bytes = (k.shape[-1] + v.shape[-1]) * k.dtype.itemsize
    most = max(int(_CACHE_SHARE * target.cache_bytes) // key_bytes, _FEWEST_KEYS)
    seen = min(keys, queries) if causal else keys
    if seen <= 2 * most:
        return None
    length = round_up(ceil_div(seen, ceil_div(seen, most)), _KEYS_IN_A_PANEL)
    runs = [
        _Run(range(start * causal, queries), range(start, min(start + length, seen)))
        for start in range(0, seen, length)
    ]
    by_runs = _forward if node.op is attention else _backward
    return Graph(inputs, by_runs(inputs, runs, causal))


def _forward(inputs: Sequence[Node], runs: Sequence[_Run], causal: bool) -> list[Node]:
    q, k, v, *masks = inputs
    finished, so_far = [], None
    for run in runs:
        if so_far and causal:
            count = so_far.peak.shape[-2]
            done = count - len(run.queries)
            finished.append(Attended(*(_cut(x, range(done)) for x in so_far)).results())
            so_far = Attended(*(_cut(x, range(done, count)) for x in so_far))
        keys = after(_cut(k, run.keys), so_far.weighted) if so_far else _cut(k, run.keys)
        operands = _cut(q, run.queries), keys, _cut(v, run.keys)
        own = attend(*operands, [*map(run.part_of, masks)], causal)
        so_far = Attended(*map(worth_keeping, so_far.joined(own))) if so_far else own
    assert so_far
    return [*map(_joined, zip(*finished, so_far.results(), strict=True))]


def _backward(inputs: Sequence[Node], runs: Sequence[_Run], causal: bool) -> list[Node]:
    q, k, v, y, dy, logs, *masks = inputs
    dq, by_run = full(0, q.shape, q.dtype), []
    for run in runs:
        own_q, *by_query = (_cut(x, run.queries) for x in (q, y, dy, logs))
        keys, values = (after(_cut(x, run.keys), dq) for x in (k, v))
        operands = own_q, keys, values, *by_query, *map(run.part_of, masks)
        term, dk, dv, *dmasks = attention_gradient(*operands, causal=causal).results()
        first = full(run.queries.start, (), INT64)
        dq = write_slice(dq, term, first, axis=q.ndim - 2, step=1, adds=True)
        by_run.append((dk, dv, *map(run.spread, dmasks, masks)))
    unseen = range(runs[-1].keys.stop, k.shape[-2])
    dks, dvs, *spread = zip(*by_run, strict=True)
    dk, dv = (
        _joined([*parts, full(0, _cut(x, unseen).shape, x.dtype)])
        for parts, x in ((dks, k), (dvs, v))
    )
    return [dq, dk, dv, *(functools.reduce(add, parts) for parts in spread)]


def _cut(x: Node, steps: range) -> Node:
    return section(x, x.ndim - 2, steps.start, len(steps))


def _joined(parts: Sequence[Node]) -> Node:
    return concatenate(*parts, axis=parts[0].ndim - 2)
