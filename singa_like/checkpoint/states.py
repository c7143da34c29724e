"""Gathers a model's state for a file, and puts it back."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from singa_like.checkpoint import parts, ranks, safetensors_file, singa_zip
from singa_like.checkpoint.contents import MALFORMED, CheckpointError, Contents
from singa_like.device import Device, get_default_device
from singa_like.device.scope import current, scoped
from singa_like.distributed import model_group
from singa_like.ir.types import Array, kind_of
from singa_like.layer import Layer
from singa_like.opt import DistOpt, Optimizer
from singa_like.opt.snapshots import restoration
from singa_like.tensor import Tensor


def save(model: Layer, path: os.PathLike[str] | str, aux: Mapping[str, Any]) -> None:
    current.scope.flush()
    tensors, optimizers = tensors_of(model), optimizers_of(model)
    contents = Contents(
        {name: t._read() for name, t in tensors.items()},
        {name: optimizer.get_states(tensors) for name, optimizer in optimizers.items()},
        _device_of(tensors)._random_state,
        aux,
    )
    spread = {name: each for name, each in optimizers.items() if isinstance(each, DistOpt)}

    def write(whole: Contents) -> None:
        if spread:
            ranks.write(Path(path), whole, spread, tensors)
        else:
            safetensors_file.write(Path(path), whole)

    if parts.is_shared(model, tensors):
        parts.write_whole(contents, tensors, write)
    else:
        write(contents)


def read(path: os.PathLike[str] | str, elements: int = 0) -> Contents:
    """A compressed file is unpacked only as far as weights of so many `elements` explain."""
    with Path(path).open("rb") as file:
        is_zip = file.read(len(singa_zip.SIGNATURE)) == singa_zip.SIGNATURE
    return singa_zip.read(Path(path), elements) if is_zip else safetensors_file.read(Path(path))


def load(model: Layer, path: os.PathLike[str] | str, *, weights_only: bool) -> Any:
    """Gives the aux states."""
    tensors = tensors_of(model)
    sharers = model_group().size if parts.is_shared(model, tensors) else 1
    contents = read(path, sharers * sum(t.size() for t in tensors.values()))
    return restore(model, contents, path, weights_only=weights_only)


def restore(
    model: Layer, contents: Contents, path: os.PathLike[str] | str, *, weights_only: bool = False
) -> Any:
    current.scope.flush()
    resumes = contents.random_state is not None and not weights_only
    tensors = tensors_of(model)
    if parts.is_shared(model, tensors):
        try:
            contents = parts.own_view(contents, model, tensors)
        except MALFORMED as error:
            raise CheckpointError(path, [str(error)]) from None
    held = optimizers_of(model) if resumes and contents.optimizers else {}
    spread = [
        n for n, each in held.items() if isinstance(each, DistOpt) and n in contents.optimizers
    ]
    try:
        contents = ranks.own_view(contents, spread) if spread else contents
    except MALFORMED as error:
        raise CheckpointError(path, [f"the ranks' own states are malformed: {error!r}"]) from None
    faults, restorations = list(_differences(tensors, contents.weights, exact=resumes)), []
    if any(name not in tensors for name in contents.weights) and has_unbuilt_layers(model):
        faults.append(
            "some layers have yet to make their weights: call compile, or the model, first"
        )

    if held and held.keys() != contents.optimizers.keys():
        faults.append(
            f"the file has the optimizers {list(contents.optimizers)}; the model, {list(held)}"
        )
    for name in [name for name in held if name in contents.optimizers]:
        optimizer, saved = held[name], contents.optimizers[name]
        try:
            found, put_back = restoration(inner_of(optimizer), saved, tensors)
        except MALFORMED as error:
            faults.append(f"{name}: its state is malformed: {error!r}")
            continue
        faults += [f"{name}: {fault}" for fault in found]
        restorations.append(put_back)
        if isinstance(optimizer, DistOpt):
            restorations.append(functools.partial(optimizer._resume, saved, tensors))
    if faults:
        raise CheckpointError(path, faults)

    with scoped(buffering=False):
        Layer.set_states(model, contents.weights)
        for put_back in restorations:
            put_back()
    if resumes and contents.random_state is not None:
        seed, draws = contents.random_state
        _device_of(tensors)._random_state = seed, draws
    return contents.aux


def _differences(
    tensors: Mapping[str, Tensor], saved: Mapping[str, Array], *, exact: bool
) -> Iterator[str]:
    """Unless `exact`, one floating-point dtype may stand for another."""
    for name, t in tensors.items():
        if name not in saved:
            yield f"{name} is in the model, but not in the file"
        elif saved[name].shape != t.shape:
            yield f"{name} has shape {saved[name].shape} in the file, and {t.shape} in the model"
        elif saved[name].dtype != t.dtype and (
            exact or {kind_of(saved[name].dtype), t._type.kind} != {"f"}
        ):
            yield f"{name} is {saved[name].dtype} in the file, and {t.dtype} in the model"
    yield from (
        f"{name} is in the file, but not in the model" for name in saved if name not in tensors
    )


def tensors_of(model: Layer) -> dict[str, Tensor]:
    """The parameters and statistics, and the attributes that a layer's own `get_states` adds."""
    model._name_tensors()
    tensors, others = dict(model._tensors()), model._other_tensors()
    for name, count in Counter(name for name, _ in model._tensors()).items():
        if count > 1:
            raise ValueError(
                f"{count} weights are named {name}, and a checkpoint could hold only one"
            )
    for _, layer in model._layers():
        if type(layer).get_states is Layer.get_states:
            continue
        usual, states = Layer.get_states(layer), layer.get_states()
        added = {
            id(getattr(t, "_value", t)): name for name, t in states.items() if name not in usual
        }
        tensors |= {name: t for name, t in others.items() if id(t._value) in added}
        for lost in added.keys() - {id(t._value) for t in tensors.values()}:
            raise TypeError(
                f"{type(layer).__name__}.get_states gives {added[lost]!r}, which is not a Tensor "
                "in an attribute and so could not be restored. Make it one, or use aux_states"
            )
    return tensors


def has_unbuilt_layers(model: Layer) -> bool:
    lazy = [layer for _, layer in model._layers() if type(layer).initialize is not Layer.initialize]
    return not all(layer._is_initialized for layer in lazy)


def optimizers_of(model: Layer) -> dict[str, Optimizer | DistOpt]:
    parts = model._parts(Optimizer, DistOpt)
    return {name: part for name, part in parts if isinstance(part, Optimizer | DistOpt)}


def inner_of(optimizer: Optimizer | DistOpt) -> Optimizer:
    return optimizer.opt if isinstance(optimizer, DistOpt) else optimizer


def _device_of(tensors: Mapping[str, Tensor]) -> Device:
    return next((t.device for t in tensors.values()), get_default_device())
