"""Which ranks keep a parameter's optimizer state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from singa_like.distributed.job import data_group
from singa_like.opt.state import States
from singa_like.tensor import Tensor, from_numpy


class Shards:
    def __init__(self) -> None:
        self._owners: dict[int, int] = {}
        """The rank that updates each parameter, by its number."""
        self._loads = [0] * data_group().size

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy's parameters will get new numbers."""
        return Shards, ()

    def of_each_rank(self, parameters: Sequence[Tensor]) -> list[list[Tensor]]:
        """A new one goes to the rank that has least, the largest first."""
        new = [p for p in parameters if p._replica.number not in self._owners]
        for parameter in sorted(new, key=Tensor.size, reverse=True):
            owner = self._owners[parameter._replica.number] = self._loads.index(min(self._loads))
            self._loads[owner] += parameter.size()
        owned: list[list[Tensor]] = [[] for _ in self._loads]
        for parameter in parameters:
            owned[self._owners[parameter._replica.number]].append(parameter)
        return owned

    @contextmanager
    def updating_own(self, states: States) -> Iterator[None]:
        """Drops the state of the other ranks' parameters, and leaves them out of any update."""
        rank = data_group().rank
        foreign = [
            state
            for p, state in states
            if p._replica and self._owners.get(p._replica.number, rank) != rank
        ]
        for state in foreign:
            state.is_foreign, state.slots, state.steps = True, {}, 0
        try:
            yield
        finally:
            for state in foreign:
                state.is_foreign = False


def equalise_states(states: States, parameters: Sequence[Tensor]) -> None:
    """Each takes that of the first rank that has updated it most. All must have just met."""
    communicator, own = data_group().communicator, [*map(states.of, parameters)]
    ages = communicator.all_say([(state.steps, state.gradient_sum is not None) for state in own])
    for parameter, state, *each in zip(parameters, own, *ages, strict=True):
        if any(max(each)):
            kept = [{n: x._read() for n, x in d.items()} for d in (state.slots, state.factors)]
            total = None if state.gradient_sum is None else state.gradient_sum._read()
            fields = communicator.from_root((state.steps, kept, total), each.index(max(each)))
            state.steps, kept, total = fields
            state.slots, state.factors = (
                {name: from_numpy(x, parameter.device) for name, x in d.items()} for d in kept
            )
            state.gradient_sum = None if total is None else from_numpy(total, parameter.device)
            states.adopt(state, parameter)
