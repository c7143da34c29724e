"""Runs NumPy with no floating-point warnings, as kernels give none. `errstate` is slower."""

import contextvars
import threading

import numpy as np


class _Quiet(threading.local):
    def __init__(self) -> None:
        self.run = contextvars.Context().run
        self.run(np.seterr, all="ignore")


quiet = _Quiet()
