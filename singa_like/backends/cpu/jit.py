"""Turns scheduled code into loaded machine code, reusing what it can."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from singa_like.backends.cpu import sizes
from singa_like.backends.cpu.builder import ENTRY_POINT, Builder
from singa_like.backends.cpu.schedule import Code
from singa_like.backends.cpu.target import Target
from singa_like.backends.disk_cache import DiskCache
from singa_like.backends.variants import Pattern, Variants


class Function(NamedTuple):
    symbol: str
    object_file: bytes
    """Any linker can take it, since its symbol is named after its source."""
    address: int
    library: object
    """The code is unloaded when nothing holds this any more."""


class Jit:
    def __init__(self, target: Target, cache: DiskCache) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        llvm.initialize_native_asmparser()
        self.target, self.cache = target, cache
        self.generated = 0
        """How many functions LLVM has compiled."""
        self._machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
            target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
        )
        # The other linker maps a kernel's sections apart, and aborts if that is by over 2 GB.
        self._linker = llvm.create_lljit_compiler(self._machine, use_jit_link=True)
        self._names = itertools.count()
        self.variants = Variants[Function]()

    def function(self, code: Code, *, shapes_vary: bool) -> tuple[Function, Sequence[int]]:
        """With the sizes that it takes at run time."""
        template, numbers = sizes.separate(code)  # type: ignore[arg-type]
        return self.variants.choose(
            template,
            numbers,
            lambda pattern: self._load(self.source(code, pattern)),
            shapes_vary=shapes_vary,
        )

    def source(self, code: Code, pattern: Pattern) -> str:
        builder = Builder(self.target)
        sizes.bind(code, pattern, builder.size).emit(builder)
        return builder.source()

    def _load(self, source: str) -> Function:
        symbol = f"stage_{hashlib.sha256(source.encode()).hexdigest()[:32]}"
        source = source.replace(f"@{ENTRY_POINT}(", f"@{symbol}(")
        toolchain = (
            llvmlite.__version__,
            self._machine.triple,
            self.target.cpu,
            self.target.features,
        )
        key = "\n".join((*toolchain, source))
        code = self.cache.get(key)
        if code is None:
            code = self._compile(source)
            self.cache.put(key, code)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol(symbol).link(self._linker, f"stage{next(self._names)}")
        return Function(symbol, code, library[symbol], library)

    def _compile(self, source: str) -> bytes:
        """The emitters hoist and share values themselves, so little else is needed of LLVM."""
        self.generated += 1
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            module.triple, module.data_layout = self._machine.triple, str(self._machine.target_data)
            module.verify()
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_instruction_combine_pass()
            passes.add_simplify_cfg_pass()
            passes.run(
                module, llvm.create_pass_builder(self._machine, llvm.PipelineTuningOptions())
            )
            return bytes(self._machine.emit_object(module))
