"""Nested Python values as JSON, with their arrays taken out. Nothing in it is ever executed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from singa_like.ir.types import Array, as_dtype
from singa_like.tensor import Tensor, from_numpy


def flatten(value: Any, path: str, arrays: dict[str, Array]) -> Any:
    """Each array is added to `arrays`, under a name that starts with `path`."""
    if isinstance(value, Tensor | np.ndarray | np.generic) and not isinstance(value, str):
        is_number = isinstance(value, np.generic)
        tag = "tensor" if isinstance(value, Tensor) else "number" if is_number else "array"
        path = path.encode(errors="backslashreplace").decode()  # File names may not be Unicode.
        while path in arrays:
            path += "'"
        try:
            array = (
                value._read()
                if isinstance(value, Tensor)
                else np.asarray(value, as_dtype(value.dtype))
            )
        except TypeError as error:
            raise TypeError(f"{path} cannot be saved: {error}") from None
        arrays[path] = array
        return {tag: path}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        pairs = value.items()
        return {
            "dict": [
                [flatten(part, f"{path}/{pair[0]}", arrays) for part in pair] for pair in pairs
            ]
        }
    if isinstance(value, list | tuple):
        items = [flatten(item, f"{path}/{number}", arrays) for number, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(
        f"{path} cannot be saved, as it is a {type(value).__name__}. A checkpoint holds Tensors, "
        "arrays, numbers, strings and None, in dicts, lists and tuples"
    )


def unflatten(flat: Any, arrays: Mapping[str, Array]) -> Any:
    match flat:
        case {"tensor": name}:
            return from_numpy(arrays[name])
        case {"array": name}:
            return arrays[name]
        case {"number": name}:
            return arrays[name][()]
        case {"dict": pairs}:
            return dict(unflatten(pairs, arrays))
        case {"tuple": items}:
            return tuple(unflatten(items, arrays))
        case list():
            return [unflatten(item, arrays) for item in flat]
    return flat
