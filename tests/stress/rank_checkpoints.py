"""Run on two ranks: saves what each kind of update leaves on them, or loads damaged copies."""

import json
import random
import shutil
import sys
from pathlib import Path

from singa_like import autograd, distributed, opt
from singa_like.checkpoint import CheckpointError
from singa_like.distributed.job import data_group
from tests.stress.mutation import EFFORT, EXTREMES, changed
from tests.support import Classifier, batch
from tests.test_checkpoints import everything, rewrite_manifest

UPDATES = {
    "sharded": lambda optimizer, loss: optimizer(loss),
    "sparse": lambda optimizer, loss: optimizer.backward_and_sparse_update(loss, 30, 0.1, True),
    "partial": lambda optimizer, loss: optimizer.backward_and_partial_update(loss, 30),
}


class Replica(Classifier):
    def __init__(self, kind):
        optimizer = opt.DistOpt(opt.Adam(0.05, accumulate=2), shard=kind == "sharded")
        super().__init__(optimizer, graph=False, dropout=0.5)
        self.kind = kind
        for seed in range(3):
            self(*batch(seed=seed + 3 * data_group().rank))

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        UPDATES[self.kind](self.optimizer, loss)
        return loss


def change_the_ranks_fields(path, choose):
    """Of the many places in a manifest, only those that a DistOpt adds."""

    def change(text):
        manifest = json.loads(text)
        ((_, saved),) = manifest["optimizers"]["dict"]
        name = choose.choice(["turn", "has_diverged", "random_states", *["ranks"] * 7])
        (pair,) = (pair for pair in saved["dict"] if pair[0] == name)
        others = ["out.W", "out.b", "hidden.W"]
        arrays = [{tag: other} for tag in ("array", "tensor") for other in others]
        pair[1] = changed(pair[1], choose, [*EXTREMES, 2**64 - 1, None, True, [], *others, *arrays])
        return json.dumps(manifest)

    rewrite_manifest(path, change)


def save(folder):
    for kind in UPDATES:
        Replica(kind).save_states(folder / kind)
        distributed.barrier()


def load_damaged(folder):
    """The ranks must agree, or one would train on while the other handles an error."""
    own, faults = folder / f"copy {data_group().rank}", []
    for kind in UPDATES:
        model = Replica(kind)
        for seed in range(200 * EFFORT):
            model.load_states(folder / kind)
            before = everything(model)
            shutil.copy(folder / kind, own)
            change_the_ranks_fields(own, random.Random(seed))
            try:
                model.load_states(own)
                is_loaded = True
            except CheckpointError:
                is_loaded = False
                assert everything(model) == before
            if len(set(data_group().meet("the verdict", is_loaded))) > 1:
                faults.append((kind, seed))
            elif is_loaded:
                float(model(*batch()))
    assert not faults, f"only one rank refused {faults}"


if __name__ == "__main__":
    {"save": save, "load": load_damaged}[sys.argv[1]](Path(sys.argv[2]))
