"""Writes the steps of a kernel's body, each in the outermost place where its loops are known."""

import keyword
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from singa_like.backends.cuda.source import Writer, bits, size
from singa_like.ir.index import AXIS, DIV, VALUE, Index
from singa_like.ir.kernel import Step, axes_used, bit_pattern
from singa_like.ir.types import DType


class Evaluator:
    """Loop `n` is the variable `i{n}`, and step `n` is `v{n}`."""

    def __init__(self, write: Writer, body: Sequence[Step]) -> None:
        self.write, self.body = write, body
        self.used = axes_used(body)
        self._written: set[int] = set()

    def enter(self, number: str, extents: Mapping[int, int]) -> None:
        """Define these loops, outermost first, from the row-major `number` of a turn."""
        lines = []
        for place, (axis, extent) in reversed(list(enumerate(extents.items()))):
            turn = f"modulo<Index>({number}, {size(extent)})" if place else number
            lines.append(f"const Index i{axis} = {turn};")
            number = f"quotient<Index>({number}, {size(extent)})"
        self.write(*reversed(lines))

    def evaluate_ready(self, axes: Collection[int], given: Mapping[int, str] | None = None) -> None:
        """Write each step that needs no other loops. Some may be `given` as expressions."""
        for position, step in enumerate(self.body):
            if position not in self._written and self.used[position].issubset(axes):
                self._written.add(position)
                value = (given or {}).get(position) or self._expression(step)
                self.write(f"const {step.dtype.name} v{position} = {value};")

    def index(self, index: Index, names: Mapping[int, str] | None = None) -> str:
        """`names` may stand in for some of the loops."""
        index, terms = index.loosened(), []
        for (kind, of, by, _), weight in index.terms:
            if kind == AXIS:
                term = (names or {}).get(of, f"i{of}")
            elif kind == VALUE:
                term = f"Index(v{of})"
            else:
                division = "quotient" if kind == DIV else "modulo"
                term = f"{division}<Index>({self.index(of)}, {size(by)})"
            terms.append(term if weight == 1 else f"{term} * {size(weight)}")
        return " + ".join([*terms, size(index.offset)] if index.offset or not terms else terms)

    def _expression(self, step: Step) -> str:
        op, dtype, args, index, detail = step
        operands = ", ".join(f"v{arg}" for arg in args)
        if op == "constant":
            return f"constant<{dtype.name}>({bits(detail)})"
        if index is None:
            callee = f"{op}<{dtype.name}>" if op in ("cast", "bitcast") else function(op)
            return f"{callee}({operands})"
        if op == "load":
            element = f"{self.write.pointer(detail)}[{self.index(index)}]"
            return f"{operands} ? {element} : {dtype.name}{{}}" if args else element
        if op == "inside":
            return f"inside<Index>({self.index(index)}, {size(detail)})"
        return self.index(index)


def function(op: str) -> str:
    """The name that native/cuda/scalar.cuh gives an elementwise primitive."""
    return f"op::{op}_" if keyword.iskeyword(op) or op == "xor" else f"op::{op}"


def literal(value: Any, dtype: DType) -> str:
    return f"constant<{dtype.name}>({bits(bit_pattern(value, dtype))})"
