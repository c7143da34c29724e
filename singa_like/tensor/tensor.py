"""The Tensor."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, Self
from weakref import WeakValueDictionary, ref

import numpy as np

from singa_like.backends.cpu._native import is_exclusive
from singa_like.device import Device, resolve
from singa_like.device.device import numbered
from singa_like.device.recording import Value
from singa_like.device.scope import current
from singa_like.ir.graph import Op
from singa_like.ir.types import (
    FLOAT32,
    Array,
    DType,
    TensorType,
    as_dtype,
    as_integers,
    as_shape,
    kind_of,
)
from singa_like.ops import movement, random
from singa_like.tensor.axes import Axes, checked_axes, checked_axis, reshaped
from singa_like.tensor.backward import find_gradients
from singa_like.tensor.base import TensorBase, apply
from singa_like.tensor.history import origins
from singa_like.tensor.indexing import Selection, repeated
from singa_like.tensor.promotion import as_array, beside, cast, require_tensor
from singa_like.tensor.reading import Readable
from singa_like.tensor.reductions import Reductions
from singa_like.tensor.rows import RowArithmetic

_UNCOPIED = (
    "_owner",
    "_is_selection",
    "_shared",
    "_is_given",
    "_weak_self",
    "_replica",
    "_gradient_lacks_history",
)

live_parameters: WeakValueDictionary[int, Tensor] = WeakValueDictionary()
"""By id, oldest first."""


class Tensor(RowArithmetic, Reductions, Readable):
    """An n-dimensional array with value semantics: changing one never changes another.

    With no `dtype`, floating `data` becomes float32, and other data keeps its type. With no `data`,
    the Tensor is zeros. `stores_grad` marks a parameter, and implies `requires_grad`.
    """

    grad: Tensor | None = None
    _stores_grad = False
    _parameters_made = 0
    _is_selection = False
    _is_transpose = False
    _gradient_lacks_history = False
    """Whether the last `grad` for this Tensor was without `create_graph`."""
    _replica: Any = None
    """What ties a weight to its copies on other ranks."""
    _part: Any = None
    """Which part of a weight this is, unless all the ranks of its model have the whole."""

    def __init__(
        self,
        shape: int | Sequence[int] = (),
        device: Device | None = None,
        dtype: Any = None,
        data: Any = None,
        requires_grad: bool = False,
        stores_grad: bool = False,
        creator: Any = None,
        name: str | None = None,
    ) -> None:
        if isinstance(device, int):
            raise TypeError(f"Tensor: the sizes go in one tuple, as in Tensor(({shape}, {device}))")
        self.device = resolve(device)
        try:
            shape = as_shape(shape)
        except TypeError as error:
            raise TypeError(f"for the shape, {error}. Give values as Tensor(data=...)") from None
        source = np.zeros((), FLOAT32) if data is None else as_array(data)
        if data is not None:
            if shape and shape != source.shape:
                raise ValueError(f"Tensor: the shape is {shape}, but the data's is {source.shape}")
            shape = source.shape
        if dtype is None:
            dtype = FLOAT32 if kind_of(source.dtype) == "f" else source.dtype
        self._type = TensorType(shape, as_dtype(dtype))
        if (requires_grad or stores_grad) and self._type.kind != "f":
            raise TypeError(f"Tensor: only floating-point data has gradients, not {self.dtype}")
        self._value = self.device.array(source, shape, self.dtype)
        self.creator, self.name = creator, name
        self._is_given, self._weak_self = not isinstance(data, TensorBase), ref(self)
        self.requires_grad = requires_grad or creator is not None
        self.stores_grad = stores_grad

    @property
    def stores_grad(self) -> bool:
        return self._stores_grad

    @stores_grad.setter
    def stores_grad(self, stores: bool) -> None:
        self._stores_grad = stores
        if stores:
            self._is_parameter, self.requires_grad, self.creator = True, True, None
            self._is_selection, self._is_given, self._weak_self = False, True, ref(self)
            Tensor._parameters_made += 1
            live_parameters[id(self)] = self

    @property
    def data(self) -> Tensor:
        """A handle on the same value, without its history. Writing through it changes this."""
        return _Handle(self)

    @data.setter
    def data(self, new: Tensor) -> None:
        require_tensor(new)
        if new._type != self._type:
            raise ValueError(f"data: a {new._type} value does not fit {self._type}")
        if new.device is not self.device:
            raise ValueError(f"data: the value is on {new.device}, not on {self.device}")
        self._assign(new._value)

    def size(self) -> int:
        return self._type.size

    def ndim(self) -> int:
        return len(self.shape)

    def memsize(self) -> int:
        return self.size() * self.dtype.itemsize

    mem_size = memsize

    def is_transpose(self) -> bool:
        """Whether `transpose` made this. How the value lies in memory is the device's business."""
        return self._is_transpose

    def is_empty(self) -> bool:
        return self.size() == 0

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d Tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies hold the value, but no history."""
        tracked = self.requires_grad and self.creator is None
        state = {name: value for name, value in vars(self).items() if name not in _UNCOPIED}
        return _rebuild, (self._read(), tracked, self.device.id()), state

    def detach(self) -> Tensor:
        """The same value, with no history."""
        twin = self._wrap(self._value, self._type, self.device)
        twin._is_given = self._is_parameter
        return self._unshared(twin)

    def clone(self) -> Tensor:
        """The same value, through which gradients still flow."""
        return self._unshared(apply(movement.reshape, self, shape=self.shape))

    copy = deepcopy = contiguous = clone

    def _unshared(self, twin: Tensor) -> Tensor:
        """`twin` must not follow what another library writes to this Tensor."""
        if self._shared is self._value:
            twin._value = self.device.array(self._stored(), self.shape, self.dtype)
        return twin

    def as_type(self, dtype: Any) -> Tensor:
        dtype = as_dtype(dtype)
        return self.clone() if dtype == self.dtype else cast(self, dtype)

    def reshape(self, shape: Any, *more: int) -> Tensor:
        return apply(movement.reshape, self, shape=as_integers((shape, *more) if more else shape))

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        order = checked_axes("transpose", self, axes)
        order = order[::-1] if axes is None else order
        result = apply(movement.transpose, self, axes=order)
        result._is_transpose = order != (*range(len(order)),)
        return result

    def swapaxes(self, first: int, second: int) -> Tensor:
        a, b = (checked_axis("swapaxes", self, axis) for axis in (first, second))
        return self.transpose([{a: b, b: a}.get(axis, axis) for axis in range(self.ndim())])

    def flatten(self, start: int = 0) -> Tensor:
        """Joins the axes from `start` on into one."""
        start = start and checked_axis("flatten", self, start)
        return self.reshape((*self.shape[:start], math.prod(self.shape[start:])))

    def squeeze(self, axis: Axes = None) -> Tensor:
        """Drops the given axes, or by default all those of extent 1."""
        axes = checked_axes("squeeze", self, () if axis is None else axis)
        if any(self.shape[axis] != 1 for axis in axes):
            raise ValueError(f"squeeze({self._type}): axes {axes} must have extent 1")
        extents = enumerate(self.shape)
        return self.reshape([n for i, n in extents if (i not in axes if axes else n != 1)])

    def unsqueeze(self, axis: int | Sequence[int]) -> Tensor:
        """`axis` gives the places of the new axes in the result."""
        rank, old = self.ndim() + len(as_integers(axis)), iter(self.shape)
        axes = checked_axes("unsqueeze", self, axis, rank)
        return self.reshape([1 if i in axes else next(old) for i in range(rank)])

    def repeat(self, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
        """As NumPy's: each element so many times, along `axis` or else in the flattened Tensor."""
        return repeated(self, repeats, axis)

    def T(self) -> Tensor:
        return self.transpose()

    def __getitem__(self, key: Any) -> Tensor:
        result = self._selection(key).get()
        result._is_selection = True
        return result

    def _selection(self, key: Any) -> Selection[Tensor]:
        selection = Selection(self, key)
        if selection.arrays and any(map(_is_mask, key if isinstance(key, tuple) else (key,))):
            # Export must not take the positions that were read from a mask for constants.
            for positions in selection.arrays.values():
                positions._is_given &= positions._weak_self() is not None
        return selection

    def _refuse_if_selection(self) -> None:
        if self._is_selection:
            raise TypeError(
                "this Tensor came from indexing, so writing to it could not change the original. "
                "Write t[0, 1] = v in place of t[0][1] = v, or clone() it first"
            )

    def __setitem__(self, key: Any, values: Any) -> None:
        self._refuse_if_selection()
        selection, new = self._selection(key), cast(beside(values, self), self.dtype)
        if self._write_directly(selection, key, new):
            self._is_given &= self._is_parameter or not isinstance(values, TensorBase)
        else:
            self._update(lambda: selection.set(new))

    def _write_directly(self, selection: Selection[Tensor], key: Any, new: Tensor) -> bool:
        """Where nobody could tell, filling a Tensor piece by piece does not copy it each time."""
        if selection.arrays or new.requires_grad or self.requires_grad or current.scope.segment:
            return False
        if current.scope.keeps_origins or id(self._value) in origins:
            return False
        held = [self._value]
        if not isinstance(held[0], np.ndarray) or self.device.defers([new._value]):
            return False
        if new.shape not in ((), selection.shape) or not is_exclusive(held, 0, 1):
            return False
        held[0][key] = new._read()
        return True

    def set_value(self, x: float) -> Self:
        if not isinstance(x, int | float):
            as_array(x)  # NumPy would take None for NaN, and parse a str.
        return self._fill_from_host(x)

    def uniform(self, low: float, high: float) -> Self:
        return self._fill((self._random(random.uniform, self.dtype) * (high - low) + low)._value)

    def gaussian(self, mean: float, std: float) -> Self:
        if std < 0:
            raise ValueError(f"gaussian: the standard deviation is negative: {std}")
        return self._fill((self._random(random.gaussian, self.dtype) * std + mean)._value)

    def bernoulli(self, p: float) -> Self:
        if not 0 <= p <= 1:
            raise ValueError(f"bernoulli: the probability must be from 0 to 1, not {p}")
        return self._fill(cast(self._random(random.uniform, FLOAT32) < p, self.dtype)._value)

    def copy_from_numpy(self, a: Array, offset: int = 0) -> Self:
        """Copies all of `a`, in row-major order, to the elements from `offset` on."""
        source = as_array(a)
        if offset < 0 or source.size != self.size() - offset:
            raise ValueError(
                f"copy_from_numpy: {source.size} elements at offset {offset} "
                f"do not fill {self._type}"
            )
        if offset:
            source = np.concatenate(
                [self._read().ravel()[:offset], source.ravel().astype(self.dtype)]
            )
        return self._fill_from_host(source.reshape(self.shape))

    def copy_data(self, t: Tensor) -> Self:
        require_tensor(t)
        if t.size() != self.size():
            raise ValueError(f"copy_data: {t._type} does not fill {self._type}")
        source = t.detach().to_device(self.device)
        return self._fill(reshaped(cast(source, self.dtype), self.shape)._value, is_given=False)

    def copy_from(self, source: Tensor | Array) -> Self:
        return (
            self.copy_data(source) if isinstance(source, Tensor) else self.copy_from_numpy(source)
        )

    def to_device(self, device: Device) -> Self:
        device = resolve(device)
        if device is not self.device:
            self._value, self.device = self._copy_on(device, self.dtype, self._read()), device
            self._adopt_history(None)
            if self.grad is not None:
                self.grad = self.grad.detach().to_device(device)
        return self

    def to_type(self, dtype: Any) -> Self:
        """Changes this Tensor's own dtype. It keeps its history, or stays a parameter."""
        dtype = as_dtype(dtype)
        if self.creator is not None:
            return self._become(cast(self, dtype))
        return self._become(cast(self.detach(), dtype))

    def reset_like(self, t: Tensor) -> Self:
        """Become zeros with the shape, dtype and device of `t`."""
        require_tensor(t)
        return self._become(Tensor(t.shape, t.device, t.dtype))

    def _become(self, new: Tensor) -> Self:
        self._refuse_if_selection()
        if new._type.kind != "f" and self.requires_grad and self.creator is None:
            raise TypeError(f"a Tensor that requires a gradient cannot become {new.dtype}")
        value = new._stored()
        self._is_filter &= new.shape == self.shape
        if new.shape == self.shape and self._is_parameter:
            value = self._copy_on(new.device, new.dtype, value)
        self._value, self._type, self.device, self.grad = value, new._type, new.device, None
        self._is_transpose = new._is_transpose
        self._adopt_history(new)
        return self

    def to_host(self) -> Self:
        return self.to_device(self.device.host())

    def backward(self, dy: Tensor | None = None, *, retain_graph: bool = False) -> None:
        """Add to the `grad` of each Tensor without history that this depends on."""
        if not self.requires_grad:
            raise RuntimeError("backward: this Tensor depends on none that requires a gradient")
        for leaf, gradient in find_gradients(self, dy, retain_graph=retain_graph):
            leaf.grad = gradient if leaf.grad is None else leaf.grad + gradient

    def _fill(self, value: Value, *, is_given: bool = True) -> Self:
        self._refuse_if_selection()
        self._assign(value)
        self._is_given, self._weak_self = self._is_given or is_given, ref(self)
        self._adopt_history(None)
        return self

    def _fill_from_host(self, data: Any) -> Self:
        layout = self._layout(self.dtype) if self._is_parameter else None
        return self._fill(self.device.array(data, self.shape, self.dtype, layout))

    def _random(self, op: Op, dtype: DType) -> Tensor:
        if kind_of(dtype) != "f":
            raise TypeError(f"{op.name}: needs a floating-point Tensor, not {self._type}")
        # Drawn flat, so that all shapes share one kernel.
        flat = apply(op, *random_key(self), shape=(self.size(),), dtype=dtype)
        return reshaped(flat, self.shape)


Tensor._result_class = Tensor


class _Handle(Tensor):
    """`t.data`."""

    def __init__(self, owner: Tensor) -> None:
        self._owner: Tensor = owner._owner if isinstance(owner, _Handle) else owner
        self.creator, self.requires_grad = None, False

    _value = property(lambda self: self._owner._value)
    _type = property(lambda self: self._owner._type)
    device = property(lambda self: self._owner.device)
    _shared = property(
        lambda self: self._owner._shared, lambda self, array: setattr(self._owner, "_shared", array)
    )

    def _assign(self, value: Value) -> None:
        self._owner._refuse_if_selection()
        self._owner._assign(value)

    def _adopt_history(self, source: TensorBase | None) -> None:
        pass

    def _become(self, new: Tensor) -> Self:
        self._owner._become(new)
        return self

    def to_device(self, device: Device) -> Self:
        self._owner.to_device(device)
        return self


def random_key(beside: Tensor, *, differs_by_rank: bool = False) -> list[Tensor]:
    """The operands of a random op: the device's seed, and the number of a new draw."""
    return [*map(beside._from_array, beside.device.next_draw(differs_by_rank=differs_by_rank))]


def _is_mask(index: Any) -> bool:
    return isinstance(index, Tensor) and index._type.kind == "b"


def _rebuild(array: Array, requires_grad: bool, device_id: int = -1) -> Tensor:
    default = resolve(None)
    device = default if default.id() == device_id else numbered(device_id)
    tensor = Tensor((), device, array.dtype, requires_grad=requires_grad)
    tensor._restore(device.array(array, array.shape, array.dtype, np.empty_like(array).strides))
    Tensor._parameters_made += requires_grad
    return tensor
