"""What the code generator and the cost model know of the processor."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from singa_like.ir.types import DType

# Vector bytes and vector registers.
VECTOR_UNITS = {"avx512": (64, 32), "avx2": (32, 16), "neon": (16, 32), "sse": (16, 16)}


class Target(NamedTuple):
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    fused_multiply_add: bool
    converts_float16: bool
    cores: int
    """Of the machine, not of this process: the way work is cut up decides how sums round."""
    cache_bytes: int
    """The largest cache that a core has to itself."""
    first_cache_bytes: int

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def has_mask_registers(self) -> bool:
        """Without them, each mask takes a vector register, and masked stores can be very slow."""
        return self.has("avx512f")

    def shaped_like(self, unit: str) -> "Target":
        """This processor, tiled as another would be. LLVM legalises any vector width."""
        vector_bytes, registers = VECTOR_UNITS[unit]
        return self._replace(vector_bytes=vector_bytes, registers=registers)


@functools.cache
def host() -> Target:
    return with_features(llvm.get_host_cpu_name(), llvm.get_host_cpu_features())


def with_features(cpu: str, features: Mapping[str, bool]) -> Target:
    """A processor of this machine's architecture, with this machine's cores and caches."""
    if features.get("avx512bw"):
        unit = "avx512"
    elif features.get("avx2"):
        unit = "avx2"
    else:
        unit = "neon" if llvm.get_process_triple().startswith(("aarch64", "arm64")) else "sse"
    fused, halves = (bool(features.get(name)) or unit == "neon" for name in ("fma", "f16c"))
    flags = ",".join("-+"[is_on] + name for name, is_on in sorted(features.items()))
    cores = os.cpu_count() or 1
    caches = _cache_bytes(2, 1 << 20), _cache_bytes(0, 32 << 10)
    return Target(cpu, flags, *VECTOR_UNITS[unit], fused, halves, cores, *caches)


def _cache_bytes(number: int, default: int) -> int:
    """Linux numbers the first-level data cache 0, and the second-level cache 2."""
    described = Path(f"/sys/devices/system/cpu/cpu0/cache/index{number}/size")
    return int(described.read_text().strip("K\n")) << 10 if described.exists() else default
