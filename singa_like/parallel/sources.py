"""What differs by rank must start from declared values, whose gradients the ranks add up."""

from collections.abc import Sequence

from singa_like.tensor import Tensor
from singa_like.tensor.base import Creator, TensorBase
from singa_like.tensor.history import entries_behind


def sources_of(result: Tensor, operands: Sequence[Tensor]) -> dict[int, Creator | TensorBase]:
    """By id, where the history of `result` ends, if followed back as far as the latest operand."""
    oldest = max((x.creator.serial for x in operands if x.creator), default=-1)
    entries = entries_behind(result.creator, oldest) if result.creator else []
    found = [parent for entry in entries for parent in entry.parents]
    found += [result.creator or result] * result.requires_grad
    passed = set(map(id, entries))
    return {id(source): source for source in found if id(source) not in passed}


def id_in_history(x: Tensor) -> int:
    return id(x.creator or x)
