"""The graph IR's printer and verifier."""

import pytest

from singa_like.ir.graph import Graph, Node, placeholder
from singa_like.ir.types import FLOAT32, INT32, TensorType
from singa_like.ir.verify import InvalidGraphError, verify
from singa_like.ops.elementwise import exp
from singa_like.ops.reduction import sum_

pytestmark = pytest.mark.one_device

MATRIX = TensorType((2, 3), FLOAT32)


def test_printing_shows_live_nodes_in_order():
    x = placeholder(MATRIX)
    exp(x)
    assert str(Graph([x], [sum_(x * x, axes=(1,))])).splitlines() == [
        "graph(%0: float32[2,3]):",
        "  %1: float32[2,3] = mul(%0, %0)",
        "  %2: float32[2,1] = sum(%1, axes=(1,))",
        "  return %2",
    ]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda x: sum_(x, axes=(1,)), "outputs changed"),
        (lambda x: x + placeholder(MATRIX), "not defined"),
        (lambda x: Node(exp, (sum_(x, axes=(1,)),), {}, (MATRIX,)), "does not have the type"),
    ],
)
def test_the_verifier_refuses_a_broken_rewrite(output, message):
    x = placeholder(MATRIX)
    original = Graph([x], [exp(x)])
    verify(original.rewrite(lambda node: node), original)
    with pytest.raises(InvalidGraphError, match=message):
        verify(Graph([x], [output(x)]), original)


def test_an_ill_typed_node_cannot_be_made():
    with pytest.raises(TypeError, match=r"exp\(int32\[2\]\)"):
        exp(placeholder(TensorType((2,), INT32)))
