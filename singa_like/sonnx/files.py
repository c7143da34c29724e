"""Reads and writes ONNX files."""

import os

import onnx
from onnx import ModelProto


def load(path: str | os.PathLike[str]) -> ModelProto:
    return onnx.load(path)


def as_model(model: ModelProto | str | os.PathLike[str]) -> ModelProto:
    return model if isinstance(model, ModelProto) else load(model)
