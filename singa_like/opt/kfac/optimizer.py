"""What K-FAC does on each step, and when."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from singa_like import autograd
from singa_like.device.scope import current, scoped
from singa_like.distributed.group import Group
from singa_like.distributed.job import data_group, shares_models
from singa_like.distributed.step import Send, Step
from singa_like.ir.types import FLOAT32, promote
from singa_like.opt.hyperparameters import Count, Hyperparameter
from singa_like.opt.kfac.blocks import Block, factor_shapes, find_uses, merged, of_all_ranks
from singa_like.opt.kfac.curvature import Curvature, invert, summed
from singa_like.opt.kfac.probes import Moments, attach, new_probes
from singa_like.opt.optimizer import Settings
from singa_like.opt.rules import SGD
from singa_like.opt.schedules import Setting
from singa_like.opt.selection import Parameters, nothing_to_update, wanted_ids
from singa_like.opt.state import State
from singa_like.tensor import Tensor
from singa_like.tensor.backward import find_gradients
from singa_like.tensor.promotion import cast, require_tensor


class _Task(NamedTuple):
    """What this step has to do for a block."""

    block: Block[Tensor]
    state: State
    settings: Settings
    curvature: Curvature
    """As the step finds it."""
    probes: Moments | None
    """If the factors are to take in this batch."""
    inverts: bool

    def leaves(self) -> list[Tensor]:
        return [*self.block.parameters(), *(self.probes or ())]


class KFAC(SGD):
    """SGD with momentum, on natural gradients for dense, convolutional and recurrent layers.

    Each weight's Fisher matrix is taken to be the Kronecker product of two factors: the second
    moments of its inputs, and of its outputs' gradients. See Martens and Grosse (2015).
    """

    damping, factor_decay = Hyperparameter(), Hyperparameter(1)
    kl_clip = Hyperparameter(is_shared=True)
    factor_every, inverse_every, max_width = Count(), Count(), Count()
    _exchanges = ("plain", "half")

    def __init__(
        self,
        lr: Setting = 0.03,
        momentum: Setting = 0.5,
        damping: Setting = 0.001,
        weight_decay: Setting = 0,
        *,
        kl_clip: Setting = 0.005,
        factor_decay: Setting = 0.95,
        factor_every: Setting = 10,
        inverse_every: Setting = 20,
        max_width: int = 2048,
        **options: Any,
    ) -> None:
        super().__init__(lr, momentum, weight_decay=weight_decay, **options)
        self.damping, self.kl_clip, self.factor_decay = damping, kl_clip, factor_decay
        self.factor_every, self.inverse_every = factor_every, inverse_every
        self.max_width = max_width

    @property
    def accumulate(self) -> int:
        return 1

    @accumulate.setter
    def accumulate(self, batches: int) -> None:
        if batches != 1:
            raise ValueError(
                f"KFAC: accumulate must be 1, not {batches}, since the factors and the trust "
                "region belong to one batch's gradients"
            )

    def backward_and_update(self, loss: Tensor, params: Parameters | None = None) -> None:
        require_tensor(loss)
        wanted = wanted_ids(params)

        def gradients(probes: Sequence[Tensor]) -> dict[Tensor, Tensor]:
            found, extra = find_gradients(loss, None), set(probes)
            trained = {
                p: g for p, g in found if p.stores_grad and (wanted is None or id(p) in wanted)
            }
            if not trained:
                raise nothing_to_update(self, params)
            return trained | {p: g for p, g in found if p in extra}

        self._record_natural_step(loss, wanted, gradients, None)
        self._end_step()

    def update(self, param: Tensor, grad: Tensor) -> NoReturn:
        raise TypeError(
            "KFAC: a gradient alone does not give the curvature. Call the optimizer on the loss"
        )

    def _record_joint_step(
        self, step: Step, groups: Sequence[Sequence[Tensor]], send: Send
    ) -> None:
        def gradients(probes: Sequence[Tensor]) -> dict[Tensor, Tensor]:
            found = dict(step.gradients(step.share, groups, send, unsent=probes))
            # A probe is zeros, which is all that an unused layer or a weightless batch adds.
            if own := [found.get(p, p) if step.share else p for p in probes]:
                found.update(zip(probes, summed(own, data_group()), strict=True))
            return found

        self._record_natural_step(step.loss, wanted_ids(step.parameters), gradients, data_group())

    def _record_natural_step(
        self,
        loss: Tensor,
        wanted: Container[int] | None,
        backward: Callable[[Sequence[Tensor]], dict[Tensor, Tensor]],
        ranks: Group | None,
    ) -> None:
        """`backward` gives the gradients of the parameters, and of the probes that it is given."""
        if shares_models():
            raise ValueError("KFAC cannot train a model that several ranks share")
        uses = find_uses(loss, wanted)
        common, blocks = self._settings({}), merged(use.block for use in uses)
        tasks = [self._task(b, common) for b in (of_all_ranks(blocks) if ranks else blocks)]
        probes = {task.block.weight: task.probes for task in tasks if task.probes}
        attach(uses, probes)
        gradients = backward([probe for own in probes.values() for probe in own])
        # An Operator may have given no gradient to what comes before it.
        tasks = [task for task in tasks if all(x in gradients for x in task.leaves())]
        try:
            with scoped(buffering=True, gradients=False):
                curvatures = _refreshed(tasks, gradients, ranks)
                gradients |= _natural(tasks, curvatures, gradients, common["kl_clip"])
            self._record_step(list(gradients.items()), loss.device)
        except BaseException as error:
            # Or the factors would move on at the next flush, without the weights.
            for recording in list(current.scope.recordings.values()):
                recording.abandon(error)
            raise

    def _task(self, block: Block[Tensor], common: Settings) -> _Task:
        state = self._states.of(block.weight)
        settings = self._settings(state.options) if state.options else common
        shapes = factor_shapes(block, settings["max_width"])
        wanted = dict(zip(Curvature._fields, (*shapes, *shapes, ()), strict=True))
        factors, weight = state.factors, block.weight
        if is_new := {name: x.shape for name, x in factors.items()} != wanted:
            wide = promote(weight.dtype, FLOAT32)
            with scoped(buffering=False):
                factors = {n: Tensor(shape, weight.device, wide) for n, shape in wanted.items()}
        measures = is_new or state.steps % settings["factor_every"] == 0
        inverts = is_new or state.steps % settings["inverse_every"] == 0
        probes = new_probes(weight, shapes) if measures else None
        return _Task(block, state, settings, Curvature(**factors), probes, inverts)


def _refreshed(
    tasks: Sequence[_Task], gradients: dict[Tensor, Tensor], ranks: Group | None
) -> list[Curvature]:
    """Brings the factors and inverses up to date, and takes the moments out of `gradients`."""
    curvatures, due = [], []
    for task in tasks:
        curvature = task.curvature
        if task.probes:
            moments = Moments(*map(gradients.pop, task.probes))
            curvature = curvature.with_batch(moments, task.settings["factor_decay"])
        curvatures.append(curvature)
        due += curvature.inversions(task.settings["damping"]) if task.inverts else []
    inverses = invert(due, ranks)
    curvatures = [curvature.with_inverses(inverses) for curvature in curvatures]
    for task, curvature in zip(tasks, curvatures, strict=True):
        if task.probes or task.inverts:
            task.curvature.become(curvature)
            task.block.weight.device.recording().will_change(task.state, "factors")
            task.state.factors = task.curvature._asdict()
    return curvatures


def _natural(
    tasks: Sequence[_Task],
    curvatures: Sequence[Curvature],
    gradients: Mapping[Tensor, Tensor],
    kl_clip: float,
) -> dict[Tensor, Tensor]:
    """The natural gradients, shortened until their step's squared Fisher norm is `kl_clip`."""
    natural: dict[Tensor, Tensor] = {}
    norms = []
    for task, curvature in zip(tasks, curvatures, strict=True):
        members = task.block.parameters()
        norm, *parts = curvature.precondition([gradients[p] for p in members], task.block.runs)
        norms.append(norm * task.settings["lr"] ** 2)
        for member, part in zip(members, parts, strict=True):
            # A bias in several blocks moves as the sum of a bias for each would.
            natural[member] = natural[member] + part if member in natural else part
    if not (kl_clip > 0 and norms):
        return natural
    total = sum(norms[1:], norms[0])
    share = autograd.where(autograd.sqrt(kl_clip / total), 1, total > kl_clip)
    return {member: x * cast(share, x.dtype) for member, x in natural.items()}
