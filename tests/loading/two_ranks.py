"""Run by test_loader.py, on two ranks."""

import numpy as np
import pytest

from singa_like import data, distributed
from singa_like.distributed.job import data_group, grid

RANK, IDS = distributed.rank(), np.arange(9)


def of_each_rank(value):
    return data_group().meet("a test", value)


def draw(batch, random):
    return batch | {"noise": random.random(len(batch["samples"]))}


in_order = [(b.samples.tolist(), b.weight, data_group().samples) for b in data.Loader(IDS, 2)]
expected = [(own.tolist(), *[data_group().samples] * 2) for own in distributed.batches(9, 2)]
assert in_order == expected
assert in_order[-1] == ([8], 1 - RANK, 1 - RANK)

loader = data.Loader(IDS, 2, shuffle=True, seed=3 + RANK, transform=draw, prefetch=2)
states, batches = zip(*[(loader.get_states(), batch) for batch in loader], strict=True)
assert len(loader) == len(batches) == 3
assert of_each_rank(states) == [states, states]
assert len(set(of_each_rank(batches[0].noise.tolist()[0]))) == 2
steps = zip(*of_each_rank([batch.indices.tolist() for batch in batches]), strict=True)
order = [n for step in steps for own in step for n in own]
assert sorted(order) == IDS.tolist()

with pytest.raises(distributed.RankError, match="ask for different ones"):
    iter(data.Loader(IDS, 2 + RANK))

# Ranks that share a model get the same samples, as one rank would. It goes on where two stopped.
grid(2)
loader.set_states(states[0])
assert [n for batch in loader for n in batch.indices] == order[4:]
print("checked")
