"""A rehearsed step as plain data, which is all that the page shows."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from singa_like.compiler.stages import Stage
from singa_like.device import device_query
from singa_like.device.profile import KernelTime
from singa_like.device.sites import Line, Site
from singa_like.insight.flops import product_flops
from singa_like.insight.memory import eager_bytes, graph_bytes
from singa_like.insight.operations import Operation
from singa_like.insight.roofline import Roofline, roofline
from singa_like.insight.step import Part, Step
from singa_like.insight.timing import Timed
from singa_like.ir.graph import Node
from singa_like.ir.kernel import Buffer
from singa_like.ops.base import View

_STEP_METHODS = ("forward", "train_one_batch", "loss", "optim")


def report(step: Step, outer_lines: int) -> dict[str, Any]:
    """`outer_lines` is how many of the user's calls were under way when the step began."""
    parts, marker = step.parts, step.marker
    device = max(parts, key=lambda part: len(part.graph.nodes)).flush.device
    numbers = {operation: number for number, operation in enumerate(marker.operations)}
    sites = {site: n for n, site in enumerate(dict.fromkeys(op.site for op in numbers))}
    eager = eager_bytes([(part.graph, part.flush.replaced) for part in parts], marker.sources)
    in_graph = graph_bytes([(part.graph, part.timed) for part in parts], marker.sources)
    kernels = zip(_kernels(step, numbers), in_graph, strict=True)
    return {
        "device": device_query(device.id()),
        "roofline": roofline(device, device.threads)._asdict(),
        "flops": sum(product_flops(part.graph) for part in parts),
        "primitives": len({n for p in parts for s in p.timed.program.stages for n in s.sources}),
        "flushes": [_flush(part) for part in parts],
        "sites": [_site(site, step, outer_lines) for site in sites],
        "operations": [
            {
                "name": op.name,
                "type": str(op.type),
                "site": sites[op.site],
                "operands": [numbers[x] for x in op.operands if x in numbers],
            }
            for op in numbers
        ],
        "kernels": [kernel | {"live_bytes": live} for kernel, live in kernels],
        "eager": [
            {"name": node.op.name, "phase": node.origin.site.phase, "live_bytes": live}
            for node, live in eager
        ],
    }


def _flush(part: Part) -> dict[str, Any]:
    kernels, arena = len(part.timed.kernels), part.timed.plan.arena_bytes
    runs, line = part.timed.runs, _line(part.line)
    return {"kernels": kernels, "arena_bytes": arena, "runs": runs, "line": line}


def _site(site: Site, step: Step, outer_lines: int) -> dict[str, Any]:
    lines = site.lines[:-outer_lines] or site.lines[:1]
    names = [step.layer_names.get(id(ref()), ("",))[0] for ref in site.layers]
    layer = next(filter(None, reversed(names)), "")
    # A model that is written as functions is grouped by their calls.
    calls = [
        f"{inner.function}:{outer.number}"
        for outer, inner in itertools.pairwise(reversed(lines))
        if inner.function not in _STEP_METHODS
    ]
    path = layer.split(".") if layer else calls
    return {"phase": site.phase, "layer": layer, "path": path, "lines": [*map(_line, lines)]}


def _line(line: Line) -> dict[str, Any]:
    """A page gets passed around, so it says no more of where the user keeps files than it must."""
    file = Path(line.file)
    shown = file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file.name
    return {"file": str(shown), "number": line.number, "text": line.text}


def _kernels(step: Step, numbers: dict[Operation, int]) -> Iterator[dict[str, Any]]:
    """Each with the numbers of its operations, and of the kernels whose results it reads."""
    counter, by_node = itertools.count(), dict[Node | None, int | None]()
    for flush, graph, timed, _ in step.parts:
        roofs = roofline(flush.device, flush.device.threads)
        inputs = zip(timed.program.inputs, graph.inputs, strict=True)
        writers = {p.buffer: by_node.get(step.marker.sources.get(node)) for p, node in inputs}
        for stages, time, found in zip(timed.outline, timed.kernels, _sources(timed), strict=True):
            read = {writers.get(buffer) for stage in stages for buffer in stage.reads}
            yield _rates(time, roofs) | {
                "operations": [numbers[op] for op in found],
                "operands": sorted(n for n in read if n is not None),
                "stages": [{"name": s.name, "nanoseconds": round(ns)} for s, ns in time.stages],
            }
            writers |= dict.fromkeys((b for stage in stages for b in stage.writes), next(counter))
        outputs = zip(graph.outputs, timed.program.outputs, strict=True)
        by_node |= {node: writers.get(placement.buffer) for node, placement in outputs}


def _rates(time: KernelTime, roofs: Roofline) -> dict[str, Any]:
    nanoseconds = max(round(time.nanoseconds), 1)
    least = {
        "arithmetic": time.flops / roofs.peak,
        "memory": time.memory_bytes / roofs.bandwidth(time.memory_bytes),
    }
    bound = max(least, key=least.__getitem__)
    amounts = {"nanoseconds": nanoseconds, "flops": time.flops, "bytes": time.memory_bytes}
    return amounts | {"bound": bound, "roofline": least[bound] / nanoseconds}


def _sources(timed: Timed) -> list[list[Operation]]:
    """The operations in each kernel, starting with that of its longest stage."""
    lowered = {buffer: stage for stage in timed.program.stages for buffer in stage.writes}
    readers: dict[Buffer, list[Operation]] = defaultdict(list)
    found = []
    for stages, time in zip(reversed(timed.outline), reversed(timed.kernels), strict=True):
        times = dict(zip(stages, (ns for _, ns in time.stages), strict=False))
        longest_first = sorted(stages, key=lambda s: (-s.flops, -times.get(s, 0)))
        # A back end's own stages, such as the halves of a split sum, are known by what they write.
        written = [buffer for stage in stages for buffer in stage.writes]
        own = _operations(longest_first) or _operations(
            [lowered[b] for b in written if b in lowered]
        )
        found.append(own or [op for buffer in written for op in readers[buffer]])
        readers |= {buffer: found[-1] for stage in stages for buffer in stage.reads}
    return [list(dict.fromkeys(operations)) for operations in reversed(found)]


def _operations(stages: Sequence[Stage]) -> list[Operation]:
    nodes = [node for stage in stages for node in reversed(stage.sources)]
    # Constants, scalars and views are shared, and would bring in lines whose work is elsewhere.
    working = [node for node in nodes if node.args and not isinstance(node.op, View)]
    on_tensors = [node for node in working if max(x.size for x in (node, *node.args)) > 1]
    return [node.origin for node in on_tensors or working or nodes[:1]]
