"""Arrays that cannot be read in parts, and so are unpacked into memory."""

import math
from collections.abc import Callable

from singa_like.backends.cpu.limits import memory_bytes
from singa_like.data.columns import Columns, InMemory
from singa_like.ir.types import Array, DType, Shape

UNPACKED_BYTES = memory_bytes() // 2
"""The most that one data set's compressed arrays may take."""


class Compressed:
    """A column that is only its header until `unpack`. Its byte order becomes the host's."""

    is_slow = False

    def __init__(self, origin: str, shape: Shape, dtype: DType, read: Callable[[], Array]) -> None:
        self.origin, self.shape, self.dtype = origin, shape, dtype.newbyteorder("=")
        self._read = read

    def unpack(self) -> None:
        values = self._read()
        if not values.dtype.isnative:
            values = values.byteswap(inplace=True).view(self.dtype)
        self._values = InMemory(values)
        del self._read  # It may hold an archive, which cannot be copied or pickled.

    def take(self, indices: Array) -> Array:
        return self._values.take(indices)


def unpacked(dataset: Columns) -> Columns:
    """Only now that the headers agree with each other, as a small file can claim any size."""
    packed = [column for column in dataset.columns.values() if isinstance(column, Compressed)]
    total = sum(math.prod(column.shape) * column.dtype.itemsize for column in packed)
    if total > UNPACKED_BYTES:
        raise MemoryError(
            f"{' and '.join(column.origin for column in packed)} would unpack to {total:,} bytes, "
            "over half of the memory available. An uncompressed file is read only as needed"
        )
    for column in packed:
        column.unpack()
    return dataset
