"""Checks what a caller gives a model against the inputs that it declares."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TypeProto, ValueInfoProto

from singa_like.ir.types import as_dtype, unmasked
from singa_like.sonnx.values import dtype_of
from singa_like.tensor import Tensor

_ARRAYS = (Tensor, np.ndarray)


class Inputs:
    """Those that have an initializer may be left out."""

    def __init__(self, declared: Sequence[ValueInfoProto], initialized: Collection[str]) -> None:
        self._declared = {value.name: _Declared(value.name, value.type) for value in declared}
        self.required = [name for name in self._declared if name not in initialized]
        self.optional = self._declared.keys() - self.required

    def checked(self, given: Any, *, any_batch: bool = False) -> dict[str, Any]:
        """From a list or dict, or one value. `any_batch` frees a first axis that is fixed at 1."""
        if isinstance(given, _ARRAYS):
            given = [given]
        if type(given) is list and len(given) == len(self.required):
            pairs = zip(self.required, given, strict=True)
            return {name: self._declared[name].checked(x, any_batch) for name, x in pairs}
        if not isinstance(given, Mapping):
            names = self.required if len(given) <= len(self.required) else list(self._declared)
            if len(given) != len(names):
                raise ValueError(f"the model has the inputs {self.required}, but got {len(given)}")
            given = dict(zip(names, given, strict=True))
        if unknown := [name for name in given if name not in self._declared]:
            raise ValueError(f"the model has no input {unknown[0]!r}; its own are {self.required}")
        if missing := [name for name in self.required if name not in given]:
            raise ValueError(
                f"the input {missing[0]!r} is missing; the model's are {self.required}"
            )
        return {
            name: of.checked(given[name], any_batch)
            for name, of in self._declared.items()
            if name in given
        }


class _Declared:
    def __init__(self, name: str, of: TypeProto) -> None:
        self._name, self._is_optional = name, of.HasField("optional_type")
        of = of.optional_type.elem_type if self._is_optional else of
        is_sequence, tensor = of.HasField("sequence_type"), of.tensor_type
        self._item = _Declared(name, of.sequence_type.elem_type) if is_sequence else None
        self._dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
        extents = [
            d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in tensor.shape.dim
        ]
        # Some exporters write an unknown extent as -1.
        self._shape = ["?" if n == -1 else n for n in extents] if tensor.HasField("shape") else None
        self._passed: object = None

    def checked(self, value: Any, any_batch: bool = False) -> Any:
        if type(value) in _ARRAYS and (value.shape, value.dtype, any_batch) == self._passed:
            return value
        if value is None and self._is_optional:
            return None
        if self._item is not None:
            return [*map(self._item.checked, value)]
        if type(value) is not np.ndarray and isinstance(value, np.generic | np.ndarray):
            value = unmasked(value)
        if not isinstance(value, _ARRAYS):
            kind = type(value).__name__
            raise TypeError(f"the input {self._name!r} must be an array or a Tensor, not a {kind}")
        if self._dtype is not None and value.dtype != self._dtype:
            raise TypeError(f"the input {self._name!r} must be {self._dtype}, not {value.dtype}")
        as_dtype(value.dtype)
        wanted = self._shape
        wanted = ["?", *wanted[1:]] if any_batch and wanted and wanted[0] == 1 else wanted
        if wanted is not None and (
            len(wanted) != len(value.shape)
            or any(type(n) is int and n != m for n, m in zip(wanted, value.shape, strict=True))
        ):
            shape = ", ".join(map(str, wanted))
            raise ValueError(
                f"the input {self._name!r} must have shape ({shape}), not {value.shape}"
            )
        self._passed = value.shape, value.dtype, any_batch
        return value
