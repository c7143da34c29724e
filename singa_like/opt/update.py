"""The update of all the parameters, recorded as one op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from singa_like.device import Device
from singa_like.device.scope import scoped
from singa_like.device.signature import Signature, known, remember
from singa_like.distributed.job import model_group, shares_models
from singa_like.distributed.transfers import Sum
from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT32, FLOAT64, TensorType, promote
from singa_like.ops.collective import all_reduce
from singa_like.ops.composite import Joint
from singa_like.ops.elementwise import add, equal, sqrt, square, to, where
from singa_like.ops.exchange import Transfer
from singa_like.ops.movement import reshape, section
from singa_like.ops.reduction import sum_
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply

if TYPE_CHECKING:
    from singa_like.opt.optimizer import Optimizer

Rule: TypeAlias = Callable[[Node, Node, Sequence[Node], Mapping[str, Node]], Sequence[Node]]
Member: TypeAlias = tuple[TensorType, TensorType, int | None]
"""A parameter's type, its gradient's, and its cohort; None if it only counts towards the norm."""

REMAINDER = "remainder"
"""A 16-bit parameter's last slot: what rounding took off it. Without it, small steps are lost."""


class _Cohort(NamedTuple):
    """What the parameters that have the same settings and age share."""

    numbers: tuple[str, ...]
    slots: Sequence[str]


class _Sharing(NamedTuple):
    """Of a model that several ranks share, whose gradients' norm is taken over them all."""

    adding: Transfer
    copies: tuple[int, ...]
    """How many ranks have each gradient."""


def record_update(optimizer: Optimizer, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    common = optimizer._settings({})
    table, cohorts, targets = [common["clip_norm"]], list[_Cohort](), []
    members: list[Member] = []
    numbering: dict[object, int] = {}
    device, states = pairs[0][0].device, [optimizer._states.of(parameter) for parameter, _ in pairs]
    for (parameter, gradient), state in zip(pairs, states, strict=True):
        if parameter.device is not device:
            raise ValueError(f"one step cannot update both {device} and {parameter.device}")
        if state.is_foreign:
            members.append((state.of, gradient._type, None))
            continue
        key: object = state.steps
        settings = common
        if state.options or state.is_narrow:
            settings = optimizer._settings(state.options) if state.options else common
            key = (state.steps, state.is_narrow, *settings.values())
        number = numbering.setdefault(key, len(cohorts))
        if number == len(cohorts):
            numbers = optimizer.numbers(settings, state.steps + 1)
            slots = optimizer.slot_names(settings)
            cohorts.append(
                _Cohort(tuple(numbers), (*slots, REMAINDER) if state.is_narrow else slots)
            )
            table += numbers.values()
        members.append((state.of, gradient._type, number))
        targets.append(parameter)
        targets += [state.slot(name, parameter) for name in cohorts[number].slots]
    if not targets:
        return
    form = (
        optimizer.rule,
        tuple(cohorts),
        tuple(members),
        table[0] > 0,
        _sharing(pairs) if table[0] else None,
    )
    values = [
        np.array(table, FLOAT64),
        *[g._value for _, g in pairs],
        *[t._value for t in targets],
    ]
    results = device.record(known.get(form) or remember(form, _traced(*form)), values)
    recording = device.recording()
    try:
        recording.update(targets, results)
        for state in states:
            recording.will_change(state, "steps")
            state.steps += not state.is_foreign
    except KeyboardInterrupt as interrupt:
        recording.abandon(interrupt)
        raise


def join_in_norm(device: Device) -> None:
    """For a rank that has no gradients, since the others of its model wait for its squares."""
    nothing = Tensor((), device, FLOAT64)
    with scoped(buffering=True, gradients=False):
        apply(all_reduce, nothing, adding=_adding(device), replicated=True)


def _adding(device: Device) -> Transfer:
    return Sum(model_group().engine(device))


def _sharing(pairs: Sequence[tuple[Tensor, Tensor]]) -> _Sharing | None:
    if not shares_models():
        return None
    copies = tuple(p._part.copies if p._part else model_group().size for p, _ in pairs)
    return _Sharing(_adding(pairs[0][0].device), copies)


def _traced(
    rule: Rule,
    cohorts: Sequence[_Cohort],
    members: Sequence[Member],
    clips: bool,
    sharing: _Sharing | None,
) -> Signature:
    """16-bit parameters are updated in float32.

    The operands are a table of the limit of the norm and each cohort's numbers; the gradients; and
    each parameter followed by its slots, which are also the results.
    """
    names = [(None, "clip_norm"), *((n, name) for n, g in enumerate(cohorts) for name in g.numbers)]
    table = placeholder(TensorType((len(names),), FLOAT64))
    entries = {key: reshape(section(table, 0, n, 1), shape=()) for n, key in enumerate(names)}
    gradients = [placeholder(of) for _, of, _ in members]
    share = _clipping_share(gradients, entries[names[0]], sharing) if clips else None
    inputs, outputs = list[Node](), list[Node]()
    for (of, _, cohort), gradient in zip(members, gradients, strict=True):
        if cohort is None:
            continue
        wide = promote(of.dtype, FLOAT32)
        state = [
            *map(placeholder, (of, *(TensorType(of.shape, wide) for _ in cohorts[cohort].slots)))
        ]
        numbers = [entries[cohort, name] for name in cohorts[cohort].numbers]
        step = _step(rule, cohorts[cohort], of, gradient.type, clips)
        inputs += state
        outputs += step(gradient, *state, *numbers, *([share] if share else [])).results()
    return Signature.of_graph("update", Graph([table, *gradients, *inputs], outputs))


@functools.lru_cache(maxsize=1024)
def _step(
    rule: Rule, cohort: _Cohort, of: TensorType, gradient_type: TensorType, clips: bool
) -> Joint:
    """From a gradient, its parameter, the slots, the numbers and any share that clipping leaves."""
    wide, scalar = promote(of.dtype, FLOAT32), TensorType((), FLOAT64)
    gradient, p, share = map(placeholder, (gradient_type, of, scalar))
    slots = [placeholder(TensorType(of.shape, wide)) for _ in cohort.slots]
    entries = {name: placeholder(scalar) for name in cohort.numbers}
    g = to(gradient, wide) * to(share, wide) if clips else to(gradient, wide)
    numbers = {name: to(entry, wide) for name, entry in entries.items()}
    if of.dtype == wide:
        new_p, *new_slots = rule(p, g, slots, numbers)
    else:
        new_p, *new_slots = rule(_unrounded(p, slots[-1]), g, slots[:-1], numbers)
        new_slots.append(new_p - to(to(new_p, of.dtype), wide))
    inputs = [gradient, p, *slots, *entries.values(), *[share] * clips]
    return Joint("step", Graph(inputs, [to(new_p, of.dtype), *new_slots]))


def _unrounded(p: Node, remainder: Node) -> Node:
    """A remainder that does not round away belongs to a value that has since been replaced."""
    rounded = to(p, remainder.dtype)
    whole = rounded + remainder
    return where(equal(to(whole, p.dtype), p), whole, rounded)


def _clipping_share(gradients: Sequence[Node], limit: Node, sharing: _Sharing | None) -> Node:
    """What the gradients must be multiplied by for their joint norm to be at most `limit`."""
    squares = [sum_(square(to(g, FLOAT64)), axes=tuple(range(g.ndim))) for g in gradients]
    if sharing:
        squares = [each / copies for each, copies in zip(squares, sharing.copies, strict=True)]
    total = functools.reduce(add, [reshape(each, shape=()) for each in squares])
    norm = sqrt(all_reduce(total, adding=sharing.adding, replicated=True) if sharing else total)
    return where(norm > limit, limit / norm, 1)
