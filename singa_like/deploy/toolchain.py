"""Has the C compiler link a plan's kernels and the runtime into a shared library."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from singa_like.backends.cpu.jit import Function
from singa_like.backends.cpu.portable import is_x86
from singa_like.deploy.sources import NATIVE


def find_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    if (program := shutil.which(command[0])) is None:
        raise FileNotFoundError(
            f"export_library needs a C compiler, and there is no {command[0]!r}. Set CC to one"
        )
    return [str(Path(program).absolute()), *command[1:]]


def link_library(
    compiler: Sequence[str],
    source: str,
    functions: Iterable[Function],
    public_names: Mapping[str, str],
    library: Path,
) -> None:
    """Only the values of `public_names` can be seen from outside. It litters `library`'s folder."""
    objects = {f"{function.symbol}.o": function.object_file for function in functions}
    script = f"{{ global: {'; '.join(public_names.values())}; local: *; }};"
    for name, data in {**objects, "plan.c": source.encode(), "symbols": script.encode()}.items():
        library.with_name(name).write_bytes(data)
    runtime = [NATIVE / name for name in ("pages.c", "pool.c", "runner.c")]
    runtime += sorted(NATIVE.glob("deploy/*.c"))
    command = [*compiler, "-std=gnu11", "-O2", "-fPIC", "-shared", "-pthread", f"-I{NATIVE}"]
    # The check of the processor has to run on any, whatever the compiler would assume.
    command += ["-march=x86-64"] if is_x86() else []
    command += [f"-D{own}={public}" for own, public in public_names.items()]
    command += [f"-Wl,--version-script=symbols,-soname={library.name},-z,noexecstack"]
    command += ["-o", library.name, "plan.c", *map(str, runtime), *objects, "-lm"]
    result = subprocess.run(
        command, cwd=library.parent, capture_output=True, errors="replace", check=False
    )
    if result.returncode:
        raise RuntimeError(f"{shlex.join(compiler)} could not build the library:\n{result.stderr}")
