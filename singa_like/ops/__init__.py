"""The operator records, one file for each family. `ir.graph.Op` says what a record holds."""

# Nodes find their arithmetic by name, so these must be registered before any rule runs.
from singa_like.ops import elementwise, movement, reduction

__all__ = ["elementwise", "movement", "reduction"]
