"""Compiled objects on disk, shared between processes. A cache that fails only costs time."""

import contextlib
import hashlib
import os
import re
import secrets
import stat
import tempfile
from pathlib import Path

import platformdirs

_DIGEST_BYTES = 32
# An entry, or the draft of one that a killed process left. The folder may hold anything else too.
_OWN_NAME = re.compile(r"([0-9a-f]{64}|singa_like_\w+)\.kernel")


class DiskCache:
    def __init__(self, folder: Path, most_bytes: int) -> None:
        self.folder, self.most_bytes = folder, most_bytes
        # Starting anywhere, many short processes prune as often as one long one, and no more.
        self._written_since_pruning = secrets.randbelow(most_bytes // 8 + 1)

    def get(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        digest, code = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        return code if digest == _digest(path, code) else None

    def put(self, key: str, code: bytes) -> None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(
                dir=self.folder, prefix="singa_like_", suffix=".kernel", delete=False
            ) as file:
                file.write(_digest(path, code) + code)
            Path(file.name).replace(path)
            self._written_since_pruning += len(code)
            if self._written_since_pruning > self.most_bytes // 8:
                self._written_since_pruning = 0
                self._prune()

    def entries(self) -> list[tuple[Path, int]]:
        """This library's own files with their sizes, the most recently used first."""
        found = []
        for path in self.folder.glob("*.kernel"):
            with contextlib.suppress(FileNotFoundError):
                status = path.lstat()
                if _OWN_NAME.fullmatch(path.name) and stat.S_ISREG(status.st_mode):
                    found.append((status.st_mtime_ns, path, status.st_size))
        return [(path, size) for _, path, size in sorted(found, reverse=True)]

    def _prune(self) -> None:
        """Drop the least recently used, leaving room for what comes before the next pruning."""
        room = self.most_bytes * 3 // 4
        for path, size in self.entries():
            room -= size
            if room < 0:
                path.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.kernel"


def default_cache() -> DiskCache:
    folder = os.environ.get("SINGA_LIKE_CACHE_DIR") or platformdirs.user_cache_dir("singa_like")
    return DiskCache(Path(folder), most_bytes=128 << 20)


def _digest(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
