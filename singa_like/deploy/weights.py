"""Writes the file that native/deploy/weights.c loads."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from singa_like.ir.types import Array, round_up

_HEADER = struct.Struct("=8sQQ40x")
_ALIGNMENT, _CHUNK_BYTES = 64, 1 << 20
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Layout(NamedTuple):
    """Of what follows the header."""

    offsets: Sequence[int]
    nbytes: int
    checksum: int


def write_weights(weights: Sequence[Array], path: Path) -> Layout:
    offsets, nbytes, checksum = [], 0, 0
    with path.open("wb") as file:
        file.seek(_HEADER.size)
        for weight in weights:
            offsets.append(nbytes)
            memory = weight.ravel("K").view(np.uint8)
            for start in range(0, len(memory), _CHUNK_BYTES):
                chunk = memory[start : start + _CHUNK_BYTES].tobytes()
                chunk = chunk.ljust(round_up(len(chunk), _ALIGNMENT), b"\0")
                checksum = (checksum + _checksum(chunk, nbytes // 8)) % (1 << 64)
                nbytes += file.write(chunk)
        file.seek(0)
        file.write(_HEADER.pack(b"SLWEIGHT", nbytes, checksum))
    return Layout(offsets, nbytes, checksum)


def _checksum(chunk: bytes, first: int) -> int:
    """Each step can be undone, so a change to any one word changes the sum."""
    words = np.frombuffer(chunk, np.uint64)
    mixed = words + np.arange(first, first + len(words), dtype=np.uint64) * _ODD
    mixed = (mixed ^ mixed >> 32) * _ODD
    return int((mixed ^ mixed >> 32).sum())
