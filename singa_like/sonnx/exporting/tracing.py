"""Gets the graph of a function of Tensors in evaluation mode, without running it."""

from __future__ import annotations

import copy
import inspect
import itertools
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import numpy as np

from singa_like.device.recording import Pending
from singa_like.device.scope import UntraceableError, current, scoped
from singa_like.device.trace import Traced, tracing
from singa_like.ir.graph import Graph
from singa_like.ir.types import Shape
from singa_like.layer import Layer
from singa_like.ops.movement import identity
from singa_like.sonnx.exporting.draft import ExportError
from singa_like.sonnx.exporting.protos import Names
from singa_like.sonnx.exporting.table import Computation
from singa_like.sonnx.tracing import traced_input
from singa_like.tensor import Tensor, from_numpy
from singa_like.tensor.base import apply
from singa_like.tensor.nested import tensors_in

_MOST_OPERATIONS = 1 << 20
# These note which layers call which, and stay true after a trace.
_BOOKKEEPING = ("_roots", "_adopted", "_unnamed", "_constants")


class Subject:
    """A Module, Layer or function with its example arguments, to be traced at any sizes."""

    def __init__(self, function: Callable[..., Any], inputs: Any) -> None:
        if not callable(function):
            raise TypeError(f"export: expected a Module, Layer or function, not {function!r}")
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self.examples: dict[str, Tensor] = {}
        self._function, self._by_keyword = function, isinstance(inputs, Mapping)
        self._arguments = dict(inputs) if self._by_keyword else _by_position(function, inputs)
        self._roots: list[Layer] = []
        self._replaced(lambda name, x: self.examples.setdefault(name, _as_tensor(x)))
        if not self.examples:
            raise TypeError("export: the inputs must include a Tensor")

    def trace(self, shapes: Mapping[str, Shape]) -> Computation:
        (graph, arrays, _), output_names = self.traced(shapes)
        inputs = dict(zip(self.examples, graph.inputs, strict=False))
        others = dict(zip(graph.inputs[len(inputs) :], arrays[len(inputs) :], strict=True))
        return Computation(Graph(graph.inputs, graph.outputs), inputs, output_names, others)

    def traced(self, shapes: Mapping[str, Shape]) -> tuple[Traced, list[str]]:
        """With the names of its outputs. The graph's first inputs stand for the examples."""
        current.scope.flush()
        device = next(iter(self.examples.values())).device
        blanks = {
            name: np.broadcast_to(np.zeros((), x.dtype), shapes[name])
            for name, x in self.examples.items()
        }
        layers = _Evaluation(self._roots)
        settings = {"training": False, "in_module": True, "layers": layers, "keeps_origins": False}
        try:
            with tracing(device, _MOST_OPERATIONS) as trace, scoped(**settings):
                if isinstance(owner := getattr(self._function, "__self__", self._function), Layer):
                    layers.evaluate(owner)
                inputs = {name: traced_input(trace, x, device) for name, x in blanks.items()}
                arguments = self._replaced(lambda name, _: apply(identity, inputs[name]))
                outputs = _outputs(self._call(arguments), Names(self.examples))
                return trace.result([y._value for y in outputs.values()]), [*outputs]
        except UntraceableError as error:
            raise ExportError(
                f"{self.name} cannot be exported, because {error}{_culprit(error)}"
            ) from error
        finally:
            layers.restore()

    def weight_names(self) -> dict[int, str]:
        """By the id of the array. With several outermost layers, each name starts with one's."""
        names: dict[int, str] = {}
        prefixes = Names()
        for root in self._roots:
            prefix = f"{prefixes.like(type(root).__name__)}." if self._roots[1:] else ""
            for name, tensor in (*root._tensors(), *root._other_tensors().items()):
                if not _is_lost(tensor):
                    names.setdefault(id(tensor._stored()), prefix + name)
        return names

    def _call(self, arguments: dict[str, Any]) -> Any:
        if self._by_keyword:
            return self._function(**arguments)
        return self._function(*arguments.values())

    def _replaced(self, replace: Callable[[str, Any], Tensor]) -> dict[str, Any]:
        names = Names()
        return {
            name: _mapped(value, name, lambda name, x: replace(names.like(name), x))
            for name, value in self._arguments.items()
        }


class _Evaluation(list[Layer]):
    """The stack of layers being called. It puts each that it meets in evaluation mode for a while.

    A plain function has no other way to tell which layers it uses.
    """

    def __init__(self, roots: list[Layer]) -> None:
        self._roots = roots
        self._saved: dict[int, tuple[Layer, dict[str, tuple[Any, Any]]]] = {}

    def append(self, layer: Layer) -> None:
        self.evaluate(layer)
        current.scope.training = False
        super().append(layer)

    def evaluate(self, outer: Layer) -> None:
        if id(outer) in self._saved:
            return
        if not self and all(outer is not root for root in self._roots):
            self._roots.append(outer)
        for _, layer in outer._layers():
            if id(layer) not in self._saved:
                attributes = {
                    name: (value, copy.copy(value) if type(value) in (list, dict) else None)
                    for name, value in vars(layer).items()
                }
                self._saved[id(layer)] = layer, attributes
                layer._mode = None

    def restore(self) -> None:
        """Undoes what the trace did to attributes, apart from making weights for the first time."""
        for layer, saved in self._saved.values():
            attributes = vars(layer)
            is_new = "_is_initialized" not in saved
            for name in {*attributes, *saved}.difference(_BOOKKEEPING):
                if is_new and name != "_mode" and _has_value(name, attributes):
                    continue
                attributes.pop(name, None)
                if name in saved:
                    attributes[name] = _refilled(*saved[name])


def _culprit(error: UntraceableError) -> str:
    """The user's last call into the library before `error`."""
    found = ""
    for (caller, line), (called, _) in itertools.pairwise(traceback.walk_tb(error.__traceback__)):
        is_entry = _is_own(called) and not _is_own(caller)
        if is_entry or caller.f_code is Subject._call.__code__:
            code = caller.f_code
            place = f", called by {code.co_qualname} at {code.co_filename}:{line}"
            found = f": {called.f_code.co_qualname}{place if is_entry else ''}"
    return found


def _is_own(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__", "").startswith("singa_like."))


def _has_value(name: str, attributes: dict[str, Any]) -> bool:
    return name in attributes and not any(map(_is_lost, tensors_in(attributes[name])))


def _refilled(value: Any, contents: Any) -> Any:
    if contents is not None:
        value.clear()
        (value.update if isinstance(value, dict) else value.extend)(contents)
    return value


def _is_lost(tensor: Tensor) -> bool:
    """Whether it was only traced, and so has no value."""
    return isinstance(tensor._value, Pending) and tensor._value.array is None


def _mapped(value: Any, name: str, replace: Callable[[str, Any], Any]) -> Any:
    """`value` with each Tensor or array in it replaced, under a name that says where it is."""
    if isinstance(value, Tensor | np.ndarray):
        return replace(name, value)
    if isinstance(value, dict):
        return {key: _mapped(item, str(key), replace) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [_mapped(item, name, replace) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def _as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else from_numpy(x)


def _outputs(result: Any, names: Names) -> dict[str, Tensor]:
    found: dict[str, Any] = {}
    _mapped(result, "output", lambda name, y: found.setdefault(names.like(name), y))
    if not found or not all(isinstance(y, Tensor) for y in found.values()):
        raise ExportError(f"the result must be one or more Tensors, not {type(result).__name__}")
    return found


def _by_position(function: Callable[..., Any], inputs: Any) -> dict[str, Any]:
    """Named after the function's parameters."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:
        parameters = {}.values()
    known = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = Names()
    return {
        names.like(known[number] if number < len(known) else "input"): value
        for number, value in enumerate(inputs if isinstance(inputs, list | tuple) else [inputs])
    }
