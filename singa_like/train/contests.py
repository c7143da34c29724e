"""Callbacks by which a population's better models take the place of its worse ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from singa_like import autograd
from singa_like.layer.sizes import positive
from singa_like.module import Module
from singa_like.train.calling import in_mode
from singa_like.train.evaluation import as_loader, measure, require_measurable
from singa_like.train.heredity import (
    Mutation,
    Perturb,
    Settings,
    Snapshot,
    hyperparameters,
    set_hyperparameters,
)
from singa_like.train.metrics import Named, as_metrics
from singa_like.train.population import Population
from singa_like.train.run import Callback, Run, cost
from singa_like.train.stopping import EarlyStopping


class Replacement(NamedTuple):
    """`trainer`, whose model had `score`, went on from that of `source`, with these `settings`."""

    step: int
    trainer: int
    score: float
    source: int
    source_score: float
    settings: Settings


class _Entry(NamedTuple):
    score: float
    cost: float
    age: int
    round: int


Entries: TypeAlias = Mapping[int, _Entry]
"""By trainer, of those that are still training."""


class _Contest(Callback):
    """Held after `every` so many steps, or each epoch, on `metric` or else the loss over `data`.

    `mutate` gets the optimizer's hyperparameters and this trainer's `settings` in one dict. If it
    changes any of the second kind, `build(**settings)` makes the new model.
    """

    replaces_models = True
    default_mutation: Mutation | None = Perturb()

    def __init__(
        self,
        population: Population,
        data: Any,
        metric: Named | None = None,
        *,
        every: int | None = None,
        mutate: Mutation | None = None,
        settings: Mapping[str, Any] | None = None,
        build: Callable[..., Module] | None = None,
        seed: int = 0,
    ) -> None:
        name = type(self).__name__
        if (settings is None) != (build is None):
            raise TypeError(f"{name}: settings and build go together")
        self.population, self.data, self.metrics = population, data, as_metrics(metric or ())
        self.every = None if every is None else positive(name, (every,))[0]
        self.mutate, self.build, self.seed = mutate or self.default_mutation, build, seed
        self.settings = dict(settings or {})
        self.log: list[Replacement] = []
        """Of the whole population."""
        self._age = self._round = 0
        self._postponed: _Entry | None = None
        """For a contest that a signal has kept some trainer from reaching."""

    def begin(self, run: Run) -> None:
        self._loader = as_loader(self.data, run.loader.batch_size, run.model)
        require_measurable(run.caller, self.metrics)
        restores = any(isinstance(c, EarlyStopping) and c.restore_best for c in run.callbacks)
        if self.build and restores:
            raise ValueError(
                f"{type(self).__name__}: the best epoch's weights may not fit the last "
                "architecture; give EarlyStopping restore_best=False"
            )
        if self._postponed and run.step:
            self._take_part(run, self._postponed)

    def after_step(self, run: Run) -> None:
        if self.every and run.step % self.every == 0:
            self._take_part(run, self._entry(run))

    def after_epoch(self, run: Run) -> None:
        if not self.every:
            self._take_part(run, self._entry(run))

    def end(self, run: Run) -> None:
        # Other trainers may have more steps to go, and every meeting needs all the ranks.
        while self._take_part(run, None):
            pass

    def get_states(self) -> Any:
        postponed = self._postponed and tuple(self._postponed)
        return self.settings, self._age, self._round, [*map(tuple, self.log)], postponed

    def set_states(self, states: Any, run: Run) -> None:
        settings, self._age, self._round, log, postponed = states
        self._postponed = postponed and _Entry(*postponed)
        self.log = [Replacement(*each) for each in log]
        self._rebuild(run, settings)

    def _rivals(self, entries: Entries, random: np.random.Generator) -> dict[int, int]:
        """Which trainer's model each gets, if any. All the ranks must find the same."""
        raise NotImplementedError

    def _settle(self, run: Run, own: _Entry, rival: _Entry, offer: Any) -> float | None:
        """Takes the rival's model and gives its score, unless it keeps its own."""
        self._adopt(run, *offer)
        return rival.score

    def _take_part(self, run: Run, own: _Entry | None) -> bool:
        """Whether any trainer is still training."""
        me, said = self.population.index, self.population.gather((own, self.seed, run.signal))
        entries = {trainer: entry for trainer, (entry, *_) in enumerate(said) if entry}
        if signal := max(signal or 0 for *_, signal in said):
            run.interrupt(signal)
            self._postponed = own or self._postponed
            return bool(entries)
        self._postponed = None
        if not entries:
            return False
        self._age, self._round = self._age + 1, 1 + max(e.round for e in entries.values())
        seed = said[0][1], self._round
        rivals = self._rivals(entries, np.random.default_rng(seed))
        takers = [taker for taker, giver in rivals.items() if giver == me != taker]
        offer = (self.settings, Snapshot.of(run.model)) if me in rivals.values() else None
        rival, event = rivals.get(me), None
        offer = self.population.deliver(offer, takers, None if rival == me else rival) or offer
        if own and rival is not None:
            score = self._settle(run, own, entries[rival], offer)
            if score is not None:
                settings, self._age = self._mutate(run, np.random.default_rng((*seed, me + 1))), 0
                event = Replacement(run.step, me, own.score, rival, score, settings)
        self.log += filter(None, self.population.gather(event))
        return True

    def _entry(self, run: Run) -> _Entry:
        self._loader.epoch = run.step  # It draws the same for a rival, and after resuming.
        results = measure(run.model, self._loader, self.metrics, run.given_loss)
        score = float(results[self.metrics[0].name if self.metrics else "loss"])
        if not math.isfinite(results.get("loss", 0)):
            score = math.nan
        is_gain = any(metric.higher_is_better for metric in self.metrics)
        return _Entry(score, cost(score, higher_is_better=is_gain), self._age, self._round)

    def _adopt(self, run: Run, settings: Settings, snapshot: Snapshot) -> None:
        self._rebuild(run, settings)
        snapshot.restore(run.model)

    def _mutate(self, run: Run, random: np.random.Generator) -> Settings:
        before = hyperparameters(run.model) | self.settings
        after = before | (self.mutate(dict(before), random) if self.mutate else {})
        for name in after.keys() - before.keys():
            raise ValueError(f"the mutation sets {name}, which is not among {', '.join(before)}")
        if (settings := {name: after[name] for name in self.settings}) != self.settings:
            parent = Snapshot.of(run.model)
            self._rebuild(run, settings)
            parent.bequeath(run.model)
        set_hyperparameters(run.model, after)
        return after

    def _rebuild(self, run: Run, settings: Settings) -> None:
        if self.build and settings != self.settings:
            run.model, self.settings = self.build(**settings), settings
            run.model.training = True
            batch = next(iter(as_loader(self.data, run.loader.batch_size, run.model)))
            with in_mode(run.model, training=False), autograd.no_grad():
                run.caller.forward(batch)


class LTFB(_Contest):
    """Trainers pair up at random, and each keeps whichever model does better on its own `data`."""

    default_mutation = None

    def _rivals(self, entries: Entries, random: np.random.Generator) -> dict[int, int]:
        order = random.permutation(list(entries)).tolist()
        pairs = list(zip(order[::2], order[1::2], strict=False))
        return dict(pairs) | {second: first for first, second in pairs}

    def _settle(self, run: Run, own: _Entry, rival: _Entry, offer: Any) -> float | None:
        kept = self.settings, Snapshot.of(run.model)
        self._adopt(run, *offer)
        if (visitor := self._entry(run)).cost < own.cost:
            return visitor.score
        self._adopt(run, *kept)
        return None


class TruncationSelection(_Contest):
    """The worst `fraction`, and any with NaN, become mutated copies of some of the best."""

    def __init__(self, *arguments: Any, fraction: float = 0.25, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if not 0 < fraction <= 0.5:
            raise ValueError(f"TruncationSelection: fraction must be in (0, 0.5], not {fraction}")
        self.fraction = fraction

    def _rivals(self, entries: Entries, random: np.random.Generator) -> dict[int, int]:
        sound, failed = _best_first(entries)
        count = max(1, round(self.fraction * len(entries)))
        best = sound[:count]
        worst = [*sound[max(count, len(entries) - count) :], *failed]
        return {trainer: int(random.choice(best)) for trainer in worst if best}


class RegularizedEvolution(_Contest):
    """The oldest model, and any with NaN, become mutated copies of the best of a random `sample`.

    Of equally old ones, the worst goes.
    """

    def __init__(self, *arguments: Any, sample: int = 2, **options: Any) -> None:
        super().__init__(*arguments, **options)
        (self.sample,) = positive("RegularizedEvolution", (sample,))

    def _rivals(self, entries: Entries, random: np.random.Generator) -> dict[int, int]:
        sound, failed = _best_first(entries)
        oldest = max(entries, key=lambda trainer: (entries[trainer].age, entries[trainer].cost))
        return {
            trainer: sound[min(random.permutation(len(sound))[: self.sample])]
            for trainer in sorted({oldest, *failed})
            if sound
        }


def _best_first(entries: Entries) -> tuple[list[int], list[int]]:
    """The trainers with a finite score, and then the others."""
    ranked = sorted(entries, key=lambda trainer: entries[trainer].cost)
    count = sum(entry.cost < math.inf for entry in entries.values())
    return ranked[:count], ranked[count:]
