"""Writes CUDA C++, in which sizes are marked so that they can become constants or arguments."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from singa_like.backends.variants import Parameter, Pattern
from singa_like.ir.kernel import Buffer

_SIZE = re.compile(r"(?<=[$@])-?\d+")
_MARK = re.compile(r"[$@]")
_LEAST_INT64 = -(1 << 63)
# Indices are computed in 32 bits if all counts are below this, which leaves room to step past them.
_LARGE = 1 << 30


def size(number: int) -> str:
    """An extent, stride or offset."""
    return f"${number}"


def bits(pattern: int) -> str:
    return f"@{pattern}"


class Template(NamedTuple):
    """A kernel apart from its sizes. Each of its `parts` has its own arguments and blocks."""

    body: str
    pointers: tuple[str, ...]
    index_type: str
    threads: int
    parts: int = 1

    def source(self, pattern: Pattern) -> tuple[str, str]:
        """The kernel's name, and its text."""
        values = iter(pattern)
        body = _MARK.sub(lambda mark: _bound(mark[0], next(values)), self.body)
        count = len({each for each in pattern if isinstance(each, Parameter)})
        fields = [f"{element} *b{number};" for number, element in enumerate(self.pointers)]
        fields += [f"int64 n{number};" for number in range(count)]
        parameter, opening = "const Arguments a", ["const Index block = blockIdx.x;"]
        if self.parts > 1:
            fields.append("int64 first_block;")
            parameter = f"const __grid_constant__ Parts<Arguments, {self.parts}> parts"
            opening = ["const Arguments &a = parts.of_block(blockIdx.x);"]
            opening.append("const Index block = blockIdx.x - a.first_block;")
        text = "\n".join(
            [
                "#include <kernel.cuh>",
                "namespace NAME_types {",
                f"using Index = {self.index_type};",
                f"struct Arguments {{ {' '.join(fields)} }};",
                f'extern "C" __global__ void __launch_bounds__({self.threads})',
                f"    NAME({parameter}) {{",
                *(f"  {line}" for line in opening),
                body,
                "}",
                "}",
                "",
            ]
        )
        name = f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        return name, text.replace("NAME", name)


class Code(NamedTuple):
    """One launch of a template."""

    template: Template
    sizes: Sequence[int]
    buffers: Sequence[Buffer]
    grid: tuple[int, int]


class Writer:
    """Collects a kernel's body, which may use `block` and the type `Index`."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1
        self._buffers: dict[Buffer, int] = {}

    def __call__(self, *lines: str) -> None:
        self._lines += ["  " * self._depth + line for line in lines]

    @contextlib.contextmanager
    def block(self, opening: str = "") -> Iterator[None]:
        self(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self("}")

    def pointer(self, buffer: Buffer) -> str:
        return f"a.b{self._buffers.setdefault(buffer, len(self._buffers))}"

    def code(self, threads: int, grid: tuple[int, int], counts: Iterable[int] = ()) -> Code:
        """`counts` are any numbers that indices reach, apart from the buffers' sizes."""
        text, buffers = "\n".join(self._lines), list(self._buffers)
        is_large = max([threads * grid[0], *counts, *(b.size for b in buffers)]) >= _LARGE
        pointers = tuple(buffer.dtype.name for buffer in buffers)
        template = Template(
            _SIZE.sub("", text), pointers, "int64" if is_large else "int32", threads
        )
        return Code(template, [*map(int, _SIZE.findall(text))], buffers, grid)


def _bound(mark: str, value: int | Parameter) -> str:
    if isinstance(value, Parameter):
        return f"Index(a.n{value.number})" if mark == "$" else f"a.n{value.number}"
    if value == _LEAST_INT64:  # C++ reads the digits before the sign, and they do not fit.
        return f"{value + 1} - 1"
    return str(value)
