"""The README's example does what it says."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.one_device


def test_the_example_learns(capsys):
    readme = (Path(__file__).parent.parent / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)
    exec(example, {})
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
