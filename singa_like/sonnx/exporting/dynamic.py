"""Makes one graph for all sizes from the graphs of several, and checks it against each of them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from singa_like.sonnx.exporting.axes import Axes, Sizes
from singa_like.sonnx.exporting.draft import Draft, Ends, ExportError, Step, Wire
from singa_like.sonnx.exporting.formulas import Extents, Formula, are_alike
from singa_like.sonnx.exporting.table import Computation, translate

# Two settle a formula's numbers, so a third is the least that can verify it.
_FEWEST_SAMPLES = 3


class _Sample(NamedTuple):
    sizes: Sizes
    draft: Draft
    ends: Ends
    steps: list[Step]


def for_all_sizes(
    axes: Axes, traces: Mapping[Sizes, Computation], weights: Mapping[int, Wire]
) -> tuple[Ends, dict[str, list[int | str]]]:
    """Also gives the shapes of the inputs and outputs."""
    samples = []
    for sizes, computation in traces.items():
        draft = Draft(has_fixed_sizes=False)
        ends = translate(computation, weights, draft)
        samples.append(_Sample(sizes, draft, ends, ends.steps()))
    refusals = []
    for group in _groups(samples):
        try:
            template = _Template(axes, group)
            for sample in samples:
                template.check(sample)
        except ExportError as refusal:
            refusals.append(refusal)
        else:
            return template.emit(), _shapes(axes, samples)
    raise refusals[0]


def _groups(samples: Sequence[_Sample]) -> Iterator[Sequence[_Sample]]:
    """Samples that may show the general graph, the likeliest first.

    At some sizes an op is skipped or two are the same, and at small ones a slice is cut short.
    """
    by_form: dict[object, list[_Sample]] = defaultdict(list)
    for sample in samples:
        by_form[tuple(_form(sample))].append(sample)
    for rank, group in enumerate(sorted(by_form.values(), key=len, reverse=True)):
        if len(group) > 1 or not rank:
            yield group
        for least in sorted({min(sample.sizes) for sample in group})[1:]:
            larger = [sample for sample in group if min(sample.sizes) >= least]
            if len(larger) > 1:
                yield larger


def _form(sample: _Sample) -> Iterator[object]:
    """Everything about a graph but the values and extents of its constants."""
    places: dict[Wire | None, object] = {wire: name for name, wire in sample.ends.inputs.items()}

    def described(wire: Wire | None) -> object:
        if wire and wire.constant is not None:
            return wire.dtype, wire.constant.ndim
        return places.get(wire, wire)

    for number, step in enumerate(sample.steps):
        yield step.op_type, repr(step.attrs), *map(described, step.inputs)
        places |= {wire: (number, result) for result, wire in enumerate(step.outputs)}
    yield from ((name, described(wire)) for name, wire in sample.ends.outputs.items())


class _Template:
    """The first sample's graph, with formulas in place of the constants that vary."""

    def __init__(self, axes: Axes, samples: Sequence[_Sample]) -> None:
        self._axes, self._samples, self._first = axes, samples, samples[0]
        self._extents = Extents()
        for name, wire in self._first.ends.inputs.items():
            self._extents.note(wire, [sample.ends.inputs[name].shape for sample in samples])
        self._operands: dict[Step, list[Wire | Formula | None]] = {}
        self._labels = {s: f"node {n} ({s.op_type})" for n, s in enumerate(self._first.steps)}
        for steps in zip(*(sample.steps for sample in samples), strict=True):
            first, operands = steps[0], zip(*(step.inputs for step in steps), strict=True)
            self._operands[first] = [
                self._general(wires, self._labels[first], (first.op_type, number))
                for number, wires in enumerate(operands)
            ]
            for wires in zip(*(step.outputs for step in steps), strict=True):
                self._extents.note(wires[0], [wire.shape for wire in wires])
        self._outputs = {
            name: self._general([s.ends.outputs[name] for s in samples], f"output {name!r}")
            for name in self._first.ends.outputs
        }

    def emit(self) -> Ends:
        draft, inputs = Draft(), self._first.ends.inputs
        new: dict[Wire, Wire] = {}

        def emitted(operand: Wire | Formula) -> Wire:
            if isinstance(operand, Formula):
                return operand.emit(draft, new)
            return new.get(operand, operand)

        # Without shapes, no step is dropped for doing nothing at the first sample's sizes.
        new |= {wire: Wire(None, wire.dtype) for wire in inputs.values()}
        for step, operands in self._operands.items():
            results = draft.add(step.op_type, [x and emitted(x) for x in operands], step.attrs)
            new |= zip(step.outputs, results, strict=True)
        outputs = {name: emitted(output) for name, output in self._outputs.items() if output}
        for name, wire in outputs.items():
            wire.dtype = self._first.ends.outputs[name].dtype
        return Ends({name: new[wire] for name, wire in inputs.items()}, outputs)

    def check(self, sample: _Sample) -> None:
        """Makes the steps again in the sample's draft, which must then find them all made."""
        own = {wire: sample.ends.inputs[name] for name, wire in self._first.ends.inputs.items()}
        made = set(sample.steps)
        floats = [
            wire.constant
            for wire in {*(x for s in made for x in s.inputs), *sample.ends.outputs.values()}
            if wire and wire.constant is not None and wire.constant.dtype.kind in "fV"
        ]

        def counterpart(operand: Wire | Formula) -> Wire:
            if isinstance(operand, Wire):
                if operand.constant is None:
                    return own.get(operand, operand)
                return sample.draft.constant(operand.constant)
            value = operand.value(own)
            alike = [x for x in floats if x.dtype == value.dtype and are_alike(value, x)]
            is_exact = any(x.tobytes() == value.tobytes() for x in alike)
            return sample.draft.constant(alike[0] if alike and not is_exact else value)

        for step, operands in self._operands.items():
            try:
                inputs = [x and counterpart(x) for x in operands]
                results = sample.draft.add(step.op_type, inputs, step.attrs)
            except (ValueError, IndexError):
                raise self._branch(sample, self._labels[step]) from None
            # A step that does nothing gives back its operand.
            if results[0].step not in made and results[0] is not inputs[0]:
                raise self._branch(sample, self._labels[step])
            own |= zip(step.outputs, results, strict=True)
        if {name: x and counterpart(x) for name, x in self._outputs.items()} != sample.ends.outputs:
            raise self._branch(sample, "the outputs")

    def _general(
        self, wires: Sequence[Wire | None], subject: str, role: tuple[str, int] | None = None
    ) -> Wire | Formula | None:
        arrays = [wire.constant for wire in wires if wire and wire.constant is not None]
        values = [(array.shape, array.tobytes()) for array in arrays]
        if len(set(values)) < 2:
            return wires[0]
        is_verifiable, may_infer = len(arrays) >= _FEWEST_SAMPLES, role == ("Reshape", 1)
        if is_verifiable and (formula := self._extents.explain(arrays, may_infer=may_infer)):
            # A negative start would count from the end.
            return formula.at_least_zero() if role == ("Slice", 1) else formula
        pairs = itertools.combinations(zip(self._samples, values, strict=True), 2)
        differing = [(a.sizes, b.sizes) for (a, x), (b, y) in pairs if x != y]
        raise ExportError(
            f"{self._blame(differing)} cannot be dynamic: {subject} takes a constant that changes "
            "with it, and that no arithmetic on shapes gives. Compute that with Tensor operations, "
            "or make it an input"
        )

    def _branch(self, sample: _Sample, subject: str) -> ExportError:
        pairs = [(usual.sizes, sample.sizes) for usual in self._samples if usual is not sample]
        pairs = pairs or [(self._axes.example, sample.sizes)]
        usual, other = map(self._axes.describe, min(pairs, key=self._changed_count))
        return ExportError(
            f"{self._blame(pairs)} cannot be dynamic: the computation with {other} is not that "
            f"with {usual}. They part at {subject}. Python may branch or loop on a shape, or a "
            "padding depend on one"
        )

    def _blame(self, pairs: Sequence[tuple[Sizes, Sizes]]) -> str:
        """The axes that differ in the most alike of these pairs of sizes."""
        return f"axis {' or '.join(map(repr, self._changed(min(pairs, key=self._changed_count))))}"

    def _changed(self, pair: tuple[Sizes, Sizes]) -> list[str]:
        return [name for name, a, b in zip(self._axes.names, *pair, strict=True) if a != b]

    def _changed_count(self, pair: tuple[Sizes, Sizes]) -> int:
        return len(self._changed(pair))


def _shapes(axes: Axes, samples: Sequence[_Sample]) -> dict[str, list[int | str]]:
    """An extent that follows a named axis takes its name."""
    named = dict(
        zip(zip(*(sample.sizes for sample in samples), strict=True), axes.names, strict=True)
    )
    wires = [sample.ends.inputs | sample.ends.outputs for sample in samples]
    shapes: dict[str, list[int | str]] = {}
    for name in wires[0]:
        by_axis = zip(*(each[name].shape or () for each in wires), strict=True)
        shapes[name] = [
            extents[0] if len(set(extents)) == 1 else named.get(extents, f"{name}_axis_{axis}")
            for axis, extents in enumerate(by_axis)
        ]
    return shapes
