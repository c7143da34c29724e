"""An allocation that cannot be met raises MemoryError, and training goes on as if it had not."""

import pytest

from singa_like import autograd, device, opt, tensor
from tests.support import Classifier, assert_same_states, batch

pytestmark = pytest.mark.one_device


def outer(extent):
    column = autograd.expand(tensor.ones((1, 1)), (extent, 1))
    return column @ column.T()


REQUESTS = {
    "zeros": lambda: tensor.zeros((2**50,)),
    "more bytes than 64 bits count": lambda: tensor.ones((2**32, 2**32)),
    "random": lambda: tensor.random((2**45,)),
    "a result": lambda: outer(2**23),
    "an intermediate": lambda: (outer(2**23) @ outer(2**23)).sum(1),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_in_the_middle_of_a_step(graph, name):
    class Greedy(Classifier):
        def forward(self, x):
            self.kept = REQUESTS[name]() if len(x) == 5 else None
            return super().forward(x)

    model, twin = (kind(opt.Adam(0.1), graph=graph) for kind in (Greedy, Classifier))
    live = []
    for seed in range(10):
        with pytest.raises(MemoryError):
            model(*batch(5))
        assert float(model(*batch(seed=seed))) == float(twin(*batch(seed=seed)))
        live.append(device.get_default_device().stats()["live_bytes"])
    assert_same_states(model.get_states(), twin.get_states())
    assert live[-1] < live[1] + (1 << 20)
