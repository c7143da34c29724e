"""Optimizers, and schedules for their hyperparameters."""

from singa_like.opt.dist_opt import DistOpt
from singa_like.opt.kfac import KFAC
from singa_like.opt.optimizer import Optimizer
from singa_like.opt.rules import SGD, AdaGrad, Adam, AdamW, RMSProp
from singa_like.opt.schedules import (
    Constant,
    CosineDecay,
    DecayScheduler,
    ExponentialDecay,
    StepDecay,
    WarmUp,
)

__all__ = [
    "KFAC",
    "SGD",
    "AdaGrad",
    "Adam",
    "AdamW",
    "Constant",
    "CosineDecay",
    "DecayScheduler",
    "DistOpt",
    "ExponentialDecay",
    "Optimizer",
    "RMSProp",
    "StepDecay",
    "WarmUp",
]
