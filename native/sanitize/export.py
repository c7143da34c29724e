"""Exports, to the folder given, a model whose plan has a check, a loop and shared kernels."""

import sys

import numpy as np

from singa_like import deploy, layer
from singa_like.tensor import Tensor

embed, recur, score = layer.Embedding(50, 64), layer.GRU(64, 128), layer.Linear(512)


def model(tokens: Tensor) -> tuple[Tensor, ...]:
    scores = score(recur(embed(tokens))[0])
    return scores, scores, tokens


deploy.export_library(model, [np.zeros((6, 64), np.int32)], sys.argv[1], cores=8)
