"""The kernel for `cumsum`, on rows of `length` items that are each `width` adjacent elements."""

import math
from typing import NamedTuple

from singa_like.backends.cpu import scalar
from singa_like.backends.cpu.builder import Builder, Integer, Value, Variable
from singa_like.backends.cpu.schedule import Scheduled, Use
from singa_like.backends.cpu.sizes import stride
from singa_like.backends.cpu.target import Target
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.stages import Placement, Stage
from singa_like.ir.graph import Node
from singa_like.ir.index import Index
from singa_like.ir.types import FLOAT64, DType, axis_order, ceil_div, is_dense

# Wide items are taken in strips, whose totals stay in the first-level cache.
_STRIP = 256


class RunningSumCode(NamedTuple):
    """The units are the strips of the rows."""

    dtype: DType
    length: int
    width: int
    reverse: bool

    def emit(self, b: Builder) -> None:
        _Emitter(self, b).emit()


class RunningSum(Stage):
    def __init__(self, source: Placement, result: Placement, code: RunningSumCode) -> None:
        super().__init__("cumsum", [source.buffer], [result.buffer])
        self.code = code


def lower_running_sum(target: Target, lowering: Lowering, node: Node) -> Placement:
    (x,), axis = node.args, node.attrs["axis"]
    source = lowering.find(x)
    if source is None or source.offset != Index() or not is_dense(x.shape, source.strides):
        source = lowering.staged(x, None)
    order = axis_order(source.strides)
    width = math.prod(x.shape[inner] for inner in order[order.index(axis) + 1 :])
    result = lowering.allocate(node.type, order)
    code = RunningSumCode(node.dtype, stride(x.shape[axis]), stride(width), node.attrs["reverse"])
    lowering.stages.append(RunningSum(source, result, code))
    return result


def schedule_running_sum(stage: RunningSum, target: Target) -> Scheduled:
    code, buffers = stage.code, [*stage.reads, *stage.writes]
    result = buffers[1]
    rows = result.size // (code.length * code.width)
    units = rows * ceil_div(code.width, _STRIP)
    uses = {b: Use(rows if b.size == result.size else 1, units, result.nbytes) for b in buffers}
    return Scheduled(stage, code, buffers, uses, units, 8 * result.size / target.lanes(code.dtype))


class _Emitter:
    def __init__(self, code: RunningSumCode, b: Builder) -> None:
        self.code, self.b = code, b
        self.lanes = b.target.lanes(code.dtype)
        self.wide = FLOAT64 if code.dtype.kind == "f" else code.dtype
        self.element, self.wide_element = map(scalar.element_of, (code.dtype, self.wide))
        self.source, self.result = b.buffer(0), b.buffer(1)
        self.zeros = b.constant(0, self.wide_element, self.lanes)

    def emit(self) -> None:
        code, b = self.code, self.b
        strips = (code.width + (_STRIP - 1)) // _STRIP
        with b.loop(b.begin, b.end) as unit:
            row, strip = b.unflatten(unit, [0, strips])
            start = row * code.length * code.width + strip * _STRIP
            if code.width == 1:
                self.along_vectors(start)
            else:
                self.across_vectors(start, b.least(code.width - strip * _STRIP, _STRIP))

    def along_vectors(self, start: Integer) -> None:
        """Each vector is summed by doubling shifts, and takes on the total of those before it."""
        code, b, lanes = self.code, self.b, self.lanes
        total, whole = Variable(b, self.zeros), code.length // lanes

        def add_up(position: Integer, mask: Value | None) -> None:
            sums = self.load(start + position, mask)
            for shift in (1 << n for n in range(lanes.bit_length() - 1)):
                picks = [lane + shift if code.reverse else lane - shift for lane in range(lanes)]
                picks = [pick if 0 <= pick < lanes else lanes for pick in picks]
                sums = self.add(sums, b.shuffle(sums, self.zeros, picks))
            sums = self.add(sums, total.get())
            self.store(sums, start + position, mask)
            total.set(b.shuffle(sums, sums, [0 if code.reverse else lanes - 1] * lanes))

        last = (whole * lanes, b.first_lanes(code.length % lanes, lanes))
        if code.reverse:
            add_up(*last)
        with b.loop(0, whole) as turn:
            add_up(self.in_order(turn, whole) * lanes, None)
        if not code.reverse:
            add_up(*last)

    def across_vectors(self, start: Integer, count: Integer) -> None:
        code, b, lanes = self.code, self.b, self.lanes
        totals = b.stack(f"[{_STRIP} x {self.wide_element}]")
        with b.loop(0, count, lanes) as column:
            b.store(self.zeros, b.address(totals, self.wide_element, column))

        def add_up(item: Integer, column: Integer, mask: Value | None) -> None:
            slot = b.address(totals, self.wide_element, column)
            before = b.load(slot, self.wide_element, lanes, changes=True)
            sums = self.add(before, self.load(item + column, mask))
            b.store(sums, slot)
            self.store(sums, item + column, mask)

        whole = count - count % lanes
        with b.loop(0, code.length) as turn:
            item = start + self.in_order(turn, code.length) * code.width
            with b.loop(0, whole, lanes) as column:
                add_up(item, column, None)
            with b.loop(whole, count, lanes) as column:
                add_up(item, column, b.first_lanes(count - whole, lanes))

    def in_order(self, turn: Integer, turns: Integer) -> Integer:
        return turns - 1 - turn if self.code.reverse else turn

    def add(self, first: Value, second: Value) -> Value:
        return scalar.apply(self.b, "add", self.wide, first, second)

    def load(self, at: Integer, mask: Value | None) -> Value:
        address = self.b.address(self.source, self.element, at)
        loaded = self.b.load(address, self.element, self.lanes, mask)
        return scalar.cast(self.b, loaded, self.code.dtype, self.wide)

    def store(self, sums: Value, at: Integer, mask: Value | None) -> None:
        narrow = scalar.cast(self.b, sums, self.wide, self.code.dtype)
        self.b.store(narrow, self.b.address(self.result, self.element, at), mask)
