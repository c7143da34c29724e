"""Targets for code that leaves this machine, and so must tell where it can run."""

import functools
import platform
from typing import NamedTuple

import llvmlite.binding as llvm

from singa_like.backends.cpu.target import Target, host, with_features

_EBX, _ECX = 1, 2
_AVX_STATE, _AVX512_STATE = 0x06, 0xE6


class Feature(NamedTuple):
    """A bit that CPUID gives, and the bits of XCR0 by which the system enables its registers."""

    name: str
    leaf: int
    word: int
    bit: int
    state: int = 0


# Those of x86-64-v4 that kernels gain from. All others are switched off, and so need no check.
_FEATURES = (
    Feature("sse3", 1, _ECX, 0),
    Feature("ssse3", 1, _ECX, 9),
    Feature("sse4.1", 1, _ECX, 19),
    Feature("sse4.2", 1, _ECX, 20),
    Feature("movbe", 1, _ECX, 22),
    Feature("popcnt", 1, _ECX, 23),
    Feature("lzcnt", 0x80000001, _ECX, 5),
    Feature("bmi", 7, _EBX, 3),
    Feature("bmi2", 7, _EBX, 8),
    Feature("avx", 1, _ECX, 28, _AVX_STATE),
    Feature("f16c", 1, _ECX, 29, _AVX_STATE),
    Feature("fma", 1, _ECX, 12, _AVX_STATE),
    Feature("avx2", 7, _EBX, 5, _AVX_STATE),
    Feature("avx512f", 7, _EBX, 16, _AVX512_STATE),
    Feature("avx512dq", 7, _EBX, 17, _AVX512_STATE),
    Feature("avx512cd", 7, _EBX, 28, _AVX512_STATE),
    Feature("avx512bw", 7, _EBX, 30, _AVX512_STATE),
    Feature("avx512vl", 7, _EBX, 31, _AVX512_STATE),
)
_BASELINE = ("64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2")
# With a 64-bit triple, LLVM ends the process if it does not know the processor.
_PROBING_TRIPLE = "i686-unknown-linux-gnu"


def is_x86() -> bool:
    return platform.machine() == "x86_64"


def portable(cpu: str | None) -> Target:
    """The processor that LLVM calls `cpu`, or this one, using only features that can be checked."""
    if not is_x86():
        if cpu is not None:
            raise ValueError(f"a processor can be named only on x86-64, not {platform.machine()}")
        return with_features("generic", {})
    if cpu is not None and not (cpu.isprintable() and _has(cpu, "sse2")):
        raise ValueError(
            f"LLVM knows no x86-64 processor named {cpu!r}. Some that it knows are x86-64, "
            "x86-64-v2, x86-64-v3, x86-64-v4, haswell, skylake-avx512 and znver4"
        )
    has = host().has if cpu is None else functools.partial(_has, cpu)
    # LLVM 18 to 21 have this switch for the width of AVX-512, which the processor's name sets.
    features = {name: False for name in llvm.get_host_cpu_features() if name != "evex512"}
    features |= dict.fromkeys(_BASELINE, True) | {f.name: has(f.name) for f in _FEATURES}
    return with_features(cpu or host().cpu, features)


def needed_features(target: Target) -> list[Feature]:
    return [feature for feature in _FEATURES if target.has(feature.name)]


def stand_in(target: Target) -> Target:
    """Makes code that runs here, and that lays data out as `target`'s does."""
    own = host()
    return target._replace(
        cpu=own.cpu,
        features=own.features,
        fused_multiply_add=own.fused_multiply_add,
        converts_float16=own.converts_float16,
    )


@functools.cache
def _has(cpu: str, feature: str) -> bool:
    """llvmlite cannot list features, but LLVM inlines a function only where its own are there."""
    source = f"""
        target triple = "{_PROBING_TRIPLE}"
        declare void @effect()
        define void @callee() "target-cpu"="i386" "target-features"="+{feature}" {{
          call void @effect()
          ret void
        }}
        define void @caller() {{
          call void @callee()
          ret void
        }}
    """
    llvm.initialize_native_target()
    machine = llvm.Target.from_triple(_PROBING_TRIPLE).create_target_machine(cpu)
    with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
        builder = llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(speed_level=2))
        builder.getModulePassManager().run(module, builder)
        return "@effect" in str(module.get_function("caller"))
