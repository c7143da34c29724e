"""What a loader hands out."""

from __future__ import annotations

from typing import Any
from weakref import ref

from singa_like.data.dataset import Fields
from singa_like.ir.types import Array
from singa_like.tensor import Tensor


class Batch(tuple[Tensor, ...]):
    """A Tensor for each of `fields`, in order, and also as `batch["labels"]` or `batch.labels`."""

    fields: tuple[str, ...] = ()
    indices: Array
    """Where this rank's samples are in the data set. A repeat that only fills in is left out."""

    @property
    def weight(self) -> int:
        return len(self.indices)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            if key not in self.fields:
                raise KeyError(f"the batch has no field {key!r}, only {', '.join(self.fields)}")
            key = self.fields.index(key)
        return tuple.__getitem__(self, key)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(*error.args) from None


def batch_of(arrays: Fields, indices: Array, like: Tensor) -> Batch:
    """On the device of `like`. On the CPU the Tensors take the arrays over, and copy nothing."""
    device, tensors = like.device, []
    for array in arrays.values():
        value = array if device.is_host else device.array(array, array.shape, array.dtype)
        tensor = like._from_array(value)
        tensor._weak_self = ref(tensor)  # By this, an export knows it for an input.
        tensors.append(tensor)
    batch = Batch(tensors)
    batch.fields, batch.indices = tuple(arrays), indices
    return batch
