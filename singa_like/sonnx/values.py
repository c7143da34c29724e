"""What flows along a model's edges, and how ONNX's tensors and types become ours."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.shape_inference import InferenceError

from singa_like.checkpoint.contents import MALFORMED
from singa_like.device import Device
from singa_like.device.device import cpu
from singa_like.device.scope import scoped
from singa_like.ir.types import Array, DType, TensorType, as_dtype
from singa_like.tensor import Tensor, from_numpy

Value: TypeAlias = "Tensor | Array | list[Any] | None"
"""An array is known before the model runs. A list is a sequence, and None an empty optional."""

wrapped = Tensor()._wrap
"""Makes a Tensor of a value, its type and its device."""


class ModelError(ValueError):
    """The model is not valid ONNX."""


class UnsupportedError(NotImplementedError):
    """The model is valid, but uses something that this library lacks."""


@contextlib.contextmanager
def blaming_the_model() -> Iterator[None]:
    """For work that reads nothing but the model, so that whatever goes wrong is its fault."""
    try:
        yield
    except (ModelError, UnsupportedError):
        raise
    except NotImplementedError as error:
        raise UnsupportedError(str(error)) from error
    except (*MALFORMED, InferenceError) as error:
        raise ModelError(f"the model is not valid: {error}") from error


def dtype_of(element_type: int) -> DType:
    if element_type == TensorProto.UNDEFINED or element_type not in TensorProto.DataType.values():
        raise ModelError(f"{element_type} is not an element type")
    try:
        return as_dtype(helper.tensor_dtype_to_np_dtype(element_type))
    except TypeError:
        raise UnsupportedError(f"the type {TensorProto.DataType.Name(element_type)}") from None


def array_of(proto: TensorProto) -> Array:
    dtype = dtype_of(proto.data_type)
    if proto.data_location == TensorProto.EXTERNAL:
        raise ModelError(f"the external data of {proto.name!r} is not loaded; use sonnx.load")
    if min(proto.dims, default=0) < 0:
        raise ModelError(f"the shape of {proto.name!r} has a negative extent")
    try:
        return numpy_helper.to_array(proto).astype(dtype, copy=False)
    except ValueError as error:
        raise ModelError(f"the data of {proto.name!r} does not fit its shape: {error}") from None


def as_tensor(value: Any, device: Device) -> Any:
    """`value` on `device`. An array is not copied on the CPU, so it must never be changed."""
    if isinstance(value, list):
        return [as_tensor(item, device) for item in value]
    if isinstance(value, np.ndarray):
        stored = value if device.is_host else device.array(value, value.shape, value.dtype)
        return wrapped(stored, TensorType(value.shape, as_dtype(value.dtype)), device)
    if value is None or value.device is device:
        return value
    if value.requires_grad:
        raise ValueError(
            f"a Tensor with a gradient is on {value.device}, and the model on {device}"
        )
    return value.detach().to_device(device)


def as_own(value: Any, device: Device) -> Any:
    """An input on `device`. An array is copied, since the caller may change it."""
    if isinstance(value, list):
        return [as_own(item, device) for item in value]
    return from_numpy(value, device) if isinstance(value, np.ndarray) else as_tensor(value, device)


def as_result(value: Any, device: Device) -> Any:
    """An output may be an input, a weight or another output, and must not be the same Tensor."""
    if isinstance(value, list):
        return [as_result(item, device) for item in value]
    return None if value is None else as_tensor(value, device).clone()


def settled(x: Tensor) -> Tensor:
    """Its present value, computed, under a name that nothing else can write to."""
    return wrapped(x._stored(), x._type, x.device)


def as_known(value: Any) -> Any:
    """`value` as arrays, which the caller must not change."""
    if isinstance(value, list):
        return [*map(as_known, value)]
    return value._read() if isinstance(value, Tensor) else value


def is_known(value: Value) -> bool:
    return all(map(is_known, value)) if isinstance(value, list) else not isinstance(value, Tensor)


def computed(function: Callable[..., Tensor], inputs: Sequence[Value]) -> Tensor | Array:
    """`function` of the inputs as Tensors. Its result is known if they all are."""
    devices = (x.device for x in inputs if isinstance(x, Tensor) and x.device is not cpu)
    tensors = as_tensor(list(inputs), next(devices, cpu))
    if not all(map(is_known, inputs)):
        return function(*tensors)
    with scoped(buffering=False):
        return function(*tensors)._read()
