"""Every row of the op table, with its gradients, against NumPy.

On the simulator, each kernel is both run and compiled for sm_90. A row's cases are all started
before any is read, so that each compiler is called once for them.
"""

import pytest

from singa_like import device
from tests.op_table import ROWS
from tests.op_table.trial import Trial
from tests.support import TOLERANCES, assert_close


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_values_and_gradients(row, gpu):
    first, *others = row.dtypes
    smooth = [(case, first) for case in (*row.samples, *row.heavy)]
    smooth += [(row.samples[0], dtype) for dtype in others if dtype == "bfloat16"]
    cases = [*smooth, *((case, first) for case in row.edges)]
    cases += [(row.samples[0], dtype) for dtype in others if dtype != "bfloat16"]
    trials = [Trial(row, *each) for each in cases]
    graded = [Trial(row, *each) for each in smooth if row.differentiable]
    seeds = [t.cotangent().astype(dtype) for t, (_, dtype) in zip(graded, smooth, strict=False)]
    # The CPU's gradients in float64, which other tests check against finite differences.
    wide = [Trial(row, *each).widened() for each in smooth if row.differentiable]
    exact = [trial.gradients(dy, graph=False) for trial, dy in zip(wide, seeds, strict=True)]

    device.set_default_device(gpu)
    results, gradients = [], []
    for trial in trials:
        results.append(trial.result(graph=True))
        gpu.flush()
    for trial, dy in zip(graded, seeds, strict=True):
        gradients.append(trial.gradient_tensors(dy, graph=True))
        gpu.flush()

    for trial, result in zip(trials, results, strict=True):
        assert result.device is gpu
        assert_close(result.numpy(), trial.expected())
    for found, expected, dy in zip(gradients, exact, seeds, strict=True):
        for gradient, wanted in zip(found, expected, strict=True):
            assert_close(gradient.numpy(), wanted, TOLERANCES[dy.dtype.name])
