"""The generated elementary functions, in units in the last place, over all of each float type."""

import numpy as np
import pytest

from singa_like import autograd, tensor
from tests import references
from tests.support import assert_same, mode

pytestmark = pytest.mark.one_device

MOST_ULPS = 4
PLAIN = "exp expm1 log log1p sqrt reciprocal sin cos tan sinh cosh tanh"
REFERENCES = {
    **{name: getattr(np, name) for name in PLAIN.split()},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": lambda x: references.erf(x.astype(np.float64)),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x))),
}


def arguments(dtype):
    """Every magnitude; and densely, wherever a formula changes, cancels or overflows."""
    limits, count = np.finfo(dtype), 300_007 if dtype == "float32" else 60_013
    bits = np.arange(count, dtype=f"u{limits.bits // 8}") * ((1 << limits.bits) // count)
    every_magnitude = bits.view(dtype)[np.isfinite(bits.view(dtype))]
    dense = [np.linspace(-limit, limit, count // 3) for limit in (2, 6, 1.1 * np.log(limits.max))]
    dense.append(np.linspace(-110, 110, count // 3))
    near_one = 1 + np.outer([-1, 1], np.geomspace(limits.eps / 2, 0.5, 500)).ravel()
    near_poles = np.arange(1, 2000) * np.pi / 2
    overflow = np.log(limits.max) + np.linspace(-1, 1, 500)
    ends = [0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    sided = np.concatenate([near_one, near_poles, overflow, ends])
    return np.concatenate([every_magnitude, *dense, sided, -sided], dtype=dtype)


def assert_within_ulps(found, exact, x):
    with np.errstate(all="ignore"):
        rounded = exact.astype(found.dtype)
        finite = np.isfinite(rounded)
        np.testing.assert_array_equal(found[~finite], rounded[~finite])
        below_largest = np.minimum(abs(rounded[finite]), np.finfo(found.dtype).max / 1.5)
        ulps = abs(found[finite] - exact[finite]) / np.spacing(below_largest)
    assert ulps.max() <= MOST_ULPS, f"at {x[finite][ulps.argmax()]}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", REFERENCES)
def test_within_a_few_ulps(name, dtype):
    x = arguments(dtype)
    with mode(graph=True):
        found = getattr(autograd, name)(tensor.from_numpy(x)).numpy()
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype(np.float64 if dtype == "float32" else np.longdouble))
    assert_within_ulps(found, exact, x)
    zeros = (x == 0) & (exact == 0)
    assert_same(np.signbit(found[zeros]), np.signbit(exact[zeros]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "slope"),
    [
        ("asinh", lambda x: 1 / np.hypot(x, 1)),
        ("acosh", lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1)),
        ("asin", lambda x: 1 / np.sqrt((1 - x) * (1 + x))),
    ],
)
def test_slopes_neither_overflow_nor_cancel(name, slope, dtype):
    x = arguments(dtype)
    with mode(graph=True):
        leaf = tensor.Tensor(data=x, dtype=dtype, requires_grad=True)
        found = autograd.grad(getattr(autograd, name)(leaf), leaf)[0].numpy()
    with np.errstate(all="ignore"):
        assert_within_ulps(found, slope(x.astype(np.longdouble)), x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact(dtype):
    random = np.random.default_rng(0)
    y = (random.standard_normal(60_000) * 10.0 ** random.integers(-30, 8, 60_000)).astype(dtype)
    # Just beside a multiple, the quotient rounds to the wrong side.
    x = (y * np.rint(10 ** random.uniform(-1, 18, y.shape))).astype(dtype)
    x = np.nextafter(x, random.choice([-np.inf, np.inf], y.shape).astype(dtype))
    with mode(graph=True):
        found = (tensor.from_numpy(x) % tensor.from_numpy(y)).numpy()
    np.testing.assert_array_equal(found, x % y)
