"""The Module: a Layer whose steps run as graphs."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from singa_like import checkpoint
from singa_like.compiler.precision import checked_precision
from singa_like.device import Device, resolve
from singa_like.device.scope import Scope, current, scoped
from singa_like.layer import Layer
from singa_like.tensor import Tensor

if TYPE_CHECKING:
    from singa_like.insight import Explanation, Summary

# Whether each begins a training step, and whether it ends one.
_STEP_METHODS = {
    "forward": (True, False),
    "loss": (False, False),
    "optim": (False, True),
    "train_one_batch": (True, True),
}


class Module(Layer):
    """Define `forward`, and either `loss` and `optim`, or `train_one_batch`.

    With the first pair, a step is `out = m(x); loss = m.loss(out, y); m.optim(loss)`, and the three
    make one graph. With `train_one_batch`, `m(x, y)` calls that in training mode.

    Your Python runs on every step, in graph mode too, so it may branch, print and change anything.
    """

    optimizer: Any = None
    _uses_graph = True
    _is_sequential = False
    _precision: str | None = None
    _inherited_mode = True
    """For when it has no mode of its own and is not called by another Module."""
    _constants: tuple[int, set[int]] = (-1, set())

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in _STEP_METHODS:
            method = inspect.getattr_static(cls, name, None)
            if inspect.isfunction(method) and not hasattr(method, "ends_step"):
                setattr(cls, name, _as_part_of_step(method, name))

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if current.scope.in_module:
            return super().__call__(*inputs, **options)
        if self.training and hasattr(self, "train_one_batch"):
            return self.train_one_batch(*inputs, **options)
        self._begin_step()
        return self._outermost(super().__call__, False, inputs, options)

    @property
    def training(self) -> bool:
        """True at first. Inside another Module, this follows that one until it is set."""
        if self._mode is None and not current.scope.in_module:
            return self._inherited_mode
        return super().training

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode = bool(mode)
        self._pass_down(self._mode)

    def train(self, mode: bool = True) -> Self:
        """Also sets `autograd.training`."""
        Scope.training_by_default = bool(mode)
        return super().train(mode)

    def graph(self, mode: bool = True, sequential: bool = False) -> None:
        """`sequential` keeps kernels in the order recorded, at some cost in memory."""
        self._uses_graph, self._is_sequential = mode, sequential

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
        precision: str = "float32",
    ) -> None:
        """Makes the weights from the shapes of `inputs`, on their device.

        With a `precision` of "tf32" or "bfloat16", float32 matrix products round their operands to
        that. Weights, sums and all other arithmetic stay in float32.
        """
        self._precision = checked_precision(precision)
        self.graph(use_graph, sequential)
        modes = {layer: layer._mode for _, layer in self._layers()}
        try:
            # In evaluation mode throughout, so that no statistic moves and nothing is drawn.
            for layer in modes:
                layer._mode = None
            with scoped(buffering=True, training=False, gradients=False, in_module=True):
                super().__call__(*([inputs] if isinstance(inputs, Tensor) else inputs))
        finally:
            for layer, mode in modes.items():
                layer._mode = mode
        # One with no mode of its own goes on following any Module that it is part of.
        self.train(is_train)
        self._mode = None if modes[self] is None else is_train
        # Nothing holds the result, so there is nothing to compute.
        current.scope.flush()

    def save_states(
        self, fpath: os.PathLike[str] | str, aux_states: Mapping[str, Any] | None = None
    ) -> None:
        """Writes the weights and statistics, and the state of the optimizers and the generator.

        `aux_states` may hold Tensors, arrays, numbers and strings, also in dicts, lists and tuples.
        """
        checkpoint.save(self, fpath, {} if aux_states is None else aux_states)

    def load_states(self, fpath: os.PathLike[str] | str, weights_only: bool = False) -> Any:
        """Restores all of that and gives the aux states; or raises, and changes nothing.

        `weights_only` leaves the optimizers and the generator alone, and converts between floats.
        """
        return checkpoint.load(self, fpath, weights_only=weights_only)

    def summary(self, *inputs: Any, depth: int | None = None, **options: Any) -> Summary:
        """Its layers, with their output shapes, parameters and FLOPs for `forward(*inputs)`.

        This makes any weights that are still to be made, and changes nothing else.
        """
        from singa_like import insight  # noqa: PLC0415

        return insight.summary(self, *inputs, depth=depth, **options)

    def explain(
        self, *inputs: Any, path: os.PathLike[str] | str | None = None, **options: Any
    ) -> Explanation:
        """A page on a training step or, in evaluation mode, a forward pass. It changes nothing.

        The page has the graph before and after optimization, the kernels, and the memory.
        """
        from singa_like import insight  # noqa: PLC0415

        return insight.explain(self, *inputs, path=path, **options)

    def _pass_down(self, mode: bool) -> None:
        for part in (self, *(part for _, part in self._parts())):
            if isinstance(part, Module):
                part._inherited_mode = mode

    def _parameter_ids(self) -> set[int]:
        """Searched for again only if a parameter has been made since."""
        if self._constants[0] != Tensor._parameters_made:
            self._constants = Tensor._parameters_made, {id(t) for _, t in self._tensors()}
        return self._constants[1]

    def _begin_step(self) -> None:
        """Run what earlier steps left, so that steps neither pile up nor fail together."""
        for recording in list(current.scope.recordings.values()):
            if recording.has_backward or (recording.check_count and id(self) in recording.callers):
                recording.log_split("a Module begins another step")
                recording.flush()

    def _outermost(
        self, function: Callable[..., Any], ends_step: bool, args: Sequence[Any], options: Any
    ) -> Any:
        scope, training = current.scope, self.training
        before = scope.buffering, scope.training, scope.constants
        scope.layers.append(self)
        try:
            scope.buffering, scope.training, scope.in_module = self._uses_graph, training, True
            if not training:
                scope.constants = self._parameter_ids()
            result = function(*args, **options)
            for recording in scope.recordings.values():
                recording.sequential = self._is_sequential
                recording.callers.add(id(self))
            if ends_step or not training or scope.gradients is False:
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


def _as_part_of_step(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    begins_step, ends_step = _STEP_METHODS[name]

    @functools.wraps(method)
    def wrapper(self: Module, *args: Any, **options: Any) -> Any:
        scope = current.scope
        if not scope.in_module:
            if begins_step:
                self._begin_step()
            return self._outermost(wrapper, ends_step, (self, *args), options)
        surrounding = scope.training, scope.precision
        try:
            scope.training, scope.precision = self.training, self._precision or scope.precision
            if not self._is_initialized and name == "forward":
                self._build_now(self.initialize, *args, **options)
            return method(self, *args, **options)
        finally:
            scope.training, scope.precision = surrounding

    wrapper.ends_step = ends_step  # type: ignore[attr-defined]
    return wrapper
