"""Epochs of the MNIST digits: `train.fit`, the bare steps, and PyTorch with its DataLoader."""

from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.processes import Session

BATCH = 64
MODELS = ("lenet", "mlp")
_DIGITS = Path(__file__).parent.parent / "examples" / "mnist_5k.npz"


def digits(input_shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The bundled ones as bytes, repeated to a whole number of batches."""
    with np.load(_DIGITS) as file:
        images, labels = file["train_images"], file["train_labels"]
    chosen = np.arange(200 * BATCH) % len(labels)
    return images[chosen].reshape(-1, *input_shape[1:]), labels[chosen].astype(np.int64)


def measure(name: str, rounds: int) -> dict[str, float]:
    """Median seconds for an epoch. Ours take turns in one process; PyTorch has its best layout."""
    times: dict[str, list[float]] = {}
    with Session() as session:
        workers = []
        for framework, variant in (
            ("singa_like", "graph"),
            ("torch", "eager"),
            ("torch", "eager-nhwc"),
        ):
            workers.append(session.start("epochs", framework, variant, name))
            workers[-1].read()
        for worker in workers * rounds:
            for way, found in worker.time_a_round().items():
                times.setdefault(way, []).extend(found)
    medians = {way: median(found) for way, found in times.items()}
    peer = min(seconds for way, seconds in medians.items() if way.startswith("torch"))
    return {"fit": medians["fit"], "bare": medians["bare"], "torch": peer}
