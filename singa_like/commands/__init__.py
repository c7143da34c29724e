"""The command line. Each command imports what it needs, so `info` works when much else does not."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from singa_like.commands.output import one_line


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit code: 1 for a failure. Wrong usage exits with 2."""
    options = vars(_parser().parse_args(arguments))
    module, name = options.pop("run")
    try:
        getattr(import_module(f"{__name__}.{module}"), name)(**options)
    except Exception as error:
        sys.stdout.flush()
        print(f"error: {one_line(error)}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m singa_like")
    commands = parser.add_subparsers(required=True)
    info = commands.add_parser("info", help="show versions, processor, threads, GPU, MPI and cache")
    info.set_defaults(run=("machine", "info"))

    model = argparse.ArgumentParser(add_help=False)
    model.add_argument("path", metavar="MODEL.onnx")
    for flag, kind, form, meaning in (
        ("--dim", _extent, "NAME=N", "the extent of a named dynamic dimension (default: 1)"),
        ("--shape", _shape, "INPUT=N,N,...", "the whole shape of an input"),
    ):
        model.add_argument(flag, type=kind, action="append", default=[], metavar=form, help=meaning)
    model.add_argument("--device", default="CPU", help="CPU (default), CUDA or CUDA:n")
    check = commands.add_parser(
        "check", parents=[model], help="find out whether an ONNX model runs"
    )
    check.set_defaults(run=("models", "check"))
    bench = commands.add_parser("bench", parents=[model], help="time an ONNX model")
    bench.add_argument("--runs", type=_positive, help="(default: as many as fit in two seconds)")
    bench.add_argument(
        "--threads", type=_positive, help="(default: all the cores that are allowed)"
    )
    bench.set_defaults(run=("models", "bench"))

    cache = commands.add_parser("cache", help="with `clear`, remove the compiled kernels on disk")
    clear = cache.add_subparsers(required=True).add_parser("clear")
    clear.set_defaults(run=("machine", "clear_cache"))
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, equals, extents = text.rpartition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} has no name and '='")
    return name, tuple(map(_positive, extents.split(","))) if extents else ()


def _extent(text: str) -> tuple[str, int]:
    return _shape(text)[0], _positive(text.rpartition("=")[2])
