"""ONNX models: running them, training them, and making them from this library's own."""

from singa_like.sonnx.backend import SingaBackend, SingaRep
from singa_like.sonnx.exporting import ExportError, export, recording, to_onnx
from singa_like.sonnx.files import load, save
from singa_like.sonnx.model import SONNXModel
from singa_like.sonnx.values import ModelError, UnsupportedError

prepare = SingaBackend.prepare
run_node = SingaBackend.run_node

__all__ = [
    "ExportError",
    "ModelError",
    "SONNXModel",
    "SingaBackend",
    "SingaRep",
    "UnsupportedError",
    "export",
    "load",
    "prepare",
    "recording",
    "run_node",
    "save",
    "to_onnx",
]
