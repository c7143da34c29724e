"""Emits the steps of a kernel's body at one point of its loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from singa_like.backends.cpu import scalar
from singa_like.backends.cpu.builder import Builder, Integer, Value
from singa_like.ir.index import AXIS, DIV, VALUE, Index
from singa_like.ir.kernel import Step, axes_used, stride_along
from singa_like.ir.types import DType

SHORT_STRIDES = (-1, 2, 3, 4)
"""Elements so far apart are picked out of whole vectors, which is quicker than a gather."""
INSIDE_SHORT = "inside short"
"""An `inside` step whose numbers fit 32 bits, so that its lanes fill only one vector."""


@dataclass(frozen=True)
class Point:
    """The loops entered so far. Along `vector`, `lanes` consecutive turns run at once."""

    axes: Mapping[int, Integer] = field(default_factory=dict)
    vector: int | None = None
    lanes: int = 1
    mask: Value | None = None
    values: dict[int, Value] = field(default_factory=dict)

    def entering(self, axes: Mapping[int, Integer]) -> Point:
        return replace(self, axes={**self.axes, **axes}, values=dict(self.values))

    def vectorised(self, axis: int, start: Integer, lanes: int, mask: Value | None) -> Point:
        return Point({**self.axes, axis: start}, axis, lanes, mask, dict(self.values))


class Evaluator:
    """A load's `detail` is its buffer's position in `buffers`."""

    def __init__(self, b: Builder, body: Sequence[Step], buffers: Sequence[Value]) -> None:
        self.b = b
        self.body = body
        self.buffers = buffers
        self.used = axes_used(body)

    def evaluate_ready(self, point: Point) -> None:
        """Emit each step whose loops `point` has all entered."""
        for position, used in enumerate(self.used):
            if position not in point.values and used <= point.axes.keys():
                value = point.values[position] = self._emit(position, point)
                if value.type == "i1":
                    self.b.reach(value)  # Written here, outside the loops that make masks of it.

    def value(self, position: int, point: Point) -> Value:
        if position not in point.values:
            point.values[position] = self._emit(position, point)
        return point.values[position]

    def index(self, index: Index, point: Point, *, each_lane: bool = False) -> Integer:
        """The index of the first lane, or a vector of all."""
        moving, fixed = self._index_parts(index, point, each_lane)
        return moving + fixed

    def _index_parts(self, index: Index, point: Point, each_lane: bool) -> tuple[Integer, Integer]:
        """Kept apart, so that accesses a fixed distance from each other share a register."""
        moving: Integer = 0
        fixed: Integer = index.offset
        for atom, weight in index.terms:
            term: Integer
            if atom.kind == AXIS:
                term = point.axes[atom.of]
                if each_lane and atom.of == point.vector:
                    term = self.b.lane_numbers(point.lanes) + term
            elif atom.kind == VALUE:
                term = self.value(atom.of, point)
            else:
                inner = self.index(atom.of, point, each_lane=each_lane)
                term = inner // atom.by if atom.kind == DIV else inner % atom.by
            if isinstance(term, int):
                fixed = fixed + term * weight
            else:
                moving = moving + term * weight
        return moving, fixed

    def locate(self, buffer: int, index: Index, dtype: DType, point: Point) -> tuple[Value, int]:
        """An address, or one for each lane; and how many adjacent elements lie at it."""
        stride = 0 if point.vector is None else stride_along(index, point.vector, self.used)
        element, address = scalar.memory_element_of(dtype), self.buffers[buffer]
        for part in self._index_parts(index, point, stride not in (0, 1)):
            address = self.b.address(address, element, part)
        return address, point.lanes if stride == 1 else 1

    def mask(self, guard: int | None, point: Point, *, vector: bool) -> Value | None:
        condition = None if guard is None else self.value(guard, point)
        if not vector or point.mask is None:
            return condition
        return point.mask if condition is None else self.b.binary("and", condition, point.mask)

    def read(
        self, address: Value, dtype: DType, lanes: int, mask: Value | None, *, changes: bool = False
    ) -> Value:
        raw = self.b.load(address, scalar.memory_element_of(dtype), lanes, mask, changes=changes)
        return self.b.compare("icmp ne", raw, 0) if dtype.kind == "b" else raw

    def write(self, value: Value, address: Value, lanes: int, mask: Value | None) -> None:
        raw = self.b.convert("zext", value, "i8") if value.element == "i1" else value
        if lanes == 1 and mask is not None:  # A guard may let just one lane through.
            address = self.b.splat(address, max(mask.lanes, address.lanes))
        self.b.store(self.b.splat(raw, max(lanes, address.lanes)), address, mask)

    def _read_apart(
        self, buffer: int, index: Index, dtype: DType, point: Point, stride: int
    ) -> Value:
        """Reads all that lies between the first lane's element and the last's, and no more."""
        lanes, element = point.lanes, scalar.memory_element_of(dtype)
        low, high = sorted((0, stride * (lanes - 1)))
        starts = [min(start, high + 1 - lanes) for start in range(low, high + 1, lanes)]
        first = self.b.address(self.buffers[buffer], element, self.index(index, point))
        vectors = [
            self.read(self.b.address(first, element, at), dtype, lanes, None) for at in starts
        ]
        held = [start + lane for start in starts for lane in range(lanes)]
        return self.b.picked(vectors, [held.index(stride * lane) for lane in range(lanes)])

    def _emit(self, position: int, point: Point) -> Value:
        b, (op, dtype, args, index, detail) = self.b, self.body[position]
        if op == "constant":
            return scalar.from_bits(b, detail, dtype)
        if index is None:
            operands = [self.value(arg, point) for arg in args]
            source = self.body[args[-1]].dtype
            if op == "cast":
                return scalar.cast(b, operands[0], source, dtype)
            if op == "bitcast":
                return b.convert(op, operands[0], scalar.element_of(dtype))
            return scalar.apply(b, op, source, *operands)
        if op == "load":
            if point.vector is not None and point.mask is None and not args:
                stride = stride_along(index, point.vector, self.used)
                if stride in SHORT_STRIDES and isinstance(stride, int):
                    return self._read_apart(detail, index, dtype, point, stride)
            address, lanes = self.locate(detail, index, dtype, point)
            vector = point.vector in self.used[position]
            guard = args[0] if args else None
            is_uniform = guard is not None and point.vector not in self.used[guard]
            if is_uniform and lanes > 1 and not b.target.has_mask_registers:
                # A load whose lanes are all masked off can take forty cycles.
                address, guard = b.or_zeros(address, self.value(args[0], point)), None
            mask = self.mask(guard, point, vector=vector)
            if vector and max(lanes, address.lanes) == 1:  # Only the guard differs between lanes.
                address = b.splat(address, point.lanes)
            return self.read(address, dtype, lanes, mask)
        if op == INSIDE_SHORT and point.vector in self.used[position]:
            stride = stride_along(index, point.vector, self.used)
            if isinstance(stride, int):
                first, extent = (
                    b.convert("trunc", b.integer(n), "i32")
                    for n in (self.index(index, point), detail)
                )
                return b.compare(
                    "icmp ult", b.lane_numbers(point.lanes, "i32") * stride + first, extent
                )
        number = b.integer(self.index(index, point, each_lane=True))
        return number if op == "index" else b.compare("icmp ult", number, detail)
