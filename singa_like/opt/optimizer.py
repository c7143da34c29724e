"""What all optimizers share: settings, accumulation, and the order of a step."""

from __future__ import annotations

import inspect
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from singa_like import autograd
from singa_like.device import Device, get_default_device
from singa_like.device.scope import current, scoped
from singa_like.distributed.job import shares_models
from singa_like.distributed.step import Send, Step
from singa_like.ir.graph import Node
from singa_like.opt.hyperparameters import Hyperparameter
from singa_like.opt.schedules import Setting, value_at
from singa_like.opt.selection import (
    Parameters,
    listed,
    may_train_elsewhere,
    nothing_to_update,
    wanted_ids,
)
from singa_like.opt.snapshots import restoration, snapshot
from singa_like.opt.state import States
from singa_like.opt.update import join_in_norm, record_update
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import require_tensor
from singa_like.tensor.tensor import live_parameters

Settings: TypeAlias = Mapping[str, float]


class Optimizer:
    """A subclass gives its `Hyperparameter`s, `numbers`, `slot_names` and `rule`.

    Hyperparameters are attributes. They reach the kernels as run-time inputs, so changing one takes
    effect on the next step and compiles nothing. A positive `clip_norm` limits the joint norm of
    the gradients. With `accumulate=k`, each update takes the mean of the gradients of `k` batches.
    """

    lr, lr_scale, weight_decay = Hyperparameter(), Hyperparameter(), Hyperparameter()
    clip_norm = Hyperparameter(is_shared=True)
    _declared: ClassVar[Mapping[str, Hyperparameter]]
    _is_local = True
    """Until a DistOpt wraps it. A model that it trains keeps its own rank's weights."""
    _exchanges: ClassVar[Sequence[str]] = ("plain", "half", "sparse", "partial", "sharded")
    """The kinds of a DistOpt's update that it can make."""

    def __init_subclass__(cls) -> None:
        cls._declared = dict(inspect.getmembers(cls, lambda m: isinstance(m, Hyperparameter)))

    def __init__(
        self,
        lr: Setting,
        weight_decay: Setting,
        clip_norm: Setting = 0,
        accumulate: int = 1,
        dtype: Any = None,
    ) -> None:
        """SINGA's `dtype` has no effect, since each update follows its parameter's."""
        self.lr, self.lr_scale, self.weight_decay = lr, 1, weight_decay
        self.clip_norm, self.accumulate = clip_norm, accumulate
        self.step_counter = self._batches = 0
        self._states = States()

    def numbers(self, settings: Settings, step: int) -> dict[str, float]:
        """What `rule` needs for a parameter's update number `step`, counted from 1."""
        raise NotImplementedError

    def slot_names(self, settings: Settings) -> Sequence[str]:
        """The values, zero at first, that are kept for each parameter."""
        raise NotImplementedError

    @staticmethod
    def rule(
        p: Node, g: Node, slots: Sequence[Node], numbers: Mapping[str, Node]
    ) -> Sequence[Node]:
        """The new parameter and the new slots."""
        raise NotImplementedError

    @property
    def lr_value(self) -> float:
        """The learning rate of the next update."""
        return value_at(self.lr, self.step_counter)

    @property
    def accumulate(self) -> int:
        return self._accumulate

    @accumulate.setter
    def accumulate(self, batches: int) -> None:
        if operator.index(batches) < 1:
            raise ValueError(f"{type(self).__name__}: accumulate must be positive, not {batches}")
        self._accumulate = operator.index(batches)

    def set_options(self, params: Parameters, **options: Setting) -> None:
        """Gives `params` hyperparameters of their own. `lr_scale` multiplies the learning rate."""
        checked, chosen = self._checked(options, shared=False), listed(params)
        if not chosen:
            raise ValueError(
                "set_options: no parameters were given; compile or a first call makes them"
            )
        for parameter in chosen:
            self._states.set_options(parameter, checked)

    def __call__(self, loss: Tensor, params: Parameters | None = None) -> None:
        self.backward_and_update(loss, params)

    def backward_and_update(self, loss: Tensor, params: Parameters | None = None) -> None:
        """One step, on every parameter that `loss` reaches, or on those of them in `params`."""
        pairs = list(autograd.backward(loss))
        if (ids := wanted_ids(params)) is not None:
            pairs = [pair for pair in pairs if id(pair[0]) in ids]
        if not (pairs or may_train_elsewhere(loss)):
            raise nothing_to_update(self, params)
        self._record_step(pairs, loss.device)
        # A gradient that nothing holds at the flush never needs memory of its own.
        del pairs
        self._end_step()

    def update(self, param: Tensor, grad: Tensor) -> None:
        """Update one parameter; `step` follows the last. Clipping and sums wait for that."""
        require_tensor(param, grad)
        param = getattr(param, "_owner", param)
        if grad._type != param._type or grad.device is not param.device:
            raise ValueError(
                f"update: a {grad._type} gradient does not fit a {param._type} parameter"
            )
        waits = param.device.defers([param._value, grad._value])
        if self.clip_norm or self.accumulate > 1:
            self._add_to_sums([(param, grad)])
        else:
            record_update(self, [(param, grad)])
        if not waits:
            param.device.flush()

    def apply(self, name: str, param: Tensor, grad: Tensor) -> None:
        self.update(param, grad)

    def step(self) -> None:
        """Ends a step of `update` calls. It does not read `grad` attributes."""
        is_unused = self.step_counter == 0 and not any(self._states)
        if is_unused and any(p.grad is not None for p in list(live_parameters.values())):
            warnings.warn(
                f"{type(self).__name__}: step() changes nothing without update(). In place of "
                "loss.backward() and step(), call optimizer(loss)",
                stacklevel=2,
            )
        self._record_step([], get_default_device())
        self._end_step()

    def get_states(self, params: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        """A snapshot, in plain data and Tensors. `params` may name the parameters."""
        return snapshot(self, params or {})

    def set_states(
        self, states: Mapping[str, Any], params: Mapping[str, Tensor] | None = None
    ) -> None:
        """Restores what `get_states` gave, hyperparameters included, or raises and changes nothing.

        The state of a parameter that has not been seen, and is not in `params`, waits for its name.
        """
        faults, restore = restoration(self, states, params or {})
        if faults:
            raise ValueError(f"set_states: {'; '.join(faults)}")
        restore()

    def _checked(self, settings: Mapping[str, Setting], *, shared: bool) -> dict[str, Setting]:
        declared = {k: v for k, v in self._declared.items() if shared or not v.is_shared}
        for unknown in settings.keys() - declared.keys():
            raise TypeError(f"{type(self).__name__}: {unknown} is not among {', '.join(declared)}")
        return {name: declared[name].checked(self, value) for name, value in settings.items()}

    def _settings(self, own: Mapping[str, Setting]) -> Settings:
        """The numbers for the next update, of parameters that have the options `own`."""
        given, step = {**vars(self), **own} if own else vars(self), self.step_counter
        settings = {
            name: given[name] if type(given[name]) is float else each.value(self, given[name], step)
            for name, each in self._declared.items()
        }
        settings["lr"] *= settings["lr_scale"]
        return settings

    @staticmethod
    def _end_step() -> None:
        if not current.scope.buffering:
            current.scope.flush()

    @staticmethod
    def _change(owner: object, name: str, value: Any) -> None:
        """Sets an attribute, as part of the transaction of what has been recorded."""
        for recording in current.scope.recordings.values():
            recording.will_change(owner, name)
        setattr(owner, name, value)

    def _record_step(self, pairs: Sequence[tuple[Tensor, Tensor]], device: Device) -> None:
        """Recorded in eager mode too, which makes it one pass over memory, and all or nothing."""
        try:
            if self.accumulate > 1 or self._states.has_sums():
                if not self._accumulate_step(pairs, device):
                    return
            else:
                self._record_update(pairs, device)
            self._change(self, "step_counter", self.step_counter + 1)
        except KeyboardInterrupt as interrupt:
            for recording in list(current.scope.recordings.values()):
                recording.abandon(interrupt)
            raise

    def _record_joint_step(
        self, step: Step, groups: Sequence[Sequence[Tensor]], send: Send
    ) -> None:
        """Backward and the update, for the combined batch of a DistOpt's ranks."""
        self._record_step(step.gradients(step.share, groups, send), step.loss.device)

    def _accumulate_step(self, pairs: Sequence[tuple[Tensor, Tensor]], device: Device) -> bool:
        """Whether it was time to update. If that raises, the sums stay as they were."""
        batches = self._batches + 1
        if batches < self.accumulate:
            self._add_to_sums(pairs)
            self._change(self, "_batches", batches)
            return False
        with scoped(buffering=True, gradients=False):
            latest = {self._states.of(p): self._states.of(p).sum_with(g) for p, g in pairs}
            totals = [(p, latest.get(state, state.gradient_sum)) for p, state in self._states]
            means = [(p, total / batches) for p, total in totals if total is not None]
        self._record_update(means, device)
        for parameter, _ in means:
            self._change(self._states.of(parameter), "gradient_sum", None)
        self._change(self, "_batches", 0)
        return True

    def _add_to_sums(self, pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
        with scoped(buffering=True, gradients=False):
            for parameter, gradient in pairs:
                state = self._states.of(parameter)
                self._change(state, "gradient_sum", state.sum_with(gradient))

    def _record_update(self, pairs: Sequence[tuple[Tensor, Tensor]], device: Device) -> None:
        if pairs:
            record_update(self, pairs)
        elif shares_models() and self._settings({})["clip_norm"]:
            join_in_norm(device)
