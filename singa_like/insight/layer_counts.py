"""Finds each layer's outputs, parameters and FLOPs by recording a forward pass that never runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from singa_like.device import Device
from singa_like.device.recording import Pending, Value
from singa_like.device.scope import current
from singa_like.device.signature import Signature
from singa_like.insight.flops import product_flops
from singa_like.insight.rehearsal import Rehearsal
from singa_like.ir.types import Shape
from singa_like.layer import Layer
from singa_like.tensor import Tensor
from singa_like.tensor.nested import tensors_in
from singa_like.tensor.tensor import live_parameters


class Row(NamedTuple):
    """A layer, together with those within it."""

    name: str
    """Dotted, and empty for the model itself."""
    kind: str
    depth: int
    outputs: Sequence[Shape]
    """Of its first call."""
    calls: int
    parameters: int
    shared: int
    """Further parameters that it has, and that are counted in another row."""
    flops: int
    """Of all its calls."""


def count_layers(
    model: Layer, inputs: Sequence[Any], options: Any
) -> tuple[list[Row], list[Tensor]]:
    """The rows, each before those within it; and all the parameters."""
    current.scope.flush()
    counter, modes = _Counter(), {layer: layer._mode for _, layer in model._layers()}
    try:
        for layer in modes:
            layer._mode = None
            if layer._is_initialized:
                counter.snapshot.add(layer)
        settings = {"training": False, "gradients": False, "in_module": True}
        with counter.staged((inputs, options), trains=False, **settings):
            model(*inputs, **options)
            return counter.results(model)
    finally:
        for layer, mode in modes.items():
            layer._mode = mode


class _Counter(Rehearsal):
    def __init__(self) -> None:
        super().__init__()
        self._parameters_before = Tensor._parameters_made
        self._outputs: dict[Layer, list[Shape]] = {}
        self._calls, self._flops = Counter[Layer](), Counter[Layer]()
        self._operands: set[int] = set()
        self._own_forwards: dict[Layer, Any] = {}

    def keeps_draws(self) -> bool:
        """New weights stay, and so the numbers that they were drawn with are spent."""
        return Tensor._parameters_made != self._parameters_before

    def entering(self, layer: Layer) -> None:
        """Slips in before `forward`, which is after any weights are made, for this one call."""

        def forward(*inputs: Any, **options: Any) -> Any:
            self.leaving(layer)
            if not was_built:
                self._keep_weights(layer)
            self.snapshot.add(layer)
            self._calls[layer] += 1
            result = layer.forward(*inputs, **options)
            self._outputs.setdefault(layer, [y.shape for y in tensors_in(result)])
            return result

        was_built = layer._is_initialized
        self._own_forwards[layer] = vars(layer).get("forward")
        vars(layer)["forward"] = forward

    def leaving(self, layer: Layer) -> None:
        if layer in self._own_forwards:
            del vars(layer)["forward"]
            if own := self._own_forwards.pop(layer):
                vars(layer)["forward"] = own

    def _keep_weights(self, layer: Layer) -> None:
        """Its `initialize` may also have set those of its parts, and perhaps from its input."""
        built = [part for _, part in layer._layers() if part._is_initialized]
        values = [x._value for part in built for x in tensors_in(vars(part))]
        if any(isinstance(value, Pending) and value.recording for value in values):
            current.scope.flush()
        self.snapshot.start_over()
        for part in built:
            self.snapshot.add(part)

    def after_op(
        self, device: Device, op: Signature, operands: Sequence[Value], results: Sequence[Value]
    ) -> None:
        if not current.scope.is_building:
            self._flops.update(dict.fromkeys(current.scope.layers, product_flops(op.graph())))
            self._operands.update(map(id, operands))

    def results(self, model: Layer) -> tuple[list[Row], list[Tensor]]:
        named = {name: t for name, t in model._tensors() if t._is_parameter}
        # The model may also use weights that no layer holds.
        used = [t for t in list(live_parameters.values()) if id(t._value) in self._operands]
        parameters = list({id(t): t for t in (*named.values(), *used)}.values())
        layers, children = dict(model._layers()), defaultdict(list)
        order = {layer: number for number, layer in enumerate(self._calls)}
        for prefix in sorted(layers, key=lambda prefix: order.get(layers[prefix], len(order))):
            if prefix:
                children[next(filter(layers.__contains__, _enclosing(prefix)))].append(prefix)
        counted = Counter[str]()
        for name, tensor in named.items():
            counted.update(dict.fromkeys(_enclosing(f"{name}."), tensor.size()))
        counted[""] = sum(t.size() for t in parameters)

        def rows(prefix: str, depth: int) -> Iterator[Row]:
            layer = layers[prefix]
            held = sum(t.size() for _, t in layer._tensors() if t._is_parameter)
            own = self._outputs.get(layer, []), self._calls[layer], counted[prefix]
            shared = max(held - counted[prefix], 0)
            yield Row(prefix[:-1], type(layer).__name__, depth, *own, shared, self._flops[layer])
            for child in children[prefix]:
                yield from rows(child, depth + 1)

        return list(rows("", 0)), parameters


def _enclosing(prefix: str) -> list[str]:
    """For "a.b.c.", the prefixes "a.b.", "a." and ""."""
    ends = [end for end, letter in enumerate(prefix[:-1], 1) if letter == "."]
    return [prefix[:end] for end in (*reversed(ends), 0)]
