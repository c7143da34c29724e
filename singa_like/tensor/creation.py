"""Functions that make Tensors, or fill them."""

import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Container, Sequence
from numbers import Real
from typing import Any, ParamSpec

import numpy as np

from singa_like.device import Device
from singa_like.ir.types import Array, as_dtype
from singa_like.tensor import dlpack
from singa_like.tensor.promotion import as_array, require_tensor
from singa_like.tensor.tensor import Tensor

P = ParamSpec("P")


def takes_shape(make: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """For a function with a `shape` and later a `device`. Its TypeError says what to write."""

    @functools.wraps(make)
    def explained(*args: P.args, **options: P.kwargs) -> Tensor:
        try:
            return make(*args, **options)
        except TypeError:
            if advice := _advice(make, args, options):
                raise TypeError(f"{make.__name__}: {advice}") from None
            raise

    return explained


def _advice(make: Callable[..., Tensor], args: Sequence[Any], named: Container[str]) -> str | None:
    """For sizes given one by one, as in PyTorch, or a dtype in the device's place, as in NumPy."""
    names = list(inspect.signature(make).parameters)
    place = names.index("shape")
    before, after = names[:place], names[place + 1 : names.index("device")]
    numbers = [*itertools.takewhile(lambda x: isinstance(x, Real), args[place:])]
    sizes = numbers[: len(numbers) - sum(name not in named for name in after)]
    if len(sizes) > 1:
        written = ", ".join([*before, f"({', '.join(map(str, sizes))})", *after])
        return f"the sizes go in one tuple; write {make.__name__}({written})"
    device = dict(zip(names, args, strict=False)).get("device")
    if "dtype" in names and isinstance(device, type | np.dtype):
        return "the device comes before the dtype; give the dtype by name, as dtype=..."
    return None


def from_numpy(a: Array, dev: Device | None = None) -> Tensor:
    """A copy of `a`, with its dtype."""
    source = as_array(a)
    return Tensor(device=dev, dtype=source.dtype, data=source)


def to_numpy(t: Tensor) -> Array:
    require_tensor(t)
    return t.numpy()


@takes_shape
def zeros(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    return Tensor(shape, device, dtype)


@takes_shape
def full(
    shape: Sequence[int], value: float, device: Device | None = None, dtype: Any = None
) -> Tensor:
    return Tensor(shape, device, dtype).set_value(value)


@takes_shape
def ones(shape: Sequence[int], device: Device | None = None, dtype: Any = None) -> Tensor:
    return Tensor(shape, device, dtype).set_value(1)


def zeros_like(t: Tensor) -> Tensor:
    require_tensor(t)
    return Tensor(t.shape, t.device, t.dtype)


def full_like(t: Tensor, value: float) -> Tensor:
    return zeros_like(t).set_value(value)


def ones_like(t: Tensor) -> Tensor:
    return full_like(t, 1)


def arange(*bounds: float, device: Device | None = None, dtype: Any = None) -> Tensor:
    """As NumPy's, but floats are float32 unless `dtype` says otherwise."""
    return Tensor(device=device, dtype=dtype, data=np.arange(*bounds))


def linspace(
    start: float, stop: float, count: int, device: Device | None = None, dtype: Any = None
) -> Tensor:
    """`count` evenly spaced numbers, with both ends among them."""
    return Tensor(device=device, dtype=dtype, data=np.linspace(start, stop, count))


def eye(
    rows: int, columns: int | None = None, device: Device | None = None, dtype: Any = None
) -> Tensor:
    return Tensor(device=device, dtype=dtype, data=np.eye(rows, columns, dtype=np.float32))


def from_dlpack(source: Any, copy: bool = False) -> Tensor:
    """Shares the memory of another library's array, unless `copy` or that is on a GPU."""
    value, device = dlpack.value_of(source)
    if copy and device.is_host:
        return from_numpy(np.asarray(value), device)
    tensor = Tensor(device=device, dtype=value.dtype)._from_array(value)
    tensor._shared = value if device.is_host else None
    return tensor


def to_host(t: Tensor) -> Tensor:
    """A copy on the CPU."""
    require_tensor(t)
    return t.clone().to_host()


def bernoulli(p: float, t: Tensor) -> Tensor:
    require_tensor(t)
    return t.bernoulli(p)


def gaussian(mean: float, std: float, t: Tensor) -> Tensor:
    require_tensor(t)
    return t.gaussian(mean, std)


def uniform(low: float, high: float, t: Tensor) -> Tensor:
    require_tensor(t)
    return t.uniform(low, high)


def copy_data_to_from(
    dst: Tensor, src: Tensor, size: int, dst_offset: int = 0, src_offset: int = 0
) -> Tensor:
    """Copies `size` elements, counted in row-major order."""
    require_tensor(dst, src)
    for t, offset in ((dst, dst_offset), (src, src_offset)):
        if not 0 <= offset <= offset + operator.index(size) <= t.size():
            raise ValueError(f"copy_data_to_from: {t._type} has no {size} elements from {offset}")
    flat, source = dst.detach().reshape(dst.size()), src.detach().to_device(dst.device)
    flat[dst_offset : dst_offset + size] = source.reshape(src.size())[src_offset:][:size]
    return dst.copy_data(flat)


def product(shape: Sequence[int]) -> int:
    return math.prod(shape)


def sizeof(dtype: Any) -> int:
    return as_dtype(dtype).itemsize
