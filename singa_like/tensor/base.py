"""What a Tensor holds, and how an op is applied to Tensors and noted on their tape."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias, TypeVar
from weakref import ref

from singa_like.backends.base import Stored, element_strides
from singa_like.compiler.precision import in_precision
from singa_like.device.device import Device
from singa_like.device.recording import Pending, Value
from singa_like.device.scope import current
from singa_like.device.signature import Pullback, Signature, known, remember
from singa_like.ir.graph import Op
from singa_like.ir.types import FLOAT32, Array, DType, Shape, TensorType, is_dense

_serials = itertools.count()
_new = object.__new__

Note: TypeAlias = "tuple[Any, ref[TensorBase]]"
"""For export: where an operand came from, and its Tensor. The first is the value if that was given,
and otherwise a weak reference to it, or its history."""

origin_keepers: list[Callable[[Signature, Sequence[TensorBase], list[Value]], None]] = []
"""One for each open `sonnx.recording()` of any thread. This is quicker to test than the scope."""

before_use: list[Callable[[Sequence[Any]], None]] = []
"""In a job of several ranks, what may give an op's operands another rank's values."""


class Creator:
    """An entry of the tape: how one Tensor was made, with just the values its gradient needs."""

    __slots__ = ("name", "others", "parents", "pullback", "saved", "serial")

    name: str
    pullback: Pullback
    saved: Sequence[Value] | None
    parents: list[Creator | TensorBase]
    """For each of the pullback's targets, its creator, or the Tensor itself if it has none."""
    others: tuple[Any, ...]
    """The `Note`s of the operands that need no gradient, end to end."""
    serial: int

    def __repr__(self) -> str:
        return f"Creator({self.name})"


class Custom(Creator):
    """An entry whose gradients come from a Python function, and which has no pullback."""

    __slots__ = ("pull",)

    pull: Callable[[Custom, Any, bool], Sequence[Any]] | None
    """From the entry, its gradient and `create_graph` to a Tensor, or None, for each parent."""

    def __init__(
        self,
        name: str,
        parents: list[Creator | TensorBase],
        pull: Callable[[Custom, Any, bool], Sequence[Any]],
    ) -> None:
        self.name, self.parents, self.pull = name, parents, pull
        self.saved, self.serial = (), next(_serials)


class TensorBase:
    """A name for a value. Values never change; an in-place operation gives the name another."""

    __slots__ = ("__weakref__", "_type", "_value", "creator", "device", "requires_grad")
    _type: TensorType
    _value: Value
    creator: Creator | None
    device: Device
    requires_grad: bool

    _result_class: ClassVar[type[Any]]
    stores_grad: bool
    _is_parameter = False
    """Stays set when a parameter is frozen, so that its layer still lists it."""
    _is_filter = False
    _is_given = False
    """Whether the value is a weight or data from outside, and not what an op made of Tensors."""
    _weak_self: ref[Any] = ref(set())
    """Made once, for a given Tensor's `Note`s. It is dead for a number or an array in an op."""

    @property
    def shape(self) -> Shape:
        return self._type.shape

    @property
    def dtype(self) -> DType:
        return self._type.dtype

    def _wrap(self, value: Value, of: TensorType, device: Device) -> Self:
        tensor: Self = _new(self._result_class)
        tensor._value = value
        tensor._type = of
        tensor.device = device
        tensor.creator = None
        tensor.requires_grad = False
        return tensor

    def _from_array(self, array: Stored) -> Self:
        """A Tensor on the same device that owns `array`."""
        tensor = self._wrap(array, TensorType(array.shape, array.dtype), self.device)
        tensor._is_given = True  # type: ignore[misc]
        return tensor

    def _read(self) -> Array:
        """The value, which the caller must not change."""
        return self.device.read(self._value)

    def _stored(self) -> Stored:
        """The value, where the device keeps it."""
        return self.device.stored(self._value)

    def _assign(self, value: Value) -> None:
        """Take a new value of the same type, as part of its flush's transaction."""
        self._is_given = self._is_parameter  # type: ignore[misc]
        if type(value) is Pending and (recording := value.recording) is not None:
            recording.update([self], [value])
            return
        if self._is_parameter:
            # Layers lay their weights out to suit the kernels, and a new value must not undo that.
            value, strides = self.device.stored(value), self._layout(self.dtype)
            if strides not in (None, value.strides):
                value = self.device.array(value, self.shape, self.dtype, strides)
        self._value = value

    def _layout(self, dtype: DType) -> Shape | None:
        """The byte strides of this layout for elements of `dtype`, if it is known and gapless."""
        array = self._value.array if isinstance(self._value, Pending) else self._value
        if array is None:
            return None
        strides = element_strides(array)
        return tuple(s * dtype.itemsize for s in strides) if is_dense(self.shape, strides) else None

    def _copy_on(self, device: Device, dtype: DType, data: Any) -> Stored:
        """`data` as a value for this Tensor on `device`, in this layout unless it is a filter's."""
        strides = (
            device.filter_strides(self.shape, dtype) if self._is_filter else self._layout(dtype)
        )
        return device.array(data, self.shape, dtype, strides)

    def _zeros_in_own_layout(self, dtype: DType) -> Self:
        return self._from_array(self.device.array(0, self.shape, dtype, self._layout(dtype)))

    def _restore(self, array: Stored) -> None:
        self._value, self._type = array, TensorType(array.shape, array.dtype)
        if self.creator is not None:
            self.creator, self.requires_grad = None, False


T = TypeVar("T", bound=TensorBase)


def apply(op: Op, *operands: T, others: list[T] | None = None, **attrs: Any) -> T:
    """The first result of `op`. Any further ones, which have no history, are added to `others`."""
    if before_use:
        before_use[0](operands)
    first = operand = operands[0]
    if op.multiplies and (precision := current.scope.precision) and first.dtype == FLOAT32:
        op = in_precision(op, precision)
    key: tuple[Any, ...] = (op, *attrs.items()) if attrs else (op,)
    values, tracked = [], False
    try:
        device = first.device
        for operand in operands:
            key += (operand._type,)
            values.append(operand._value)
            if operand.requires_grad:
                tracked = True
            if operand.device is not device:
                raise ValueError(f"{op.name}: the operands are on {device} and on {operand.device}")
    except AttributeError:
        raise TypeError(f"{op.name}: expected a Tensor, not {type(operand).__name__}") from None
    signature = known.get(key)
    if signature is None:
        types = tuple(operand._type for operand in operands)
        signature = remember(key, Signature(op, types, attrs))
    results = device.execute(signature, values)
    result = first._wrap(results[0], signature.types[0], device)
    if others is not None:
        others += map(first._wrap, results[1:], signature.types[1:], itertools.repeat(device))
    if tracked or origin_keepers:
        values += results
        _note_on_tape(result, signature, operands, values)
    return result


def apply_to_pair(op: Op, a: T, b: T) -> T:
    """`apply` for Python's operators, without the loop that takes a sixth of a small `a + b`."""
    signature, device = known.get((op, a._type, b._type)), a.device
    if signature is None or b.device is not device or before_use:
        return apply(op, a, b)
    values = [a._value, b._value]
    results = device.execute(signature, values)
    result = a._wrap(results[0], signature.types[0], device)
    if a.requires_grad or b.requires_grad or origin_keepers:
        values += results
        _note_on_tape(result, signature, (a, b), values)
    return result


def _note_on_tape(
    result: TensorBase, signature: Signature, operands: Sequence[TensorBase], values: list[Value]
) -> None:
    scope = current.scope
    if scope.keeps_origins:
        origin_keepers[0](signature, operands, values)
    if scope.gradients is False:
        return
    constants = None if scope.gradients else scope.constants
    wanted, bit = 0, 1
    others: tuple[Any, ...] = ()
    for operand in operands:
        if operand.requires_grad and not (
            constants and operand._is_parameter and id(operand) in constants
        ):
            wanted += bit
        elif operand._is_given:
            others += operand._value, operand._weak_self
        else:
            others += ref(operand._value), ref(operand)
        bit += bit
    pullback = signature.pullbacks.get(wanted) or signature.pullback(wanted)
    if pullback is not None:
        result.creator = creator = Creator()
        result.requires_grad = True
        creator.name, creator.pullback, creator.serial = signature.op.name, pullback, next(_serials)
        creator.saved, creator.others = pullback.saved(values), others
        creator.parents = parents = []
        for number in pullback.targets:
            parents.append(operands[number].creator or operands[number])
        if scope.segment is not None:
            result.creator = scope.segment.adopt(creator, operands, values)


def is_tracked(x: TensorBase) -> bool:
    """Whether what is computed from `x` here and now gets a history."""
    scope = current.scope
    is_constant = not scope.gradients and x._is_parameter and id(x) in scope.constants
    return x.requires_grad and scope.gradients is not False and not is_constant
