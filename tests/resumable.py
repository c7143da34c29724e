"""A training run with every kind of state. As a script, it resumes from one file into another."""

import sys

import numpy as np

from singa_like import autograd, device, layer, module, opt, tensor
from tests.support import randn

STEPS = 10


class Reader(module.Module):
    def __init__(self, *, graph):
        self.conv, self.norm = layer.Conv2d(4, 3, padding=1), layer.BatchNorm2d()
        self.drop, self.lstm = layer.Dropout(0.25), layer.LSTM(None, 5, batch_first=True)
        self.head = layer.Linear(3)
        rate = opt.WarmUp(opt.CosineDecay(0.05, 6), 2)
        self.optimizers = {
            "body": opt.AdamW(rate, weight_decay=0.1, clip_norm=0.5, accumulate=3),
            "head": opt.SGD(opt.ExponentialDecay(0.1, 2, 0.5), momentum=0.9),
        }
        self.compile([randn(4, 2, 3, 4)], use_graph=graph)

    def forward(self, x):
        features = self.drop(self.norm(self.conv(x))).reshape((len(x), 4, -1))
        return self.head(self.lstm(features)[1])

    def train_one_batch(self, x, y):
        loss = autograd.softmax_cross_entropy(self.forward(x), y)
        for parameter, gradient in autograd.backward(loss):
            self.optimizers["head" if parameter is self.head.W else "body"].update(
                parameter, gradient
            )
        for optimizer in self.optimizers.values():
            optimizer.step()


def train(model, steps):
    images, labels = randn(12, 2, 3, 4), tensor.from_numpy(np.arange(12) % 3)
    for _ in range(steps):
        chosen = tensor.permutation(12)[:4]
        model(images[chosen], labels[chosen])


if __name__ == "__main__":
    source, target, mode = sys.argv[1:]
    device.get_default_device().SetRandSeed(99)
    resumed = Reader(graph=mode == "True")
    train(resumed, STEPS - resumed.load_states(source)["step"])
    resumed.save_states(target)
