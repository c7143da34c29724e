"""The translators, one file for each family. `sonnx.registry` says how they are called."""

from singa_like.sonnx.operators import shapes

__all__ = ["shapes"]
