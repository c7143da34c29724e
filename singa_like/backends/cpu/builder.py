"""Writes one LLVM function as text, with structured loops and typed values."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from singa_like.backends.cpu.target import Target

ENTRY_POINT = "stage"
# The widest load is of four vectors of 16 lanes, of 8 bytes each.
_ZEROS = "@zeros = private constant [512 x i8] zeroinitializer, align 64"
_FLOAT_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64"}


class Value:
    """A scalar, or a vector of `lanes`. Its operators are those of non-negative indices."""

    __slots__ = ("builder", "element", "lanes", "name")

    def __init__(self, builder: Builder, name: str, element: str, lanes: int = 1) -> None:
        self.builder = builder
        self.name = name
        self.element = element
        self.lanes = lanes

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def is_constant(self) -> bool:
        return not self.name.startswith("%")

    @property
    def suffix(self) -> str:
        """How the names of intrinsics spell this type."""
        scalar = _FLOAT_SUFFIXES.get(self.element, self.element)
        return f"v{self.lanes}{scalar}" if self.lanes > 1 else scalar

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __add__(self, other: Integer) -> Value:
        return self if other == 0 else self.builder.binary("add", self, other)

    def __mul__(self, other: Integer) -> Integer:
        if other == 0:
            return 0
        return self if other == 1 else self.builder.binary("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Integer) -> Value:
        return self if other == 0 else self.builder.binary("sub", self, other)

    def __rsub__(self, other: int) -> Value:
        return self.builder.binary("sub", self.builder.constant(other, self.element), self)

    def __floordiv__(self, other: Integer) -> Value:
        return self if other == 1 else self.builder.binary("udiv", self, other)

    def __rfloordiv__(self, other: int) -> Value:
        return self.builder.constant(other, self.element) // self

    def __mod__(self, other: Integer) -> Integer:
        return 0 if other == 1 else self.builder.binary("urem", self, other)

    def __rmod__(self, other: int) -> Integer:
        return self.builder.constant(other, self.element) % self


Integer: TypeAlias = Value | int
Operand: TypeAlias = Value | float


def type_name(element: str, lanes: int) -> str:
    return f"<{lanes} x {element}>" if lanes > 1 else element


class Variable:
    """A value that loops may change. LLVM moves it to a register."""

    def __init__(self, builder: Builder, initial: Value) -> None:
        self._builder, self._like = builder, initial
        self._slot = builder.stack(initial.type)
        self.set(initial)

    def get(self) -> Value:
        like = self._like
        return self._builder.effect(f"load {like.type}, {self._slot}", like.element, like.lanes)

    def set(self, value: Value) -> None:
        self._builder.line(f"store {value}, {self._slot}")


class Builder:
    """The function has the signature of `stage_function` in native/runner.c.

    A pure instruction is written once for as long as its block dominates, so evaluating something
    before a loop hoists it out of that loop.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self.begin, self.end = Value(self, "%begin", "i64"), Value(self, "%end", "i64")
        self.hints = Value(self, "%hints", "ptr")
        self._numbers = itertools.count()
        self._entry: list[str] = []
        self._lines = self._entry
        self._lane_numbers: dict[tuple[int, str], Value] = {}
        self._declarations: dict[str, None] = {}
        self._known: dict[str, Value] = {}
        self._lane_counts: dict[str, int] = {}
        """Of the masks that are known to hold just the first so many lanes."""
        self._zero = self.opaque(self.integer(0))
        self._lines = []
        self.starts_task = self.compare("icmp ne", Value(self, "%starts_task", "i64"), 0)

    def source(self) -> str:
        parameters = "ptr %buffers, ptr %sizes, i64 %begin, i64 %end, i64 %starts_task, ptr %hints"
        body = "\n  ".join([*self._entry, *self._lines, "ret void"])
        function = f"define void @{ENTRY_POINT}({parameters}) nounwind {{\n  {body}\n}}"
        return "\n".join([*self._declarations, function, ""])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def effect(self, text: str, element: str, lanes: int = 1) -> Value:
        value = Value(self, f"%v{next(self._numbers)}", element, lanes)
        self._lines.append(f"{value.name} = {text}")
        return value

    def pure(self, text: str, element: str, lanes: int = 1) -> Value:
        value = self._known.get(text)
        if value is None:
            value = self._known[text] = self.effect(text, element, lanes)
        return value

    def buffer(self, number: int) -> Value:
        return self.load(self.address(Value(self, "%buffers", "ptr"), "ptr", number), "ptr")

    def size(self, number: int) -> Value:
        return self.load(self.address(Value(self, "%sizes", "ptr"), "i64", number), "i64")

    def stack(self, type_: str) -> Value:
        slot = Value(self, f"%v{next(self._numbers)}", "ptr")
        self._entry.append(f"{slot.name} = alloca {type_}, align {self.target.vector_bytes}")
        return slot

    def constant(self, number: float, element: str, lanes: int = 1) -> Value:
        if element in _FLOAT_SUFFIXES:
            if element == "float":
                (number,) = struct.unpack("f", struct.pack("f", number))
            text = "0x" + struct.pack(">d", number).hex()
        else:
            text = str(int(number))
        return Value(self, f"splat ({element} {text})" if lanes > 1 else text, element, lanes)

    def integer(self, value: Integer) -> Value:
        return value if isinstance(value, Value) else self.constant(value, "i64")

    def lane_numbers(self, lanes: int, element: str = "i64") -> Value:
        """Written at the function's start, since LLVM would leave it in the innermost loop."""
        if (lanes, element) not in self._lane_numbers:
            here = self._lines, self._known
            self._lines, self._known = self._entry, {}
            numbers = self._literal(range(lanes), element) + self._hidden_zero(element)
            self._lane_numbers[lanes, element] = numbers
            self._lines, self._known = here
        return self._lane_numbers[lanes, element]

    def _hidden_zero(self, element: str) -> Integer:
        """Keeps masks from folding to constants. Without mask registers, LLVM 22 may turn a load
        with a constant mask into a plain one, if only some of its lanes are used."""
        if self.target.has_mask_registers:
            return 0
        return self.convert("trunc", self._zero, element)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        vector = type_name(value.element, lanes)
        if value.is_constant:
            return Value(self, f"splat ({value})", value.element, lanes)
        if value.element == "i1" and not self.target.has_mask_registers:
            return self.compare("icmp slt", self.lane_numbers(lanes, "i32"), self.reach(value))
        first = self.pure(f"insertelement {vector} poison, {value}, i32 0", value.element, lanes)
        return self.shuffle(first, first, [0] * lanes)

    def reach(self, condition: Value) -> Value:
        """A number above all lanes', or else zero. LLVM keeps a mask made of this out of loops,
        where it would test and spread a plain condition on each turn."""
        return self.binary("shl", self.convert("zext", condition, "i32"), 16)

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.pure(f"extractelement {first}, i32 {picks[0]}", first.element)
        pattern = self._literal(picks, "i32")
        return self.pure(f"shufflevector {first}, {second}, {pattern}", first.element, len(picks))

    def picked(self, vectors: Sequence[Value], picks: Sequence[int]) -> Value:
        """Those lanes of `vectors`, which are numbered end to end."""
        while len(vectors) > 2:
            pairs = itertools.zip_longest(vectors[::2], vectors[1::2], fillvalue=vectors[-1])
            vectors = [self.shuffle(a, b, range(2 * a.lanes)) for a, b in pairs]
        return self.shuffle(vectors[0], vectors[-1], picks)

    def in_pieces(self, lanes: int, function: Callable[..., Value], *operands: Value) -> Value:
        """For a function that takes vectors of only so many lanes."""
        whole = operands[0].lanes
        if whole <= lanes:
            return function(*operands)
        halves = (range(whole // 2), range(whole // 2, whole))
        low, high = (
            self.in_pieces(lanes, function, *(self.shuffle(x, x, half) for x in operands))
            for half in halves
        )
        return self.shuffle(low, high, range(whole))

    def alike(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """The operands as values with equal lanes; numbers take the type of the first value."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        lanes = max(lanes, *(value.lanes for value in values))
        return [
            self.splat(x, lanes)
            if isinstance(x, Value)
            else self.constant(x, values[0].element, lanes)
            for x in operands
        ]

    def binary(self, opcode: str, first: Operand, second: Operand) -> Value:
        a, b = self.alike(first, second)
        return self.pure(f"{opcode} {a}, {b.name}", a.element, a.lanes)

    def compare(self, predicate: str, first: Operand, second: Operand) -> Value:
        a, b = self.alike(first, second)
        return self.pure(f"{predicate} {a}, {b.name}", "i1", a.lanes)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        a, b = self.alike(if_true, if_false, lanes=condition.lanes)
        return self.pure(f"select {self.splat(condition, a.lanes)}, {a}, {b}", a.element, a.lanes)

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        if value.element == element:
            return value
        return self.pure(
            f"{opcode} {value} to {type_name(element, value.lanes)}", element, value.lanes
        )

    def call(self, name: str, result: str, *args: Value) -> str:
        """The text of a call to an intrinsic, which this declares."""
        self._declarations[f"declare {result} @{name}({', '.join(a.type for a in args)})"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An intrinsic whose operands and result all have one type."""
        args = self.alike(*operands)
        like = args[0]
        return self.pure(
            self.call(f"llvm.{name}.{like.suffix}", like.type, *args), like.element, like.lanes
        )

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> Value:
        if self.target.fused_multiply_add:
            return self.intrinsic("fma", a, b, c)
        return self.binary("fadd", self.binary("fmul", a, b), c)

    def multiply_add_pairs(self, a: Value, b: Value, c: Value) -> Value:
        """Adds to `c` the products of both halves of each lane, as x86 does in one instruction."""
        lanes = 2 * c.lanes
        first, second = (
            self.convert("sext", self.pure(f"bitcast {x} to <{lanes} x i16>", "i16", lanes), "i32")
            for x in self.alike(a, b)
        )
        products = self.binary("mul", first, second)
        low, high = (self.shuffle(products, products, range(n, lanes, 2)) for n in (0, 1))
        return self.binary("add", self.binary("add", low, high), c)

    def least(self, first: Integer, second: Integer) -> Integer:
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second)
        return self.intrinsic("smin", first, second)

    def first_lanes(self, count: Integer, lanes: int) -> Value:
        """A mask of the lanes below `count`, which must fit 32 bits."""
        limit = count if isinstance(count, int) else self.convert("trunc", count, "i32")
        mask = self.compare("icmp slt", self.lane_numbers(lanes, "i32"), limit)
        if isinstance(count, int):
            self._lane_counts[mask.name] = min(max(count, 0), lanes)
        return mask

    def any_lane(self, mask: Value) -> Value:
        if mask.lanes == 1:
            return mask
        return self.pure(self.call(f"llvm.vector.reduce.or.{mask.suffix}", "i1", mask), "i1")

    def address(self, pointer: Value, element: str, offset: Integer) -> Value:
        if offset == 0:
            return pointer
        offset = self.integer(offset)
        return self.pure(
            f"getelementptr {element}, {pointer}, {offset}", "ptr", max(pointer.lanes, offset.lanes)
        )

    def opaque(self, value: Value) -> Value:
        """A pointer or an index, in a register, with its origin hidden from LLVM."""
        return self.effect(f'call {value.type} asm "", "=r,0"({value})', value.element)

    def load(
        self,
        address: Value,
        element: str,
        lanes: int = 1,
        mask: Value | None = None,
        *,
        changes: bool = False,
    ) -> Value:
        """Masked-off lanes are zero. Memory that this function `changes` is read each time."""
        write = self.effect if changes else self.pure
        lanes = max(lanes, address.lanes)
        if mask is None and address.lanes == 1:
            return write(f"load {type_name(element, lanes)}, {address}, align 1", element, lanes)
        if lanes == 1 and mask is not None:
            return self.load(self.or_zeros(address, mask), element, changes=changes)
        zeros = self.constant(0, element, lanes)
        name, operands = self._masked("load", "gather", zeros, address, mask)
        return write(self.call(name, zeros.type, *operands, zeros), element, lanes)

    def or_zeros(self, address: Value, condition: Value) -> Value:
        """`address` if `condition` holds, or else that of enough zeros for any load."""
        self._declarations[_ZEROS] = None
        return self.select(condition, address, Value(self, "@zeros", "ptr"))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        if mask is None and address.lanes == 1:
            self.line(f"store {value}, {address}, align 1")
        elif mask is not None and mask.lanes == 1:
            with self.when(mask):
                self.store(value, address)
        elif mask is not None and address.lanes == 1 and not self.target.has_mask_registers:
            self._store_avoiding_mask(value, address, mask)
        else:
            self._masked_store(value, address, mask)

    def _store_avoiding_mask(self, value: Value, address: Value, mask: Value) -> None:
        count, start = self._lane_counts.get(mask.name), 0
        if count is None:
            has_gaps = self.any_lane(self.binary("xor", mask, 1))
            with self.when(has_gaps):
                self._masked_store(value, address, mask)
            with self.when(self.binary("xor", has_gaps, 1)):
                self.store(value, address)
            return
        while start < count:
            lanes = range(start, start + (1 << (count - start).bit_length() - 1))
            self.store(
                self.shuffle(value, value, lanes), self.address(address, value.element, start)
            )
            start = lanes.stop

    def _masked_store(self, value: Value, address: Value, mask: Value | None) -> None:
        name, operands = self._masked("store", "scatter", value, address, mask)
        self.line(self.call(name, "void", value, *operands))

    def prefetch(self, address: Value, level: int) -> None:
        """Start to bring `address`, which may be any address, into the cache of that level."""
        options = (self.constant(option, "i32") for option in (0, 4 - level, 1))
        self.line(self.call("llvm.prefetch.p0", "void", address, *options))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"if{next(self._numbers)}"
        self.line(f"br {condition}, label %{label}, label %{label}.end")
        with self._block(label):
            yield
        self.line(f"br label %{label}.end")
        self.line(f"{label}.end:")

    @contextmanager
    def until(self, start: Integer, stop: Integer) -> Iterator[Variable]:
        """Repeats while the variable, which the body advances, is below `stop`."""
        label = f"loop{next(self._numbers)}"
        position = Variable(self, self.integer(start))
        enters = self.compare("icmp slt", self.integer(start), stop)
        self.line(f"br {enters}, label %{label}, label %{label}.end")
        with self._block(label):
            yield position
            again = self.compare("icmp slt", position.get(), stop)
        self.line(f"br {again}, label %{label}, label %{label}.end")
        self.line(f"{label}.end:")

    @contextmanager
    def loop(self, start: Integer, stop: Integer, step: Integer = 1) -> Iterator[Integer]:
        known = isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)
        if known and len(range(start, stop, step)) == 1:  # type: ignore[arg-type]
            yield start
            return
        with self.until(start, stop) as position:
            current = position.get()
            yield current
            position.set(self.binary("add nsw", current, step))

    @contextmanager
    def runs(
        self, extents: Sequence[Integer], begin: Integer, end: Integer, longest: Integer | None
    ) -> Iterator[tuple[list[Integer], Integer, Integer]]:
        """Cuts positions `[begin, end)` of row-major `extents` into runs along the last axis.

        Gives the other axes' coordinates, and the run's start and stop on the last.
        """
        if len(extents) == 1 and longest is None:
            yield [], begin, end
            return
        with self.until(begin, end) as position:
            current = position.get()
            *leading, start = self.unflatten(current, extents)
            length = self.least(extents[-1] - start, end - current)
            if longest is not None:
                length = self.least(length, longest)
            yield leading, start, start + length
            position.set(current + length)

    @staticmethod
    def unflatten(position: Integer, extents: Sequence[Integer]) -> list[Integer]:
        coordinates: list[Integer] = []
        for extent in reversed(extents[1:]):
            coordinates.append(position % extent)
            position //= extent
        return [position, *reversed(coordinates)]

    @contextmanager
    def _block(self, label: str) -> Iterator[None]:
        self.line(f"{label}:")
        dominating = len(self._known)
        yield
        while len(self._known) > dominating:
            self._known.popitem()

    def _literal(self, numbers: Sequence[int], element: str) -> Value:
        items = ", ".join(f"{element} {number}" for number in numbers)
        return Value(self, f"<{items}>", element, len(numbers))

    def _masked(
        self, adjacent: str, apart: str, data: Value, address: Value, mask: Value | None
    ) -> tuple[str, list[Value]]:
        kind, pointers = (adjacent, "p0") if address.lanes == 1 else (apart, f"v{data.lanes}p0")
        mask = self.splat(mask or self.constant(1, "i1"), data.lanes)
        alignment = self.constant(1 if data.element == "i8" else 2, "i32")
        return f"llvm.masked.{kind}.{data.suffix}.{pointers}", [address, alignment, mask]
