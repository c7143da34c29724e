"""The Layer: how it is called, its mode, and the making of its weights."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from singa_like.device import Device, resolve
from singa_like.device.scope import current, live_layers, scoped
from singa_like.ir.types import DType, Shape
from singa_like.layer.holder import Holder
from singa_like.tensor import Tensor


class Layer(Holder):
    """Subclasses define `forward`, and `initialize` if they have weights.

    Layers and parameters held as attributes, also inside lists, tuples and dicts, belong to it.
    """

    _elsewhere: Sequence[str] = ()
    """The prefixes of its members that only other ranks hold."""
    _mode: bool | None = None
    _is_initialized = False
    _roots: Sequence[weakref.ref[Layer]] = ()
    """The outermost layers that it has been called under."""
    _built_for: Sequence[tuple[Shape, str]] | None = None
    """The shapes and dtypes of the inputs that it made its weights for."""

    def __new__(cls, *args: Any, **options: Any) -> Self:
        if (args or options) and cls.__init__ is object.__init__:
            raise TypeError(f"{cls.__name__}() takes no arguments")
        layer = super().__new__(cls)
        live_layers[id(layer)] = layer
        return layer

    def initialize(self, *inputs: Any, **options: Any) -> None:
        """Runs once, before the first `forward`, and makes the weights."""

    def forward(self, *inputs: Any, **options: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        scope = current.scope
        surrounding = scope.training
        if self._mode is not None:
            scope.training = self._mode
        scope.layers.append(self)
        try:
            if not self._roots:
                self._follow_to_gpu(inputs)
            if not self._is_initialized:
                self._build_now(self.initialize, *inputs, **options)
            result = self.forward(*inputs, **options)
        finally:
            scope.layers.pop()
            scope.training = surrounding
        if weakref.ref(scope.layers[0] if scope.layers else self) not in self._roots:
            self._register_with(scope.layers)
        return result

    @property
    def training(self) -> bool:
        return current.scope.is_training if self._mode is None else self._mode

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode = bool(mode)

    def train(self, mode: bool = True) -> Self:
        """From now on this layer has its own mode, and no longer follows the surrounding one."""
        self.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def register_layers(self, *layers: Layer) -> None:
        """For layers that no attribute holds."""
        vars(self).setdefault("layers_registered", []).extend(layers)

    def __getstate__(self) -> dict[str, Any]:
        if any(ref() is not None for ref in self._adopted):
            raise TypeError(
                f"this {type(self).__name__} cannot be copied: it calls layers that no attribute "
                "holds, which the copy would share. Keep them in attributes, or copy get_states()"
            )
        return {
            k: v for k, v in vars(self).items() if k not in ("_adopted", "_roots", "_constants")
        }

    def _follow_to_gpu(self, inputs: Sequence[Any]) -> None:
        """Weights that were made on the CPU, before any input was seen, move to the first one."""
        for gpu in [x.device for x in inputs if isinstance(x, Tensor) and not x.device.is_host][:1]:
            for _, weight in self._tensors():
                if weight.device.is_host:
                    weight.to_device(gpu)

    def _build_now(self, build: Callable[..., None], *args: Any, **options: Any) -> None:
        given = {name: vars(self)[name] for name in self.weight_names if name in vars(self)}
        # Never buffered, so that the first step's graph is the same as the second's.
        with scoped(buffering=False, gradients=False, is_building=True):
            build(*args, **options)
        vars(self).update(given)
        self._is_initialized = True
        if args and not options and all(isinstance(x, Tensor) for x in args):
            self._built_for = [(x.shape, x.dtype.name) for x in args]
        constants = current.scope.constants
        if isinstance(constants, set):  # A Module is being evaluated.
            constants.update(id(t) for _, t in self._tensors())

    def _builds(self) -> dict[str, Sequence[tuple[Shape, str]]]:
        return {prefix: layer._built_for for prefix, layer in self._layers() if layer._built_for}

    def _build_like(self, builds: Mapping[str, Sequence[tuple[Shape, str]]]) -> None:
        """Makes the weights of layers that only another rank's copy of this has called."""
        layers = dict(self._layers())
        device = next((weight.device for _, weight in self._tensors()), None)
        for prefix, inputs in builds.items():
            if (layer := layers.get(prefix)) is not None and not layer._is_initialized:
                layer._build_now(layer.initialize, *(Tensor(n, device, of) for n, of in inputs))
                layers = dict(self._layers())
        self._name_tensors()

    def _register_with(self, callers: Sequence[Layer]) -> None:
        """Make sure that a checkpoint of the outermost caller holds this layer's state."""
        roots = [ref for ref in self._roots if ref() is not None]
        self._roots = [*roots, weakref.ref(callers[0] if callers else self)]
        if not callers:
            self._name_tensors()
        elif self not in callers and any(True for _ in self._tensors()):
            holders = (callers[-1], callers[0])
            if not any(part is self for holder in holders for _, part in holder._parts()):
                # Weakly, so that a layer made anew in each call does not pile up.
                alive = [ref for ref in callers[-1]._adopted if ref() is not None]
                callers[-1]._adopted = [*alive, weakref.ref(self)]
            callers[0]._unnamed = True


def parameter(
    shape: Shape, like: Tensor | None, fill: float = 0, *, is_filter: bool = False
) -> Tensor:
    """A weight on the device of `like`, with its dtype if that is floating-point."""
    device: Device = resolve(None if like is None else like.device)
    dtype: DType | None = like.dtype if like is not None and like._type.kind == "f" else None
    weight = Tensor((), device, dtype, stores_grad=True)
    strides = device.filter_strides(shape, weight.dtype) if is_filter else None
    weight._restore(device.array(fill, shape, weight.dtype, strides))
    weight._is_filter = is_filter
    return weight
