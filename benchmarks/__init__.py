"""Times singa_like beside PyTorch and JAX. `python -m benchmarks --help` lists the parts."""
