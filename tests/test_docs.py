"""The API reference names everything that is public."""

import importlib
import re

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.one_device

# The reference gives each of these as part of a family, such as "`sin` with its `a-` form".
IN_A_FAMILY = re.compile(r"a?(sin|cos|tan)h?|u?int\d+|\w+[23]d|Optimizer")


PACKAGES = (
    "tensor autograd layer opt initializer device distributed sonnx data train parallel deploy"
)


@pytest.mark.parametrize("name", PACKAGES.split())
def test_the_reference_names_all_that_a_package_exports(name):
    package = importlib.import_module(f"singa_like.{name}")
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert [n for n in package.__all__ if n not in words and not IN_A_FAMILY.fullmatch(n)] == []
