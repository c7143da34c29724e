"""Says why a graph has to be compiled, from how it differs from the nearest earlier one."""

from __future__ import annotations

import itertools
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from singa_like.device.places import Place, PlanKey
from singa_like.device.signature import Signature
from singa_like.ir.graph import Node
from singa_like.ops.composite import Call

log = logging.getLogger("singa_like.compiles")


class _Entry(NamedTuple):
    """An op of a recording."""

    signature: Signature
    operands: Sequence[Any]
    """Each is a node, the number of an input, or the strides of a new input."""
    place: Place

    def __str__(self) -> str:
        return f"{self.signature.op.name} at {self.place.line}"


def why_compiled(root: Place, end: Place, key: PlanKey) -> str:
    """For the recording that has led from `root` to `end`."""
    routes = _routes(root, end)
    own = routes.pop(end)
    if end.plans:
        nearest = min(end.plans, key=lambda old: len({*old.outputs} ^ {*key.outputs}))
        reason = _other_results(own, key, nearest)
    elif routes:
        reason = _other_ops(own, max(routes.values(), key=lambda old: _likeness(own, old)))
    else:
        reason = "there is no earlier graph"
    return f"compiling a {len(own)}-op graph: {reason}"


def _routes(root: Place, end: Place) -> dict[Place, list[_Entry]]:
    """The ops that lead to `end`, and to each place that has a plan."""
    routes: dict[Place, list[_Entry]] = {}
    route: list[_Entry] = []
    unvisited: list[tuple[int, Any, Place]] = [(0, [None], root)]
    while unvisited:
        depth, (signature, *operands), place = unvisited.pop()
        del route[depth:]
        if isinstance(signature, Signature):  # The others only add an input.
            route.append(_Entry(signature, operands, place))
        if place.plans or place is end:
            routes[place] = route.copy()
        unvisited += [(len(route), *pair) for pair in list(place.next.items())]
    return routes


def _likeness(new: Sequence[_Entry], old: Sequence[_Entry]) -> tuple[int, ...]:
    """For how many ops they agree, in each of these respects."""
    parts: list[Callable[[_Entry], object]] = [
        lambda entry: entry.signature.op.name,
        lambda entry: entry.place,
        lambda entry: [operand.shape for operand in entry.signature.operands],
        lambda entry: [operand.dtype for operand in entry.signature.operands],
        lambda entry: entry.signature.op,
    ]
    shared = (_leading(map(operator.eq, map(part, new), map(part, old))) for part in parts)
    return *shared, -len(old)


def _leading(matches: Iterable[bool]) -> int:
    return sum(itertools.takewhile(bool, matches))


def _other_ops(new: Sequence[_Entry], old: Sequence[_Entry]) -> str:
    same = _leading(a.place is b.place for a, b in zip(new, old, strict=False))
    if same == len(new) == len(old):
        return "it gives new values to other Tensors than an earlier graph did"
    if same == len(new):
        return f"it ends after {new[-1]}, where an earlier graph went on to {old[same]}"
    if same == len(old):
        return f"it goes on to {new[same]}, where an earlier graph ended"
    if new[same].signature.op.name != old[same].signature.op.name:
        return f"it has {new[same]}, where an earlier graph had {old[same]}"
    return f"{new[same]} {next(_differences(new[same], old[same]))}"


def _differences(new: _Entry, old: _Entry) -> Iterator[str]:
    """Of two ops that have one name, the most telling first."""
    now, before = new.signature, old.signature
    if isinstance(now.op, Call) and now.op is not before.op:
        yield "is for other parameters, or has other settings, than in an earlier graph"
    if len(now.operands) != len(before.operands):
        yield f"has {len(now.operands)} operands, not {len(before.operands)}"
    for number, (a, b) in enumerate(zip(now.operands, before.operands, strict=True)):
        if a.shape != b.shape:
            yield f"has shape {a.shape} in operand {number}, not {b.shape}"
        if a.dtype != b.dtype:
            yield f"has dtype {a.dtype} in operand {number}, not {b.dtype}"
    for name, value in now.attrs.items():
        if value != before.attrs.get(name):
            yield f"has {name}={value}, not {before.attrs.get(name)}"
    if now.op is not before.op:
        yield "has another precision than in an earlier graph"
    for number, (x, y) in enumerate(zip(new.operands, old.operands, strict=True)):
        if x != y and isinstance(x, tuple) and isinstance(y, tuple):
            yield f"has byte strides {x} in operand {number}, not {y}"
        elif x != y:
            yield f"takes operand {number} from elsewhere than in an earlier graph"
    yield "was seen before, but a NaN check tells its callers apart, or it has been forgotten"


def _other_results(route: Sequence[_Entry], new: PlanKey, old: PlanKey) -> str:
    makers = {node: entry for entry in route for node in entry.place.results}

    def named(nodes: Sequence[Node]) -> str:
        more = f", and {len(nodes) - 1} more" if nodes[1:] else ""
        return f"the {nodes[0].type} result of {makers[nodes[0]]}{more}"

    if added := [node for node in new.outputs if node not in old.outputs]:
        return f"unlike an earlier graph, it keeps {named(added)}"
    if dropped := [node for node in old.outputs if node not in new.outputs]:
        return f"unlike an earlier graph, it does not keep {named(dropped)}"
    changed = [name for name, a, b in zip(new._fields, new, old, strict=True) if a != b]
    return f"it differs from an earlier graph only in: {', '.join(changed)}"
