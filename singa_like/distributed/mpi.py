"""The communicator of ranks that a launcher started.

MPI moves data only while it is being called, so a thread of its own polls each transfer. No wait
spins for long, since ranks may share a core.
"""

import functools
import os
import pickle
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

from singa_like.backends.cpu.threads import allowed_cores
from singa_like.backends.quiet import quiet
from singa_like.distributed.communicator import Communicator, RankError, V
from singa_like.distributed.knocks import (
    COLLECTIVES,
    MEETINGS,
    RECEIVED,
    SENT,
    Door,
    Needs,
    Progress,
    Wait,
)
from singa_like.ir.types import Array, bfloat16, is_bfloat16
from singa_like.ops.collective import Piece
from singa_like.ops.exchange import Finish

_SLOT_BYTES, _LENGTH_BYTES = 512, 8
_EAGER_SECONDS, _NAP_SECONDS, _SLOW_SECONDS = 0.05, 2e-4, 0.5


class Mpi(Communicator):
    def __init__(self, ranks: MPI.Intracomm, door: Door, key: object = ()) -> None:
        """`key` tells this from the other groups of each of its ranks."""
        self._data, self._control = ranks.Dup(), pkl5.Intracomm(ranks.Dup())
        self.rank, self.size, self.key = ranks.rank, ranks.size, key
        self.members: list[int] = ranks.allgather(MPI.COMM_WORLD.rank)
        self.progress: Progress = Counter()
        self._door, door.groups[key] = door, self
        self._is_awaited = False
        self._waiting = queue.SimpleQueue[tuple[Callable[[], None], Future[None]]]()
        threading.Thread(target=self._transfer_forever, name="transfers", daemon=True).start()

    @property
    def collectives(self) -> int:  # type: ignore[override]
        return self.progress[COLLECTIVES]

    def split(self, members: Sequence[int]) -> Communicator:
        ranks = MPI.Intracomm(self._control.Split(members[0], self.rank))
        key = self.key, self.progress[MEETINGS]
        part = Mpi(ranks, self._door, key) if len(members) > 1 else Communicator()
        ranks.Free()
        return part

    def add_up(self, block: Array) -> Finish:
        is_narrow = is_bfloat16(block.dtype)
        numbers, add = (block.view(np.uint16), _add_bfloat16()) if is_narrow else (block, MPI.SUM)
        return self._collective(block, lambda: self._data.Iallreduce(MPI.IN_PLACE, numbers, add))

    def broadcast(self, block: Array, root: int) -> Finish:
        return self._collective(block, lambda: self._data.Ibcast(block.view(np.uint8), root))

    def route(self, block: Array, sent: Sequence[Piece], received: Sequence[Piece]) -> Finish:
        """There is at most one piece to each rank, and one from each."""
        kinds = [(SENT, p.peer) for p in sent] + [(RECEIVED, p.peer) for p in received]
        self.progress.update(kinds)
        self.imbalance += len(sent) - len(received)
        needs: Needs = {kind: self.progress[kind] for kind in kinds}

        def bytes_of(piece: Piece) -> Array:
            return block[piece.start : piece.start + piece.length].view(np.uint8)

        def transfer() -> None:
            requests = {(SENT, p.peer): self._data.Isend(bytes_of(p), p.peer) for p in sent}
            rooms, status = {piece.peer: bytes_of(piece) for piece in received}, MPI.Status()
            while needs:
                _pause(is_eager=self._is_awaited)
                for peer in list(rooms):
                    if self._data.Iprobe(peer, status=status):
                        self._require_size(status, room := rooms.pop(peer))
                        requests[RECEIVED, peer] = self._data.Irecv(room, peer)
                for kind in [kind for kind, request in requests.items() if request.Test()]:
                    del needs[kind], requests[kind]

        return self._in_background(transfer, needs)

    def pool(self, make: Callable[[], Array], use: Callable[[Sequence[Array]], None]) -> Finish:
        def transfer() -> None:
            own = make()
            use(self._gathered(self._data, own, self._each(len(own)), self._complete))

        return self._in_background(transfer, self._begin(COLLECTIVES))

    def all_say(self, message: V, *, knocks: bool = False, invites: bool = False) -> list[V]:
        own_wait = Wait(self.key, self.members, self._begin(MEETINGS), message, invites)

        def complete(request: MPI.Request) -> None:
            start, turns = time.monotonic(), 0
            while not request.Test():
                waited = time.monotonic() - start
                _pause(is_eager=waited < _EAGER_SECONDS)
                if knocks and waited > _SLOW_SECONDS * (turns + 1):
                    if not turns:
                        self._door.knock(own_wait)
                    if not invites:
                        self._door.answer(own_wait)
                    turns += 1

        # Most messages fit in a slot, and so need only one collective.
        own, slots = pickle.dumps(message), np.empty((self.size, _SLOT_BYTES), np.uint8)
        slot = (len(own).to_bytes(_LENGTH_BYTES, "little") + own)[:_SLOT_BYTES].ljust(_SLOT_BYTES)
        complete(self._control.Iallgather(slot, slots))
        lengths, said = slots.view("<i8")[:, 0].tolist(), list(slots[:, _LENGTH_BYTES:])
        if max(lengths) > _SLOT_BYTES - _LENGTH_BYTES:
            said = self._gathered(self._control, np.frombuffer(own, np.uint8), lengths, complete)
        self._door.listen()  # So that knocks do not pile up.
        return [pickle.loads(each.data) for each in said]

    def from_root(self, value: V, root: int = 0) -> V:
        return self._control.bcast(value, root)  # type: ignore[no-any-return]

    def to_root(self, value: V, root: int) -> list[V]:
        return self._control.gather(value, root) or []

    def deliver(self, value: Any, receivers: Iterable[int], sender: int | None) -> Any:
        requests = [self._control.isend(value, receiver) for receiver in receivers]
        received = None if sender is None else self._control.recv(source=sender)
        pkl5.Request.waitall(requests)
        return received

    def _begin(self, kind: str) -> Needs:
        self.progress[kind] += 1
        return {kind: self.progress[kind]}

    def _require_size(self, message: MPI.Status, room: Array) -> None:
        if message.count != len(room):
            raise RankError(
                f"rank {message.source} sends {message.count} bytes, where rank {self.rank} "
                f"expects {len(room)}"
            )

    def _collective(self, block: Array, start: Callable[[], MPI.Request]) -> Finish:
        def transfer() -> None:
            if len(set(sizes := self._each(block.nbytes))) > 1:
                raise RankError(f"the ranks exchange different things, of {sizes} bytes")
            self._complete(start())

        return self._in_background(transfer, self._begin(COLLECTIVES))

    def _in_background(self, transfer: Callable[[], None], needs: Needs) -> Finish:
        future = Future[None]()
        self._waiting.put((transfer, future))

        def finish() -> None:
            self._is_awaited = True
            try:
                while wait([future], _SLOW_SECONDS).not_done:
                    if self._is_awaited:
                        self._door.knock(Wait(self.key, self.members, needs))
                    self._is_awaited = False
                    self._door.answer(Wait(self.key, self.members, needs))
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

    def _complete(self, request: MPI.Request) -> None:
        while not request.Test():
            _pause(is_eager=self._is_awaited)

    def _each(self, number: int) -> list[int]:
        own, numbers = np.array([number], np.int64), np.empty(self.size, np.int64)
        self._complete(self._data.Iallgather(own, numbers))
        return numbers.tolist()

    @staticmethod
    def _gathered(
        ranks: MPI.Comm, own: Array, lengths: list[int], complete: Callable[[MPI.Request], None]
    ) -> list[Array]:
        whole = np.empty(sum(lengths), np.uint8)
        complete(ranks.Iallgatherv(own, [whole, lengths]))
        return np.split(whole, np.cumsum(lengths[:-1], dtype=np.int64))


def join_world() -> tuple[Mpi, list[set[int]]]:
    """Also gives the cores that each other rank on this host may use."""
    if MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        raise RuntimeError("this MPI was started without MPI_THREAD_MULTIPLE, which is needed")
    everyone = Mpi(MPI.COMM_WORLD, Door())
    host = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
    everyone.local_rank, cores = host.rank, host.allgather(allowed_cores())
    return everyone, cores[: host.rank] + cores[host.rank + 1 :]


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
