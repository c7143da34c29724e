"""Puts what differs from rank to rank into one checkpoint, and takes this rank's out again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from singa_like.checkpoint import safetensors_file
from singa_like.checkpoint.contents import Contents
from singa_like.distributed.group import Favour
from singa_like.distributed.job import data_group
from singa_like.distributed.replicas import replicas
from singa_like.opt.dist_opt import DistOpt, by_serial
from singa_like.tensor import Tensor

_DRAWS_APART = 1 << 32


def write(
    path: Path, contents: Contents, optimizers: Mapping[str, DistOpt], tensors: Mapping[str, Tensor]
) -> None:
    """The other ranks are needed only if they have state of their own."""
    serials = {id(optimizer): serial for serial, optimizer in by_serial.items()}
    wanted = {
        name: serials[id(optimizer)]
        for name, optimizer in optimizers.items()
        if id(optimizer) in serials and _differs_by_rank(optimizer, contents.optimizers[name])
    }

    def write_with(parts: Sequence[Mapping[str, Any]]) -> None:
        merged = dict(contents.optimizers)
        for name, optimizer in optimizers.items():
            merged[name] = _merged(merged[name], [part[name] for part in parts if name in part])
            merged[name]["random_states"] = _random_states(optimizer, contents.random_state or ())
        safetensors_file.write(path, contents._replace(optimizers=merged))

    if not wanted:
        write_with([])
        return
    numbers = {name: t._replica.number for name, t in tensors.items() if t._replica}
    data_group().ask(_Collection(str(path.resolve()), wanted, numbers), write_with)


def own_view(contents: Contents, resumed: Sequence[str]) -> Contents:
    """As if this rank alone had saved it. `resumed` names the optimizers that are DistOpts."""
    optimizers, weights = dict(contents.optimizers), dict(contents.weights)
    random_state, rank, size = contents.random_state, data_group().rank, data_group().size
    for name in resumed:
        saved = optimizers[name] = dict(optimizers[name])
        each, states = saved.get("ranks", []), saved.get("random_states") or [random_state]
        seed, draws = map(int, states[rank % len(states)])
        random_state = seed, (draws + rank // len(states) * _DRAWS_APART) % (1 << 64)
        if len(each) == size:
            weights |= {key: x for key, x in each[rank]["weights"].items() if key in weights}
            own = each[rank]["parameters"]
        else:
            own, saved["has_diverged"] = _shared_backlogs(each, size), False
        saved["parameters"] = {
            key: {**fields, **own.get(key, {})} for key, fields in saved["parameters"].items()
        }
    return contents._replace(weights=weights, optimizers=optimizers, random_state=random_state)


@dataclass
class _Collection(Favour):
    path: str
    serials: Mapping[str, tuple[str, int]]
    numbers: Mapping[str, int | None]

    @classmethod
    def grant(
        cls, requests: Mapping[int, _Collection], context: Callable[..., None] | None
    ) -> None:
        """The first rank that asks for a path writes it, and the others wait until it has."""
        writers = {requests[rank].path: rank for rank in sorted(requests, reverse=True)}
        communicator, failure = data_group().communicator, None
        for writer in writers.values():
            parts = communicator.to_root(requests[writer].own_parts(), writer)
            try:
                if context and parts:
                    context(parts)
            except Exception as error:
                failure = error
        failures = communicator.all_say(failure)
        if data_group().rank in requests and (
            failure := failures[writers[requests[data_group().rank].path]]
        ):
            raise failure

    def own_parts(self) -> dict[str, Any]:
        found = {key: replicas().numbered(n) for key, n in self.numbers.items() if n is not None}
        tensors = {key: tensor for key, tensor in found.items() if tensor is not None}
        return {
            name: _own_part(by_serial[serial], tensors) for name, serial in self.serials.items()
        }


def _differs_by_rank(optimizer: DistOpt, saved: Mapping[str, Any]) -> bool:
    has_backlog = any("unsent" in fields for fields in saved["parameters"].values())
    return bool(optimizer._shards) or optimizer._has_diverged or has_backlog


def _own_part(optimizer: DistOpt, tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    parameters, weights = {}, {}
    for name, fields in optimizer.get_states(tensors)["parameters"].items():
        own = parameters[name] = {key: fields[key] for key in ["unsent"] if key in fields}
        if optimizer._has_diverged or (optimizer._shards and fields["steps"]):
            slots, total = fields["slots"], fields["gradient_sum"]
            own |= {"steps": fields["steps"], "slots": {k: _on_host(t) for k, t in slots.items()}}
            own["gradient_sum"] = None if total is None else _on_host(total)
    if optimizer._has_diverged:
        trained = optimizer.opt._states.known_parameters(tensors)
        weights = {name: t._read() for name, t in trained.items() if t._is_parameter}
    return {"parameters": parameters, "weights": weights}


def _on_host(tensor: Tensor) -> Tensor:
    """Or it would be unpickled on the GPU that has this rank's number."""
    return tensor.detach().to_host()


def _merged(own: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Shards go back among the parameters, so that the file loads on any number of ranks."""
    parameters = {name: dict(fields) for name, fields in own["parameters"].items()}
    for fields in parameters.values() if parts else ():
        fields.pop("unsent", None)
    for part in () if own["has_diverged"] else parts:
        for name, fields in part["parameters"].items():
            for key in fields.keys() - {"unsent"}:
                parameters[name][key] = fields.pop(key)
    return {**own, "parameters": parameters, "ranks": list(parts)}


def _random_states(optimizer: DistOpt, now: Sequence[int]) -> list[Sequence[int]]:
    """Since the last step, each rank is taken to have drawn as often as this one."""
    if not optimizer._random_states or optimizer._random_states[data_group().rank][0] != now[0]:
        return [now] * data_group().size
    since = now[1] - optimizer._random_states[data_group().rank][1]
    return [(seed, draws + since) for seed, draws in optimizer._random_states]


def _shared_backlogs(parts: Sequence[Mapping[str, Any]], size: int) -> dict[str, Any]:
    """What the old ranks had not sent, in equal shares for `size` new ones."""
    totals: dict[str, Any] = {}
    for part in parts:
        for name, fields in part["parameters"].items():
            if "unsent" in fields:
                totals[name] = totals.get(name, 0) + fields["unsent"]
    return {name: {"unsent": np.asarray(total / size)} for name, total in totals.items()}
