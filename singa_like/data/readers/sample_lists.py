"""Lists that name the files of a data set, and the samples to use from each."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from singa_like.data.dataset import Dataset, concatenate
from singa_like.data.readers.files import PathLike, entries

_LINE = re.compile(r"(?P<file>.+?)(?:\s+(?P<way>only|except)\s+(?P<samples>\d.*))?")
_RANGE = re.compile(r"(\d+)(?::(\d+))?")


def from_sample_list(
    source: PathLike | Iterable[PathLike],
    reader: Callable[[Path], Dataset],
    *,
    encoding: str = "utf-8",
) -> Dataset:
    """The files that a text file or a list names, each opened by `reader`, end to end.

    A line may go on with `only` or `except`, and positions or ranges: `run1.h5 except 3 10:20`.
    The paths in a text file start from its folder.
    """
    folder = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    parts = []
    for place, line in entries(source, encoding):
        try:
            parts.append(_part(line, folder, reader))
        except Exception as error:
            error.add_note(f"in {place}: {line:.100}")
            raise
    if not parts:
        raise ValueError(f"the sample list {source} names no files")
    return concatenate(parts)


def _part(line: str, folder: Path, reader: Callable[[Path], Dataset]) -> Dataset:
    match = _LINE.fullmatch(line)
    assert match, "every line that is not empty names a file"
    whole = reader(folder / match["file"])
    if not match["way"]:
        return whole
    is_named = np.zeros(len(whole), bool)
    for word in match["samples"].replace(",", " ").split():
        if not (ends := _RANGE.fullmatch(word)):
            raise ValueError(f"{word!r} is not a position, such as 3, or a range, such as 10:20")
        start = int(ends[1])
        stop = int(ends[2] or start + 1)
        if not start < stop <= len(whole):
            raise ValueError(f"{word} is not among the {len(whole)} samples of {match['file']}")
        is_named[start:stop] = True
    return whole.subset(is_named if match["way"] == "only" else ~is_named)
