"""Deep learning on generated kernels, with an eager and a graph mode that mean the same."""

__version__ = "0.1.0"
