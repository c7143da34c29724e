"""Checks each row of the op table: values, gradients, modes, other hosts and errors."""

import numpy as np
import pytest

from singa_like import autograd, device, tensor
from tests.op_table import ROWS
from tests.op_table.trial import Trial
from tests.support import OTHER_HOSTS, TOLERANCES, assert_close, device_like, mode

STEP = 1e-7
OWNERS = {"tensor": tensor, "autograd": autograd, "Tensor": tensor.Tensor}
# These make, fill, describe or differentiate Tensors, or have tests of their own.
NOT_OPS = {
    "tensor": """arange bernoulli categorical copy_data_to_from eye from_dlpack from_numpy full
        full_like gaussian linspace ones ones_like pad_sequences permutation product randint randn
        randn_like random sizeof to_host to_numpy uniform zeros zeros_like""",
    "autograd": "backward checkpoint enable_grad grad gradcheck gradients no_grad",
    "Tensor": """add_column add_row backward bernoulli copy_data copy_from copy_from_numpy detach
        div_column div_row gaussian get_value is_empty is_transpose item l1 l2 mem_size memsize
        mult_column mult_row ndim numpy reset_like set_value size to_device to_host to_proto to_type
        tolist uniform""",
}


def each(choose):
    """Parametrizes a test by row, case and dtype."""
    found = [
        pytest.param(row, case, dtype, id=f"{row.name}({case})-{dtype}")
        for row in ROWS
        for case, dtype in choose(row)
    ]
    return pytest.mark.parametrize(("row", "case", "dtype"), found)


def in_first_dtype(row, *kinds):
    return [(case, row.dtypes[0]) for cases in kinds for case in cases]


def for_values(row):
    others = [(row.samples[0], dtype) for dtype in row.dtypes[1:]]
    others += [(case, "float64") for case in row.edges if "float64" in row.dtypes]
    return in_first_dtype(row, row.samples, row.edges, row.heavy) + others


def for_gradients(row):
    return in_first_dtype(row, row.samples, row.heavy) if row.differentiable else []


def for_halves(row):
    halves = [dtype for dtype in ("float16", "bfloat16") if dtype in row.dtypes]
    return [(row.samples[0], dtype) for dtype in halves if row.differentiable]


@pytest.mark.one_device
@pytest.mark.parametrize("owner", OWNERS)
def test_every_public_op_has_a_row(owner):
    covered = [row.call for row in ROWS]
    named = [row.name.split(".") for row in ROWS if "." in row.name]
    covered += [getattr(OWNERS[home], name) for home, name in named if home in OWNERS]
    home, excused = OWNERS[owner], NOT_OPS[owner].split()
    names = getattr(home, "__all__", None) or [name for name in dir(home) if name[0] != "_"]
    functions = {name: getattr(home, name) for name in names}
    missing = [
        name
        for name, function in functions.items()
        if callable(function) and not isinstance(function, type) and function not in covered
    ]
    assert sorted(missing) == sorted(excused)


@each(for_values)
def test_values_match_numpy_in_both_modes(row, case, dtype):
    trial = Trial(row, case, dtype)
    expected, eager, graph = trial.expected(), trial.value(graph=False), trial.value(graph=True)
    operand = trial.arrays[min(trial.floats or trial.arrays)]
    assert eager.dtype == graph.dtype == row.result(operand.dtype)
    assert_close(eager, expected)
    assert_close(graph, expected)
    assert_close(graph, eager)


@each(for_gradients)
def test_gradients_match_finite_differences_in_both_modes(row, case, dtype):
    narrow, wide = Trial(row, case, dtype), Trial(row, case, dtype).widened()
    dy, random = wide.cotangent(), np.random.default_rng(2)
    exact = wide.gradients(dy, graph=False)
    for n, gradient in zip(wide.floats, exact, strict=True):
        direction = random.standard_normal(gradient.shape)
        ahead, behind = (wide.expected({n: step * direction}) for step in (STEP, -STEP))
        slopes = (ahead - behind) * dy / (2 * STEP)
        scale = np.linalg.norm(slopes) + np.linalg.norm(gradient * direction)
        assert abs(slopes.sum() - (gradient * direction).sum()) <= 1e-5 * scale
    for graph in (False, True):
        for found, expected in zip(narrow.gradients(dy, graph=graph), exact, strict=True):
            assert_close(found, expected, TOLERANCES[dtype])


@each(for_halves)
def test_gradients_in_16_bits_match_those_in_64(row, case, dtype):
    narrow, wide = Trial(row, case, dtype), Trial(row, case, dtype).widened()
    dy = wide.cotangent().astype(dtype)
    exact = wide.gradients(dy, graph=False)
    for graph in (False, True):
        for found, expected in zip(narrow.gradients(dy, graph=graph), exact, strict=True):
            assert_close(found, expected)


@each(lambda row: [(row.samples[0], row.dtypes[0])] if row.differentiable else [])
def test_second_derivatives_match_finite_differences_in_both_modes(row, case, dtype):
    trial, random = Trial(row, case, dtype).widened(), np.random.default_rng(2)
    directions = {n: random.standard_normal(trial.arrays[n].shape) for n in trial.floats}
    ahead, behind = (
        trial.bent({n: step * direction for n, direction in directions.items()})
        for step in (STEP, -STEP)
    )
    for graph in (False, True):
        with mode(graph=graph):
            assert_close(trial.bent({}, directions), (ahead - behind) / (2 * STEP), 1e-6)


@pytest.mark.one_device
@pytest.mark.parametrize("unit", OTHER_HOSTS)
@each(lambda row: in_first_dtype(row, row.heavy))
def test_heavy_cases_on_other_hosts(row, case, dtype, unit):
    trial = Trial(row, case, dtype)
    dy = trial.cotangent()
    here = trial.gradients(dy, graph=True) if row.differentiable else []
    device.set_default_device(device_like(unit))
    assert_close(trial.value(graph=True), trial.expected())
    there = trial.gradients(dy, graph=True) if row.differentiable else []
    for found, expected in zip(there, here, strict=True):
        assert_close(found, expected)


@pytest.mark.parametrize(
    ("row", "bad"),
    [pytest.param(row, bad, id=f"{row.name}({bad.case})") for row in ROWS for bad in row.bad],
)
def test_bad_inputs_raise_at_the_call(row, bad, graph):
    trial = Trial(row, bad.case, row.dtypes[0])
    tensors = trial.tensors()
    finish = tensor.to_numpy if bad.at_flush and graph else id
    with pytest.raises(bad.error, match=bad.message):
        finish(trial.apply(row.call, tensors))
