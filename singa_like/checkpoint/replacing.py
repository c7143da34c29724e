"""What it takes to replace a user's file by renaming another over it."""

import contextlib
import os
from pathlib import Path


def require_replaceable(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {path.parent} to save {path.name} in")
    # Renaming would replace these without complaint.
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} was not replaced, as it is not a regular file")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} was not replaced, as it is read-only")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # Some network file systems cannot.
        sync(folder)
