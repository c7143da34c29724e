"""Stride-1 convolutions by Winograd's algorithm, with up to four times fewer multiplications.

Patches and filters are transformed to 16 or 36 planes, each plane is one matrix product, and the
result is transformed back. The transformed arrays are large, so the stages are laid out to share a
leading axis, along which grouping then runs them block by block in the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from singa_like.backends.cpu.gemm_emitter import Loop
from singa_like.backends.cpu.gemm_schedule import Product, Split, Tile, choose_tile
from singa_like.backends.cpu.prefetch import CACHE_LINE
from singa_like.backends.cpu.target import Target
from singa_like.backends.cpu.winograd_transforms import (
    PATCH_SIZES,
    Matrix,
    from_points,
    to_points,
    transforms,
)
from singa_like.compiler.lowering import Lowering
from singa_like.compiler.nests import NestBuilder
from singa_like.compiler.stages import Placement
from singa_like.ir.graph import Node
from singa_like.ir.index import Index, flatten
from singa_like.ir.kernel import Buffer, axes_used, stride_along
from singa_like.ir.types import FLOAT32, Shape, TensorType, ceil_div, dense_strides, round_up
from singa_like.ops.base import Coordinates, Structured
from singa_like.ops.convolution import (
    conv,
    conv_filter_gradient,
    filter_order,
)
from singa_like.ops.window import Window

# Cycles to transform one vector of one plane, with its share of the traffic.
_PATCH_CYCLES, _FILTER_CYCLES = 6, 4
_CHANNELS_LAST = (0, 2, 3, 1)
_CHANNELS_IN_A_CHUNK = 32
_MOST_INLINED_STEPS = 20


class Problem(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    positions: Shape
    window: Window

    @staticmethod
    def of(node: Node) -> Problem:
        """For a convolution or its filter gradient."""
        x, y = node.args[0], node if node.op is conv else node.args[1]
        return Problem(x.shape[0], x.shape[1], y.shape[1], y.shape[2:], node.attrs["window"])

    def tiles(self, size: int) -> Shape:
        return (self.batch, *(ceil_div(n, size) for n in self.positions))

    def cycles(self, size: int | None, target: Target) -> float:
        """With output tiles of that edge, or with None by direct convolution."""
        lanes, taps = target.lanes(FLOAT32), self.window.size[0]
        in_vectors, out_vectors = ceil_div(self.inputs, lanes), ceil_div(self.outputs, lanes)
        product = self.inputs * out_vectors / 2
        if size is None:
            return math.prod(self.tiles(1)) * math.prod(self.window.size) * product
        each_tile = 1.2 * product + _PATCH_CYCLES * (in_vectors + out_vectors)
        filters = _FILTER_CYCLES * self.inputs * out_vectors
        return (size + taps - 1) ** 2 * (math.prod(self.tiles(size)) * each_tile + filters)

    def best_tile(self, target: Target) -> int | None:
        taps = self.window.size[0]
        if self.window[:3] != ((taps, taps), (1, 1), (1, 1)) or taps < 3:
            return None
        sizes = [patch - taps + 1 for patch in PATCH_SIZES if patch > taps]
        return min([None, *sizes], key=lambda size: self.cycles(size, target))


def suits_winograd(node: Node, target: Target) -> bool:
    if node.op not in (conv, conv_filter_gradient) or node.attrs["groups"] != 1:
        return False
    usable = node.dtype == FLOAT32 and all(x.size for x in (node, *node.args))
    return usable and Problem.of(node).best_tile(target) is not None


class _Planes:
    """A transformed array with named axes, outermost first. Each `padded` axis has an odd stride in
    cache lines, so that walking along it does not keep hitting the same cache set."""

    def __init__(self, *, padded: Sequence[str], **extents: int) -> None:
        self.strides: dict[str, int] = {}
        line, size = CACHE_LINE // FLOAT32.itemsize, 1
        for name, extent in reversed(extents.items()):
            self.strides[name] = (ceil_div(size, line) | 1) * line if name in padded else size
            size = self.strides[name] * extent
        shape = tuple(extents.values())
        strides = tuple(self.strides[name] for name in extents)
        self.names, self.place = tuple(extents), Placement(Buffer(size, FLOAT32), shape, strides)

    def at(self, plane: int, **coordinates: Index) -> Coordinates:
        coordinates["plane"] = Index((), plane)
        return tuple(coordinates[name] for name in self.names)

    def __getitem__(self, name: str) -> int:
        return self.strides[name]


class _Convolution:
    def __init__(self, target: Target, lowering: Lowering, node: Node, problem: Problem) -> None:
        self.target, self.lowering, self.node, self.problem = target, lowering, node, problem
        self.size = problem.best_tile(target) or 0
        self.taps = problem.window.size[0]
        self.matrices = transforms(self.size, self.taps)
        self.planes = (self.size + self.taps - 1) ** 2
        self.grid = problem.tiles(self.size)
        self.tiles = math.prod(self.grid)

    def fits(self, rows: int, columns: int, share: float) -> bool:
        nbytes = self.planes * rows * columns * FLOAT32.itemsize
        return nbytes <= share * self.target.cache_bytes

    def by_tile(self, *, outermost: bool, **extents: int) -> _Planes:
        """With the tiles outermost for grouping, or else with each plane in one piece."""
        if outermost:
            return _Planes(padded=["plane"], tile=self.tiles, plane=self.planes, **extents)
        return _Planes(padded=["plane", "tile"], plane=self.planes, tile=self.tiles, **extents)

    def tile_nest(self, *channels: int) -> tuple[NestBuilder, Index]:
        nest = self.lowering.nest((*self.grid, *channels))
        return nest, flatten(nest.at[:3], dense_strides(self.grid))

    def pixel(self, nest: NestBuilder, channel: Index, row: int, column: int) -> Coordinates:
        image, down, across = nest.at[:3]
        return image, channel, down * self.size + row, across * self.size + column

    def transform_tiles(
        self, x: Node, matrix: Matrix, result: _Planes, chunks: int, width: int, margins: Shape
    ) -> None:
        nest, tile = self.tile_nest(chunks, width)
        chunk, channel = nest.at[3:]
        top, left = margins
        if not self.is_quick_to_read(x, (len(matrix[0]) / self.size) ** 2):
            nest.stage(x, _CHANNELS_LAST)
        grid = _grid(
            len(matrix[0]),
            lambda i, j: nest.read_or(
                x, self.pixel(nest, chunk * width + channel, i - top, j - left), None, 0
            ),
        )
        for plane, value in enumerate(to_points(nest.body, matrix, grid)):
            nest.store(
                result.place, result.at(plane, tile=tile, chunk=chunk, channel=channel), value
            )
        nest.finish("to planes", private=True)

    def is_quick_to_read(self, x: Node, reads: float) -> bool:
        """Whether to compute `x` within a transform that reads each pixel so many times."""
        probe = self.lowering.nest(x.shape)
        probe.read(x, probe.at)
        steps, used = probe.body.steps, axes_used(probe.body.steps)
        adjacent = all(stride_along(s.index, 1, used) in (0, 1) for s in steps if s.index)
        return adjacent and (len(steps) - 1) * reads <= _MOST_INLINED_STEPS

    def transform_patches(self, result: _Planes, chunks: int, width: int) -> None:
        margins = tuple(before for before, _ in self.problem.window.padding)
        self.transform_tiles(self.node.args[0], self.matrices.patch, result, chunks, width, margins)

    def transform_errors(self, result: _Planes, chunks: int, width: int) -> None:
        self.transform_tiles(self.node.args[1], self.matrices.output, result, chunks, width, (0, 0))

    def forward(self) -> Placement:
        _, inputs, outputs, _, _ = self.problem
        # Whichever of the filters and the patches would be larger is never stored whole.
        streams_filters = self.tiles * (inputs + outputs) < 1.5 * inputs * outputs
        streams_filters = streams_filters and not self.fits(inputs, outputs, 0.5)
        # Then a panel is a task, and each core needs one.
        wanted = self.target.cores if streams_filters else 1
        tile = choose_tile(self.tiles, outputs, FLOAT32, self.target, wanted)
        panels, width = ceil_div(outputs, tile.width), inputs
        if streams_filters:
            width = min(round_up(inputs, self.target.lanes(FLOAT32)), _CHANNELS_IN_A_CHUNK)
        chunks = ceil_div(inputs, width)
        inside = {"channel": width, "lane": tile.width}
        if streams_filters:
            by_chunk = {"chunk": chunks, "plane": self.planes}
            patches = _Planes(padded=["plane"], **by_chunk, tile=self.tiles, channel=width)
            filters = _Planes(padded=["plane"], panel=panels, **by_chunk, **inside)
        else:
            patches = self.by_tile(outermost=True, chunk=1, channel=width)
            filters = _Planes(padded=["plane"], plane=self.planes, panel=panels, chunk=1, **inside)
        products = self.by_tile(outermost=not streams_filters, channel=outputs)

        if not streams_filters:
            self.transform_filters(filters, panels, chunks, width, tile)
        self.transform_patches(patches, chunks, width)
        if streams_filters:
            self.transform_filters(filters, panels, chunks, width, tile)
        panel = Loop(panels, 0, filters["panel"], tile.width, tile.width)
        product = Product(
            "winograd",
            (patches.place, filters.place, products.place),
            tile,
            outputs,
            outer=[panel] if streams_filters else [],
            inner=[Loop(self.planes, patches["plane"], filters["plane"], products["plane"])],
            rows=[Loop(self.tiles, patches["tile"], 0, products["tile"])],
            depth=[Loop(chunks, patches["chunk"], filters["chunk"]), Loop(width, 1, tile.width)],
            panels=panel._replace(extent=1) if streams_filters else panel,
            split=Split.DEPTH if streams_filters and panels > 1 else Split.ROWS,
            packed=True,
        )
        self.lowering.stages.append(product)
        return self.transform_outputs(products)

    def transform_filters(
        self, result: _Planes, panels: int, chunks: int, width: int, tile: Tile
    ) -> None:
        nest = self.lowering.nest((panels, chunks, width, tile.width))
        panel, chunk, channel, lane = nest.at
        pair = self.filter_at(panel * tile.width + lane, chunk * width + channel)
        w = self.node.args[1]
        grid = _grid(
            self.taps, lambda i, j: nest.read_or(w, (*pair, Index((), i), Index((), j)), None, 0)
        )
        for plane, value in enumerate(to_points(nest.body, self.matrices.filter, grid)):
            at = result.at(plane, panel=panel, chunk=chunk, channel=channel, lane=lane)
            nest.store(result.place, at, value)
        nest.finish("filter to planes", private=True)

    def filter_at(self, output: Index, source: Index) -> tuple[Index, Index]:
        return output, source

    def from_planes(
        self, products: _Planes, matrix: Matrix
    ) -> tuple[NestBuilder, Sequence[Sequence[int]]]:
        nest, tile = self.tile_nest(self.problem.outputs)
        channel = nest.at[3]
        planes = [
            nest.load(products.place, products.at(p, tile=tile, channel=channel))
            for p in range(self.planes)
        ]
        return nest, from_points(nest.body, matrix, planes)

    def transform_outputs(self, products: _Planes) -> Placement:
        result = self.lowering.allocate(self.node.type, _CHANNELS_LAST)
        nest, grid = self.from_planes(products, self.matrices.output)
        channel = nest.at[3]
        for i, j in itertools.product(range(self.size), repeat=2):
            nest.store_inside(result, self.pixel(nest, channel, i, j), grid[i][j])
        nest.finish("from planes")
        return result

    def filter_gradient(self) -> Placement:
        _, inputs, outputs, _, _ = self.problem
        tile = choose_tile(inputs, outputs, FLOAT32, self.target)
        panels = ceil_div(outputs, tile.width)
        # Small sums stay in or near the cache while the tiles stream by.
        streams_tiles = self.fits(inputs, outputs, 1.25)
        if not streams_tiles and self.fits(self.tiles, tile.width, 0.5):
            return self.filter_gradient_of_few_tiles(tile, panels)
        patches = self.by_tile(outermost=streams_tiles, chunk=1, channel=inputs)
        errors = self.by_tile(outermost=streams_tiles, chunk=1, channel=outputs)
        sums = _Planes(
            padded=["plane"], plane=self.planes, channel=inputs, panel=panels, lane=tile.width
        )
        self.transform_patches(patches, 1, inputs)
        self.transform_errors(errors, 1, outputs)
        plane = Loop(self.planes, patches["plane"], errors["plane"], sums["plane"])
        product = Product(
            "winograd",
            (patches.place, errors.place, sums.place),
            tile,
            outputs,
            outer=[] if streams_tiles else [plane],
            inner=[plane] if streams_tiles else [],
            rows=[Loop(inputs, 1, 0, sums["channel"])],
            depth=[Loop(self.tiles, patches["tile"], errors["tile"])],
            panels=Loop(panels, 0, tile.width, sums["panel"], tile.width),
            split=Split.DEPTH if streams_tiles else Split.ROWS,
            packed=False,
        )
        self.lowering.stages.append(product)
        return self.transform_sums(sums, panels, inputs, tile)

    def filter_gradient_of_few_tiles(self, tile: Tile, panels: int) -> Placement:
        """A panel of the errors stays in the cache, while the patches stream by, chunk by chunk."""
        width = math.lcm(tile.rows, self.target.lanes(FLOAT32))
        chunks, by_tile = (
            ceil_div(self.problem.inputs, width),
            {"plane": self.planes, "tile": self.tiles},
        )
        patches = _Planes(padded=["plane"], chunk=chunks, **by_tile, channel=width)
        errors = _Planes(padded=["plane"], chunk=panels, **by_tile, channel=tile.width)
        sums = _Planes(
            padded=["plane"],
            panel=panels,
            channel=chunks * width,
            plane=self.planes,
            lane=tile.width,
        )
        self.transform_patches(patches, chunks, width)
        self.transform_errors(errors, panels, tile.width)
        panel = Loop(panels, 0, errors["chunk"], sums["panel"], tile.width)
        product = Product(
            "winograd",
            (patches.place, errors.place, sums.place),
            tile,
            self.problem.outputs,
            outer=[panel, Loop(chunks, patches["chunk"], 0, width * sums["channel"])],
            inner=[Loop(self.planes, patches["plane"], errors["plane"], sums["plane"])],
            rows=[Loop(width, 1, 0, sums["channel"])],
            depth=[Loop(self.tiles, patches["tile"], errors["tile"])],
            panels=panel._replace(extent=1),
            packed=True,
        )
        self.lowering.stages.append(product)
        return self.transform_sums(sums, panels, chunks * width, tile)

    def transform_sums(self, sums: _Planes, panels: int, channels: int, tile: Tile) -> Placement:
        result = self.lowering.allocate(self.node.type, filter_order(2))
        nest = self.lowering.nest((panels, channels, tile.width))
        panel, channel, lane = nest.at
        output = panel * tile.width + lane
        real = nest.body.inside((output,), (self.problem.outputs,))
        planes = [
            nest.load(sums.place, sums.at(plane, panel=panel, channel=channel, lane=lane), real)
            for plane in range(self.planes)
        ]
        grid = from_points(nest.body, self.matrices.filter, planes)
        for i, j in itertools.product(range(self.taps), repeat=2):
            nest.store_inside(result, (output, channel, Index((), i), Index((), j)), grid[i][j])
        nest.finish("filter from planes")
        return result


class PatchGradients(Structured):
    """The gradient of each tile's patch of the input, from `dy` and the filters, for `fold`.

    As a convolution of its own, an input gradient has tiles all over the input. This has only the
    output's, which are far fewer if the images are small and not padded.
    """

    def infer(self, dy: TensorType, w: TensorType, *, problem: Problem, size: int) -> TensorType:
        batch, *grid = problem.tiles(size)
        edge = size + problem.window.size[0] - 1
        return TensorType((batch, problem.outputs, *grid, edge, edge), dy.dtype)


patch_gradients = PatchGradients("patch_gradients")


class _Transposed(_Convolution):
    """The same product, with the transforms of the patches and of the outputs exchanged."""

    def transform_patches(self, result: _Planes, chunks: int, width: int) -> None:
        self.transform_tiles(self.node.args[0], self.matrices.output, result, chunks, width, (0, 0))

    def filter_at(self, output: Index, source: Index) -> tuple[Index, Index]:
        return source, output

    def transform_outputs(self, products: _Planes) -> Placement:
        result = self.lowering.allocate(self.node.type, (0, 2, 3, 4, 5, 1))
        nest, grid = self.from_planes(products, self.matrices.patch)
        image, down, across, channel = nest.at
        for i, j in itertools.product(range(len(grid)), repeat=2):
            at = image, channel, down, across, Index((), i), Index((), j)
            nest.store(result, at, grid[i][j])
        nest.finish("from planes")
        return result


def _grid(size: int, element: Callable[[int, int], int]) -> list[list[int]]:
    return [[element(i, j) for j in range(size)] for i in range(size)]


def lower_convolution(target: Target, lowering: Lowering, node: Node) -> Placement:
    if node.op is patch_gradients:
        return _Transposed(target, lowering, node, node.attrs["problem"]).forward()
    convolution = _Convolution(target, lowering, node, Problem.of(node))
    return convolution.forward() if node.op is conv else convolution.filter_gradient()
