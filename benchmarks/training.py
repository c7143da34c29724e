"""Times one workload's training step in every framework, side by side."""

import math
from statistics import median
from typing import NamedTuple

from benchmarks.processes import Session, Trainer
from benchmarks.worker import WORKLOADS

# The first loss checks the forward pass, and the second the gradients and the update. Rounding
# flips some ReLUs in a deep network, which moves the second by a few parts in a thousand.
LOSS_TOLERANCES = (1e-4, 1e-2)
# A peer this much slower than the best after one round cannot be the best after more.
HOPELESS = 2.0
FRESH_STARTS = 3


class Result(NamedTuple):
    steps: dict[str, float]
    """Median seconds, by contender."""
    rss: dict[str, int]
    cold_start: dict[str, float]
    warm_start: dict[str, float]

    @property
    def best_peer(self) -> float:
        return min(
            seconds for name, seconds in self.steps.items() if name not in ("graph", "eager")
        )


def measure(name: str, rounds: int, *, quick: bool) -> Result:
    """If `quick`, PyTorch eager is the only peer."""
    with Session() as session:
        cache = session.new_cache()
        trainers = {
            "graph": Trainer(session, "singa_like", "graph", name, cache),
            "eager": Trainer(session, "singa_like", "eager", name),
        }
        layouts = ["", "-nhwc"] if len(WORKLOADS[name].input_shape) == 4 else [""]
        candidates = {
            layout: Trainer(session, "torch", f"eager{layout}", name) for layout in layouts
        }
        for trainer in [*candidates.values()] * 2:
            trainer.time_a_round()
        layout = min(layouts, key=lambda layout: candidates[layout].step)
        trainers["torch"] = candidates[layout]
        trainers["torch"].times.clear()
        if not quick:
            trainers["torch.compile"] = Trainer(session, "torch", f"compile{layout}", name)
            trainers["jax"] = Trainer(session, "jax", "jit", name)
        _check_losses(name, trainers)

        running = dict(trainers)
        for _ in range(rounds):
            for trainer in running.values():
                trainer.time_a_round()
            if "jax" in running and running["jax"].step > HOPELESS * running["torch"].step:
                del running["jax"]

        warm = {"graph": [], "torch": []}
        for _ in range(FRESH_STARTS):
            warm["graph"].append(Trainer(session, "singa_like", "graph", name, cache).first_step)
            warm["torch"].append(Trainer(session, "torch", f"eager{layout}", name).first_step)
        return Result(
            {who: trainer.step for who, trainer in trainers.items()},
            {who: trainer.worker.rss for who, trainer in trainers.items()},
            {who: trainer.first_step for who, trainer in trainers.items()},
            {who: median(seconds) for who, seconds in warm.items()},
        )


def _check_losses(name: str, trainers: dict[str, Trainer]) -> None:
    expected = trainers["torch"].losses
    for who, trainer in trainers.items():
        for found, wanted, tolerance in zip(trainer.losses, expected, LOSS_TOLERANCES, strict=True):
            if not math.isclose(found, wanted, rel_tol=tolerance):
                raise SystemExit(f"{name}: {who} gave losses {trainer.losses}, PyTorch {expected}")
