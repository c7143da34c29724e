"""Runs one case of the op table on the default device."""

import numpy as np

from singa_like import autograd, tensor
from singa_like.ir.types import kind_of
from tests.op_table.rows import X
from tests.support import mode


class Trial:
    """One case of one row, with its operands drawn."""

    def __init__(self, row, case, dtype):
        self.row, self.case = row, case
        random = np.random.default_rng(0)
        self.arrays = {
            n: x.draw(random, dtype) for n, x in enumerate(case.args) if isinstance(x, X)
        }
        self.floats = [n for n, array in self.arrays.items() if kind_of(array.dtype) == "f"]

    def widened(self):
        self.arrays |= {n: self.arrays[n].astype(np.float64) for n in self.floats}
        return self

    def expected(self, nudges=None):
        wide = {n: self.arrays[n].astype(np.float64) for n in self.floats}
        wide |= {n: wide[n] + nudge for n, nudge in (nudges or {}).items()}
        with np.errstate(all="ignore"):
            return np.asarray(self.apply(self.row.reference, self.arrays | wide))

    def apply(self, function, operands):
        args = [operands.get(n, arg) for n, arg in enumerate(self.case.args)]
        return function(*args, **self.case.options)

    def tensors(self):
        with mode(graph=False):
            return {n: laid_out(array, self.case.args[n].view) for n, array in self.arrays.items()}

    def result(self, *, graph):
        with mode(graph=graph):
            return self.apply(self.row.call, self.tensors())

    def value(self, *, graph):
        return self.result(graph=graph).numpy()

    def gradients(self, dy, *, graph):
        return [gradient.numpy() for gradient in self.gradient_tensors(dy, graph=graph)]

    def gradient_tensors(self, dy, *, graph):
        tensors = self.tensors()
        leaves = [tensors[n] for n in self.floats]
        for leaf in leaves:
            leaf.requires_grad = True
        with mode(graph=graph):
            y = self.apply(self.row.call, tensors)
            found = autograd.grad(y, leaves, tensor.from_numpy(dy.astype(y.dtype)))
            assert [(g.shape, g.dtype) for g in found] == [(x.shape, x.dtype) for x in leaves]
            return found

    def bent(self, nudges, directions=None):
        """The gradients of a quadratic in the result; or their derivatives along `directions`."""
        tensors = self.tensors()
        tensors |= {n: (tensors[n] + nudge) for n, nudge in nudges.items()}
        leaves = [tensors[n] for n in self.floats]
        for leaf in leaves:
            leaf.requires_grad = True
        y = self.apply(self.row.call, tensors)
        total = (y * (y + 1) * self.cotangent()).sum()
        found = autograd.grad(total, leaves, create_graph=directions is not None)
        if directions is not None:
            slope = sum((g * directions[n]).sum() for n, g in zip(self.floats, found, strict=True))
            found = autograd.grad(slope, leaves)
        return np.concatenate([gradient.numpy().ravel() for gradient in found])

    def cotangent(self):
        shape = self.expected().shape
        return np.random.default_rng(1).uniform(-0.5, 1, shape).astype(np.float32)


def laid_out(array, view):
    if view == "transposed":
        return tensor.from_numpy(array.T.copy()).T()
    if view == "reversed":
        spread = np.flip(array).repeat(2, -1)
        return tensor.from_numpy(spread)[(*[np.s_[::-1]] * (array.ndim - 1), np.s_[::-2])]
    return tensor.from_numpy(array)
