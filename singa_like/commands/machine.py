"""The commands about this installation: `info` and `cache clear`."""

import platform
import re
import shutil
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

import singa_like
from singa_like.commands.output import one_line, show

_PACKAGES = ("numpy", "llvmlite", "onnx")
_TELLING_FEATURES = re.compile(r"avx.*|amx.*|fma|f16c|sse4\.2|neon|sve.*|bf16|fullfp16")


def info() -> None:
    """Whatever is missing or broken is reported in its own line."""
    surveys = {
        "Versions": _versions,
        "CPU": _processor,
        "Threads": _threads,
        "GPU": _gpus,
        "MPI": _mpi,
        "Cache": _cache,
    }
    for heading, survey in surveys.items():
        try:
            show(heading, *survey())
        except Exception as error:
            show(heading, f"unavailable: {one_line(error)}")


def clear_cache() -> None:
    from singa_like.backends.disk_cache import default_cache  # noqa: PLC0415

    (description,) = _cache()
    for path, _ in default_cache().entries():
        path.unlink(missing_ok=True)
    print(f"Removed {description}")


def _versions() -> list[str]:
    return [
        f"singa_like {singa_like.__version__}, Python {platform.python_version()}",
        ", ".join(map(_version, _PACKAGES)),
        platform.platform(),
    ]


def _version(package: str) -> str:
    return f"{package} {metadata.version(package) if find_spec(package) else 'is not installed'}"


def _processor() -> list[str]:
    from singa_like.backends.cpu.target import host  # noqa: PLC0415

    target = host()
    features = [name[1:] for name in target.features.split(",") if name.startswith("+")]
    return [
        f"{target.cpu}, {target.cores} cores, {8 * target.vector_bytes}-bit vectors, "
        f"{target.cache_bytes >> 10} KiB of cache for each core",
        *filter(None, [" ".join(filter(_TELLING_FEATURES.fullmatch, features))]),
    ]


def _threads() -> list[str]:
    from singa_like.backends.cpu.threads import default_thread_count  # noqa: PLC0415

    return [str(default_thread_count())]


def _gpus() -> list[str]:
    from singa_like import device  # noqa: PLC0415

    # With no GPU, asking about the first gives the reason.
    return [device.device_query(number) for number in device.get_gpu_ids() or [0]]


def _mpi() -> list[str]:
    if find_spec("mpi4py") is None:
        return ['mpi4py is not installed; several ranks need pip install "singa_like[mpi]"']
    mpi4py: Any = import_module("mpi4py")
    mpi4py.rc.initialize = False  # The library can say what it is without starting a job.
    library = import_module("mpi4py.MPI").Get_library_version().splitlines()[0]
    return [
        f"{_version('mpi4py')}, {' '.join(library.strip(chr(0)).split())}",
        shutil.which("mpirun") or "there is no mpirun on the PATH",
    ]


def _cache() -> list[str]:
    from singa_like.backends.disk_cache import default_cache  # noqa: PLC0415

    cache = default_cache()
    sizes = [size for _, size in cache.entries()]
    return [f"{len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB, in {cache.folder}"]
