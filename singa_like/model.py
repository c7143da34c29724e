"""The name that SINGA has given the Module since its release 3.1."""

from singa_like.module import Module as Model

__all__ = ["Model"]
