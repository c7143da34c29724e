"""Makes batches of a data set, epoch after epoch, and knows how far it has come."""

import functools
import numbers
import operator
from collections.abc import Generator, Mapping, Sequence
from typing import Any

import numpy as np

from singa_like.data.batch import Batch, batch_of
from singa_like.data.columns import require_numbers
from singa_like.data.dataset import Cached, Fields, require_fields
from singa_like.data.objects import as_dataset
from singa_like.data.pipeline import Pipeline, Step
from singa_like.data.prefetch import prefetched
from singa_like.data.ragged import padded, stacked
from singa_like.device import Device
from singa_like.distributed.data import Share, agreed_seed, shares, weigh
from singa_like.distributed.job import data_group
from singa_like.ir.types import FLOAT32, Array, DType, as_dtype, ceil_div, kind_of
from singa_like.tensor import Tensor


class Loader:
    """Iterating gives an epoch of `Batch`es, with up to `batch_size` samples on each rank.

    The order and the random transforms depend only on rank 0's `seed`, the epoch, the position and
    the rank. `workers` threads make up to `prefetch` batches ahead; by default they do so only if
    the samples have to be decoded, or come from large files or from Python code. `cache` keeps the
    samples that have been read, as they are before `transform`. Floating fields become float32,
    unless `dtypes` names them. `pad` has the value that fills up sequences to a batch's longest,
    for the first field or by field; with `lengths`, the first of those is followed by its lengths.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        transform: Step | Sequence[Step] | None = None,
        prefetch: int | None = None,
        cache: bool = False,
        drop_last: bool = False,
        device: Device | None = None,
        *,
        workers: int = 1,
        dtypes: Mapping[str, Any] | None = None,
        pad: float | Mapping[str, float] | None = None,
        lengths: bool = False,
    ) -> None:
        self.dataset = as_dataset(dataset)
        self.batch_size = _at_least(1, "batch_size", batch_size)
        self.seed = _at_least(0, "seed", seed)
        self.prefetch = None if prefetch is None else _at_least(0, "prefetch", prefetch)
        self.workers = _at_least(1, "workers", workers)
        self.shuffle, self.drop_last, self.device = bool(shuffle), bool(drop_last), device
        self.epoch = 0
        self._source = Cached(self.dataset) if cache else self.dataset
        self._pipeline = Pipeline(transform)
        self._dtypes = {name: as_dtype(dtype) for name, dtype in (dtypes or {}).items()}
        self._fills = _fills(pad, self.dataset.fields)
        if lengths and (not self._fills or "lengths" in self.dataset.fields):
            raise ValueError("Loader: lengths=True needs pad=, and no field that is called lengths")
        self._measured = next(iter(self._fills)) if lengths else None
        self._position = 0
        """How many of this epoch's samples have been handed out, on all the ranks together."""
        self._is_resuming = False
        self._turn = 0
        """Tells the latest iteration from those that it has replaced."""

    def __len__(self) -> int:
        """The steps in an epoch."""
        return self._steps_from(0)

    @property
    def fields(self) -> tuple[str, ...]:
        """Those of a batch, before `transform`."""
        fields = list(self.dataset.fields)
        if self._measured is not None:
            fields.insert(fields.index(self._measured) + 1, "lengths")
        return tuple(fields)

    @property
    def step(self) -> int:
        """How many of this epoch's batches have been handed out."""
        return len(self) - self._steps_from(self._position)

    def get_states(self) -> dict[str, Any]:
        """The position, as plain data for a checkpoint."""
        return {
            "samples": len(self.dataset),
            "shuffle": self.shuffle,
            "seed": self.seed,
            "epoch": self.epoch,
            "position": self._position,
        }

    def set_states(self, states: Mapping[str, Any]) -> None:
        """The next iteration goes on from there, with the seed that was saved."""
        own = self.get_states()
        if missing := [name for name in own if name not in states]:
            raise ValueError(f"Loader: the states have no {', '.join(missing)}")
        for name in ("samples", "shuffle"):
            if states[name] != own[name]:
                raise ValueError(
                    f"Loader: the states are for {name}={states[name]}, and this has {own[name]}"
                )
        seed, epoch, position = (_at_least(0, n, states[n]) for n in ("seed", "epoch", "position"))
        if position > own["samples"]:
            raise ValueError(f"Loader: position {position} is beyond {own['samples']} samples")
        self.seed, self.epoch, self._position, self._is_resuming = seed, epoch, position, True
        self._turn += 1

    def __iter__(self) -> Generator[Batch, None, None]:
        """All the ranks must call this. An epoch that was left unfinished starts again."""
        group, count = data_group(), len(self.dataset)
        start = self._position if self._is_resuming else 0
        stop = min(start + self._steps_from(start) * self.batch_size * group.size, count)
        manner = "shuffled" if self.shuffle else "in order"
        request = (
            f"{start} to {stop} of {count} by {self.batch_size} {manner} in epoch {self.epoch}"
        )
        self.seed = agreed_seed(group, request, self.seed)
        self._position, self._is_resuming = start, False
        self._turn += 1

        order = _generator(self.seed, self.epoch).permutation(count) if self.shuffle else None
        make = functools.partial(self._make, order, (self.seed, self.epoch, group.rank))
        depth = self.prefetch
        if depth is None:
            depth = 2 * self.workers if self._source._is_slow() else 0
        made = prefetched(make, shares(group, start, stop, self.batch_size), depth, self.workers)
        return self._hand_out(made, self._turn)

    def _steps_from(self, position: int) -> int:
        left, step = len(self.dataset) - position, self.batch_size * data_group().size
        return left // step if self.drop_last else ceil_div(left, step)

    def _make(
        self, order: Array | None, key: tuple[int, ...], share: Share
    ) -> tuple[Share, Array, Fields]:
        """All the work on a batch that any thread can do."""
        start, stop = share.start, share.stop
        indices = np.arange(start, stop) if order is None else order[start:stop]
        arrays = self._read(indices)
        # Seeding takes as long as the rest of a small batch, so it is done only when needed.
        random = _generator(*key, start) if self._pipeline.is_random else None
        arrays = self._pipeline(arrays, random)
        require_fields("dtypes", self._dtypes, arrays)
        for name, array in arrays.items():
            dtype = self._dtypes.get(name) or _default_dtype(name, array.dtype)
            arrays[name] = np.asarray(array, dtype, order="C")
        return share, indices, arrays

    def _read(self, indices: Array) -> Fields:
        arrays = {}
        for name, values in self._source._take(indices).items():
            if name not in self._fills:
                arrays[name] = stacked(name, values, indices)
                continue
            arrays[name], lengths = padded(name, values, indices, self._fills[name])
            if name == self._measured:
                arrays["lengths"] = lengths
        return arrays

    def _hand_out(
        self, made: Generator[tuple[Share, Array, Fields], None, None], turn: int
    ) -> Generator[Batch, None, None]:
        like = Tensor(device=self.device)
        try:
            self._require_turn(turn)
            for share, indices, arrays in made:
                batch = batch_of(arrays, indices[: share.weight], like)
                self._position = share.reached
                weigh(share.weight)
                yield batch
                self._require_turn(turn)
            self.epoch, self._position = self.epoch + 1, 0
        finally:
            # An iteration that was replaced must leave the weight of the new one's batch alone.
            if turn == self._turn or self._is_resuming:
                weigh(None)
            made.close()

    def _require_turn(self, turn: int) -> None:
        if turn != self._turn:
            raise RuntimeError(
                "Loader: another iteration, or set_states, has moved it since this one began; "
                "two loops at once need two loaders"
            )


def _fills(pad: Any, fields: Sequence[str]) -> dict[str, Any]:
    fills = {} if pad is None else dict(pad) if isinstance(pad, Mapping) else {fields[0]: pad}
    require_fields("pad", fills, fields)
    if not all(isinstance(fill, numbers.Real) for fill in fills.values()):
        raise TypeError(f"Loader: pad is a number to fill with, or a dict of them, not {pad!r}")
    return fills


def _generator(seed: int, *key: int) -> "np.random.Generator":
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


@functools.cache
def _default_dtype(field: str, dtype: DType) -> DType:
    require_numbers(field, dtype)
    return FLOAT32 if kind_of(dtype) == "f" else as_dtype(dtype)


def _at_least(least: int, name: str, value: Any) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"Loader: {name} must be an integer from {least} up, not {value!r}")
    return operator.index(value)
