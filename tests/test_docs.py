"""The API reference names everything that is public, and the manual's samples run."""

import importlib
import re

import pytest

from singa_like import autograd, tensor
from tests.support import ROOT

pytestmark = pytest.mark.one_device

# The reference gives each of these as part of a family, such as "`sin` with its `a-` form".
IN_A_FAMILY = re.compile(r"a?(sin|cos|tan)h?|u?int\d+|\w+[23]d|Optimizer")


SAMPLES = {
    path.stem: samples
    for path in ROOT.glob("docs/*.md")
    if (samples := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
}
# Their own tests also compare what the samples print.
CHECKED_ELSEWHERE = {"deployment", "inspecting"}
PACKAGES = [
    *("tensor", "autograd", "layer", "opt", "initializer", "device", "insight"),
    *("distributed", "parallel", "sonnx", "data", "train", "deploy"),
]


@pytest.mark.parametrize("name", PACKAGES)
def test_the_reference_names_all_that_a_package_exports(name):
    package = importlib.import_module(f"singa_like.{name}")
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert [n for n in package.__all__ if n not in words and not IN_A_FAMILY.fullmatch(n)] == []


@pytest.mark.parametrize("page", sorted(SAMPLES.keys() - CHECKED_ELSEWHERE))
def test_the_samples_of_a_page_run_in_order(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    if page == "gpu":
        request.getfixturevalue("gpu")
    names = {"autograd": autograd, "tensor": tensor, "x": tensor.ones(3)} if page == "api" else {}
    for sample in SAMPLES[page]:
        exec(sample, names)
