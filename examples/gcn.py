"""A graph convolutional network predicts which side each member of a karate club took in a split.

It knows who met whom, and the sides of only the two leaders. The data, which comes with networkx,
is from Wayne W. Zachary, "An Information Flow Model for Conflict and Fission in Small Groups",
Journal of Anthropological Research 33 (1977).
"""

import argparse

import networkx  # type: ignore[import-untyped]
import numpy as np

from singa_like import autograd, layer, module, opt, tensor
from singa_like.tensor import Tensor

LEADERS = [0, 33]


class GCN(module.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.scores = layer.GCNConv(16), layer.GCNConv(2)
        self.set_optimizer(opt.Adam(lr=0.01, weight_decay=5e-4))

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        scores: Tensor = self.scores(autograd.relu(self.hidden(x, edges)), edges)
        return scores

    def train_one_batch(self, x: Tensor, edges: Tensor, known: Tensor, labels: Tensor) -> Tensor:
        loss = autograd.softmax_cross_entropy(self.forward(x, edges)[known], labels)
        self.optimizer(loss)
        return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    club = networkx.karate_club_graph()
    sides = np.array([side == "Officer" for _, side in club.nodes(data="club")], np.int64)
    # A message follows an edge one way, so each tie is listed in both directions.
    edges = Tensor(data=np.array(club.to_directed().edges).T)
    x = tensor.eye(len(club))  # The members have no features but who they are.

    model, known, labels = GCN(), Tensor(data=LEADERS), Tensor(data=sides[LEADERS])
    for step in range(1, options.steps + 1):
        loss = model(x, edges, known, labels)
        if step % 20 == 0:
            print(f"step {step}: loss {loss:.4f}")
    is_right = np.delete(model.eval()(x, edges).argmax(1).numpy() == sides, LEADERS)
    print(f"{is_right.sum()} of the other {len(is_right)} members are put on the right side")


if __name__ == "__main__":
    main()
