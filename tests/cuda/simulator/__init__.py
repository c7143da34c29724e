"""A stand-in for an H100, put in place of the calls that need a driver.

The back end itself runs unchanged. Its kernels are compiled by g++ and run on the CPU, and also by
NVRTC. Its descriptors are made by the real cuBLASLt and cuDNN, read back, and applied with NumPy.
Work on the stream waits until the host does, so a missing synchronisation gives a wrong result.
"""

import pytest

from singa_like.device import device
from tests.cuda.simulator import libraries
from tests.cuda.simulator.collectives import Nccl
from tests.cuda.simulator.machine import Machine
from tests.cuda.simulator.programs import Programs


class Simulator:
    """In a `with` block it is GPU 0. It keeps its plans and kernels from one block to the next."""

    def __init__(self, folder, *, with_nvrtc):
        libraries.load_without_driver(folder)
        self.machine, self._gpus = Machine(Programs(folder, with_nvrtc=with_nvrtc)), {}
        self._libraries = [kind(self.machine) for kind in (libraries.Cublas, libraries.Dnn, Nccl)]

    def __enter__(self):
        self._patch = pytest.MonkeyPatch()
        self._patch.setattr(device, "_gpus", self._gpus)
        for part in (self.machine.programs, self.machine, *self._libraries):
            part.install(self._patch)
        self.machine.calls.clear()
        self.machine.launched.clear()
        return self.machine

    def __exit__(self, *_):
        try:
            self.machine.check()
        finally:
            self._patch.undo()
