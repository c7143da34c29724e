"""The Module: a Layer whose steps run as graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from singa_like.device import Device, resolve
from singa_like.device.scope import Scope, current, scoped
from singa_like.layer import Layer
from singa_like.tensor import Tensor

# Whether a training step is over when the method returns.
_STEP_METHODS = {"forward": False, "loss": False, "optim": True, "train_one_batch": True}


class Module(Layer):
    """Define `forward`, and either `loss` and `optim`, or `train_one_batch`.

    With the first pair, a step is `out = m(x); loss = m.loss(out, y); m.optim(loss)`, and the three
    make one graph. With `train_one_batch`, `m(x, y)` calls that in training mode.

    Your Python runs on every step, in graph mode too, so it may branch, print and change anything.
    """

    optimizer: Any = None
    graph_mode = True
    sequential = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, ends_step in _STEP_METHODS.items():
            method = getattr(cls, name, None)
            if callable(method) and not hasattr(method, "ends_step"):
                setattr(cls, name, _as_part_of_step(method, ends_step))

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if current.scope.in_module:
            return super().__call__(*inputs, **options)
        if self.training and hasattr(self, "train_one_batch"):
            return self.train_one_batch(*inputs, **options)
        return self._outermost(super().__call__, False, inputs, options)

    @property
    def training(self) -> bool:
        """True at first. Inside another Module, this follows that one until it is set."""
        return super().training if current.scope.in_module else self._mode is not False

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode = bool(mode)

    def train(self, mode: bool = True) -> Self:
        """Also sets `autograd.training`."""
        Scope.training_by_default = bool(mode)
        return super().train(mode)

    def graph(self, mode: bool = True, sequential: bool = False) -> None:
        """`sequential` keeps kernels in the order recorded, at some cost in memory."""
        self.graph_mode, self.sequential = mode, sequential

    def on_device(self, device: Device) -> None:
        for _, tensor in self._tensors():
            tensor.to_device(resolve(device))

    def set_optimizer(self, optimizer: Any) -> None:
        self.optimizer = optimizer

    def compile(
        self,
        inputs: Sequence[Tensor],
        is_train: bool = True,
        use_graph: bool = True,
        sequential: bool = False,
    ) -> None:
        """Makes the weights from the shapes of `inputs`, without waiting for the first call."""
        self.graph(use_graph, sequential)
        layers = [part for _, part in self._parts() if isinstance(part, Layer)]
        modes = {layer: layer._mode for layer in layers}
        try:
            # In evaluation mode throughout, so that no statistic moves and nothing is drawn.
            for layer in (self, *layers):
                layer._mode = None
            with scoped(buffering=True, training=False, gradients=False, in_module=True):
                super().__call__(*([inputs] if isinstance(inputs, Tensor) else inputs))
        finally:
            for layer, mode in modes.items():
                layer._mode = mode
            self.train(is_train)
        # Nothing holds the result, so there is nothing to compute.
        current.scope.flush()

    def _outermost(
        self, function: Callable[..., Any], ends_step: bool, args: Sequence[Any], options: Any
    ) -> Any:
        scope, training = current.scope, self.training
        before = scope.buffering, scope.training, scope.constants
        scope.layers.append(self)
        try:
            scope.buffering, scope.training, scope.in_module = self.graph_mode, training, True
            if not training:
                scope.constants = {id(tensor) for _, tensor in self._tensors()}
            result = function(*args, **options)
            for recording in scope.recordings.values():
                recording.sequential = self.sequential
            if ends_step or not training:
                scope.flush()
        except KeyboardInterrupt as interrupt:
            for recording in list(scope.recordings.values()):
                recording.abandon(interrupt)
            raise
        finally:
            scope.layers.pop()
            scope.buffering, scope.training, scope.constants = before
            scope.in_module = False
        if self._unnamed:
            self._name_tensors()
        return result


def _as_part_of_step(method: Callable[..., Any], ends_step: bool) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Module, *args: Any, **options: Any) -> Any:
        if not current.scope.in_module:
            return self._outermost(wrapper, ends_step, (self, *args), options)
        if not self._is_initialized and method.__name__ == "forward":
            self._build_now(self.initialize, *args, **options)
        return method(self, *args, **options)

    wrapper.ends_step = ends_step  # type: ignore[attr-defined]
    return wrapper
