"""Turns scheduled code into loaded machine code, reusing what it can."""

import itertools
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from singa_like.backends.cpu import sizes
from singa_like.backends.cpu.builder import ENTRY_POINT, Builder
from singa_like.backends.cpu.disk_cache import DiskCache
from singa_like.backends.cpu.schedule import Code
from singa_like.backends.cpu.target import Target

_MOST_TEMPLATES = 2048
_MANY_VARIANTS, _MOST_VARIANTS = 4, 64


class Function(NamedTuple):
    address: int
    arguments: Sequence[int]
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
        self._linker = llvm.create_lljit_compiler(self._machine)
        self._names = itertools.count()
        self._variants: OrderedDict[object, dict[sizes.Pattern, Any]] = OrderedDict()

    def function(self, code: Code, *, shapes_vary: bool) -> Function:
        """If `shapes_vary`, sizes that differ from a known variant's are passed at run time."""
        template, numbers = sizes.separate(code)  # type: ignore[arg-type]
        variants = self._variants.setdefault(template, {})
        self._variants.move_to_end(template)
        pattern: sizes.Pattern = tuple(numbers)
        if pattern not in variants and len(variants) >= (1 if shapes_vary else _MANY_VARIANTS):
            fitting = [old for old in variants if sizes.arguments(old, numbers) is not None]
            widened = fitting or [sizes.generalise(old, numbers) for old in variants]
            closest = min(widened, key=sizes.parameter_count)
            # Such as the parts of a long concatenation, which differ only in where they start.
            if shapes_vary or sizes.parameter_count(closest) == 1:
                pattern = closest
        if pattern not in variants:
            variants[pattern] = self._load(self.source(code, pattern))
        library = variants[pattern]
        if len(variants) > _MOST_VARIANTS:
            del variants[next(iter(variants))]
        if len(self._variants) > _MOST_TEMPLATES:
            self._variants.popitem(last=False)
        return Function(library[ENTRY_POINT], sizes.arguments(pattern, numbers) or (), library)

    def source(self, code: Code, pattern: sizes.Pattern) -> str:
        builder = Builder(self.target)
        sizes.bind(code, pattern, builder.size).emit(builder)
        return builder.source()

    def _load(self, source: str) -> Any:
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
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        return library.export_symbol(ENTRY_POINT).link(self._linker, f"stage{next(self._names)}")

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
