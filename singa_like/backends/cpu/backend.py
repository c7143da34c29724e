"""The CPU, as a device sees it. LLVM is loaded by the first compile."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from singa_like.backends.base import Backend
from singa_like.backends.cpu import _native
from singa_like.backends.cpu.plan import Run, empty, release_memory
from singa_like.backends.quiet import quiet
from singa_like.ir.types import Array, DType, Shape
from singa_like.ops.convolution import filter_order

if TYPE_CHECKING:
    from singa_like.backends.cpu.compile import Compiler
    from singa_like.backends.cpu.target import Target


class CpuBackend(Backend):
    id, name = -1, "cpu"
    run = staticmethod(Run)
    release_memory = staticmethod(release_memory)
    filter_order = staticmethod(filter_order)

    def __init__(self, target: Target | None = None) -> None:
        self._target = target

    @functools.cached_property
    def compiler(self) -> Compiler:
        from singa_like.backends.cpu.compile import Compiler  # noqa: PLC0415

        return Compiler(self._target)

    def array(self, data: Any, shape: Shape, dtype: DType, strides: Shape | None) -> Array:
        array = empty(shape, dtype, strides)
        quiet.run(array.__setitem__, ..., data)
        return array

    def synchronize(self) -> None:
        """A run is over when it returns."""

    def counters(self) -> dict[str, int]:
        live_bytes, peak_bytes = _native.memory()
        generated = self.compiler.jit.generated if "compiler" in vars(self) else 0
        return {"generated": generated, "live_bytes": live_bytes, "peak_bytes": peak_bytes}
