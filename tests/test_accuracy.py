"""The generated transcendental functions, in units in the last place, over all of float32."""

import numpy as np
import pytest

from singa_like import autograd, tensor
from tests import references
from tests.support import mode

MOST_ULPS = 4


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (autograd.exp, np.exp),
        (autograd.log, np.log),
        (autograd.tanh, np.tanh),
        (autograd.erf, references.erf),
        (autograd.sin, np.sin),
        (autograd.cos, np.cos),
    ],
    ids=["exp", "log", "tanh", "erf", "sin", "cos"],
)
def test_within_a_few_ulps(function, reference):
    every_magnitude = np.arange(0, 1 << 32, 14_293).astype(np.uint32).view(np.float32)
    dense = [np.linspace(-limit, limit, 100_001, dtype=np.float32) for limit in (2, 6, 110)]
    x = np.concatenate([every_magnitude[np.isfinite(every_magnitude)], *dense])
    with mode(graph=True):
        found = function(tensor.from_numpy(x)).numpy()
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    ulps = abs(found[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))
    assert ulps.max() <= MOST_ULPS, f"at {x[finite][ulps.argmax()]}"
