"""NCCL for one rank."""

# Methods take the place of NVIDIA's functions, under their names.
# ruff: noqa: N802

from types import SimpleNamespace

from cupy.cuda import nccl, runtime

from tests.cuda.simulator.signatures import replace

_ITEM_BYTES = {
    nccl.NCCL_UINT8: 1,
    nccl.NCCL_BFLOAT16: 2,
    nccl.NCCL_FLOAT32: 4,
    nccl.NCCL_FLOAT64: 8,
}


class Nccl:
    def __init__(self, machine):
        self._machine, self._real = machine, nccl.NcclCommunicator
        self._sends = self._receives = None

    def install(self, patch):
        self._patch = patch
        replace(patch, nccl, self, "NcclCommunicator")
        patch.setattr(nccl, "get_unique_id", lambda: bytes(128))
        patch.setattr(nccl, "groupStart", self.groupStart)
        patch.setattr(nccl, "groupEnd", self.groupEnd)

    def NcclCommunicator(self, size, shared_id, rank):
        assert (size, len(shared_id), rank) == (1, 128, 0)
        # One that was never initialised converts its arguments, and then fails harmlessly.
        blank = self._real.__new__(self._real)
        names = "allReduce broadcast send recv"
        checked = SimpleNamespace(**{name: getattr(blank, name) for name in names.split()})
        replace(self._patch, checked, self, names)
        return checked

    def allReduce(self, source, target, count, kind, operation, stream):
        assert operation == nccl.NCCL_SUM
        self._copy(source, target, count * _ITEM_BYTES[kind], stream)

    def broadcast(self, source, target, count, kind, root, stream):
        assert root == 0
        self._copy(source, target, count * _ITEM_BYTES[kind], stream)

    def groupStart(self):
        self._sends, self._receives = [], []

    def send(self, source, count, kind, peer, stream):
        self._sends.append((source, (count * _ITEM_BYTES[kind], peer, stream)))

    def recv(self, target, count, kind, peer, stream):
        self._receives.append((target, (count * _ITEM_BYTES[kind], peer, stream)))

    def groupEnd(self):
        """A rank may send to itself, within a group that also receives."""
        for (source, sent), (target, expected) in zip(self._sends, self._receives, strict=True):
            nbytes, _, stream = sent
            assert sent == expected == (nbytes, 0, stream)
            self._copy(source, target, nbytes, stream)
        self._sends = self._receives = None

    def _copy(self, source, target, nbytes, stream):
        self._machine.memcpyAsync(target, source, nbytes, runtime.memcpyDeviceToDevice, stream)
