"""Compiles kernels with NVRTC and loads them, reusing what it can."""

from __future__ import annotations

import functools
import os
from array import array
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from cupy.cuda import driver, nvrtc

from singa_like.backends.cuda.gpu import Gpu
from singa_like.backends.cuda.source import Template
from singa_like.backends.disk_cache import DiskCache
from singa_like.backends.variants import Pattern, Variants

HEADERS = Path(__file__).parent / "include"


def options(architecture: str) -> list[str]:
    """No product is contracted with a sum, so fusing never changes how a formula rounds."""
    return [f"--gpu-architecture={architecture}", "--std=c++17", "--fmad=false"]


def compile_to_cubin(source: str, architecture: str) -> bytes:
    headers = _headers()
    program = nvrtc.createProgram(source, "kernel.cu", list(headers.values()), list(headers))
    try:
        nvrtc.compileProgram(program, options(architecture))
        return bytes(nvrtc.getCUBIN(program))
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC refused a kernel:\n{nvrtc.getProgramLog(program)}") from error
    finally:
        nvrtc.destroyProgram(program)


@functools.cache
def _headers() -> dict[bytes, bytes]:
    return {path.name.encode(): path.read_bytes() for path in sorted(HEADERS.glob("*.cuh"))}


class Kernel:
    """Takes one argument, a struct of 64-bit words. It can be launched once it is loaded."""

    def __init__(self, name: str, source: str, threads: int) -> None:
        self.name, self.source, self.threads = name, source, threads
        self.function: int | None = None

    def launch(self, grid: tuple[int, int], values: list[int], stream: int) -> None:
        words = array("q", values)
        arguments = array("Q", words.buffer_info()[:1])
        shape = (*grid, 1, self.threads, 1, 1)
        driver.launchKernel(self.function, *shape, 0, stream, arguments.buffer_info()[0], 0)


class Kernels:
    def __init__(self, gpu: Gpu, cache: DiskCache) -> None:
        self.gpu, self.cache = gpu, cache
        self.variants = Variants[Kernel]()
        self.generated = 0
        """How many kernels NVRTC has compiled."""

    def choose(
        self, template: Template, sizes: Sequence[int], *, shapes_vary: bool
    ) -> tuple[Kernel, list[int]]:
        make = functools.partial(self._new, template)
        return self.variants.choose(template, sizes, make, shapes_vary=shapes_vary)

    def with_pattern(self, template: Template, pattern: Pattern) -> Kernel:
        new = functools.partial(self._new, template, pattern)
        return self.variants.choose((template, pattern), (), lambda _: new(), shapes_vary=False)[0]

    def load(self, kernels: Sequence[Kernel]) -> None:
        """Those that the cache lacks are compiled side by side."""
        missing = {k: self._key(k) for k in kernels if k.function is None}
        cubins = {kernel: self.cache.get(key) for kernel, key in missing.items()}
        pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        try:
            compiling: dict[Kernel, Future[bytes]] = {
                kernel: pool.submit(compile_to_cubin, kernel.source, self.gpu.architecture)
                for kernel, cubin in cubins.items()
                if cubin is None
            }
            for kernel, future in compiling.items():
                cubins[kernel] = cubin = future.result()
                self.generated += 1
                self.cache.put(missing[kernel], cubin)
        finally:
            pool.shutdown(cancel_futures=True)
        with self.gpu.lock, self.gpu.current():
            self.gpu.dispose_of_retired()
            for kernel, image in cubins.items():
                module = driver.moduleLoadData(image)
                self.gpu.retire_with(kernel, driver.moduleUnload, module)
                kernel.function = driver.moduleGetFunction(module, kernel.name)

    @staticmethod
    def _new(template: Template, pattern: Pattern) -> Kernel:
        return Kernel(*template.source(pattern), template.threads)

    def _key(self, kernel: Kernel) -> str:
        toolchain = f"nvrtc {nvrtc.getVersion()}", *options(self.gpu.architecture)
        return "\n".join((*toolchain, *map(bytes.decode, _headers().values()), kernel.source))
