"""What this process's cgroups and their ancestors allow it."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def core_quotas(root: Path) -> Iterator[int]:
    for limit in _settings(root, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
        if len(limit) == 2:
            yield math.ceil(int(limit[0]) / int(limit[1]))


def memory_bytes(root: Path = Path("/")) -> int:
    """The machine's, unless a cgroup allows less."""
    limits = [int(limit[0]) for limit in _settings(root, "memory.max", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _settings(root: Path, *files: str) -> Iterator[list[str]]:
    """The words in those files, for each group in which they set a limit."""
    for line in _words(root / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        mount = root / "sys/fs/cgroup" / controllers
        for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
            words = [word for name in files for word in _words(mount / group / name)]
            if words and words[0].isdecimal():
                yield words


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
