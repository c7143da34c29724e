"""Data sets from arrays and objects, and those made of others."""

import numpy as np
import pytest

from singa_like import data, tensor
from tests.support import assert_same, assert_same_states, normal

pytestmark = pytest.mark.one_device

X, Y = normal(10, 3), np.arange(10)


def ids(dataset):
    return dataset.read()["labels"].tolist()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (X, {"samples": X}),
        ((X, Y), {"samples": X, "labels": Y}),
        ((X, Y > 4), {"samples": X, "labels": Y > 4}),
        ((Y, X, Y), {"samples": Y, "responses": X, "field_2": Y}),
        ({"b": X, "a": Y}, {"b": X, "a": Y}),
        ((np.asfortranarray(X), Y[::-1]), {"samples": X, "labels": Y[::-1]}),
        (list(X), {"samples": X}),
        (list(zip(X, Y.tolist(), strict=True)), {"samples": X, "labels": Y}),
        ([{"b": x, "a": y} for x, y in zip(X, Y, strict=True)], {"b": X, "a": Y}),
        ([0, 0.5], {"samples": np.array([0, 0.5])}),
    ],
)
def test_what_becomes_a_data_set(source, expected):
    dataset = data.as_dataset(source)
    assert dataset.fields == tuple(expected)
    assert_same_states(dataset.read(), expected)
    assert_same(dataset[-1][0], next(iter(expected.values()))[-1])


def test_tensors_count_as_arrays():
    assert_same(data.as_dataset(tensor.from_numpy(X)).read()["samples"], X)
    assert ids(data.from_arrays(tensor.from_numpy(X), tensor.from_numpy(Y))) == Y.tolist()


def test_an_object_may_reuse_its_buffer():
    class Reusing:
        buffer = np.zeros(2)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer

    assert data.as_dataset(Reusing()).read()["samples"].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_a_sample_of_another_shape_is_named():
    with pytest.raises(ValueError, match=r"\(2,\) in sample 0 and \(1,\) in sample 1.*pad="):
        data.as_dataset([np.zeros(2), np.zeros(1)]).read()


def test_splits_share_out_every_sample():
    whole = data.from_arrays(X, Y)
    parts = [*map(ids, whole.split(0.5, 2, seed=1))]
    assert [*map(len, parts)] == [5, 2, 3]
    assert sorted(n for part in parts for n in part) == Y.tolist()
    assert parts == [*map(ids, whole.split(0.5, 2, seed=1))] != [*map(ids, whole.split(0.5, 2))]
    assert [*map(ids, whole.split(8, seed=None))] == [list(range(8)), [8, 9]]


def test_an_empty_data_set_can_be_selected_from_but_not_mapped():
    empty = data.from_arrays(X, Y).subset([])
    assert list(data.Loader(empty.select("labels"), 4)) == []
    with pytest.raises(ValueError, match="map: the data set is empty"):
        empty.map(dict)


def test_subsets_nest():
    odd = data.from_arrays(X, Y).subset(Y % 2 == 1)
    assert ids(odd.subset(slice(1, None)).subset([-1, 0, 0])) == [9, 3, 3]


def test_joined_data_sets_keep_the_order_asked_for():
    parts = [data.from_arrays(X[a:b], Y[a:b]) for a, b in ((0, 4), (4, 4), (4, 10))]
    whole = data.combine(data.concatenate(parts), data.from_arrays(twice=2 * Y))
    for chosen in ([9, 0, 4, 3, 9], [5, 4]):
        expected = {"samples": X[chosen], "labels": Y[chosen], "twice": 2 * Y[chosen]}
        assert_same_states(whole.read(chosen), expected)


def test_mapping_never_reaches_the_source_or_what_the_function_keeps():
    kept = np.zeros(10)

    def double(batch):
        batch["samples"] *= 2
        return batch | {"zero": kept[: len(batch["samples"])]}

    mapped = data.from_arrays(X, Y).map(double).select("zero", "samples", responses="samples")
    first = mapped.read()
    first["zero"] += 1
    first["samples"] += 1
    assert_same(first["responses"], 2 * X)
    assert_same_states(mapped.read(), {"zero": np.zeros(10), "samples": 2 * X, "responses": 2 * X})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda d: data.from_arrays(X, Y[1:]), ValueError, "samples has 10, labels has 9"),
        (lambda d: data.from_arrays(X, ["a"] * 10), TypeError, "labels must hold real numbers"),
        (lambda d: data.from_arrays(X, samples=X), TypeError, "both by position and by name"),
        (lambda d: data.as_dataset("a.csv"), TypeError, "is a path"),
        (lambda d: data.as_dataset(iter(X)), TypeError, "__len__"),
        (lambda d: d.subset([10]), IndexError, "no sample 10 among 10"),
        (lambda d: d.subset([2**64 - 1]), IndexError, "no sample 18446744073709551615"),
        (lambda d: d.subset([True]), TypeError, "mask of 10"),
        (lambda d: d.split(0.8, 0.2), ValueError, "a last one with the rest"),
        (lambda d: d.select("y"), ValueError, "no field 'y', only samples, labels"),
        (lambda d: d.map(lambda b: b["samples"]), TypeError, "must return a dict"),
        (lambda d: d.map(lambda b: {"x": X}), ValueError, r"shape \(10, 3\) for 1 samples"),
        (lambda d: data.concatenate([d, d.select("labels")]), ValueError, "data set 1 has the"),
        (lambda d: data.combine(d, d), ValueError, "different fields"),
    ],
)
def test_mistakes_are_explained(make, error, message):
    with pytest.raises(error, match=message):
        make(data.from_arrays(X, Y))
