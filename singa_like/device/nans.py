"""Finds the first operation that makes a NaN."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from singa_like.device.device import Device
from singa_like.device.recording import Flush, Pending, Value
from singa_like.device.scope import current, scoped
from singa_like.device.signature import Signature, known, remember
from singa_like.device.sites import Site, user_line
from singa_like.device.watching import Watcher, op_by_op, watching
from singa_like.ir.graph import PICK, Graph, Node
from singa_like.ir.types import kind_of


class NanError(FloatingPointError):
    """An operation made a NaN from operands that had none."""


@contextmanager
def check_nans() -> Iterator[None]:
    """Within this, the calling thread's first op to make a NaN raises `NanError`.

    A buffered op raises at its flush, which then changes nothing. Leaving the block is a flush.
    """
    with watching(NanCheck()):
        yield
        current.scope.flush()


class NanCheck(Watcher):
    def after_op(
        self, device: Device, op: Signature, operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        if type(results[0]) is not Pending:
            _check(device, op, op.site, operands, results)

    def before_flush(self, flush: Flush) -> None:
        """Fused kernels keep few values, so the ops first run apart, and their results are dropped.

        The flush then gives the very bits that it would have, and a run fails where it did before.
        """
        with scoped(recordings={}, buffering=False, watchers=()):
            _check_each(flush.device, op_by_op(flush.graph), flush.arrays)


def _check_each(device: Device, graph: Graph, arrays: Sequence[Value]) -> None:
    values: dict[Node, Sequence[Value]] = {
        node: [array] for node, array in zip(graph.inputs, arrays, strict=True)
    }
    last_readers = {arg: node for node in graph.nodes for arg in node.args}
    for node in graph.nodes:
        if node.op is PICK:
            values[node] = [values[node.args[0]][node.attrs["number"]]]
        else:
            types, operands = tuple(a.type for a in node.args), [values[a][0] for a in node.args]
            key = (node.op, *node.attrs.items(), *types)
            op = known.get(key) or remember(key, Signature(node.op, types, node.attrs))
            values[node] = device.execute(op, operands)
            _check(device, op, node.origin, operands, values[node])
        if node in graph.checks and device.read(values[node][0]):
            return  # An index is out of range, which the flush itself reports.
        for arg in {arg for arg in node.args if last_readers[arg] is node}:
            del values[arg]


def _check(
    device: Device,
    op: Signature,
    site: Site | None,
    operands: Sequence[Value],
    results: Sequence[Value],
) -> None:
    def any_is(test: np.ufunc, value: Value) -> bool:
        stored = device.stored(value)
        return kind_of(stored.dtype) == "f" and bool(test(device.read(stored)).any())

    spoiled = next(
        (of for of, y in zip(op.types, results, strict=True) if any_is(np.isnan, y)), None
    )
    if spoiled is None or not operands or any(any_is(np.isnan, x) for x in operands):
        return
    cause = f"{op.op.name} made a NaN in its {spoiled} result"
    if any(any_is(np.isinf, x) for x in operands):
        cause += ", from an operand with an infinity"
    raise NanError(f"{cause}, {_whereabouts(site)}")


def _whereabouts(site: Site | None) -> str:
    if site is None:
        return f"at or before {user_line()}. It was recorded before NaNs were checked for"
    root, inner = (site.layers[0](), site.layers[-1]()) if site.layers else (None, None)
    names = (
        [name for name, layer in root._layers() if layer is inner and name]
        if root is not None
        else []
    )
    place = {
        "forward": "at",
        "backward": "in the backward pass of",
        "update": "in the optimizer's step at",
    }[site.phase]
    return f"{place} {site.lines[0]}" + "".join(f", in the layer {name[:-1]}" for name in names)
