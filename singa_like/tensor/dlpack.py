"""DLPack, through NumPy, which passes on what it does not know under another label.

So a bfloat16 is a uint16 to NumPy, and a GPU's memory is the host's, which it never reads.
"""

import ctypes
from typing import Any

import numpy as np

from singa_like.backends.base import Stored
from singa_like.device.device import Device, cpu, numbered
from singa_like.ir.types import as_dtype, bfloat16, is_bfloat16

CPU, CUDA = 1, 2
_UNSIGNED, _BRAIN_FLOAT = 1, 4
# By the capsule's name, where the DLTensor starts.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def capsule_of(value: Any, **options: Any) -> Any:
    options = {name: given for name, given in options.items() if given is not None}
    is_on_gpu = not isinstance(value, np.ndarray)
    array = value.lend() if is_on_gpu else value
    if is_on_gpu:
        if options.pop("dl_device", (CUDA, value.gpu.number)) != (CUDA, value.gpu.number):
            raise BufferError("a Tensor is not moved to another GPU by DLPack; call to_device")
        options.pop("stream", None)
    capsule = (array.view(np.uint16) if is_bfloat16(array.dtype) else array).__dlpack__(**options)
    header = _header(capsule)
    if is_bfloat16(array.dtype):
        header.type_code = _BRAIN_FLOAT
    if is_on_gpu:
        header.device_type, header.device_id = CUDA, value.gpu.number
    return capsule


def value_of(source: Any) -> tuple[Stored, Device]:
    """A view of the memory of `source`; or if that is a GPU's, a copy."""
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: a {type(source).__name__} does not support DLPack")
    kind, number = source.__dlpack_device__()
    device = numbered(number) if kind == CUDA else cpu
    backend: Any = device.backend
    relabelled = _Relabelled(source, {"stream": backend.gpu.stream} if kind == CUDA else {})
    array = np.from_dlpack(relabelled)
    array = array.view(bfloat16()) if relabelled.is_brain_float else array
    as_dtype(array.dtype)
    return (backend.copy_of_foreign(array) if kind == CUDA else array), device


class _Relabelled:
    def __init__(self, source: Any, options: dict[str, int]) -> None:
        self._source, self._options, self.is_brain_float = source, options, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options | self._options)
        header = _header(capsule)
        if header.type_code == _BRAIN_FLOAT:
            header.type_code, self.is_brain_float = _UNSIGNED, True
        if header.device_type == CUDA:
            header.device_type, header.device_id = CPU, 0
        return capsule


def _header(capsule: Any) -> _Header:
    name = _capsule_name(capsule)
    return _Header.from_address(_capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name])
