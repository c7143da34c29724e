"""Fails unless all that singa_like installs is under a licence that Apache-2.0 code may use."""

import re
import sys
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

PERMISSIVE = re.compile(r"Apache|BSD|CC0|ISC|LLVM-exception|MIT|PSF|Python Software|Zlib")


def dependencies(name: str) -> Iterator[str]:
    for requirement in map(Requirement, metadata.requires(name) or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            yield requirement.name
            yield from dependencies(requirement.name)


def licences(name: str) -> list[str]:
    """All that bind the package's users; where there is a choice, it is one entry."""
    fields = metadata.metadata(name)
    for expression in fields.get_all("License-Expression", []):
        return str(expression).split(" AND ")
    classifiers = [c for c in fields.get_all("Classifier", []) if c.startswith("License ::")]
    return classifiers or fields.get_all("License", ["unknown"])


def main() -> int:
    refused = 0
    for name in sorted(set(dependencies("singa_like"))):
        accepted = all(map(PERMISSIVE.search, licences(name)))
        refused += not accepted
        print(f"{'ok' if accepted else 'REFUSED':8}{name}: {', '.join(licences(name))}")
    return refused


if __name__ == "__main__":
    sys.exit(main())
