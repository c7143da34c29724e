"""The training loop."""

import time
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from singa_like.checkpoint.states import optimizers_of
from singa_like.data import Loader
from singa_like.distributed.job import data_group, world
from singa_like.module import Module
from singa_like.opt import DistOpt
from singa_like.train.calling import Caller, Loss, in_mode
from singa_like.train.evaluation import as_loader, measure, require_measurable
from singa_like.train.metrics import Named, as_metrics
from singa_like.train.progress import Progress
from singa_like.train.run import Callback, Run
from singa_like.train.saving import Checkpoint
from singa_like.train.tally import Tally


def fit(
    model: Module,
    data: Any,
    epochs: int = 1,
    *,
    batch_size: int = 32,
    seed: int = 0,
    validation: Any = None,
    loss: Loss | None = None,
    metrics: Named | Iterable[Named] = (),
    callbacks: Callback | Iterable[Callback] = (),
    progress: bool = True,
) -> Run:
    """Trains `model` on a Loader, or on anything that one takes, which is then shuffled by `seed`.

    A step is the model's `train_one_batch`; or else `forward`, `loss` and `optim`, for the last two
    of which `loss=` and the model's optimizer may stand.
    """
    callbacks = [callbacks] if isinstance(callbacks, Callback) else list(callbacks)
    _check_arguments(model, epochs, callbacks)
    loader = as_loader(data, batch_size, model, shuffle=True, seed=seed)
    run = Run(model, loader, epochs, loss, as_metrics(metrics), callbacks)
    if validation is not None:
        validation = as_loader(validation, loader.batch_size, model)
        require_measurable(Caller(model, validation.fields, loss), run.metrics)
    # A checkpoint is loaded before the others begin, and saved after they have had their turn.
    savers = [each for each in callbacks if isinstance(each, Checkpoint)]
    others = [each for each in callbacks if not isinstance(each, Checkpoint)]
    others += [Progress()] * (progress and world().rank == 0)
    with run.cleanups:
        run.cleanups.enter_context(in_mode(model, training=True))
        for callback in (*savers, *others):
            callback.begin(run)
        while run.epoch < epochs and not run.must_stop():
            if not _train_an_epoch(run, validation, [*others, *savers]):
                break
        run.must_stop()
        for callback in (*savers, *others):
            callback.end(run)
        run.must_stop()  # A signal may have come while it waited for other trainers.
    if run.signal:
        # The rest of the script must not take the model for a trained one.
        raise SystemExit(128 + run.signal)
    return run


def _train_an_epoch(run: Run, validation: Loader | None, callbacks: list[Callback]) -> bool:
    """Whether it was completed."""
    start = time.perf_counter()
    watchers = [c for c in callbacks if type(c).after_step is not Callback.after_step]
    for batch in run.loader:
        if run.take_step(batch) is None and run.metrics and validation is None:
            raise ValueError(
                "fit: metrics need validation data, or a train_one_batch that returns its output "
                "before its loss"
            )
        for callback in watchers:
            callback.after_step(run)
        if run.must_stop():
            return False
    record = {"epoch": run.epoch + 1, "step": run.step, **run.tally.results()}
    if validation is not None:
        validation.epoch = run.epoch  # So that it draws the same in a run that has resumed.
        results = measure(run.model, validation, run.metrics, run.given_loss)
        record |= {f"val_{name}": value for name, value in results.items()}
    run.history.append({**record, "seconds": time.perf_counter() - start})
    run.tally = Tally(run.metrics)
    for callback in sorted(callbacks, key=_turn_after_an_epoch):
        callback.after_epoch(run)
    return True


def _turn_after_an_epoch(callback: Callback) -> tuple[bool, bool]:
    """The model that the record describes is replaced only once the others have seen it."""
    return isinstance(callback, Checkpoint), callback.replaces_models


def _check_arguments(model: Module, epochs: int, callbacks: Iterable[Callback]) -> None:
    if not isinstance(model, Module):
        raise TypeError(f"fit: expected a Module, not {type(model).__name__}")
    if not isinstance(epochs, Integral):
        raise TypeError(
            f"fit: epochs must be an integer, not {type(epochs).__name__}; the data is one "
            "argument, such as (x, y)"
        )
    if epochs < 0:
        raise ValueError(f"fit: epochs cannot be {epochs}")
    for callback in callbacks:
        if not isinstance(callback, Callback):
            raise TypeError(f"fit: expected a Callback object, not {callback!r}")
    local = [name for name, each in optimizers_of(model).items() if not isinstance(each, DistOpt)]
    if local and data_group().size > 1:
        raise ValueError(
            f"fit: {data_group().size} ranks share the data, so the model's {local[0]} must be "
            "wrapped in opt.DistOpt. For separate models, make a train.Population first"
        )
