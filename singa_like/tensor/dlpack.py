"""DLPack, through NumPy. NumPy has no bfloat16, so that passes through it labelled as uint16."""

import ctypes
from typing import Any

import numpy as np

from singa_like.ir.types import Array, bfloat16, is_bfloat16

CPU, CUDA = 1, 2
_UNSIGNED, _BRAIN_FLOAT = 1, 4
# By the capsule's name, where the DLTensor starts; and where its type code lies within that.
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}
_CODE_OFFSET = 20

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_of(array: Any, **options: Any) -> Any:
    options = {name: value for name, value in options.items() if value is not None}
    if not (isinstance(array, np.ndarray) and is_bfloat16(array.dtype)):
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BRAIN_FLOAT
    return capsule


def array_of(source: Any) -> Array:
    """A view of the memory of `source`."""
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack: a {type(source).__name__} does not support DLPack")
    relabelled = _Relabelled(source)
    array = np.from_dlpack(relabelled)
    return array.view(bfloat16()) if relabelled.is_brain_float else array


class _Relabelled:
    def __init__(self, source: Any) -> None:
        self._source, self.is_brain_float = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        code = _type_code(capsule)
        if code.value == _BRAIN_FLOAT:
            code.value, self.is_brain_float = _UNSIGNED, True
        return capsule


def _type_code(capsule: Any) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    start = _capsule_pointer(capsule, name) + _TENSOR_OFFSETS[name]
    return ctypes.c_uint8.from_address(start + _CODE_OFFSET)
