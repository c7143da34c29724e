"""Writes the C that is particular to a model: its plan as data, and its header."""

import re
import string
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from singa_like.backends.cpu.plan import Plan
from singa_like.backends.cpu.portable import needed_features
from singa_like.backends.cpu.target import Target
from singa_like.deploy.capture import Captured
from singa_like.deploy.weights import Layout
from singa_like.ir.graph import Node

NATIVE = Path(__file__).with_name("native")
_API = NATIVE / "deploy/model.h"
# None of these can end a literal or a comment, or start an escape or a trigraph.
_PLAIN = frozenset((string.ascii_letters + string.digits + " _.,:/-()[]").encode())
_ANY_FAULT = -(1 << 63)


def public_names(name: str) -> dict[str, str]:
    """What each function of the API is called in the library `name`."""
    functions = re.findall(r"\bmodel_(\w+)\(", _API.read_text())
    return {f"model_{function}": f"{name}_{function}" for function in functions}


def header(name: str, captured: Captured, target: Target) -> str:
    lines = [f"/* lib{name}.so, for {target.cpu}."]
    for role, tensors in zip(("Input", "Output"), _tensors(captured), strict=True):
        for number, (title, node) in enumerate(tensors):
            lines.append(f" * {role} {number}: {_text(title)}, {node.dtype} {list(node.shape)}")
    return "\n".join([*lines, " */", re.sub(r"\bmodel_", f"{name}_", _API.read_text())])


def plan_source(plan: Plan, captured: Captured, weights: Layout, target: Target) -> str:
    """Defines what native/deploy/plan.h declares."""
    (segment,), (inputs, outputs) = plan.steps, _tensors(captured)
    assert isinstance(segment, array)
    features, symbols = needed_features(target), [function.symbol for function in plan.functions]
    fields = {
        "cpu": _text(target.cpu),
        "feature_count": len(features),
        "input_count": len(inputs),
        "weight_count": len(weights.offsets),
        "result_count": len(plan.allocations),
        "output_count": len(outputs),
        "features": _array("struct feature", [_braces(_text(n), *bit) for n, *bit in features]),
        "inputs": _array("model_tensor", [_tensor(*tensor) for tensor in inputs]),
        "outputs": _array("model_tensor", [_tensor(*tensor) for tensor in outputs]),
        "output_operands": _array(
            "size_t", [y if isinstance(y, int) else y.operand for y in plan.outputs]
        ),
        "weight_offsets": _array("size_t", weights.offsets),
        "weight_bytes": weights.nbytes,
        "checksum": hex(weights.checksum),
        "arena_bytes": plan.arena_bytes,
        "scratch_bytes": max(each for each, _ in plan.scratch),
        "segment": _array("int64_t", segment),
        "functions": _array("stage_function *", symbols),
        "checks": _array("struct check", map(_check, captured.traced.errors)),
    }
    lines = ['#include "deploy/plan.h"', *(f"stage_function {symbol};" for symbol in symbols)]
    lines += ["const struct plan plan = {", *(f"  .{key} = {x}," for key, x in fields.items())]
    return "\n".join([*lines, "};", ""])


def _tensors(captured: Captured) -> tuple[Sequence[tuple[str, Node]], ...]:
    graph = captured.traced.graph
    return (
        [*zip(captured.input_names, graph.inputs, strict=False)],
        [*zip(captured.output_names, graph.outputs, strict=True)],
    )


def _tensor(name: str, node: Node) -> str:
    shape, nbytes = _array("int64_t", node.shape), node.size * node.dtype.itemsize
    return _braces(_text(name), _text(node.dtype.name), node.ndim, shape, nbytes)


def _check(error: Callable[[int], Exception]) -> str:
    before, _, after = str(error(_ANY_FAULT)).partition(str(_ANY_FAULT))
    return _braces(_text(before), _text(after))


def _array(element: str, items: Iterable[object]) -> str:
    listed = [*items]
    return f"({element} const[]){_braces(*listed)}" if listed else "NULL"


def _braces(*items: object) -> str:
    return f"{{{', '.join(map(str, items))}}}"


def _text(text: str) -> str:
    """A C literal of `text` in UTF-8, which is also safe inside a comment."""
    data = text.replace("\0", r"\0").encode(errors="backslashreplace")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'
