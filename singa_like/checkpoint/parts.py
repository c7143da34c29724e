"""A model that ranks share is saved whole, and each rank loads its own part of a whole one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from singa_like.checkpoint.contents import Contents
from singa_like.device.device import cpu
from singa_like.distributed import model_group
from singa_like.distributed.parts import Part
from singa_like.ir.types import Array
from singa_like.layer import Layer
from singa_like.tensor import Tensor, from_numpy


def is_shared(model: Layer, tensors: Mapping[str, Tensor]) -> bool:
    return bool(_elsewhere(model)) or any(t._part for t in tensors.values())


def write_whole(
    contents: Contents, tensors: Mapping[str, Tensor], write: Callable[[Contents], None]
) -> None:
    """All the model's ranks call this. The first writes, and the others wait until it has."""
    group, failure = model_group(), None
    group.meet("the saving of a model that they share")
    parts = {name: t._part for name, t in tensors.items() if t._part}
    own = _each_array(contents, lambda _, x: x, lambda name: name in parts or not group.rank)
    gathered = group.communicator.to_root((own._replace(aux=None), parts), 0)
    try:
        if gathered:
            write(_joined(gathered)._replace(aux=contents.aux))
    except Exception as error:
        failure = error
    if failure := group.communicator.from_root(failure):
        raise failure


def own_view(contents: Contents, model: Layer, tensors: Mapping[str, Tensor]) -> Contents:
    """Raises ValueError for an array that does not have its whole weight's shape."""
    elsewhere = _elsewhere(model)

    def cut(name: str, whole: Array) -> Array:
        part: Part | None = tensors[name]._part if name in tensors else None
        if part is None or part.axis is None:
            return whole
        if whole.shape != (expected := part.whole_shape(tensors[name].shape)):
            raise ValueError(
                f"{name} has shape {whole.shape} in the file, and {expected} in the model"
            )
        return whole[part.place]

    return _each_array(contents, cut, lambda name: not name.startswith(elsewhere))


def _joined(gathered: Sequence[tuple[Contents, Mapping[str, Part]]]) -> Contents:
    first = gathered[0][0]
    weights: dict[str, Any] = {}
    optimizers = {name: {**saved, "parameters": {}} for name, saved in first.optimizers.items()}
    for contents, parts in gathered:
        for name, value in contents.weights.items():
            weights[name] = _placed(weights.get(name), value, parts.get(name))
        for owner, saved in contents.optimizers.items():
            whole = optimizers[owner]["parameters"]
            for name, fields in saved["parameters"].items():
                whole[name] = _placed(whole.get(name), fields, parts.get(name))
    # The optimizers' arrays become Tensors again, as an unshared model saves them.
    return _each_array(first._replace(weights=weights, optimizers=optimizers), lambda _, x: x)


def _placed(whole: Any, value: Any, part: Part | None) -> Any:
    """`whole`, with the arrays of `value` put in their place."""
    if part is None or part.axis is None:
        return value
    if isinstance(value, dict):
        return {key: _placed((whole or {}).get(key), each, part) for key, each in value.items()}
    if not isinstance(value, Tensor | np.ndarray):
        return value
    whole = np.empty(part.whole_shape(value.shape), value.dtype) if whole is None else whole
    whole[part.place] = np.asarray(value)
    return whole


def _each_array(
    contents: Contents,
    change: Callable[[str, Array], Array],
    is_kept: Callable[[str], bool] = lambda _: True,
) -> Contents:
    """Changes each weight, and the optimizers' values that have its shape, and drops the unkept."""

    def changed(name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
        def on_host(value: Any) -> Tensor | None:
            return None if value is None else from_numpy(change(name, np.asarray(value)), cpu)

        slots = {key: on_host(slot) for key, slot in fields["slots"].items()}
        own: dict[str, Any] = {"slots": slots, "gradient_sum": on_host(fields["gradient_sum"])}
        if "unsent" in fields:
            own["unsent"] = change(name, fields["unsent"])
        return {**fields, **own}

    optimizers = {
        owner: {
            **saved,
            "parameters": {n: changed(n, f) for n, f in saved["parameters"].items() if is_kept(n)},
        }
        for owner, saved in contents.optimizers.items()
    }
    weights = {name: change(name, x) for name, x in contents.weights.items() if is_kept(name)}
    return contents._replace(weights=weights, optimizers=optimizers)


def _elsewhere(model: Layer) -> tuple[str, ...]:
    return tuple(prefix + own for prefix, layer in model._layers() for own in layer._elsewhere)
