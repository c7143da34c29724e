"""Matrix and tensor products, all by way of `matmul`."""

import math
import operator
import re
import string
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from singa_like.ir.types import as_integers
from singa_like.ops.linalg import matmul
from singa_like.tensor.axes import checked_axes, reshaped
from singa_like.tensor.elementwise import into
from singa_like.tensor.promotion import binary, cast, promoted, require_tensor
from singa_like.tensor.tensor import Tensor

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def mult(
    A: Tensor, B: Tensor, C: Tensor | None = None, alpha: float = 1, beta: float = 0
) -> Tensor:
    """`alpha * A @ B + beta * C`, which is written to `C` if that is given."""
    result = binary(matmul, A, B)
    result = result if alpha == 1 else result * alpha
    return into(C, result + C * beta if beta and C is not None else result)


def tensordot(A: Tensor, B: Tensor, axes: Any = 2) -> Tensor:
    """As NumPy's: sums over the last `axes` of `A` and the first of `B`, or over two lists."""
    require_tensor(A, B)
    if not isinstance(axes, Sequence) and not np.ndim(axes):
        if operator.index(axes) < 0:
            raise ValueError(f"tensordot: the number of axes is negative: {axes}")
        axes = range(-axes, 0), range(axes)
    if len(axes) != 2:
        raise ValueError(f"tensordot: the axes must be a number or a pair, not {axes}")
    left, right = (
        checked_axes("tensordot", x, as_integers(own)) for x, own in zip((A, B), axes, strict=True)
    )
    if [A.shape[axis] for axis in left] != [B.shape[axis] for axis in right]:
        raise ValueError(f"tensordot({A._type}, {B._type}): axes {left} and {right} do not match")
    a, b = promoted(A, B)
    labels = [left[right.index(n)] if n in right else a.ndim() + n for n in range(b.ndim())]
    kept = [n for n in (*range(a.ndim()), *labels) if n not in left]
    return _product(_Term(a, list(range(a.ndim()))), _Term(b, labels), kept).arranged(kept)


def einsum(ops: str, *tensors: Tensor) -> Tensor:
    """As NumPy's, with its order of products."""
    if not isinstance(ops, str):
        raise TypeError(f"einsum: the subscripts come first, as a str, not {type(ops).__name__}")
    require_tensor(*tensors)
    try:
        labels, result = _parsed(ops, [t.shape for t in tensors])
        stand_ins = [np.broadcast_to(0, t.shape) for t in tensors]
        _, *path = np.einsum_path(ops, *stand_ins, optimize=("greedy", 1 << 62))[0]
    except ValueError as error:
        raise ValueError(
            f"einsum({ops!r}, {', '.join(str(t._type) for t in tensors)}): {error}"
        ) from None
    terms = [
        _Term(*pair).without_repeats() for pair in zip(promoted(*tensors), labels, strict=True)
    ]
    for positions in path:
        first, *rest = (terms.pop(position) for position in sorted(positions, reverse=True))
        while rest:
            second = rest.pop()
            later = [label for term in (*terms, *rest) for label in term.labels]
            first = _product(second, first, {*result, *later})
        terms.append(first)
    return terms[0].summed_to(result).arranged(result)


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Any]

    @property
    def extents(self) -> dict[Any, int]:
        return dict(zip(self.labels, self.tensor.shape, strict=True))

    def arranged(self, order: Sequence[Any]) -> Tensor:
        return self.tensor.transpose([self.labels.index(label) for label in order])

    def summed_to(self, kept: Collection[Any]) -> "_Term":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = cast(self.tensor.sum(axes), self.tensor.dtype) if axes else self.tensor
        return _Term(total, [label for label in self.labels if label in kept])

    def without_repeats(self) -> "_Term":
        """Takes the diagonal of the axes that share a label."""
        repeats = [label for label, count in Counter(self.labels).items() if count > 1]
        if not repeats:
            return self
        axes = [axis for axis, label in enumerate(self.labels) if label == repeats[0]]
        others = [axis for axis in range(len(self.labels)) if axis not in axes]
        diagonal = (np.arange(self.tensor.shape[axes[0]]),) * len(axes)
        labels = [repeats[0], *(self.labels[axis] for axis in others)]
        return _Term(self.tensor.transpose(axes + others)[diagonal], labels).without_repeats()


def _product(a: _Term, b: _Term, kept: Collection[Any]) -> _Term:
    # An axis of one element that meets a longer one is broadcast, and so is as good as absent.
    a, b = (
        own.summed_to(
            [n for n in own.labels if own.extents[n] != 1 or other.extents.get(n, 1) == 1]
        )
        for own, other in ((a, b), (b, a))
    )
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    depth = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    extents = a.extents | b.extents

    def matrices(term: _Term, *groups: list[Any]) -> Tensor:
        sizes = (math.prod(extents[label] for label in group) for group in groups)
        shape = (*(extents[label] for label in batch), *sizes)
        return reshaped(term.arranged([*batch, *groups[0], *groups[1]]), shape)

    left, right = matrices(a, rows, depth), matrices(b, depth, columns)
    labels = [*batch, *rows, *columns]
    result = left @ right if depth else left * right
    return _Term(reshaped(result, tuple(extents[label] for label in labels)), labels)


def _parsed(subscripts: str, shapes: Sequence[Sequence[int]]) -> tuple[list[list[Any]], list[Any]]:
    """The labels of each operand and of the result. An ellipsis becomes negative numbers."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(shapes):
        raise ValueError(f"the subscripts name {inputs.count(',') + 1} operands")

    def labels_of(term: str, rank: int | None, unnamed: int = 0) -> list[Any]:
        if not (found := _TERM.fullmatch(term)):
            raise ValueError(f"{term!r} is not letters, with at most one ellipsis")
        before, dots, after = found.groups()
        unnamed = unnamed if rank is None else rank - len(before + after)
        if unnamed < 0 or (unnamed and not dots):
            raise ValueError(f"{term!r} does not name every axis once")
        return [*before, *range(-unnamed, 0), *after]

    terms = [labels_of(t, len(shape)) for t, shape in zip(inputs.split(","), shapes, strict=True)]
    counts = Counter(label for term in terms for label in term)
    if not arrow:
        output = "..." + "".join(sorted(c for c in string.ascii_letters if counts[c] == 1))
    for term, shape in zip(terms, shapes, strict=True):
        if len(set(zip(term, shape, strict=True))) != len(set(term)):
            raise ValueError("axes with one label must have one extent")
    result = labels_of(output, None, sum(isinstance(label, int) for label in counts))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise ValueError("each label of the result must be an operand's, and come once")
    return terms, result
