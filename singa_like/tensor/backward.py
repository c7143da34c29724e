"""Reverse-mode differentiation along the tape.

The usual pass works on bare values, and in graph mode is a single op. `stepwise` does the rest.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from singa_like.device.recording import Value
from singa_like.device.signature import Signature, known, remember
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ops.elementwise import add
from singa_like.ops.movement import full
from singa_like.tensor.base import Creator, Custom, T, TensorBase
from singa_like.tensor.history import entries_behind, release
from singa_like.tensor.stepwise import pull_back

V = TypeVar("V")


def find_gradients(
    y: T,
    dy: T | None,
    xs: Sequence[T] | None = None,
    *,
    retain_graph: bool = False,
    create_graph: bool = False,
    on_ready: Callable[[T, T], None] | None = None,
) -> list[tuple[T, T]]:
    """Those of `xs` that `y` depends on, and perhaps others, each with its gradient.

    By default, `xs` are all the Tensors without history that require a gradient. A pass that
    runs op by op may hand each pair to `on_ready` as soon as it is complete.
    """
    device = y.device
    if dy is not None and (dy._type != y._type or dy.device is not device):
        raise ValueError(f"backward: dy is {dy._type} on {dy.device}; y is {y._type} on {device}")
    if y.creator is None or create_graph or any(x.creator is not None for x in xs or ()):
        return pull_back(y, dy, xs, retain_graph=retain_graph, create_graph=create_graph)
    entries = entries_behind(y.creator)
    if Custom in map(type, entries):
        return pull_back(y, dy, xs, retain_graph=retain_graph, create_graph=False)
    tape = _Tape(entries)
    seeds = [] if dy is None else [dy._value]
    if device.defers([y._value, *seeds]):
        saved = [value for entry in tape.entries for value in entry.saved or ()]
        gradients: Sequence[Value] = device.record(tape.signature(bool(seeds)), saved + seeds)
        device.recording().has_backward = True
        for entry in () if retain_graph else tape.entries:
            release(entry)
    else:

        def saved_values() -> Iterator[Sequence[Value]]:
            for entry in tape.entries:
                yield entry.saved or ()
                if not retain_graph:
                    release(entry)

        seed = seeds[0] if seeds else device.array(1, y.shape, y.dtype)

        def hand_over(number: int, gradient: Value) -> None:
            leaf, of = tape.leaves[number], tape.leaf_types[number]
            on_ready(leaf, y._wrap(gradient, of, device))  # type: ignore[arg-type, misc]

        gradients = tape.propagate(seed, saved_values(), device.execute, on_ready and hand_over)
    return [
        (leaf, y._wrap(gradient, of, device))  # type: ignore[misc]
        for leaf, of, gradient in zip(tape.leaves, tape.leaf_types, gradients, strict=True)
    ]


class _Tape:
    """The entries that lead to one Tensor, latest first."""

    def __init__(self, entries: Sequence[Creator]) -> None:
        self.entries = entries
        self.leaves: list[TensorBase] = []
        self.leaf_types: list[Any] = []
        slots = {id(entry): number for number, entry in enumerate(self.entries)}
        self.links: list[tuple[Any, ...]] = []
        """For each entry, its pullback's call and the slots that its gradients are added to."""
        for entry in self.entries:
            call = entry.pullback.call
            link: list[Any] = [call]
            for parent, of in zip(entry.parents, call.types, strict=True):
                if id(parent) not in slots:
                    slots[id(parent)] = len(slots)
                    self.leaves.append(parent)  # type: ignore[arg-type]
                    self.leaf_types.append(of)
                link.append(slots[id(parent)])
            self.links.append(tuple(link))

    def propagate(
        self,
        seed: V,
        saved: Iterator[Sequence[V]],
        run: Callable[[Signature, Sequence[V]], Sequence[V]],
        on_ready: Callable[[int, V], None] | None = None,
    ) -> list[V]:
        totals, first_leaf = {0: seed}, len(self.links)
        awaited = Counter(t for _, *targets in self.links for t in targets) if on_ready else {}
        for slot, (values, (call, *targets)) in enumerate(zip(saved, self.links, strict=True)):
            gradients = run(call, [totals.pop(slot), *values])
            for target, gradient, of in zip(targets, gradients, call.types, strict=True):
                if target in totals:
                    key = (add, of, of)
                    addition = known.get(key) or remember(key, Signature(add, key[1:], {}))
                    (totals[target],) = run(addition, [totals[target], gradient])
                else:
                    totals[target] = gradient
                if on_ready and target >= first_leaf:
                    awaited[target] -= 1
                    if not awaited[target]:
                        on_ready(target - first_leaf, totals[target])
        return [totals[slot] for slot in sorted(totals)]

    def signature(self, seeded: bool) -> Signature:
        """The whole pass as one op on the saved values, traced once for each form of tape."""
        key = (_Tape, seeded, *self.links)
        if key in known:
            return known[key]
        saved = [[placeholder(of) for of in call.operands[1:]] for call, *_ in self.links]
        result = self.links[0][0].operands[0]
        seed = placeholder(result) if seeded else full(1, result.shape, result.dtype)

        effects: list[Node] = []

        def trace(signature: Signature, args: Sequence[Node]) -> Sequence[Node]:
            node = signature.node(args)
            effects.extend([node] * node.op.has_effects)
            return node.results()

        outputs = self.propagate(seed, iter(saved), trace)
        inputs = [node for nodes in saved for node in nodes] + [seed] * seeded
        return remember(key, Signature.of_graph("backward", Graph(inputs, outputs, (), effects)))
