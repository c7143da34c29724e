"""Layers. Most make their weights on their first call, from the shape of the input."""

from singa_like.layer.base import Layer
from singa_like.layer.convolution import AvgPool2d, Conv2d, MaxPool2d, Pooling2d
from singa_like.layer.dense import Embedding, Linear, MultiHeadAttention
from singa_like.layer.normalization import BatchNorm2d, LayerNorm
from singa_like.layer.stateless import (
    Add,
    Dropout,
    Flatten,
    MeanSquareError,
    ReLU,
    Sequential,
    Sigmoid,
    SoftMaxCrossEntropy,
)

__all__ = [
    "Add",
    "AvgPool2d",
    "BatchNorm2d",
    "Conv2d",
    "Dropout",
    "Embedding",
    "Flatten",
    "Layer",
    "LayerNorm",
    "Linear",
    "MaxPool2d",
    "MeanSquareError",
    "MultiHeadAttention",
    "Pooling2d",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "SoftMaxCrossEntropy",
]
