"""The ways in which a Tensor's value leaves the library."""

import operator
from typing import Any

import numpy as np

from singa_like.backends.base import Stored
from singa_like.backends.cpu._native import is_exclusive
from singa_like.ir.types import Array
from singa_like.tensor import dlpack
from singa_like.tensor.base import TensorBase


class Readable(TensorBase):
    name: str | None = None
    _shared: Stored | None = None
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
        is_to_host = options.get("dl_device") == (dlpack.CPU, 0) and not self.device.is_host
        if is_to_host and copy is False:
            raise BufferError(f"a Tensor on {self.device} reaches the CPU only as a copy")
        if is_to_host or (copy and self.device.is_host):
            return dlpack.capsule_of(self.numpy(), **options)
        if copy:
            return dlpack.capsule_of(self._own_copy(), **options)
        self._assign(self._stored())
        if self._value is not self._shared:
            is_in_place = self.device.is_host == isinstance(self._value, np.ndarray)
            if not (is_in_place and is_exclusive([self._value], 0, 1)):
                self._assign(self._own_copy())
            self._shared = self._stored()
        return dlpack.capsule_of(self._stored(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (dlpack.CPU, 0) if self.device.is_host else (dlpack.CUDA, self.device.id())

    def _own_copy(self) -> Stored:
        return self._copy_on(self.device, self.dtype, self._stored())
