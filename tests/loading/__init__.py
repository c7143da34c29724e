"""Data sets, their readers, the loader and the transforms."""
