"""Data-parallel training: each rank has the whole model and a part of the batch."""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from singa_like import autograd
from singa_like.device.scope import scoped
from singa_like.distributed.communicator import Communicator
from singa_like.distributed.group import Group, flush_exchanges
from singa_like.distributed.job import data_group, local_rank, shares_models
from singa_like.distributed.replicas import keep_own, mask_of, replicas, settle
from singa_like.distributed.sparse import start_sparse
from singa_like.distributed.step import Send, Step, changed_statistics, chunks
from singa_like.distributed.sums import (
    agreed_orders,
    assign,
    average,
    average_statistics,
    start_sum,
    summable,
)
from singa_like.distributed.transfers import Arrival, Broadcast, start
from singa_like.ir.types import bfloat16
from singa_like.opt.by_hand import Collectives, require_sparsity
from singa_like.opt.optimizer import Optimizer
from singa_like.opt.selection import Parameters, may_train_elsewhere, nothing_to_update, wanted_ids
from singa_like.opt.shared_state import Shards, equalise_states
from singa_like.tensor import Tensor
from singa_like.tensor.promotion import cast, require_tensor

THRESHOLD = 1 << 21

by_serial = weakref.WeakValueDictionary[tuple[str, int], "DistOpt"]()
"""By the order in which they were made and, which is surer, of their first steps."""
_made, _started = itertools.count(), itertools.count()


class DistOpt(Collectives):
    """Makes `opt` train one model on all the ranks. Its attributes can be used through this.

    A chunk has at most `buffSize` elements, unless it is one parameter. With `shard`, only one rank
    keeps each parameter's state and updates it. `nccl_id` is not needed, as MPI shares one.
    """

    def __init__(
        self,
        opt: Optimizer,
        nccl_id: object = None,
        local_rank: int | None = None,
        world_size: int | None = None,
        buffSize: int = 1 << 22,
        *,
        shard: bool = False,
    ) -> None:
        if not isinstance(opt, Optimizer):
            raise TypeError(f"DistOpt: expected an optimizer, not {type(opt).__name__}")
        _require_exchange(opt, "sharded" if shard else "plain")
        super().__init__()
        for name, given in {"local_rank": local_rank, "world_size": world_size}.items():
            if given is not None and given != (actual := getattr(self, name)):
                raise ValueError(f"DistOpt: {name} is {given}, but MPI says {actual}")
        self.buffSize = operator.index(buffSize)
        self._shards = Shards() if shard and data_group().size > 1 else None
        self._trained = 0
        """The mask of the parameters that it has had a step with."""
        self._turn, self._has_diverged = 0, False
        self._random_states: Sequence[tuple[int, int]] = ()
        """Each rank's, at the last step."""
        by_serial["made", next(_made)] = self
        self.opt, opt._is_local = opt, False
        replicas().watch()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_trained": 0}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "opt":
            raise AttributeError(name)
        return getattr(self.opt, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_inner = not name.startswith("_") and hasattr(vars(self).get("opt"), name)
        object.__setattr__(self.opt if is_inner else self, name, value)

    @property
    def communicator(self) -> Communicator:
        return data_group().communicator

    @property
    def world_size(self) -> int:
        return data_group().size

    @property
    def global_rank(self) -> int:
        return data_group().rank

    @property
    def local_rank(self) -> int:
        return local_rank()

    @property
    def bytes_sent(self) -> int:
        """All that this rank has put into exchanges so far."""
        return Group.bytes_sent

    def __call__(self, loss: Tensor, params: Parameters | None = None) -> None:
        self.backward_and_update(loss, params=params)

    def backward_and_update(
        self, loss: Tensor, threshold: int = THRESHOLD, *, params: Parameters | None = None
    ) -> None:
        """Averages the gradients, in chunks of about `threshold` elements."""
        if data_group().size == 1:
            self.opt.backward_and_update(loss, params)
            return
        step = self._begin(loss, params, "plain", threshold)
        self._update(step, threshold, lambda chunk, own: _sum(chunk, summable(own)))

    def backward_and_update_half(
        self,
        loss: Tensor,
        threshold: int = THRESHOLD,
        clipping: bool = False,
        clip_Value: float = 100,
        *,
        params: Parameters | None = None,
    ) -> None:
        """Sends bfloat16, which has float32's range. `clipping` bounds each rank's entries."""
        step = self._begin(loss, params, "half", threshold)
        bound = clip_Value * step.share

        def send(chunk: Sequence[Tensor], own: Sequence[Tensor]) -> Arrival:
            own = [autograd.clip(g, -bound, bound) for g in own] if clipping else own
            return _sum(chunk, [cast(gradient, bfloat16()) for gradient in own])

        self._update(step, threshold, send)

    def backward_and_sparse_update(
        self,
        loss: Tensor,
        threshold: int = THRESHOLD,
        spars: float = 0.05,
        topK: bool = False,
        corr: bool = True,
        *,
        params: Parameters | None = None,
    ) -> None:
        """Sends the entries of at least magnitude `spars`, or with `topK` that share of each chunk.

        With `corr`, the rest is added to the next gradient.
        """
        require_sparsity(spars, is_share=topK)
        step = self._begin(loss, params, "sparse", threshold)
        limit = spars if topK else spars / data_group().size

        def send(chunk: Sequence[Tensor], own: Sequence[Tensor]) -> Arrival:
            backlogs = [*map(self.opt._states.of, chunk)] if corr else []
            return start_sparse(summable(own), agreed_orders(chunk), backlogs, limit, is_share=topK)

        self._update(step, threshold, send)

    def backward_and_partial_update(
        self, loss: Tensor, threshold: int = THRESHOLD, *, params: Parameters | None = None
    ) -> None:
        """Updates with this rank's own gradients, and then averages the next chunk of weights."""
        if self._shards:
            raise ValueError(
                "a partial update needs all the state on each rank, and so shard=False"
            )
        step = self._begin(loss, params, "partial", threshold)
        groups = list(chunks(step.parameters, threshold, self.buffSize))
        scale = step.share * data_group().size
        self.opt._record_step(step.gradients(scale, groups, _kept), loss.device)
        self.opt._change(self, "_has_diverged", data_group().size > 1)
        chunk = groups[self._turn % len(groups)]
        self.opt._change(self, "_turn", self._turn + 1)
        with scoped(buffering=True):
            assign(chunk, _sum(chunk, [p / data_group().size for p in summable(chunk)])())
        self._end(step)

    def average_parameters(self) -> None:
        """After partial updates, makes the weights and the optimizer's state alike on all ranks."""
        data_group().meet("average_parameters")
        states = [(p, state) for p, state in self.opt._states if p._replica and p._replica.settled]
        for parameter, state in sorted(states, key=lambda pair: pair[0]._replica.number):
            if self._has_diverged:
                slots = [state.slots[name] for name in sorted(state.slots)]
                sums = [] if state.gradient_sum is None else [state.gradient_sum]
                average([parameter, *slots, *sums], 1 / data_group().size)
                settle([parameter])
        self._has_diverged = False

    def update(self, param: Tensor, grad: Tensor) -> None:
        """`grad` is a sum over the ranks."""
        self.opt.update(param, grad / data_group().size)

    def apply(self, name: str, param: Tensor, grad: Tensor) -> None:
        self.update(param, grad)

    def step(self) -> None:
        average_statistics(changed_statistics(), 1 / data_group().size)
        self.opt.step()

    def get_states(self, params: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        """This rank's. A checkpoint has every rank's."""
        flush_exchanges()
        own = {"turn": self._turn, "has_diverged": self._has_diverged}
        return {**self.opt.get_states(params), **own}

    def set_states(
        self, states: Mapping[str, Any], params: Mapping[str, Tensor] | None = None
    ) -> None:
        self.opt.set_states(states, params)
        self._resume(states, params or {})

    def _resume(self, states: Mapping[str, Any], params: Mapping[str, Tensor]) -> None:
        self._turn, self._has_diverged = states.get("turn", 0), states.get("has_diverged", False)
        self._random_states = ()
        if self._has_diverged:
            keep_own(p for p in params.values() if p._is_parameter)

    def _begin(self, loss: Tensor, params: Parameters | None, method: str, threshold: int) -> Step:
        require_tensor(loss)
        _require_exchange(self.opt, method)
        if self._has_diverged and method != "partial":
            self.average_parameters()
        opt, wanted = self.opt, wanted_ids(params)
        exchange = method, operator.index(threshold), self.buffSize, bool(self._shards)
        settings = {"step_counter": opt.step_counter, "accumulate": (opt._batches, opt.accumulate)}
        kinds = {"the kind": type(opt).__name__, "the exchange": exchange}
        step = Step(loss, wanted, {**kinds, **settings, **opt._settings({})})
        if not (step.parameters or may_train_elsewhere(loss)):
            raise nothing_to_update(self, params)
        if step.parameters and not self._trained:
            by_serial["started", next(_started)] = self
        new = [p for p in step.parameters if not self._trained >> p._replica.number & 1]
        self._trained |= mask_of(new)
        if data_group().size > 1 and not self._has_diverged:
            step.equalise()
            if new:
                equalise_states(opt._states, new)
        self._random_states = step.random_states
        return step

    def _update(self, step: Step, threshold: int, send: Send) -> None:
        owned = self._shards.of_each_rank(step.parameters) if self._shards else []
        groups = list(chunks(step.parameters, threshold, self.buffSize))
        updates = self.opt.step_counter
        with self._shards.updating_own(self.opt._states) if self._shards else nullcontext():
            self.opt._record_joint_step(step, groups, send)
        for owner, own in enumerate(owned if self.opt.step_counter > updates else ()):
            for chunk in chunks(own, threshold, self.buffSize):
                transfer = Broadcast(data_group().engine(chunk[0].device), owner)
                with scoped(buffering=True):
                    assign(
                        chunk, start(transfer, [p.detach() for p in chunk], agreed_orders(chunk))()
                    )
        self._end(step)

    def _end(self, step: Step) -> None:
        average_statistics(step.statistics, step.share)
        settle(step.parameters)
        self.opt._end_step()


def _require_exchange(opt: Optimizer, kind: str) -> None:
    # The others work chunk by chunk, and would set a weight's copies within a model apart.
    if shares_models() and kind not in ("plain", "half"):
        raise ValueError(f"DistOpt: ranks that share a model cannot make {kind} updates")
    if kind not in opt._exchanges:
        raise ValueError(
            f"DistOpt: {type(opt).__name__} cannot make {kind} updates, only "
            f"{' and '.join(opt._exchanges)} ones"
        )


def _sum(weights: Sequence[Tensor], values: Sequence[Tensor]) -> Arrival:
    return start_sum(values, agreed_orders(weights))


def _kept(weights: Sequence[Tensor], values: Sequence[Tensor]) -> Arrival:
    return lambda: values
