"""From a model to its three files."""

import ctypes
import os
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from onnx import ModelProto

from singa_like.backends.cpu.portable import portable
from singa_like.backends.cpu.target import Target
from singa_like.backends.undisturbed import undisturbed
from singa_like.checkpoint.replacing import require_replaceable, sync, sync_folder
from singa_like.deploy.capture import capture
from singa_like.deploy.planning import plan_for
from singa_like.deploy.sources import header, plan_source, public_names
from singa_like.deploy.toolchain import find_compiler, link_library
from singa_like.deploy.weights import write_weights


class Library(NamedTuple):
    library: Path
    header: Path
    weights: Path


def export_library(
    module_or_onnx: Callable[..., Any] | ModelProto | str | os.PathLike[str],
    example_inputs: Any,
    folder: str | os.PathLike[str],
    *,
    name: str = "model",
    cpu: str | None = None,
    cores: int | None = None,
) -> Library:
    """Writes `lib<name>.so`, `<name>.h` and `<name>.weights`, for inputs shaped as the examples.

    A Module, Layer or function is taken in evaluation mode. `cpu` is LLVM's name for the processor
    that is to run it, and its work is cut up for so many `cores`. Both default to this machine's.
    """
    if sys.platform != "linux":
        raise NotImplementedError("export_library works only on Linux")
    _require_free(name)
    compiler, target, folder = find_compiler(), _target(cpu, cores), Path(folder).resolve()
    files = Library(folder / f"lib{name}.so", folder / f"{name}.h", folder / f"{name}.weights")
    # The files are made aside, on the same file system, so that a failure changes nothing.
    nearest = next(filter(Path.exists, (folder, *folder.parents)))
    if not nearest.is_dir():
        raise NotADirectoryError(f"{nearest} is not a folder")
    for path in files if nearest == folder else ():
        require_replaceable(path)

    captured = capture(module_or_onnx, example_inputs)
    plan, weights = plan_for(captured, target)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=nearest) as aside:
        drafts = Library(*(Path(aside, path.name) for path in files))
        drafts.header.write_text(header(name, captured, target))
        source = plan_source(plan, captured, write_weights(weights, drafts.weights), target)
        link_library(compiler, source, plan.functions, public_names(name), drafts.library)
        for draft in drafts:
            sync(draft)
        folder.mkdir(parents=True, exist_ok=True)
        for draft, path in zip(drafts, files, strict=True):
            draft.replace(path)
    sync_folder(folder)
    return files


def _require_free(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ValueError(
            f"the name must be a letter and then letters, digits or underscores, not {name!r}"
        )
    for symbol in public_names(name).values():
        if symbol == "pool_create" or hasattr(ctypes.CDLL(None), symbol):
            raise ValueError(f"the name {name!r} cannot be used, as {symbol} is taken")


def _target(cpu: str | None, cores: int | None) -> Target:
    if not isinstance(cpu, str | None):
        raise TypeError(f"cpu must be the name of a processor, not {cpu!r}")
    if cores is not None and (not isinstance(cores, int) or cores < 1):
        raise ValueError(f"cores must be a positive integer, not {cores!r}")
    with undisturbed():
        target = portable(cpu)
    return target._replace(cores=cores or target.cores)
