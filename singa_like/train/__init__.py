"""A training loop with metrics and callbacks, and populations of trainers."""

from singa_like.train.contests import LTFB, RegularizedEvolution, Replacement, TruncationSelection
from singa_like.train.evaluation import evaluate, predict
from singa_like.train.heredity import Perturb
from singa_like.train.logs import CSVLog, TensorBoard
from singa_like.train.loop import fit
from singa_like.train.metrics import MAE, Accuracy, ConfusionMatrix, Metric, TopK
from singa_like.train.population import Population, grid_search
from singa_like.train.run import Callback, Run
from singa_like.train.saving import Checkpoint, KeepBest
from singa_like.train.stopping import EarlyStopping, StopOnNonFinite

__all__ = [
    "LTFB",
    "MAE",
    "Accuracy",
    "CSVLog",
    "Callback",
    "Checkpoint",
    "ConfusionMatrix",
    "EarlyStopping",
    "KeepBest",
    "Metric",
    "Perturb",
    "Population",
    "RegularizedEvolution",
    "Replacement",
    "Run",
    "StopOnNonFinite",
    "TensorBoard",
    "TopK",
    "TruncationSelection",
    "evaluate",
    "fit",
    "grid_search",
    "predict",
]
