"""Graph layers against the same formulas on dense adjacency matrices."""

import re

import numpy as np
import pytest

from singa_like import autograd, layer, tensor
from tests.support import assert_close, normal, randn, run_python

# A repeated edge, one and two self-loops, a node that only sends, and one that is isolated.
EDGES = np.array([[0, 0, 1, 2, 2, 3, 3, 4, 1], [1, 1, 0, 2, 3, 3, 3, 0, 2]])
NODES = 6


def leaf(values):
    x = tensor.from_numpy(values.astype(np.float64))
    x.requires_grad = True
    return x


@pytest.fixture(params=[9, 0], ids=["edges", "none"])
def edges(request):
    return EDGES[:, : request.param]


def incidence(nodes, count=NODES):
    """A row for each entry of `nodes`, with a one in its column."""
    return tensor.from_numpy(np.eye(count)[nodes])


def adjacency(edges, weights=None):
    """By target and then source."""
    sources, targets = map(incidence, edges)
    return targets.T() @ (sources if weights is None else sources * weights[:, None])


def assert_alike(model, found, expected, *inputs):
    xs, dy = [*inputs, *model.get_params().values()], normal(*found.shape, seed=9).astype(float)
    pairs = zip(*([y, *autograd.grad(y, xs, dy)] for y in (found, expected)), strict=True)
    for actual, wanted in list(pairs):
        assert_close(actual, wanted)


def with_random_weights(model, *inputs):
    model(*inputs)
    for seed, weight in enumerate(model.get_params().values()):
        weight.copy_from_numpy(normal(*weight.shape, seed=seed).astype(float) / 2)
    return model(*inputs)


@pytest.mark.parametrize(
    ("width", "self_loops", "is_weighted"), [(2, True, True), (4, False, False)]
)
def test_gcn(graph, edges, width, self_loops, is_weighted):
    x, conv = leaf(normal(NODES, 3)), layer.GCNConv(width, self_loops=self_loops)
    weights = [leaf(abs(normal(edges.shape[1], seed=1)))] if is_weighted else []
    found = with_random_weights(conv, x, tensor.from_numpy(edges), *weights)
    a = adjacency(edges, *weights)
    if self_loops:
        a = a + np.diag(np.diag(adjacency(edges).numpy()) == 0).astype(float)
    degrees = a.sum(1)
    scale = (degrees + (degrees == 0)) ** -0.5 * (degrees != 0)
    expected = (scale[:, None] * a * scale) @ x @ conv.W + conv.b
    assert_alike(conv, found, expected, x, *weights)


def test_gin(graph, edges):
    x, network = leaf(normal(NODES, 3)), layer.Sequential(layer.Linear(4), layer.Tanh())
    conv = layer.GINConv(network, eps=0.25, train_eps=True)
    found = conv(x, tensor.from_numpy(edges.astype(np.int32)))
    assert conv.get_params()["eps"].tolist() == [0.25]
    assert_alike(conv, found, network((1 + conv.eps) * x + adjacency(edges) @ x), x)


def test_gated(graph, edges):
    x, conv = leaf(normal(NODES, 2)), layer.GatedGraphConv(3, steps=2)
    weights = leaf(normal(edges.shape[1], seed=1))
    found = with_random_weights(conv, x, tensor.from_numpy(edges), weights)
    h, (wx, wh, b) = x @ np.eye(2, 3), conv.gru.get_params().values()
    for _ in range(2):
        p, q = adjacency(edges, weights) @ h @ conv.message.W @ wx + b[:9], h @ wh
        gates = autograd.sigmoid(p[:, :6] + q[:, :6])
        candidate = autograd.tanh(p[:, 6:] + gates[:, :3] * (q[:, 6:] + b[9:]))
        h = gates[:, 3:] * h + (1 - gates[:, 3:]) * candidate
    assert_alike(conv, found, h, x, weights)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_edge_conditioned(graph, edges, reduce):
    x, features = leaf(normal(NODES, 3)), leaf(normal(edges.shape[1], 4, seed=1))
    conv = layer.NNConv(2, autograd.tanh, reduce)
    found = with_random_weights(conv, x, tensor.from_numpy(edges), features)
    matrices = conv.filters(autograd.tanh(features)).reshape((len(features), 3, 2))
    sources, targets = map(incidence, edges)
    if reduce == "mean":
        targets = targets / np.maximum(targets.numpy().sum(0), 1)
    expected = conv.root(x) + tensor.einsum("et,es,si,eio->to", targets, sources, x, matrices)
    assert_alike(conv, found, expected, x, features)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_pooling_gives_zeros_for_a_graph_without_nodes(graph, reduce):
    x, graphs, pool = leaf(normal(NODES, 3)), np.array([2, 0, 0, 2, 3, 2]), layer.GraphPool(reduce)
    members = incidence(graphs, 4).T()
    shares = members / np.array([[2.0], [1], [3], [1]]) if reduce == "mean" else members
    assert_alike(pool, pool(x, tensor.from_numpy(graphs), 4), shares @ x, x)


def test_a_large_star_in_sixteen_bits_counts_all_its_edges():
    spokes = np.arange(1, 4096)
    conv, x = layer.GCNConv(1), tensor.full((4096, 1), 32, dtype="float16")
    y = conv(x, tensor.from_numpy(np.stack([spokes, 0 * spokes])))
    assert y.dtype == np.float16
    assert_close(y[0], conv.W.numpy()[0].astype(float) * 32 * (4095 / 64 + 1 / 4096))


def test_edge_weights_may_be_too_large_for_the_nodes_dtype():
    conv, x = layer.GCNConv(1, self_loops=False), tensor.ones((2, 1), dtype="float16")
    assert_close(conv(x, [[0, 1], [1, 0]], [1e5, 1e5]), conv.W.numpy()[[0, 0]])


def test_empty_lists_are_no_edges():
    assert layer.GINConv(layer.Identity())(tensor.ones((1, 1)), [[], []]).tolist() == [[1]]


@pytest.mark.parametrize("node", [-1, NODES])
def test_a_node_out_of_range_is_named(graph, node):
    edges = tensor.from_numpy(np.array([[0, 1], [node, 2]]))
    with pytest.raises(IndexError, match=rf"GCNConv: an edge's node is {node}, outside \[0, 6\)"):
        layer.GCNConv(2)(randn(NODES, 3), edges).numpy()


def test_what_does_not_fit_is_refused():
    x, edges = randn(NODES, 3), tensor.from_numpy(EDGES)
    for conv, inputs, message in [
        (layer.GCNConv(2), [edges.T()], r"must be \(2, E\).* not \(9, 2\); transpose"),
        (layer.GCNConv(2), [edges.as_type("float32")], "must be an integer, not float32"),
        (layer.GINConv(layer.ReLU()), [edges, randn(8)], "9 edges need a weight each"),
        (layer.GatedGraphConv(2), [edges], "a state of 2 cannot hold 3 features"),
        (layer.NNConv(2), [edges, randn(9)], "9 edges need a row of features each"),
        (layer.GraphPool(), [edges[0], 5], "6 nodes need a graph each"),
        (layer.GraphPool(), [edges[0, :6], 3], r"a node's graph is 3, outside \[0, 3\)"),
    ]:
        with pytest.raises((ValueError, TypeError, IndexError), match=message):
            conv(x, *inputs)
    with pytest.raises(ValueError, match="reduce must be sum or mean"):
        layer.GraphPool("max")


@pytest.mark.one_device
def test_the_example_finds_the_two_clubs():
    result = run_python("examples/gcn.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert int(re.search(r"(\d+) of the other 32", result.stdout)[1]) >= 30
