"""Where in the user's program an operation comes from."""

from __future__ import annotations

import linecache
import os
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Literal, NamedTuple, TypeAlias

from singa_like.device.scope import current

Phase: TypeAlias = Literal["forward", "backward", "update"]

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"
_PHASES: dict[str, Phase] = {
    "singa_like.tensor.backward": "backward",
    "singa_like.opt.optimizer": "update",
}


class Line(NamedTuple):
    file: str
    number: int
    function: str

    @staticmethod
    def of(frame: FrameType) -> Line:
        return Line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" + (f" ({self.text})" if self.text else "")


class Site(NamedTuple):
    """That of a gradient is the site of its forward op, in the backward phase."""

    lines: tuple[Line, ...]
    """The user's calls, innermost first."""
    layers: tuple[weakref.ref[Any], ...]
    """The layers being called, outermost first."""
    phase: Phase


def user_line() -> Line:
    """The innermost line that is not this library's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return Line.of(frame)


def here() -> Site:
    lines: list[Line] = []
    phase: Phase | None = None
    for frame in _frames():
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            lines.append(Line.of(frame))
        elif frame.f_code.co_name == "gradients_with_history":
            # A gradient that is to be differentiated again is taken as ordinary ops.
            site: Site | None = frame.f_locals["pullback"].call.site
            if site is not None:
                return site
        else:
            phase = phase or _PHASES.get(frame.f_globals["__name__"])
    layers = tuple(map(weakref.ref, current.scope.layers))
    return Site(tuple(lines) or (user_line(),), layers, phase or "forward")


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back
