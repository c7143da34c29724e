"""The elementwise primitives in LLVM IR, on scalars and vectors alike.

No fast-math flag is ever set: a formula rounds the same way whatever it is fused with.
"""

import numpy as np

from singa_like.backends.cpu import transcendental
from singa_like.backends.cpu.builder import Builder, Integer, Value, type_name
from singa_like.ir.types import FLOAT16, FLOAT32, FLOAT64, DType, is_bfloat16

# For float, signed, and unsigned or bool operands.
_OPCODES = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_right": ("", "ashr", "lshr"),
    "truncated_divide": ("", "sdiv", "udiv"),
    "truncated_mod": ("", "srem", "urem"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {"abs": "fabs", "rint": "roundeven"}


def element_of(dtype: DType) -> str:
    """The LLVM type of `dtype` in a register. A bfloat16 is held as its bits."""
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def memory_element_of(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else element_of(dtype)


def from_bits(b: Builder, bits: Integer, dtype: DType) -> Value:
    if isinstance(bits, int) and is_bfloat16(dtype):
        return b.constant(bits, "i16")
    if isinstance(bits, int):
        return b.constant(
            np.array(bits, f"i{dtype.itemsize}").view(dtype).item(), element_of(dtype)
        )
    narrow = b.convert("trunc", bits, "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}")
    return b.convert("bitcast", narrow, element_of(dtype))


def apply(b: Builder, op: str, dtype: DType, *args: Value) -> Value:
    """`dtype` is that of the last operand."""
    x, kind = args[0], dtype.kind
    if op == "where":
        return b.select(*args)
    if op == "multiply_add":
        return b.multiply_add(*args)
    if op in ("maximum", "minimum"):
        return _extreme(b, op, dtype, *args)
    if (op, x.element) in transcendental.FUNCTIONS:
        return transcendental.FUNCTIONS[op, x.element](b, *args)
    if op in _OPCODES:
        opcode = _OPCODES[op]["fi".index(kind) if kind in "fi" else 2]
        if "cmp" in opcode:
            return b.compare(opcode, *args)
        if opcode in ("sdiv", "udiv", "srem", "urem"):
            return _integer_division(b, opcode, *args)
        return b.binary("or" if (kind, op) == ("b", "add") else opcode, *args)
    if kind != "f":
        return _integer_unary(b, op, kind, x)
    if op == "negative":
        return b.pure(f"fneg {x}", x.element, x.lanes)
    return _library_erf(b, x) if op == "erf" else b.intrinsic(_INTRINSICS.get(op, op), *args)


def cast(b: Builder, x: Value, source: DType, target: DType) -> Value:
    element = element_of(target)
    if source == target:
        return x
    if is_bfloat16(source) or is_bfloat16(target):
        return _cast_brain_float(b, x, source, target)
    if FLOAT16 in (source, target):
        return _cast_half(b, x, source, target)
    if target.kind == "b":
        return b.compare("fcmp une" if source.kind == "f" else "icmp ne", x, 0)
    grows = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f" and target.kind != "f":
        return _saturated(b, x, target)
    if source.kind == "f":
        opcode = "fpext" if grows else "fptrunc"
    elif target.kind == "f":
        opcode = "sitofp" if source.kind == "i" else "uitofp"
    else:
        opcode = ("sext" if source.kind == "i" else "zext") if grows else "trunc"
    return b.convert(opcode, x, element)


def _saturated(b: Builder, x: Value, target: DType) -> Value:
    """NaN gives 0. LLVM's own intrinsic for this converts one lane at a time."""
    limits, element = np.iinfo(target), element_of(target)
    opcode = "fptoui" if target.kind == "u" and target.itemsize >= 4 else "fptosi"
    raised = b.select(b.compare("fcmp ogt", x, limits.min), x, limits.min)
    whole = b.convert(opcode, raised, element if target.itemsize >= 4 else "i32")
    whole = b.select(b.compare("fcmp oge", x, limits.max + 1), limits.max, whole)
    if limits.min:
        whole = b.select(b.compare("fcmp uno", x, x), 0, whole)
    return b.convert("trunc", whole, element)


def _cast_brain_float(b: Builder, x: Value, source: DType, target: DType) -> Value:
    """A bfloat16 is the upper half of a float32."""
    if is_bfloat16(source):
        bits = b.binary("shl", b.convert("zext", x, "i32"), 16)
        return cast(b, b.convert("bitcast", bits, "float"), FLOAT32, target)
    single = cast(b, x, source, FLOAT32)
    bits = b.convert("bitcast", single, "i32")
    to_nearest_even = bits + 0x7FFF + b.binary("and", b.binary("lshr", bits, 16), 1)
    rounded = b.select(b.compare("fcmp uno", single, single), 0x7FC00000, to_nearest_even)
    return b.convert("trunc", b.binary("lshr", rounded, 16), "i16")


def _cast_half(b: Builder, x: Value, source: DType, target: DType) -> Value:
    """By way of float32, the only type that processors convert float16 to and from."""
    if not b.target.converts_float16:
        raise TypeError(
            "float16 kernels need a processor that can convert it, such as one with F16C"
        )
    if source == FLOAT16:
        return cast(b, b.convert("fpext", x, "float"), FLOAT32, target)
    single = cast(b, x, source, FLOAT32)
    if source == FLOAT64:
        # Rounding twice could break a tie that was none, unless the first rounds to an odd number.
        back = b.convert("fpext", single, "double")
        grew = b.compare("fcmp ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", x))
        bits = b.convert("bitcast", single, "i32") - b.convert("zext", grew, "i32")
        inexact = b.convert("zext", b.compare("fcmp one", back, x), "i32")
        single = b.convert("bitcast", b.binary("or", bits, inexact), "float")
    return b.convert("fptrunc", single, "half")


def _extreme(b: Builder, op: str, dtype: DType, x: Value, y: Value) -> Value:
    """NaN wins, from either side."""
    y_wins = apply(b, "less", dtype, *((x, y) if op == "maximum" else (y, x)))
    result = b.select(y_wins, y, x)
    if dtype.kind != "f":
        return result
    y = b.splat(y, result.lanes)  # So that the test folds away, or moves out of the loop.
    return b.select(b.compare("fcmp uno", y, y), y, result)


def _integer_division(b: Builder, opcode: str, x: Value, y: Value) -> Value:
    """The processor traps on a zero divisor, and on the least integer over -1."""
    by_zero = b.compare("icmp eq", y, 0)
    by_minus_one = b.compare("icmp eq", y, -1) if opcode[0] == "s" else by_zero
    result = b.binary(opcode, x, b.select(b.binary("or", by_zero, by_minus_one), 1, y))
    if opcode.endswith("rem"):
        return result
    return b.select(by_zero, 0, b.select(by_minus_one, b.binary("sub", 0, x), result))


def _integer_unary(b: Builder, op: str, kind: str, x: Value) -> Value:
    if op == "not":
        return b.binary("xor", x, -1)
    negated = b.binary("sub", 0, x)
    if op == "negative":
        return negated
    return b.select(b.compare("icmp slt", x, 0), negated, x) if kind == "i" else x


def _library_erf(b: Builder, x: Value) -> Value:
    """LLVM has no intrinsic for it, so call the C library for each lane."""
    if x.lanes == 1:
        return b.pure(b.call("erf", x.type, x), x.element)
    result = x
    for lane in range(x.lanes):
        one = _library_erf(b, b.shuffle(x, x, [lane]))
        vector = type_name(x.element, x.lanes)
        result = b.pure(
            f"insertelement {vector} {result.name}, {one}, i32 {lane}", x.element, x.lanes
        )
    return result
