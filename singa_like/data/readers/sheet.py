"""Splits a CSV file into cells, through pyarrow, and keeps track of where each came from."""

import csv
import io
import re
from typing import Any

import numpy as np

from singa_like.data.readers.files import PathLike, extra, text_of

# The less likely a mark is to be part of a cell, the more it says about the file.
_DELIMITERS = "\t;|,"
_QUOTED = re.compile(r'"[^"]*"')
_DECLARATION = re.compile(r'"?sep=(.)"?\n')
_ROW_WITH_CONTENT = re.compile(r'^.*[^\s,;|"].*', re.MULTILINE)
_MINUS = re.compile(r"\N{MINUS SIGN}(?=\d)")
_BLOCK_BYTES = 1 << 24


class Sheet:
    """`columns` of trimmed text, without the empty rows, and the spreadsheet's numbers of `rows`.

    A column that is wholly empty is left out too, as a delimiter at the end of each line makes one.
    """

    def __init__(self, path: PathLike, delimiter: str | None, encoding: str, skip: int) -> None:
        # Some locales' spreadsheets write a true minus sign.
        self.path, text = path, _MINUS.sub("-", text_of(path, encoding))
        if declared := _DECLARATION.match(text):
            text, delimiter = text[declared.end() :], delimiter or declared[1]
        text = text.split("\n", skip)[-1]
        if not (first := _ROW_WITH_CONTENT.search(text)):
            raise ValueError(f"{path} has no rows")
        skip += bool(declared) + text.count("\n", 0, first.start())
        text = text[first.start() :].rstrip("\n") + "\n"
        line = _QUOTED.sub("", text[: 1 << 20]).partition("\n")[0]
        self.delimiter = delimiter or next((mark for mark in _DELIMITERS if mark in line), ",")
        if len(self.delimiter) != 1:
            raise ValueError(f"from_csv: the delimiter must be one character, not {delimiter!r}")

        columns, self.rows = self._parse(text, skip)
        if columns[-1][-1].as_py().endswith("\n") and not text.endswith('"\n'):
            raise ValueError(f"{path}, row {self.rows[-1]}: a quote is never closed")
        compute = extra("pyarrow.compute")
        columns = [compute.utf8_trim_whitespace(column).combine_chunks() for column in columns]
        is_filled, self.columns = np.zeros(len(self.rows), bool), []
        for column in columns:
            if (lengths := compute.binary_length(column).to_numpy()).any():
                is_filled |= lengths > 0
                self.columns.append(column)
        # With one column, an empty row is an empty cell.
        if len(self.columns) > 1 and not is_filled.all():
            self.rows = self.rows[is_filled]
            self.columns = [column.filter(is_filled) for column in self.columns]

    def _parse(self, text: str, skipped: int) -> tuple[list[Any], Any]:
        arrow, parser = extra("pyarrow"), extra("pyarrow.csv")
        blank: list[int] = []
        uneven: list[Any] = []

        def on_uneven(row: Any) -> str:
            if row.text.replace(self.delimiter, "").strip():
                uneven.append(row)
                return "error"
            blank.append(row.number - 1)
            return "skip"

        try:
            first = next(csv.reader(io.StringIO(text[: 1 << 24]), delimiter=self.delimiter))
            names = [str(number) for number in range(len(first))]
            table = parser.read_csv(
                arrow.py_buffer(text.encode()),
                # Only with one thread does it know the numbers of the rows.
                parser.ReadOptions(use_threads=False, column_names=names, block_size=_BLOCK_BYTES),
                parser.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_uneven,
                ),
                parser.ConvertOptions(column_types=dict.fromkeys(names, arrow.string())),
            )
        except (arrow.ArrowInvalid, csv.Error) as error:
            if not uneven:
                raise ValueError(f"{self.path} is not CSV, or has an open quote: {error}") from None
            row = uneven[0]
            raise ValueError(
                f"{self.path}, row {skipped + row.number}: there are {row.actual_columns} cells "
                f"between {self.delimiter!r}, but row {skipped + 1} has {row.expected_columns}: "
                f"{row.text!r:.80}. If there is a title above the table, give skip_rows=; if "
                "another mark parts the cells, delimiter="
            ) from None
        return table.columns, np.delete(np.arange(len(table) + len(blank)), blank) + skipped + 1
