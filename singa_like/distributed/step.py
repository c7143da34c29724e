"""One data-parallel step: the ranks agree on it, and then send gradients as backward makes them."""

import functools
import operator
import zlib
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from singa_like.distributed.communicator import RankError
from singa_like.distributed.group import by_ranks
from singa_like.distributed.job import data_group
from singa_like.distributed.replicas import equalise, has_changed, mask_of, replicas, require
from singa_like.distributed.transfers import Arrival
from singa_like.tensor import Tensor, zeros_like
from singa_like.tensor.backward import find_gradients
from singa_like.tensor.base import Custom
from singa_like.tensor.history import entries_behind

Send: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor]], Arrival]
"""Takes a chunk's weights, and a value for each."""


class _Report(NamedTuple):
    """Sets of weights are masks of their numbers."""

    reached: int
    changed: int
    checksum: int
    statistics: int
    samples: float
    random_state: tuple[int, int]
    settings: Mapping[str, Any]


class Step:
    """Making one is a meeting. `wanted` has the ids of the parameters to train, if not of all."""

    def __init__(
        self, loss: Tensor, wanted: Container[int] | None, settings: Mapping[str, Any]
    ) -> None:
        entries = entries_behind(loss.creator) if loss.creator else []
        sources = [loss.creator or loss, *(source for entry in entries for source in entry.parents)]
        self.loss = loss
        self._reached = {
            id(x): x
            for x in sources
            if isinstance(x, Tensor) and x.stores_grad and (wanted is None or id(x) in wanted)
        }
        # Backward's own exchanges must all come first, on every rank.
        self._may_send_early = not any(
            type(entry) is Custom or entry.pullback.call.op.has_effects for entry in entries
        )
        require(self._reached.values())
        samples, altered = data_group().samples, [*filter(_was_altered, self._reached.values())]
        own = _Report(
            mask_of(self._reached.values()),
            mask_of(altered),
            sum(zlib.crc32(weight._read().tobytes()) for weight in altered),
            mask_of(filter(has_changed, replicas().statistics())),
            1 if samples is None else samples,
            loss.device._random_state,
            settings,
        )
        reports = [_Report(*each) for each in data_group().meet("a training step", tuple(own))]
        _require_same([report.settings for report in reports])
        reached, changed, checksums, statistics, counts, self.random_states, _ = zip(
            *reports, strict=True
        )
        if not any(counts):
            raise RankError("no rank's batch has any samples")
        self.share: float = own.samples / sum(counts)
        """Of this rank's samples among all."""
        self.parameters = replicas().chosen(_union(reached))
        self.statistics = replicas().chosen(_union(statistics))
        self._uneven = _union(changed) if len(set(checksums)) > 1 else 0

    def equalise(self) -> None:
        """The parameters that are new, or that the ranks have altered in different ways."""
        uneven = self._uneven
        equalise(
            [
                p
                for p in self.parameters
                if not p._replica.settled or uneven >> p._replica.number & 1
            ]
        )

    def gradients(
        self,
        scale: float,
        groups: Sequence[Sequence[Tensor]],
        send: Send,
        unsent: Sequence[Tensor] = (),
    ) -> list[tuple[Tensor, Tensor]]:
        """What `send` makes of each group's gradients, times `scale`. Unused weights have zeros.

        They are followed by this rank's own gradients of the leaves in `unsent` that it reaches.
        """
        ready: dict[int, Tensor] = {}
        arrivals: list[Arrival] = []

        def send_next() -> None:
            group = groups[len(arrivals)]
            own = [ready.pop(id(p)) if id(p) in ready else zeros_like(p) for p in group]
            arrivals.append(send(group, own))

        def note(parameter: Tensor, gradient: Tensor) -> None:
            ready[id(parameter)] = gradient
            while len(arrivals) < len(groups) and all(
                id(p) in ready or id(p) not in self._reached for p in groups[len(arrivals)][::-1]
            ):
                send_next()

        seed = zeros_like(self.loss).set_value(scale)
        on_ready = note if self._may_send_early else None
        ready |= {id(p): g for p, g in find_gradients(self.loss, seed, on_ready=on_ready)}
        while len(arrivals) < len(groups):
            send_next()
        results = [result for arrival in arrivals for result in arrival()]
        sent = zip([p for group in groups for p in group], results, strict=True)
        return [*sent, *((x, ready[id(x)]) for x in unsent if id(x) in ready)]


def chunks(tensors: Sequence[Tensor], threshold: int, most: int) -> Iterator[list[Tensor]]:
    """Runs of one dtype, each closed once it has `threshold` elements, or would pass `most`."""
    chunk, count = list[Tensor](), 0
    for tensor in tensors:
        size = tensor._type.size
        if chunk and (count >= threshold or count + size > most or tensor.dtype != chunk[0].dtype):
            yield chunk
            chunk, count = [], 0
        if size:
            chunk.append(tensor)
            count += size
    if chunk:
        yield chunk


def changed_statistics() -> list[Tensor]:
    """On any rank, for a step whose gradients the program has exchanged itself."""
    own = mask_of(filter(has_changed, replicas().statistics()))
    return replicas().chosen(_union(data_group().meet("the end of a step", own)))


def _was_altered(parameter: Tensor) -> bool:
    return parameter._replica.settled is not None and has_changed(parameter)


def _union(masks: Sequence[int]) -> int:
    return functools.reduce(operator.or_, masks)


def _require_same(settings: Sequence[Mapping[str, Any]]) -> None:
    if any(each != settings[0] for each in settings):
        names = dict.fromkeys(name for each in settings for name in each)
        values = {name: [str(each.get(name)) for each in settings] for name in names}
        faults = [
            f"{name} is {by_ranks(each)}" for name, each in values.items() if len(set(each)) > 1
        ]
        raise RankError(f"the ranks' optimizers differ: {'. '.join(faults)}")
