"""A model's layers as a table, for a terminal or a notebook."""

import html
import io
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from rich import box, filesize
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from singa_like.insight.layer_counts import Row, count_layers
from singa_like.layer import Layer
from singa_like.tensor import Tensor

_HEADINGS = ("Layer", "Type", "Output", "Parameters", "FLOPs")
_ALIGNMENTS: tuple[Any, ...] = ("left", "left", "left", "right", "right")


def summary(model: Layer, *inputs: Any, depth: int | None = None, **options: Any) -> "Summary":
    """The layers of `model`, down to `depth`, for a forward pass on `inputs` in evaluation mode."""
    if depth is not None and depth < 0:
        raise ValueError(f"summary: depth must be at least 0, not {depth}")
    rows, parameters = count_layers(model, inputs, options)
    return Summary([row for row in rows if depth is None or row.depth <= depth], parameters)


class Summary:
    def __init__(self, rows: Sequence[Row], parameters: Sequence[Tensor]) -> None:
        self.rows = rows
        self.parameters, self.flops = rows[0].parameters, rows[0].flops
        self.trainable = sum(t.size() for t in parameters if t.stores_grad and t.requires_grad)
        self.parameter_bytes = sum(t.memsize() for t in parameters)

    def __repr__(self) -> str:
        text = io.StringIO()
        width = shutil.get_terminal_size((200, 0)).columns
        Console(file=text, width=width, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def __rich__(self) -> Table:
        columns = [
            Column(heading, justify=alignment, overflow="fold", no_wrap=alignment == "right")
            for heading, alignment in zip(_HEADINGS, _ALIGNMENTS, strict=True)
        ]
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        table.caption, table.caption_justify = self._totals(), "left"
        for cells in self._cells():
            table.add_row(*map(Text, cells))  # As Text, a name is never taken for markup.
        return table

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            shown = (
                f'<{tag} style="text-align:{side};white-space:pre">{html.escape(cell)}</{tag}>'
                for cell, side in zip(cells, _ALIGNMENTS, strict=True)
            )
            return f"<tr>{''.join(shown)}</tr>"

        body = "".join(line("td", cells) for cells in self._cells())
        head = line("th", _HEADINGS)
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{self._totals()}</p>"

    def _cells(self) -> Iterator[list[str]]:
        names: list[str] = []
        for row in self.rows:
            del names[row.depth :]
            name = row.name.removeprefix(f"{names[-1]}.") if names else "(model)"
            names.append(row.name)
            outputs = ", ".join(map(str, row.outputs)) if row.calls else "not called"
            outputs += f", {row.calls} calls" * (row.calls > 1)
            counts = [f"{row.parameters:,}"] * bool(row.parameters)
            counts += [f"{row.shared:,} shared"] * bool(row.shared)
            name = "  " * row.depth + (name if name.isprintable() else repr(name))
            yield [name, row.kind, outputs, " + ".join(counts), f"{row.flops:,}" * bool(row.flops)]

    def _totals(self) -> str:
        size = filesize.decimal(self.parameter_bytes)
        return f"{self.parameters:,} parameters, {size}; {self.trainable:,} of them trainable"
