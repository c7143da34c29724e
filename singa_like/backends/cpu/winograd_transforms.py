"""The small linear maps of Winograd's minimal filtering, as steps of a kernel body.

A tile of outputs is `A' [(G g G') * (B' d B)] A`, for a filter `g` and a patch `d`. `A` and `G`
evaluate polynomials at a few points, and `B'` interpolates.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from singa_like.ir.kernel import Body

Matrix: TypeAlias = Sequence[Sequence[float]]
Grid: TypeAlias = Sequence[Sequence[int]]

# Beside 0 and infinity, each with its negative. The wider pair loses fewer digits than (1, 2).
_POINTS = {4: (1.0,), 6: (0.625, 1.5)}
PATCH_SIZES = tuple(_POINTS)


class Transforms(NamedTuple):
    """Each has a row for each point: 0, the pairs, and then infinity."""

    output: Matrix
    filter: Matrix
    patch: Matrix


@functools.cache
def transforms(tile: int, taps: int) -> Transforms:
    size = tile + taps - 1
    points = np.array([0, *(sign * p for p in _POINTS[size] for sign in (1, -1))])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    others = [np.delete(points, n) for n in range(len(points))]
    lagrange = [np.append(np.poly(roots)[::-1], 0) for roots in others]
    scales = [1 / np.prod(point - roots) for point, roots in zip(points, others, strict=True)]
    patch = np.vstack([*lagrange, np.poly(points)[::-1]])
    filter_ = evaluation(taps) * np.array([*scales, 1])[:, None]
    return Transforms(evaluation(tile).tolist(), filter_.tolist(), patch.tolist())


def to_points(body: Body, matrix: Matrix, grid: Grid) -> list[int]:
    """`matrix @ grid @ matrix'`, flattened."""

    def along(values: Sequence[int]) -> list[int]:
        results = [_dot(body, matrix[0], values)]
        # The rows of two opposite points differ only in the sign of their odd or even terms.
        for row, mirror in zip(matrix[1:-1:2], matrix[2:-1:2], strict=True):
            shared = _dot(body, [(a + b) / 2 for a, b in zip(row, mirror, strict=True)], values)
            opposed = _dot(body, [(a - b) / 2 for a, b in zip(row, mirror, strict=True)], values)
            results += [body.apply("add", shared, opposed), body.apply("sub", shared, opposed)]
        return [*results, _dot(body, matrix[-1], values)]

    return [value for line in _both_ways(along, grid) for value in line]


def from_points(body: Body, matrix: Matrix, flat: Sequence[int]) -> Grid:
    """`matrix' @ grid @ matrix`, for a flattened grid."""

    def along(values: Sequence[int]) -> list[int]:
        pairs = list(zip(values[1:-1:2], values[2:-1:2], strict=True))
        results = []
        for power, column in enumerate(zip(*matrix, strict=True)):
            folded = [body.apply("sub" if power % 2 else "add", *pair) for pair in pairs]
            weights = (column[0], *column[1:-1:2], column[-1])
            results.append(_dot(body, weights, (values[0], *folded, values[-1])))
        return results

    size = len(matrix)
    return _both_ways(along, [flat[row * size : (row + 1) * size] for row in range(size)])


def _both_ways(along: Callable[[Sequence[int]], list[int]], grid: Grid) -> Grid:
    columns = [along(column) for column in zip(*grid, strict=True)]
    return [along(row) for row in zip(*columns, strict=True)]


def _dot(body: Body, weights: Sequence[float], values: Sequence[int]) -> int:
    dtype = body.steps[values[0]].dtype
    terms = [(w, value) for w, value in zip(weights, values, strict=True) if abs(w) > 1e-12]
    (first, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    if first != 1:
        total = body.apply("mul", body.constant(first, dtype), total)
    for weight, value in others:
        total = body.apply("multiply_add", body.constant(weight, dtype), value, total)
    return total
