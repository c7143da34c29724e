"""Finds the Tensors among a model's arguments, results or attributes."""

from typing import Any

from singa_like.tensor.tensor import Tensor


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
