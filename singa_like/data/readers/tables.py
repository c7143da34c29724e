"""CSV files: which columns make up which field."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from singa_like.data.columns import Column, Columns, InMemory
from singa_like.data.dataset import Dataset
from singa_like.data.readers import cells
from singa_like.data.readers.files import PathLike, as_classes
from singa_like.data.readers.sheet import Sheet

Choice: TypeAlias = str | int | Iterable[str | int]
"""Columns, by their headings or their positions."""


def from_csv(
    path: PathLike,
    /,
    *,
    ignore: Choice = (),
    header: bool | None = None,
    classes: Iterable[str] | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    **fields: Choice,
) -> Dataset:
    """A table, read into memory. Each keyword makes a field of some columns, as `labels="kind"`.

    `samples` comes first, and is by default every column that is not in another field or in
    `ignore`. `labels` is one column of whole numbers or of text; any other field has the shape
    (rows, columns). `header`, `delimiter` and `decimal` are needed only if the file leaves a doubt.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f'from_csv: decimal is "." or ",", not {decimal!r}')
    wanted = {name: _as_list(choice) for name, choice in fields.items()}
    ignored = _as_list(ignore)
    sheet = Sheet(path, delimiter, encoding, skip_rows)
    if header is None:
        header = _has_header(sheet, [key for keys in (ignored, *wanted.values()) for key in keys])
    headings = [column[0].as_py() for column in sheet.columns] if header else None
    columns = _below(sheet, headings)
    chosen = {name: _positions(sheet, headings, keys) for name, keys in wanted.items()}
    choices = [_positions(sheet, headings, ignored), *chosen.values()]
    if samples := chosen.get("samples") or _unchosen(sheet, headings, choices):
        chosen = {"samples": samples} | chosen
    if len(chosen.get("labels", [0])) != 1 or not all(chosen.values()):
        raise ValueError("from_csv: labels must be one column, and any other field at least one")

    used = [columns[number] for numbers in chosen.values() for number in numbers]
    decimal = decimal or cells.decimal_mark(used, sheet.delimiter)
    known = None if classes is None else as_classes(classes)
    made: dict[str, Column] = {}
    for name, numbers in chosen.items():
        if name == "labels":
            values, known = cells.labels(columns[numbers[0]], decimal, known)
        else:
            values = np.column_stack([cells.numbers(columns[n], decimal) for n in numbers])
        made[name] = InMemory(values)
    return Columns([], made, known)


def _as_list(choice: Choice) -> list[str | int]:
    return (
        list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    )


def _has_header(sheet: Sheet, keys: Sequence[str | int]) -> bool:
    first = [column[0].as_py() for column in sheet.columns]
    if any(isinstance(key, str) for key in keys) or not any(map(cells.is_number, first)):
        return True
    raise ValueError(
        f"{sheet.path}, row {sheet.rows[0]} has numbers, so it may be headings or a sample: "
        f"{', '.join(first):.80}. Give header=True or header=False"
    )


def _below(sheet: Sheet, headings: list[str] | None) -> list[cells.Cells]:
    start = 1 if headings else 0
    if len(sheet.rows) == start:
        raise ValueError(f"{sheet.path} has headings, but no rows below them")
    titles = [
        repr(text) if text else str(n)
        for n, text in enumerate(headings or [""] * len(sheet.columns))
    ]
    return [
        cells.Cells(str(sheet.path), title, sheet.rows[start:], texts[start:])
        for title, texts in zip(titles, sheet.columns, strict=True)
    ]


def _positions(sheet: Sheet, headings: list[str] | None, keys: Sequence[str | int]) -> list[int]:
    count, found = len(sheet.columns), []
    by_heading: dict[str | int, list[int]] = {}
    for number, heading in enumerate(headings or ()):
        by_heading.setdefault(heading, []).append(number)
    for key in keys:
        if not isinstance(key, str) and -count <= key < count:
            found.append(key % count)
        elif len(matches := by_heading.get(key, [])) == 1:
            found += matches
        elif matches:
            raise ValueError(f"{sheet.path}: columns {matches} are all {key!r}; give a position")
        else:
            present = f"{headings!s:.200}" if headings else f"{count} without headings"
            raise ValueError(
                f"{sheet.path} has no column {key!r}: row {sheet.rows[0]} has {present}. If that "
                "is a title, give skip_rows=; if it is wrongly split, delimiter="
            )
    return found


def _unchosen(sheet: Sheet, headings: list[str] | None, choices: list[list[int]]) -> list[int]:
    taken = {number for numbers in choices for number in numbers}
    others = [number for number in range(len(sheet.columns)) if number not in taken]
    for number in others:
        if headings and not headings[number]:
            # Such as the row numbers that pandas and R write, which must not become a feature.
            raise ValueError(
                f"{sheet.path}, row {sheet.rows[0]}: column {number} has no heading. Give "
                f"ignore={number} to leave it out, samples= to use it, or skip_rows= for a title"
            )
    return others
