"""Layers that share one model among the ranks of `distributed.model_group()`.

With one rank there, each is its plain namesake. They all have its weights' names and first values.
"""

from singa_like.parallel.branches import Branches
from singa_like.parallel.slabs import Slab, cat, own_rows, split
from singa_like.parallel.spatial import (
    AvgPool2d,
    AvgPool3d,
    BatchNorm,
    Conv2d,
    Conv3d,
    ConvTranspose2d,
    ConvTranspose3d,
    MaxPool2d,
    MaxPool3d,
)
from singa_like.parallel.weights import ColumnLinear, Embedding, MultiHeadAttention, RowLinear

__all__ = [
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm",
    "Branches",
    "ColumnLinear",
    "Conv2d",
    "Conv3d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Embedding",
    "MaxPool2d",
    "MaxPool3d",
    "MultiHeadAttention",
    "RowLinear",
    "Slab",
    "cat",
    "own_rows",
    "split",
]
