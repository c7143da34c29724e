"""A small problem for `fit`."""

import numpy as np

from singa_like import autograd, device, layer, module, train

POINTS = np.random.default_rng(0).normal(size=(70, 4)).astype(np.float32)
CLASSES = POINTS[:, :3].argmax(1)
TRAINING, HELD_OUT = (POINTS[:50], CLASSES[:50]), (POINTS[50:], CLASSES[50:])


class Plain(module.Module):
    """Its weights wait for the first batch, and it draws and keeps statistics."""

    def __init__(self, optimizer, width=8):
        device.get_default_device().SetRandSeed(1)
        self.body = layer.Sequential(layer.Linear(width), lambda x: autograd.tanh(x))  # noqa: PLW0108
        self.norm, self.drop, self.out = layer.BatchNorm1d(), layer.Dropout(0.1), layer.Linear(3)
        self.set_optimizer(optimizer)

    def forward(self, x):
        return self.out(self.drop(self.norm(self.body(x))))


class Net(Plain):
    def loss(self, scores, labels):
        return autograd.softmax_cross_entropy(scores, labels)


class At(train.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def after_step(self, run):
        if run.step == self.step:
            self.action(run)


def weights(model):
    return {name: value.numpy() for name, value in model.get_states().items()}


def timeless(history):
    return [{k: v for k, v in record.items() if k != "seconds"} for record in history]
