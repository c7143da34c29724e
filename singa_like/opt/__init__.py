"""Optimizers."""

from singa_like.opt.optimizer import Optimizer
from singa_like.opt.rules import SGD, Adam

__all__ = ["SGD", "Adam", "Optimizer"]
