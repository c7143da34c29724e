"""The debugging aids that environment variables turn on, for the whole process."""

import logging
import os

from singa_like.device.nans import NanCheck
from singa_like.device.reasons import log
from singa_like.device.watching import watch_all_threads


def follow_environment() -> None:
    if _is_on("SINGA_LIKE_CHECK_NANS"):
        watch_all_threads(NanCheck())
    if _is_on("SINGA_LIKE_LOG_COMPILES"):
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("singa_like: %(message)s"))
        log.addHandler(handler)
        log.setLevel(logging.DEBUG)
        log.propagate = False  # The program's own handlers would print each line again.


def _is_on(variable: str) -> bool:
    value = os.environ.get(variable) or "0"
    if value not in ("0", "1"):
        raise ValueError(f"{variable} must be 0 or 1, not {value!r}")
    return value == "1"
