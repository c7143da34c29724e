"""Inference with no Python: a model as a shared library, a C header and a file of weights."""

from singa_like.deploy.export import Library, export_library
from singa_like.sonnx import ExportError

__all__ = ["ExportError", "Library", "export_library"]
