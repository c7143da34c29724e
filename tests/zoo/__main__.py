"""Usage: python -m tests.zoo [FAMILY...]. Exported files are kept in build/zoo."""

import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks import onnx_models
from benchmarks.report import print_table
from benchmarks.with_onnxruntime import onnx_model
from singa_like import sonnx
from tests.zoo.models import FAMILIES

FOLDER = Path("build/zoo")
EXPORTERS = ("torchscript", "dynamo")
TOLERANCE = 1e-4
SHAPES = [(1, 24), (3, 41)]


def exported(name, exporter):
    family, path = FAMILIES[name], FOLDER / f"{name}_{exporter}.onnx"
    if not path.exists():
        example = tuple(map(torch.from_numpy, family.inputs(2, 16)))
        names = [f"input_{number}" for number in range(len(example))]
        axes = {0: "batch"} if family.image else {0: "batch", 1: "length"}
        options = {"dynamo": False, "dynamic_axes": dict.fromkeys(names, axes)}
        if exporter == "dynamo":
            options = {"dynamo": True, "dynamic_shapes": [axes] * len(example), "verbose": False}
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.onnx.export(family.model(), example, path, input_names=names, **options)
    return path


def worst_error(path, batches):
    """In relative norm, over all the outputs."""
    ours, theirs = sonnx.prepare(path).run, onnx_model(str(path))
    pairs = (pair for inputs in batches for pair in zip(ours(inputs), theirs(inputs), strict=True))
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)


def main(names):
    errors = {}
    for name in [name for name in FAMILIES if name in names or not names]:
        batches = [FAMILIES[name].inputs(*shape) for shape in SHAPES]
        found = [worst_error(exported(name, exporter), batches) for exporter in EXPORTERS]
        errors[name, FAMILIES[name].source or "random"] = found
        print(name, found, file=sys.stderr)
    if "minilm" in names or not names:
        batches = [onnx_models.inputs(f"minilm_{length}", batch) for batch, length in SHAPES]
        found = [worst_error(onnx_models.model_file("minilm", FOLDER), batches)]
        errors["minilm", "Xenova/all-MiniLM-L6-v2, as published"] = found
    print_table(
        ["Relative error", "weights", *EXPORTERS],
        ([*model, *(f"{error:.1e}" for error in found)] for model, found in errors.items()),
    )
    return not all(error <= TOLERANCE for found in errors.values() for error in found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
