"""Each row of the op table exports, and agrees with onnxruntime and with its own import."""

import numpy as np
import onnx
import pytest

from singa_like import sonnx
from tests.op_table import ROWS
from tests.op_table.trial import Trial
from tests.sonnx.test_export import assert_agrees

pytestmark = pytest.mark.one_device

# By row, the samples whose result has a shape that depends on an input's values. None means all.
SHAPED_BY_VALUES = {"constant_of_shape": None, "nonzero": None, "getitem": [3], "setitem": [2]}
# Export is in evaluation mode, where this is the row that has fixed statistics.
ONLY_IN_TRAINING = ["batch_norm"]
# By row and operand, where the batch is not simply the first axis.
BATCH_AXES = {"tensor.add_row": {1: 0}, "autograd.recurrent": {0: 1, 4: 0, 5: 0}}
FIXED_BATCH = {
    **dict.fromkeys(["squeeze", "squeeze_method"], "it drops the batch axis at size 1 only"),
    "setitem": "the rows that it writes are cut short in a small batch",
}


def is_refused(row, number):
    samples = SHAPED_BY_VALUES.get(row.name, ())
    return samples is None or number in samples


def function_of(trial):
    return lambda *xs: trial.apply(trial.row.call, dict(zip(trial.arrays, xs, strict=True)))


def each_row(is_wanted=lambda row: True):
    rows = [row for row in ROWS if row.name not in ONLY_IN_TRAINING and is_wanted(row)]
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])


@each_row()
def test_every_sample_agrees_or_is_refused(row):
    for number, case in enumerate(row.samples):
        trial = Trial(row, case, row.dtypes[0])
        function, arrays = function_of(trial), list(trial.arrays.values())
        if is_refused(row, number):
            with pytest.raises(sonnx.ExportError, match=r"reads a value.*or makes a shape"):
                sonnx.export(function, arrays)
        else:
            assert_agrees(sonnx.export(function, arrays), function, arrays)


@each_row(lambda row: not is_refused(row, 0))
def test_every_dtype_gives_a_valid_model(row):
    for dtype in row.dtypes[1:]:
        trial = Trial(row, row.samples[0], dtype)
        model = sonnx.export(function_of(trial), list(trial.arrays.values()))
        onnx.checker.check_model(model, full_check=True)


@each_row(lambda row: not is_refused(row, 0))
def test_the_first_sample_agrees_at_two_batch_sizes_or_is_refused(row):
    trial = Trial(row, row.samples[0], row.dtypes[0])
    function, arrays = function_of(trial), list(trial.arrays.values())
    batched = {n: 0 for n, x in enumerate(arrays) if x.ndim and x.shape[:1] == arrays[0].shape[:1]}
    batched = BATCH_AXES.get(row.name, batched)
    axes = {number: {axis: "batch"} for number, axis in batched.items()}
    if row.name in FIXED_BATCH:
        with pytest.raises(sonnx.ExportError, match="axis 'batch' cannot be dynamic"):
            sonnx.export(function, arrays, dynamic_axes=axes)
        return
    doubled = [
        np.concatenate([x, x], batched[n]) if n in batched else x for n, x in enumerate(arrays)
    ]
    assert_agrees(sonnx.export(function, arrays, dynamic_axes=axes), function, arrays, doubled)
