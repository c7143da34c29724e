"""The API reference names everything that is public."""

import re

import pytest

from singa_like import autograd, device, distributed, initializer, layer, opt, sonnx, tensor
from tests.support import ROOT

pytestmark = pytest.mark.one_device

# The reference gives each of these as part of a family, such as "`sin` with its `a-` form".
IN_A_FAMILY = re.compile(r"a?(sin|cos|tan)h?|u?int\d+|\w+[23]d|Optimizer")


@pytest.mark.parametrize(
    "package", [tensor, autograd, layer, opt, initializer, device, distributed, sonnx]
)
def test_the_reference_names_all_that_a_package_exports(package):
    words = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text("utf-8")))
    assert [n for n in package.__all__ if n not in words and not IN_A_FAMILY.fullmatch(n)] == []
