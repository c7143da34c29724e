"""Kronecker-factored approximate curvature."""

from singa_like.opt.kfac.optimizer import KFAC

__all__ = ["KFAC"]
