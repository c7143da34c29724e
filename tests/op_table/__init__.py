"""One row for each public operation. `test_ops` checks every row in every way."""

from tests.op_table import (
    binary,
    images,
    indexing,
    losses,
    network,
    products,
    recurrent,
    reductions,
    shapes,
    unary,
)

FAMILIES = (
    unary,
    binary,
    reductions,
    shapes,
    indexing,
    products,
    images,
    network,
    recurrent,
    losses,
)
ROWS = [row for family in FAMILIES for row in family.ROWS]
