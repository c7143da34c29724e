"""Collectives between GPUs. They go on a stream of their own, so that kernels overlap them."""

from collections.abc import Callable, Sequence

from cupy.cuda import nccl, runtime

from singa_like.backends.cuda.array import Span
from singa_like.backends.cuda.gpu import Gpu
from singa_like.ops.collective import Piece
from singa_like.ops.exchange import Finish


def new_id() -> bytes:
    if not nccl.available:
        raise RuntimeError('NCCL is not installed; pip install "singa_like[cuda]" brings it')
    return bytes(nccl.get_unique_id())


class Nccl:
    def __init__(self, gpu: Gpu, shared_id: bytes, rank: int, size: int) -> None:
        self.rank = rank
        with gpu.lock, gpu.current():
            self._stream: int = runtime.streamCreateWithFlags(runtime.streamNonBlocking)
            self._ranks = nccl.NcclCommunicator(size, shared_id, rank)

    def add_up(self, block: Span) -> Finish:
        at, kind = block.address, getattr(nccl, f"NCCL_{block.dtype.name.upper()}")
        return self._beside(
            block.stream,
            lambda: self._ranks.allReduce(at, at, block.size, kind, nccl.NCCL_SUM, self._stream),
        )

    def broadcast(self, block: Span, root: int) -> Finish:
        at, nbytes = block.address, block.size * block.dtype.itemsize
        return self._beside(
            block.stream,
            lambda: self._ranks.broadcast(at, at, nbytes, nccl.NCCL_UINT8, root, self._stream),
        )

    def route(self, block: Span, sent: Sequence[Piece], received: Sequence[Piece]) -> Finish:
        item = block.dtype.itemsize

        def enqueue() -> None:
            nccl.groupStart()
            for call, pieces in ((self._ranks.send, sent), (self._ranks.recv, received)):
                for peer, start, size in pieces:
                    at = block.address + start * item
                    call(at, size * item, nccl.NCCL_UINT8, peer, self._stream)
            nccl.groupEnd()

        return self._beside(block.stream, enqueue)

    def _beside(self, stream: int, enqueue: Callable[[], None]) -> Finish:
        """It starts after the work so far on `stream`, which can later be made to wait for it."""
        event = runtime.eventCreateWithFlags(runtime.eventDisableTiming)
        runtime.eventRecord(event, stream)
        runtime.streamWaitEvent(self._stream, event)
        enqueue()
        runtime.eventRecord(event, self._stream)

        def finish() -> None:
            runtime.streamWaitEvent(stream, event)
            runtime.eventDestroy(event)

        return finish
