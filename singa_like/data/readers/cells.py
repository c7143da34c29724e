"""Turns columns of text into numbers and labels, or says which cell is at fault."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from singa_like.data.readers.files import extra
from singa_like.ir.types import Array

_NUMBER = r"^[+-]?(\d+[{0}]?\d*|[{0}]\d+)([eE][+-]?\d+)?$"
_GROUPED = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
"""A number whose mark may be a decimal one, or may stand between thousands."""
_MISSING = re.compile(r"n/?a|nan|null|none|\?|-+|#[a-z/0]+[!?]?", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x1f]")


class Cells(NamedTuple):
    """One column, below its heading."""

    file: str
    title: str
    rows: Array
    texts: Any

    def fault(self, is_bad: Any, problem: str) -> ValueError:
        """For the first cell that `is_bad`."""
        index = int(np.argmax(is_bad))
        text = self.texts[index].as_py()
        said = f"{text!r:.60} {problem}" if text else "the cell is empty"
        return ValueError(f"{self.file}, row {self.rows[index]}, column {self.title}: {said}")

    def match(self, pattern: str) -> Array:
        return np.asarray(extra("pyarrow.compute").match_substring_regex(self.texts, pattern))

    def contain(self, mark: str) -> Array:
        return np.asarray(extra("pyarrow.compute").match_substring(self.texts, mark))


def is_number(text: str) -> bool:
    return re.match(_NUMBER.format(".,"), text) is not None


def decimal_mark(columns: Sequence[Cells], delimiter: str) -> str:
    """The one that some number proves. Between commas, a point needs no proof."""
    if delimiter == ",":
        columns = [cells for cells in columns if cells.contain(",").any()]
    doubt = None
    for cells in columns:
        is_grouped = cells.match(_GROUPED)
        for mark in ".,":
            if (cells.contain(mark) & ~is_grouped & cells.match(_NUMBER.format(mark))).any():
                return mark
        if doubt is None and is_grouped.any():
            problem = 'may have decimals or thousands; if decimals, give decimal="." or ","'
            doubt = cells.fault(is_grouped, problem)
    if doubt:
        raise doubt
    return "."


def numbers(cells: Cells, decimal: str) -> Array:
    arrow, compute = extra("pyarrow"), extra("pyarrow.compute")
    texts = cells.texts
    if decimal == ",":
        # A point then becomes something that no number has.
        texts = compute.replace_substring(compute.replace_substring(texts, ".", "?"), ",", ".")
    try:
        values: Array = texts.cast(arrow.float64()).to_numpy()
    except arrow.ArrowInvalid:
        raise cells.fault(
            ~cells.match(_NUMBER.format(decimal)),
            f"is not a plain number with decimal={decimal!r}; ignore= leaves a column out",
        ) from None
    if not (is_finite := np.isfinite(values)).all():
        raise cells.fault(~is_finite, "is not a finite number")
    return values


def labels(
    cells: Cells, decimal: str, classes: tuple[str, ...] | None
) -> tuple[Array, tuple[str, ...] | None]:
    """Whole numbers as they are; or for text, its place among the classes, and those."""
    encoded = cells.texts.dictionary_encode()
    names, codes = [*map(_normal, encoded.dictionary.to_pylist())], encoded.indices.to_numpy()

    def refuse(is_bad: Sequence[bool], problem: str) -> None:
        if any(is_bad):
            raise cells.fault(np.array(is_bad)[codes], problem)

    refuse([not name for name in names], "")
    if classes is None:
        are_numbers = np.array([*map(is_number, names)])
        if are_numbers.all():
            values = numbers(cells, decimal)
            if (is_bad := (values % 1 != 0) | (abs(values) > 2**53)).any():
                raise cells.fault(is_bad, "is not a class's number; give responses= or classes=")
            return values.astype(np.int64), None
        advice = "; if it is a class, list them all in classes="
        refuse([bool(_MISSING.fullmatch(name)) for name in names], "marks a missing value" + advice)
        is_odd = are_numbers != (are_numbers[codes].mean() >= 0.5)
        refuse(is_odd.tolist(), "is among labels that mix numbers and text" + advice)
        are_broken = [bool(_CONTROL.search(name)) for name in names]
        refuse(are_broken, "has a line break or another control character" + advice)
        spellings: dict[str, str] = {}
        are_respelt = [spellings.setdefault(_gist(name), name) != name for name in names]
        refuse(are_respelt, "looks like another spelling of a label above it" + advice)
        classes = tuple(sorted(set(names)))
    places = {_normal(name): number for number, name in enumerate(classes)}
    refuse([name not in places for name in names], f"is not in classes: {', '.join(classes):.200}")
    return np.array([places[name] for name in names], np.int64)[codes], classes


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _gist(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".,;")
