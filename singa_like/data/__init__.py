"""Data sets, their readers, and the loader that makes batches of them."""
