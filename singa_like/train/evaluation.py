"""Runs a model over a data set without training it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from singa_like import autograd
from singa_like.data import Loader
from singa_like.distributed.job import data_group
from singa_like.ir.types import Array
from singa_like.layer import Layer
from singa_like.train.calling import Caller, Loss, in_mode, parts_of
from singa_like.train.metrics import Metric, Named, as_metrics
from singa_like.train.tally import Tally


def evaluate(
    model: Layer,
    data: Any,
    metrics: Named | Iterable[Named] = (),
    *,
    loss: Loss | None = None,
    batch_size: int = 128,
) -> dict[str, Any]:
    """The metrics by name, and "loss" if there is one here or in the model, over all the ranks."""
    return measure(model, as_loader(data, batch_size, model), as_metrics(metrics), loss)


def predict(model: Layer, data: Any, *, batch_size: int = 128) -> Any:
    """The outputs for all of `data`, in its order and on every rank: an array, tuple or dict."""
    loader = as_loader(data, batch_size, model)
    if loader.drop_last:
        raise ValueError("predict: a Loader with drop_last would leave samples out")
    caller, parts = Caller(model, loader.fields), []
    with in_mode(model, training=False), autograd.no_grad():
        for batch in loader:
            output = caller.forward(batch)
            arrays = [each.numpy() for each in parts_of(output)]
            for shape in {x.shape for x in arrays if x.shape[:1] != batch[0].shape[:1]}:
                raise ValueError(
                    f"predict: an output of shape {shape} does not have a row for each of the "
                    f"batch's {len(batch[0])} samples"
                )
            parts += [(batch.indices, arrays)] * bool(batch.weight)
    parts = [part for each in data_group().meet("predict", parts) for part in each]
    order = np.sort(np.concatenate([indices for indices, _ in parts]))
    results: list[Array] = [np.empty((len(order), *x.shape[1:]), x.dtype) for x in parts[0][1]]
    while parts:
        indices, arrays = parts.pop()
        for result, array in zip(results, arrays, strict=True):
            if array.shape[1:] != result.shape[1:]:
                raise ValueError(
                    f"predict: a sample's output has the shape {result.shape[1:]} in one batch and "
                    f"{array.shape[1:]} in another, so they make no array. Call the model on each"
                )
            result[np.searchsorted(order, indices)] = array
    if isinstance(output, Mapping):
        return dict(zip(output, results, strict=True))
    return tuple(results) if isinstance(output, tuple | list) else results[0]


def measure(
    model: Layer,
    loader: Loader,
    metrics: Sequence[Metric],
    loss: Loss | None,
) -> dict[str, Any]:
    caller, tally = Caller(model, loader.fields, loss), Tally(metrics)
    require_measurable(caller, metrics)
    with in_mode(model, training=False), autograd.no_grad():
        for batch in loader:
            output, value = caller.judge(batch)
            if metrics and output is None:
                raise TypeError("metrics need a forward whose output, or first one, is a Tensor")
            tally.add(batch.weight, value, output, caller.target(batch))
    return tally.results()


def require_measurable(caller: Caller, metrics: Sequence[Metric]) -> None:
    if caller.loss is None and not metrics:
        raise ValueError(
            "there is nothing to measure: give metrics or loss=, or define the model's loss method"
        )


def as_loader(data: Any, batch_size: int, model: Layer, **options: Any) -> Loader:
    """A new one puts its batches where the model's weights are."""
    if not isinstance(data, Loader):
        device = next((weight.device for weight in model.get_params().values()), None)
        data = Loader(data, batch_size, device=device, **options)
    if not len(data):
        raise ValueError(f"the data gives no batches; it has {len(data.dataset)} samples")
    return data  # type: ignore[no-any-return]
