"""The backward pass as ordinary operations on Tensors, one entry of the tape at a time.

It serves gradients that are to be differentiated again, those of values that have a history, and
tapes with `Custom` entries.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from singa_like.device.recording import Value
from singa_like.device.scope import scoped
from singa_like.device.signature import Pullback
from singa_like.ir.graph import Node
from singa_like.ops.composite import Call
from singa_like.ops.elementwise import add
from singa_like.tensor.base import Creator, Custom, T, TensorBase, apply, is_tracked
from singa_like.tensor.history import entries_behind, release


class Shares(dict[int, Any]):
    """The gradient of an entry with several results: a Tensor for each that has one, by number."""


def pull_back(
    y: T, dy: T | None, xs: Sequence[T] | None, *, retain_graph: bool, create_graph: bool
) -> list[tuple[T, T]]:
    """As `find_gradients`."""
    if not y.requires_grad:
        return []
    device = y.device
    seed = y._from_array(device.array(1, y.shape, y.dtype)) if dy is None else dy
    oldest = min((x.creator.serial if x.creator else -1 for x in xs or ()), default=-1)
    entries = entries_behind(y.creator, oldest) if y.creator else []
    if xs is None:
        sources: list[Any] = [y.creator or y, *(p for entry in entries for p in entry.parents)]
        wanted: dict[int, Any] = {id(x): x for x in sources if isinstance(x, TensorBase)}
    else:
        wanted = {id(x.creator or x): x for x in xs}
    needed, useful = set(wanted), []
    for entry in reversed(entries):
        if not needed.isdisjoint(map(id, entry.parents)):
            needed.add(id(entry))
            useful.append(entry)

    totals: dict[int, Any] = {id(y.creator or y): seed}
    buffering = device.defers([y._value, seed._value])
    with scoped(buffering=buffering, gradients=create_graph):
        while useful:
            entry = useful.pop()
            total = totals.get(id(entry)) if id(entry) in wanted else totals.pop(id(entry), None)
            if total is not None:
                found = _parents_gradients(entry, total, needed, create_graph=create_graph)
                for parent, gradient in zip(entry.parents, found, strict=True):
                    if gradient is not None and id(parent) in needed:
                        totals[id(parent)] = _sum(totals.get(id(parent)), gradient)
            if not (retain_graph or create_graph):
                release(entry)
    if buffering and not create_graph:
        device.recording().has_backward = True
    # One Tensor may be the gradient of several, and each must be the caller's own.
    return [
        (x, _renamed(totals[key], keeps_history=create_graph))
        for key, x in wanted.items()
        if key in totals
    ]


def _renamed(x: T, *, keeps_history: bool) -> T:
    source = x.creator or x if keeps_history and x.requires_grad else None
    return _with_history(x._wrap(x._value, x._type, x.device), source)


def _sum(total: Any, gradient: Any) -> Any:
    if total is None:
        return gradient
    return Shares(total | gradient) if isinstance(total, Shares) else apply(add, total, gradient)


def _parents_gradients(
    entry: Creator, dy: Any, needed: set[int], *, create_graph: bool
) -> Sequence[Any]:
    if isinstance(entry, Custom):
        assert entry.pull
        return entry.pull(entry, dy, create_graph)
    if create_graph:
        chosen = [id(parent) in needed for parent in entry.parents]
        return gradients_with_history(entry, entry.pullback, entry.saved or (), dy, chosen)
    return plain_gradients(entry.pullback, entry.saved or (), dy)


def plain_gradients(pullback: Pullback, saved: Sequence[Value], dy: T) -> list[T]:
    values = dy.device.execute(pullback.call, [dy._value, *saved])
    return [dy._wrap(*pair, dy.device) for pair in zip(values, pullback.call.types, strict=True)]


def gradients_with_history(
    entry: Creator, pullback: Pullback, saved: Sequence[Value], dy: T, chosen: Sequence[bool]
) -> list[T | None]:
    """For the `chosen` parents. The saved values get back the histories that they had."""
    graph, origin = pullback.differentiable, pullback.origin
    sources = dict(zip(pullback.targets, entry.parents, strict=True))
    sources[len(origin.operands)] = entry
    numbers = pullback.saved(list(range(len(origin.operands) + len(origin.types))))
    tensors = {graph.inputs[0]: dy}
    for number, value in zip(numbers, saved, strict=True):
        if number <= len(origin.operands):
            node = graph.inputs[1 + number]
            source = sources.get(number)
            # A leaf that stands for itself needs no `Custom` entry, so later passes stay one op.
            if isinstance(source, TensorBase) and _is_unchanged(source, value):
                tensors[node] = source  # type: ignore[assignment]
            else:
                tensors[node] = _with_history(dy._wrap(value, node.type, dy.device), source)
    return [
        _called(part, tensors) if is_chosen else None
        for part, is_chosen in zip(pullback.differentiable_parts, chosen, strict=True)
    ]


def _is_unchanged(leaf: TensorBase, value: Value) -> bool:
    return leaf._value is value and leaf.creator is None and is_tracked(leaf)


def _with_history(x: T, source: Creator | TensorBase | None) -> T:
    # The leaf itself may have been given another value since.
    if isinstance(source, TensorBase):
        source = Custom("saved", [source], lambda _, dy, __: [dy])
    x.creator, x.requires_grad = source, source is not None
    return x


def _called(part: Call, tensors: Mapping[Node, T]) -> T:
    (output,) = part.graph.outputs
    if output in tensors:
        return tensors[output]
    return apply(part, *[tensors[node] for node in part.graph.inputs])
