"""Makes ONNX models of this library's computations."""

from singa_like.sonnx.exporting import arithmetic, images, layers, movement  # noqa: F401
from singa_like.sonnx.exporting.api import export, recording, to_onnx
from singa_like.sonnx.exporting.draft import ExportError

__all__ = ["ExportError", "export", "recording", "to_onnx"]
