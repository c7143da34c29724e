"""The communicator of a job that a launcher started.

MPI moves data only while it is being called, so a thread of its own polls each transfer. No wait
spins for long, since ranks may share a core.
"""

import functools
import os
import pickle
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from singa_like.backends.cpu.threads import allowed_cores
from singa_like.backends.quiet import quiet
from singa_like.distributed.communicator import Communicator, RankError, V
from singa_like.ir.types import Array, bfloat16, is_bfloat16
from singa_like.ops.exchange import Finish

_SLOT_BYTES, _LENGTH_BYTES = 512, 8
_EAGER_SECONDS, _NAP_SECONDS, _SLOW_SECONDS = 0.05, 2e-4, 0.5


class Mpi(Communicator):
    def __init__(self, on_knock: Callable[[int, Any, int], None]) -> None:
        """`on_knock` gets a waiting rank, its message, and the transfer that this one waits for."""
        if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
            raise RuntimeError("this MPI was started without MPI_THREAD_MULTIPLE, which is needed")
        self._data, self._control = MPI.COMM_WORLD.Dup(), pkl5.Intracomm(MPI.COMM_WORLD.Dup())
        self.rank, self.size = self._data.rank, self._data.size
        host = self._data.Split_type(MPI.COMM_TYPE_SHARED)
        self.local_rank = host.rank
        self.neighbours: list[set[int]] = host.allgather(allowed_cores())
        """The cores that each other rank on this host may use."""
        del self.neighbours[host.rank]
        self._on_knock, self._rounds = on_knock, 0
        self._knocks: list[MPI.Request] = []
        self._latest_knock: tuple[int, int, Any] = (-1, -1, None)
        """The round that a rank waits in, that rank, and its message."""
        self._is_awaited = False
        self._waiting = queue.SimpleQueue[tuple[Callable[[], None], Future[None]]]()

    def add_up(self, block: Array) -> Finish:
        is_narrow = is_bfloat16(block.dtype)
        numbers, add = (block.view(np.uint16), _add_bfloat16()) if is_narrow else (block, MPI.SUM)
        return self._collective(block, lambda: self._data.Iallreduce(MPI.IN_PLACE, numbers, add))

    def broadcast(self, block: Array, root: int) -> Finish:
        return self._collective(block, lambda: self._data.Ibcast(block.view(np.uint8), root))

    def pool(self, make: Callable[[], Array], use: Callable[[Sequence[Array]], None]) -> Finish:
        def transfer() -> None:
            own = make()
            use(self._gathered(self._data, own, self._each(len(own)), self._progress))

        return self._in_background(transfer)

    def all_say(self, message: V, *, knocks: bool = False) -> list[V]:
        def complete(request: MPI.Request) -> None:
            start, will_knock = time.monotonic(), knocks
            while not request.Test():
                waited = time.monotonic() - start
                _pause(is_eager=waited < _EAGER_SECONDS)
                if will_knock and waited > _SLOW_SECONDS:
                    self._knock(message)
                    will_knock = False

        # Most messages fit in a slot, and so need only one collective.
        own, slots = pickle.dumps(message), np.empty((self.size, _SLOT_BYTES), np.uint8)
        slot = (len(own).to_bytes(_LENGTH_BYTES, "little") + own)[:_SLOT_BYTES].ljust(_SLOT_BYTES)
        complete(self._control.Iallgather(slot, slots))
        lengths, said = slots.view("<i8")[:, 0].tolist(), list(slots[:, _LENGTH_BYTES:])
        if max(lengths) > _SLOT_BYTES - _LENGTH_BYTES:
            said = self._gathered(self._control, np.frombuffer(own, np.uint8), lengths, complete)
        self._rounds += 1
        while self._control.Iprobe():  # So that knocks do not pile up.
            self._hear()
        return [pickle.loads(each.data) for each in said]

    def from_root(self, value: V, root: int = 0) -> V:
        return self._control.bcast(value, root)  # type: ignore[no-any-return]

    def to_root(self, value: V, root: int) -> list[V]:
        return self._control.gather(value, root) or []

    def _knock(self, message: Any) -> None:
        self._knocks = [request for request in self._knocks if not request.Test()]
        for other in set(range(self.size)) - {self.rank}:
            knock = self._rounds, self.rank, message
            self._knocks.append(MPI.Comm.isend(self._control, knock, other))

    def _hear(self) -> None:
        knock = MPI.Comm.recv(self._control)
        self._latest_knock = max(self._latest_knock, knock, key=lambda each: each[0])

    def _collective(self, block: Array, start: Callable[[], MPI.Request]) -> Finish:
        def transfer() -> None:
            if len(set(sizes := self._each(block.nbytes))) > 1:
                raise RankError(f"the ranks exchange different things, of {sizes} bytes")
            self._progress(start())

        return self._in_background(transfer)

    def _in_background(self, transfer: Callable[[], None]) -> Finish:
        future, number = Future[None](), self.transfers
        if not number:
            threading.Thread(target=self._transfer_forever, name="transfers", daemon=True).start()
        self.transfers += 1
        self._waiting.put((transfer, future))

        def finish() -> None:
            self._is_awaited = True
            try:
                while wait([future], _SLOW_SECONDS).not_done:
                    self._is_awaited = False
                    while self._control.Iprobe():
                        self._hear()
                    if self._latest_knock[0] == self._rounds:
                        self._on_knock(*self._latest_knock[1:], number)
            finally:
                self._is_awaited = False
            future.result()

        return finish

    def _transfer_forever(self) -> None:
        while True:
            transfer, future = self._waiting.get()
            try:
                future.set_result(quiet.run(transfer))
            except Exception as error:
                future.set_exception(error)
            del transfer  # Its block must not outlive it.

    def _progress(self, request: MPI.Request) -> None:
        while not request.Test():
            _pause(is_eager=self._is_awaited)

    def _each(self, number: int) -> list[int]:
        own, numbers = np.array([number], np.int64), np.empty(self.size, np.int64)
        self._progress(self._data.Iallgather(own, numbers))
        return numbers.tolist()

    @staticmethod
    def _gathered(
        ranks: MPI.Comm, own: Array, lengths: list[int], complete: Callable[[MPI.Request], None]
    ) -> list[Array]:
        whole = np.empty(sum(lengths), np.uint8)
        complete(ranks.Iallgatherv(own, [whole, lengths]))
        return np.split(whole, np.cumsum(lengths[:-1], dtype=np.int64))


def _pause(*, is_eager: bool) -> None:
    if is_eager:
        os.sched_yield()
    else:
        time.sleep(_NAP_SECONDS)


@functools.cache
def _add_bfloat16() -> MPI.Op:
    def add(part: Any, total: Any, _: MPI.Datatype) -> None:
        sums = np.frombuffer(total, bfloat16())
        sums += np.frombuffer(part, bfloat16())

    return MPI.Op.Create(add, commute=True)
