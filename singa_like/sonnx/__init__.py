"""ONNX models: running them, training them, and making them from this library's own."""

from singa_like.sonnx.backend import SingaBackend, SingaRep
from singa_like.sonnx.files import load
from singa_like.sonnx.model import SONNXModel
from singa_like.sonnx.values import ModelError, UnsupportedError

prepare = SingaBackend.prepare
run_node = SingaBackend.run_node

__all__ = [
    "ModelError",
    "SONNXModel",
    "SingaBackend",
    "SingaRep",
    "UnsupportedError",
    "load",
    "prepare",
    "run_node",
]
