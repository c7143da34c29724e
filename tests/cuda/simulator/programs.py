"""Compiles the kernels' source with g++ to run it, and with NVRTC to see that it would compile.

Both wait for the first kernel to be run, and then take all that have come by as one program.
"""

# Methods take the place of NVIDIA's functions, under their names.
# ruff: noqa: N802

import ctypes
import itertools
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cupy.cuda import driver

from singa_like.backends.cuda import kernels
from tests.cuda.simulator.signatures import replace

HERE = Path(__file__).parent
ARCHITECTURE = "sm_90"
_FAULTS = {1: "only some threads reached a barrier or a shuffle", 2: "an access was misaligned"}
_MOST_ARGUMENT_BYTES = 32764


def shared_library(path, *arguments, source=None):
    command = ["g++", "-shared", "-fPIC", "-pipe", "-o", path, *arguments]
    built = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert built.returncode == 0, built.stderr[:4000]
    return path


class Function:
    def __init__(self, name, source):
        self.name, self.source, self.address = name, source, None
        self.threads = int(re.search(r"__launch_bounds__\((\d+)\)", source)[1])
        self.cooperates = "__syncthreads" in source or "across_team" in source
        parts = re.search(r"Parts<Arguments, (\d+)>", source)
        fields = re.search(r"struct Arguments {(.*)}", source)[1].count(";")
        self.argument_bytes = 8 * fields * (int(parts[1]) if parts else 1)
        assert self.argument_bytes <= _MOST_ARGUMENT_BYTES


class Programs:
    def __init__(self, folder, *, with_nvrtc):
        self.folder, self.with_nvrtc = folder, with_nvrtc
        self._functions = []
        self._by_name, self._sources, self._waiting = {}, [], []
        self._numbers, self._nvrtc, self._compiling = itertools.count(), ThreadPoolExecutor(1), []
        self._threads_path = shared_library(
            folder / "threads.so", "-O2", "-fcf-protection=none", HERE / "threads.cpp"
        )
        self._threads = ctypes.CDLL(self._threads_path)
        self._threads.run_grid.argtypes = [ctypes.c_void_p, ctypes.c_char_p, *[ctypes.c_int] * 4]

    def install(self, patch):
        self.real_compile = kernels.compile_to_cubin
        patch.setattr(kernels, "compile_to_cubin", lambda source, _: source.encode())
        patch.setattr(kernels.nvrtc, "getVersion", lambda: "simulated")
        replace(patch, driver, self, "moduleLoadData moduleGetFunction moduleUnload")

    def moduleLoadData(self, image):
        self._sources.append(image.decode())
        return len(self._sources) - 1

    def moduleGetFunction(self, module, name):
        assert f" {name}(" in self._sources[module]
        if name not in self._by_name:
            self._by_name[name] = Function(name, self._sources[module])
            self._waiting.append(self._by_name[name])
        self._functions.append((module, self._by_name[name]))
        return len(self._functions) - 1

    def moduleUnload(self, module):
        self._sources[module] = None

    def loaded(self, handle):
        module, function = self._functions[handle]
        assert self._sources[module] is not None, "the kernel has been unloaded"
        return function

    def run(self, handle, grid, arguments):
        function = self.loaded(handle)
        if function.address is None:
            self._compile_for_cpu(function)
        shape = (*grid, function.threads, function.cooperates)
        fault = self._threads.run_grid(function.address, arguments, *shape)
        assert not fault, f"{_FAULTS[fault]} in\n{function.source}"

    def check_with_nvrtc(self):
        """Raises if NVRTC refuses any kernel that has been loaded."""
        self._start_nvrtc()
        self._waiting = []
        compiling, self._compiling = self._compiling, []
        for cubin in compiling:
            assert cubin.result().startswith(b"\x7fELF")

    def _start_nvrtc(self):
        if self.with_nvrtc and self._waiting:
            source = "".join(function.source for function in self._waiting)
            self._compiling.append(self._nvrtc.submit(self.real_compile, source, ARCHITECTURE))

    def _compile_for_cpu(self, needed):
        self._start_nvrtc()
        functions, self._waiting = {needed, *self._waiting}, []
        source = "".join(function.source + _entry_point(function) for function in functions)
        path = shared_library(
            self.folder / f"{next(self._numbers)}.so",
            *("-std=c++17", "-ffp-contract=off", "-fsanitize=alignment", "-w", "-fno-exceptions"),
            *("-fno-asynchronous-unwind-tables", "-fvisibility=hidden", "-nostdlib"),
            *(f"-I{HERE}", f"-I{kernels.HEADERS}", "-xc++", "-", "-xnone"),
            *(self._threads_path, "-lgcc"),
            source=source,
        )
        library = ctypes.CDLL(path)
        path.unlink()
        for function in functions:
            function.address = ctypes.cast(library[f"run_{function.name}"], ctypes.c_void_p)


def _entry_point(function):
    kernel = f"{function.name}_types::{function.name}"
    return f"""
        static_assert(size_of_arguments({kernel}) == {function.argument_bytes});
        extern "C" [[gnu::visibility("default")]] void run_{function.name}(const void *arguments) {{
          call({kernel}, arguments);
        }}
    """
