"""The ways in which a Tensor's value leaves the library."""

import operator
from typing import Any

import numpy as np

from singa_like.backends.cpu._native import is_exclusive
from singa_like.ir.types import Array
from singa_like.tensor import dlpack
from singa_like.tensor.base import TensorBase


class Readable(TensorBase):
    name: str | None = None
    _shared: Array | None = None
    """The value, if another library can write to it."""

    def numpy(self) -> Array:
        """A copy of the value."""
        return np.array(self._read(), order="C")

    def item(self) -> Any:
        if self._type.size != 1:
            raise ValueError(f"only a Tensor of one element is a number, and this is {self._type}")
        return self._read().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a Tensor does not share its memory with an ndarray")
        return np.array(self._read(), dtype, order="C")

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        """NumPy's functions see a copy of the value, and not this class's methods."""
        arrays = [arg.numpy() if isinstance(arg, Readable) else arg for arg in args]
        return function._implementation(*arrays, **options)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def __repr__(self) -> str:
        values = np.array2string(self._read(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, dtype={self.dtype})"

    def get_value(self) -> Array:
        return self.numpy()

    def tolist(self) -> Any:
        return self._read().tolist()

    def to_proto(self) -> Any:
        """An `onnx.TensorProto`."""
        from onnx import numpy_helper  # noqa: PLC0415

        return numpy_helper.from_array(self.numpy(), self.name)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Shares this Tensor's memory, having first moved the value if another has it too."""
        if copy:
            return dlpack.capsule_of(self.numpy(), **options)
        self._assign(self._read())
        if self._value is not self._shared:
            if not is_exclusive([self._value], 0, 1):
                layout = self._layout(self.dtype)
                self._assign(self.device.array(self._read(), self.shape, self.dtype, layout))
            self._shared = self._read()
        return dlpack.capsule_of(self._read(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CPU, 0
