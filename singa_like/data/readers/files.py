"""What the readers have in common."""

import contextlib
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def extra(module: str) -> Any:
    """A module of the `data` extra, which is loaded only by the reader that needs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f'this reader needs {module}: pip install "singa_like[data]"') from error


@contextlib.contextmanager
def reading(what: object, *errors: type[Exception]) -> Iterator[None]:
    """Names `what` in a parser's `errors`. The system's own already name their file."""
    try:
        yield
    except errors as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{what} is damaged, or in another format: {error}") from error


def text_of(path: PathLike, encoding: str) -> str:
    try:
        return Path(path).read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise ValueError(
            f'{path} is not {encoding} text; give its encoding, such as encoding="cp1252" or '
            f'"utf-16" ({error})'
        ) from None


def entries(source: PathLike | Iterable[PathLike], encoding: str) -> Iterator[tuple[str, str]]:
    """The place and the text of each line of a file or a list, but for blank ones and comments."""
    if isinstance(source, str | os.PathLike):
        title, lines = f"{source}, line", text_of(source, encoding).split("\n")
    else:
        title, lines = "entry", [os.fspath(each) for each in source]
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            yield f"{title} {number}", line


def chosen_members(
    path: PathLike, present: Sequence[str], unnamed: Sequence[str], named: dict[str, str]
) -> dict[str, str]:
    """`named`, once all are found. If nothing is asked for, it is all, under their own names."""
    for member in (*unnamed, *named.values()):
        if member not in present:
            raise ValueError(f"{path} has no array {member!r}, only {', '.join(present)}")
    if not present:
        raise ValueError(f"{path} holds no arrays")
    return named if unnamed or named else {member: member for member in present}


def as_classes(classes: Iterable[object]) -> tuple[str, ...]:
    names = tuple(map(str, classes))
    if isinstance(classes, str) or len(set(names)) < len(names):
        raise ValueError(f"classes must be a list of different names, not {classes!r}")
    return names
