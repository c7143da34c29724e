"""A model's whole training state, in a file. docs/checkpoints.md describes the format."""

from singa_like.checkpoint.contents import CheckpointError
from singa_like.checkpoint.states import load, save

__all__ = ["CheckpointError", "load", "save"]
