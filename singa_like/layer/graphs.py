"""Layers on graphs.

Nodes are the rows of `x`. `edges` is (2, E): the sources of messages, and their targets.
"""

from collections.abc import Callable
from typing import Any

from singa_like import autograd
from singa_like.ir.types import FLOAT32, INT64, promote
from singa_like.layer.base import Layer, parameter
from singa_like.layer.dense import Linear
from singa_like.layer.recurrent import GRU
from singa_like.layer.sizes import positive, require_axes
from singa_like.ops.indexing import add_rows, take
from singa_like.ops.movement import broadcast
from singa_like.tensor import Tensor
from singa_like.tensor.base import apply
from singa_like.tensor.bounds import checked_indices
from singa_like.tensor.promotion import beside, cast, floating, scalar, widened

Network = Callable[[Tensor], Tensor]


class _Edges:
    """A checked edge list, perhaps with a weight for each edge."""

    def __init__(self, layer: str, x: Tensor, edges: Tensor, weights: Tensor | None = None) -> None:
        self.nodes, edges = len(x), beside(edges, x)
        if edges.ndim() != 2 or len(edges) != 2:
            hint = "; transpose a list of pairs" if edges.shape[1:] == (2,) else ""
            raise ValueError(
                f"{layer}: the edges must be (2, E), sources and then targets, not "
                f"{edges.shape}{hint}"
            )
        if edges.is_empty():  # Empty lists make floats.
            edges = cast(edges.detach(), INT64)
        self.sources, self.targets = checked_indices(
            edges, 0, self.nodes, f"{layer}: an edge's node"
        )
        self.weights = None
        if weights is not None:
            weights = beside(weights, x)
            if weights.shape != self.sources.shape:
                raise ValueError(
                    f"{layer}: {edges.shape[1]} edges need a weight each, not {weights.shape}"
                )
            self.weights = cast(weights, x.dtype).reshape((len(weights), 1))

    def propagate(self, x: Tensor) -> Tensor:
        """For each node, the weighted sum of the rows of its sources."""
        messages = apply(take, x, self.sources)
        weighted = messages if self.weights is None else messages * self.weights
        return _sums(weighted, self.targets, self.nodes)


class GCNConv(Layer):
    """`D^-½ A D^-½ x W + b`, of Kipf and Welling (2017). `D` has the weighted in-degrees.

    With `self_loops`, a node that has no edge to itself is given one, of weight 1.
    """

    weight_names = ("W", "b")

    def __init__(self, out_features: int, bias: bool = True, self_loops: bool = True) -> None:
        (self.out_features,) = positive("GCNConv", (out_features,))
        self.bias, self.self_loops = bias, self_loops

    def initialize(self, x: Tensor, *_: Any, **__: Any) -> None:
        dense = Linear(self.out_features, bias=self.bias)
        dense.initialize(_nodes("GCNConv", x))
        self.W, self.b = dense.W, dense.b

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor | None = None) -> Any:
        x = _nodes("GCNConv", x)
        graph = _Edges("GCNConv", widened(x), edges, weights)
        # The edges take most of the time, so the narrower features go along them.
        if x.shape[1] <= self.out_features:
            return autograd.linear(self._smoothed(x, graph), self.W, self.b)
        y = self._smoothed(autograd.linear(x, self.W), graph)
        return y if self.b is None else y + self.b

    def _smoothed(self, x: Tensor, graph: _Edges) -> Any:
        """In 32 bits at least, since a hub's sum may overflow 16 before it is scaled down."""
        if graph.weights is None:
            degrees = _counts(graph.targets, graph.nodes, x)
        else:
            degrees = _sums(graph.weights, graph.targets, graph.nodes)
        if self.self_loops:
            is_loop = cast(graph.sources == graph.targets, degrees.dtype)
            lacks_loop = _sums(is_loop, graph.targets, graph.nodes).reshape(degrees.shape) == 0
            degrees = degrees + cast(lacks_loop, degrees.dtype)
        # The inner `where` keeps the gradient finite at a node that nothing reaches.
        roots = autograd.sqrt(autograd.where(1, degrees, degrees == 0))
        scale = autograd.where(0, 1 / roots, degrees == 0)
        scaled = widened(x) * scale
        total = graph.propagate(scaled)
        if self.self_loops:
            total = total + autograd.where(scaled, 0, lacks_loop)
        return cast(total * scale, x.dtype)


class GINConv(Layer):
    """`network((1 + eps) x + A x)`, of Xu, Hu, Leskovec and Jegelka (2019)."""

    def __init__(self, network: Network, eps: float = 0, train_eps: bool = False) -> None:
        if not callable(network):
            raise TypeError(f"GINConv: the network must be a layer or a function, not {network!r}")
        self.network, self.train_eps = network, train_eps
        self.eps: Any = float(eps)

    def initialize(self, x: Tensor, *_: Any, **__: Any) -> None:
        if self.train_eps:
            self.eps = parameter((1,), x, self.eps)

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor | None = None) -> Tensor:
        x = _nodes("GINConv", x)
        return self.network(x * (1 + self.eps) + _Edges("GINConv", x, edges, weights).propagate(x))


class GatedGraphConv(Layer):
    """`h = GRU(A h W, h)`, `steps` times with the same weights, of Li et al. (2016).

    `h` starts as `x`, padded with zeros to `out_features`.
    """

    def __init__(self, out_features: int, steps: int = 1, bias: bool = True) -> None:
        self.out_features, self.steps = positive("GatedGraphConv", (out_features, steps))
        self.message = Linear(out_features, bias=False)
        self.gru = GRU(None, out_features, bias=bias)

    def forward(self, x: Tensor, edges: Tensor, weights: Tensor | None = None) -> Tensor:
        h = _nodes("GatedGraphConv", x)
        graph, missing = _Edges("GatedGraphConv", h, edges, weights), self.out_features - h.shape[1]
        if missing < 0:
            raise ValueError(
                f"GatedGraphConv: a state of {self.out_features} cannot hold {h.shape[1]} features"
            )
        h = autograd.pad(h, "constant", (0, 0, 0, missing)) if missing else h
        for _ in range(self.steps):
            _, h = self.gru([graph.propagate(self.message(h))], h)
        return h


class NNConv(Layer):
    """The edge-conditioned convolution of Simonovsky and Komodakis, and of Gilmer et al. (2017).

    An edge's features go through any `network`, and then `filters`, which makes of them the (in,
    out) matrix that multiplies its source. A node adds `root(x)` to its messages' sum or mean.
    """

    def __init__(
        self,
        out_features: int,
        network: Network | None = None,
        reduce: str = "sum",
        bias: bool = True,
    ) -> None:
        (self.out_features,) = positive("NNConv", (out_features,))
        self.network, self.reduce = network, _checked_reduction("NNConv", reduce)
        self.root = Linear(out_features, bias=bias)

    def initialize(self, x: Tensor, *_: Any, **__: Any) -> None:
        self.filters = Linear(_nodes("NNConv", x).shape[1] * self.out_features)

    def forward(self, x: Tensor, edges: Tensor, features: Tensor) -> Any:
        x = _nodes("NNConv", x)
        graph, features = _Edges("NNConv", x, edges), beside(features, x)
        count, inputs = len(graph.sources), x.shape[1]
        if features.ndim() != 2 or len(features) != count:
            raise ValueError(
                f"NNConv: {count} edges need a row of features each, not {features.shape}"
            )
        own = self.root(x)
        hidden = features if self.network is None else self.network(features)
        matrices = self.filters(hidden).reshape((count, inputs, self.out_features))
        messages = (apply(take, x, graph.sources).reshape((count, inputs, 1)) * matrices).sum(1)
        return own + _reduced(self.reduce, messages, graph.targets, graph.nodes)


class GraphPool(Layer):
    """The sum or mean of the nodes of each of `count` graphs. `graphs` says which each is in."""

    def __init__(self, reduce: str = "mean") -> None:
        self.reduce = _checked_reduction("GraphPool", reduce)

    def forward(self, x: Tensor, graphs: Tensor, count: int) -> Tensor:
        x = _nodes("GraphPool", x)
        (count,), graphs = positive("GraphPool", (count,)), beside(graphs, x)
        if graphs.shape != x.shape[:1]:
            raise ValueError(f"GraphPool: {len(x)} nodes need a graph each, not {graphs.shape}")
        graphs = checked_indices(graphs, 0, count, "GraphPool: a node's graph")
        return _reduced(self.reduce, x, graphs, count)


def _nodes(layer: str, x: Tensor) -> Tensor:
    return floating(require_axes(layer, x, 2, exactly=True))


def _checked_reduction(layer: str, reduce: str) -> str:
    if reduce not in ("sum", "mean"):
        raise ValueError(f"{layer}: reduce must be sum or mean, not {reduce!r}")
    return reduce


def _reduced(reduce: str, rows: Tensor, places: Tensor, count: int) -> Tensor:
    """The mean of no rows is zero."""
    if reduce == "sum":
        return _sums(rows, places, count)
    sums = _sums(widened(rows), places, count)
    means: Tensor = sums / autograd.clip(_counts(places, count, sums), 1)
    return cast(means, rows.dtype)


def _sums(rows: Tensor, places: Tensor, count: int) -> Tensor:
    """Of the `rows` that go to each of `count` places."""
    zeros = apply(broadcast, scalar(0, rows.dtype, rows), shape=(count, *rows.shape[1:]))
    return apply(add_rows, zeros, places, rows)


def _counts(places: Tensor, count: int, like: Tensor) -> Tensor:
    """As a column. They have at least 32 bits, since 16 are soon too few to add 1 to."""
    one = scalar(1, promote(like.dtype, FLOAT32), like)
    return _sums(apply(broadcast, one, shape=(len(places), 1)), places, count)
