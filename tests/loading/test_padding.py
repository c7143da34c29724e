"""Batches of sequences of unequal length."""

import numpy as np
import pytest

from singa_like import autograd, data, layer, module, opt, train
from tests.support import assert_same, normal

pytestmark = pytest.mark.one_device

WORDS, Y = [[4, 9, 2], [7], [], [5, 5], [1, 3], [8, 6], [2]], [0, 1, 0, 1, 1, 0, 1]
PAIRS = list(zip(WORDS, Y, strict=True))
SOURCES = {
    "columns": (WORDS, Y),
    "samples": PAIRS,
    "joined": data.concatenate(map(data.as_dataset, (PAIRS[:4], (WORDS[4:6], Y[4:6]), PAIRS[6:]))),
    "selected": data.as_dataset(PAIRS).select("samples", "labels").subset(slice(None)),
}


@pytest.mark.parametrize("options", [{}, {"cache": True, "workers": 2}])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_each_batch_is_as_long_as_its_longest_sample(source, options):
    loader = data.Loader(source, 4, shuffle=True, pad=-1, lengths=True, **options)
    for batch in (batch for _ in range(4) for batch in loader):
        own = [WORDS[index] for index in batch.indices]
        longest = max(map(len, own))
        assert batch.fields == loader.fields == ("samples", "lengths", "labels")
        assert_same(batch.samples, [words + [-1] * (longest - len(words)) for words in own])
        assert_same(batch.lengths, [*map(len, own)])
        assert_same(batch.labels, np.take(Y, batch.indices))


def test_a_resumed_loader_pads_and_draws_alike():
    def noisy(batch, random):
        return batch | {"samples": batch["samples"] + random.random(batch["samples"].shape)}

    first, second = (data.Loader(PAIRS, 2, True, 3, noisy, cache=True, pad=0) for _ in range(2))
    list(first)
    batches = iter(first)
    next(batches)
    second.set_states(first.get_states())
    for found, expected in zip(second, batches, strict=True):
        assert_same(found.samples, expected.samples)


def test_fields_have_their_own_values_and_lengths():
    frames = [normal(1, 2), normal(3, 2)]
    source = {"frames": frames, "words": WORDS[:2]}
    (batch,) = data.Loader(source, 2, pad={"words": -1, "frames": 0.5}, lengths=True)
    assert_same(batch.frames, [np.pad(frames[0], ((0, 2), (0, 0)), constant_values=0.5), frames[1]])
    assert [each.tolist() for each in batch[1:]] == [[[4, 9, 2], [7, -1, -1]], [3, 1]]


def test_fit_gives_the_lengths_to_forward():
    class Summing(module.Module):
        def __init__(self):
            self.out, self.seen = layer.Linear(1, 2), []
            self.set_optimizer(opt.SGD())
            self.graph(False)

        def forward(self, x, lengths):
            self.seen += lengths.tolist()
            return self.out(x.sum(1))

    model, frames = Summing(), [normal(n, 1) for n in (2, 3, 1)]
    loader = data.Loader((frames, [0, 1, 0]), 2, pad=0, lengths=True)
    train.fit(model, loader, loss=autograd.softmax_cross_entropy, progress=False)
    assert model.seen == [2, 3, 1]
    with pytest.raises(ValueError, match=r"\(3, 1\) in one batch and \(1, 1\) in another"):
        train.predict(layer.ReLU(), data.Loader(frames, 2, pad=0))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (PAIRS, {}, r"\(3,\) in sample 0 and \(1,\) in sample 1.*pad=\{'samples': 0\}"),
        (PAIRS, {"lengths": True}, "needs pad="),
        (PAIRS, {"pad": {"words": 0}}, "no field 'words'"),
        (PAIRS, {"pad": {"samples": 0, "labels": 0}}, "labels is a single number"),
        (PAIRS, {"pad": 0.5}, "int64, which cannot hold 0.5"),
        ([np.zeros(1, np.uint8)], {"pad": -1}, "uint8, which cannot hold -1"),
        ([normal(1, 1), normal(2, 3)], {"pad": 0}, "Only the first axis"),
    ],
)
def test_mistakes_are_explained(source, options, message):
    with pytest.raises(ValueError, match=message):
        list(data.Loader(source, 2, **options))
