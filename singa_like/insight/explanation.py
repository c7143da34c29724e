"""One step of a model as a page of HTML that needs nothing else."""

import html
import json
import os
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from singa_like.device.sites import here
from singa_like.insight.report import report
from singa_like.insight.step import Step
from singa_like.layer import Layer
from singa_like.tensor.nested import tensors_in

_SCRIPTS = ("elements.js", "step.js", "charts.js", "kernels.js", "graphs.js", "main.js")


def explain(
    model: Layer, *inputs: Any, path: os.PathLike[str] | str | None = None, **options: Any
) -> "Explanation":
    """Compiles and times a step of `model` on `inputs`, and then undoes it. Saves to any `path`."""
    data = report(Step(model, inputs, options), len(here().lines))
    types = [str(x._type) for x in tensors_in((inputs, options))]
    explanation = Explanation({"model": type(model).__name__, "inputs": types, **data})
    if path is not None:
        explanation.save(path)
    return explanation


class Explanation:
    def __init__(self, data: dict[str, Any]) -> None:
        self.data = data

    @property
    def html(self) -> str:
        def read(name: str) -> str:
            return resources.files(__package__).joinpath("page", name).read_text("utf-8")

        return Template(read("page.html")).substitute(
            title=html.escape(self.data["model"]),
            style=read("style.css"),
            # With no "<" in it, no name or line of source can end the script that holds it.
            data=json.dumps(self.data, separators=(",", ":")).replace("<", "\\u003c"),
            script="\n".join(map(read, _SCRIPTS)),
        )

    def save(self, path: os.PathLike[str] | str) -> None:
        Path(path).write_text(self.html, "utf-8")

    def __repr__(self) -> str:
        kernels, operations = self.data["kernels"], len(self.data["operations"])
        milliseconds = sum(kernel["nanoseconds"] for kernel in kernels) / 1e6
        return (
            f"Explanation({self.data['model']}: {operations} operations in {len(kernels)} kernels, "
            f"{milliseconds:.3f} ms; save(path) writes the page)"
        )

    def _repr_html_(self) -> str:
        """In a frame of its own, the page and the notebook cannot style or script each other."""
        frame = 'sandbox="allow-scripts" style="width:100%;height:900px;border:0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'
