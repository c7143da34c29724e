"""A device runs an operation at once, or buffers it for a flush."""

from __future__ import annotations

import operator
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from singa_like.backends import cuda
from singa_like.backends.base import Backend, Plan, Run, Stored, element_strides
from singa_like.backends.cpu.backend import CpuBackend
from singa_like.backends.cpu.threads import default_thread_count
from singa_like.backends.undisturbed import undisturbed
from singa_like.compiler.lowering import input_placement
from singa_like.compiler.stages import Program
from singa_like.device.eager import runner_for
from singa_like.device.profile import Profile
from singa_like.device.recording import Pending, Recording, Trie, Value
from singa_like.device.scope import UntraceableError, current
from singa_like.device.signature import Signature
from singa_like.device.timeline import note, note_run, timelines
from singa_like.ir.graph import Graph
from singa_like.ir.locks import free_after_fork
from singa_like.ir.types import Array, DType, Shape, dense_strides

_DRAW_BITS = 44
_FEW_INDICES = 1 << 13
_random_lock = free_after_fork(threading.Lock())


class Device:
    """Methods in CamelCase, `id`, `host`, `graph_enabled` and `stats` are for users."""

    rank = 0
    """Of this process in its job, which gives it random numbers of its own."""

    def __init__(self, backend: Backend | None = None) -> None:
        self.backend = backend or CpuBackend()
        self.is_host = isinstance(self.backend, CpuBackend)
        self.trie = Trie()
        self.threads = default_thread_count()
        self._profile = Profile()
        self._random_state, self._is_seeded = (0, 0), False
        self.has_chosen_threads = False
        self._compiles = self._kernels = self._arena_bytes = 0

    def __repr__(self) -> str:
        return f"Device({self.backend.name})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a model stays on its device."""
        return numbered, (self.id(),)

    def id(self) -> int:
        return self.backend.id

    def host(self) -> Device:
        return cpu

    def SetRandSeed(self, seed: int) -> None:
        self._random_state = (operator.index(seed) % (1 << 64), 0)
        self._is_seeded = True

    def Sync(self) -> None:
        """Run what the calling thread has buffered, and wait for it."""
        self.flush()
        self.backend.synchronize()

    def EnableGraph(self, enable: bool) -> None:
        """Whether the calling thread's operations are buffered, outside any Module."""
        current.scope.buffering = bool(enable)

    def graph_enabled(self) -> bool:
        return current.scope.buffering

    def RunGraph(self, serial: bool = False) -> None:
        """Run what is buffered; in the recorded order if `serial`. This never replays a step."""
        scope = current.scope
        if not scope.has_recorded:
            raise RuntimeError(
                "RunGraph: nothing has been recorded since its last call. A graph is not replayed; "
                "run the step's code again, with the graph enabled"
            )
        scope.has_recorded = False
        if recording := scope.recordings.get(self):
            recording.sequential = serial
            recording.flush()

    def ResetGraph(self) -> None:
        """Run what is buffered, then drop cached plans, timings and spare memory."""
        self.Sync()
        self.trie.clear()
        self._profile.clear()
        self.backend.release_memory()

    def SetVerbosity(self, level: int) -> None:
        """1 times each kernel, 2 also each stage within it, and 0 nothing."""
        self._profile.verbosity = level

    def SetSkipIteration(self, runs: int) -> None:
        """How many of a plan's first runs are left out of its timings."""
        self._profile.skipped_runs = runs
        self._profile.clear()

    def PrintTimeProfiling(self) -> None:
        print(self._profile.report(self.threads))

    def stats(self) -> dict[str, int]:
        """Counters, which docs/graph-mode.md describes."""
        own = {"compiles": self._compiles, "kernels": self._kernels}
        return {**own, "arena_bytes": self._arena_bytes, **self.backend.counters()}

    def flush(self) -> None:
        if recording := current.scope.recordings.get(self):
            recording.flush()

    def execute(self, signature: Signature, values: Sequence[Value]) -> Sequence[Value]:
        """Buffer the op in graph mode or if an operand is still buffered; otherwise run it."""
        scope = current.scope
        if scope.buffering:
            recording = scope.recordings.get(self)
            return (recording and recording.record(signature, values)) or self.record(
                signature, values
            )
        for value in values:
            if type(value) is Pending:
                if self.defers(values):
                    return self.record(signature, values)
                values = list(map(self.stored, values))
                break
        runner = signature.runners.get(self)
        if runner is None:
            runner = signature.runners[self] = runner_for(signature, self)
        return runner(values)

    def defers(self, values: Sequence[Value]) -> bool:
        scope = current.scope
        own = scope.recordings.get(self)
        return scope.buffering or (
            own is not None and any(type(v) is Pending and v.recording is own for v in values)
        )

    def record(self, signature: Signature, values: Sequence[Value]) -> list[Pending]:
        while (results := self.recording().record(signature, values)) is None:
            pass
        return results

    def recording(self) -> Recording:
        scope = current.scope
        recording = scope.recordings.get(self)
        if recording is None:
            recording = scope.recordings[self] = Recording(self, scope.recordings, self.trie)
            scope.has_recorded = True
        return recording

    @staticmethod
    def stored(value: Value) -> Stored:
        return value.result() if isinstance(value, Pending) else value

    def read(self, value: Value) -> Array:
        """In the host's memory. The caller must not change it."""
        return np.asarray(self.stored(value))

    def is_known_within(self, indices: Value, low: int, high: int) -> bool:
        """Whether a check would pass.

        One that a GPU makes has to be waited for, and on the CPU a small one costs less here.
        """
        source: Any = indices
        if type(indices) is Pending:
            recording = None if self.is_host else indices.recording
            source = recording.source(indices) if recording else indices.array
        if isinstance(source, np.ndarray):
            if self.is_host and source.size > _FEW_INDICES:
                return False
            least, most = source.argmin(), source.argmax()  # Quicker to start than min and max.
            return bool(low <= source.item(least) and source.item(most) < high)
        extremes = getattr(source, "extremes", None)
        return extremes is not None and low <= extremes[0] and extremes[1] < high

    def require_zero(self, fault: Value, error: Callable[[int], Exception]) -> None:
        """Raise `error(fault)` unless the int64 scalar `fault` is zero: now, or at the flush."""
        recording = fault.recording if isinstance(fault, Pending) else None
        if recording and recording.require_zero(fault, error):  # type: ignore[arg-type]
            return
        if found := int(self.read(fault)):
            raise error(found)

    def next_draw(self, *, differs_by_rank: bool = False) -> tuple[Array, Array]:
        """The seed, and a number that no other draw since seeding has.

        Ranks that were given the same seed draw alike, unless it `differs_by_rank`.
        """
        if not current.scope.may_draw:
            raise UntraceableError("it draws random numbers")
        with _random_lock:
            if current.scope.buffering:
                self.recording().will_change(self, "_random_state")
            seed, draws = self._random_state
            self._random_state = (seed, draws + 1)
        if differs_by_rank or not self._is_seeded:
            draws += self.rank << _DRAW_BITS
        return np.array(seed, np.uint64), np.array(draws, np.uint64)

    def array(self, data: Any, shape: Shape, dtype: DType, strides: Shape | None = None) -> Stored:
        """A new value that holds `data`, broadcast and cast."""
        return self.backend.array(data, shape, dtype, strides)

    def filter_strides(self, shape: Shape, dtype: DType) -> Shape:
        order = self.backend.filter_order(len(shape) - 2)
        return tuple(stride * dtype.itemsize for stride in dense_strides(shape, order))

    def compile(
        self,
        graph: Graph,
        inputs: Sequence[Stored],
        replaced: Mapping[int, int],
        *,
        sequential: bool = False,
    ) -> Plan:
        with undisturbed():
            return self.plan(self.lower(graph, inputs, replaced), sequential=sequential)

    def lower(
        self,
        graph: Graph,
        inputs: Sequence[Stored],
        replaced: Mapping[int, int],
        steady: Iterable[int] = (),
    ) -> Program:
        start, types = time.perf_counter_ns(), (node.type for node in graph.inputs)
        placements = [*map(input_placement, types, map(element_strides, inputs))]
        program = self.backend.compiler.lower(graph, placements, replaced, steady)
        note("compile", "optimize and lower", start, stages=len(program.stages))
        return program

    def plan(self, program: Program, *, sequential: bool = False) -> Plan:
        self._compiles += 1
        start = time.perf_counter_ns()
        plan = self.backend.compiler.plan(program, sequential=sequential)
        note("compile", "plan and generate code", start, kernels=len(plan.kernels))
        return plan

    def launch(self, plan: Plan, run: Run) -> None:
        self._kernels += len(plan.kernels)
        self._arena_bytes = plan.arena_bytes
        if self._profile.verbosity or timelines:
            self._execute_timed(plan, run)
        else:
            run.execute(self.threads)

    def _execute_timed(self, plan: Plan, run: Run) -> None:
        totals = self._profile.timers(plan)
        if not timelines:
            run.execute(self.threads, totals)
            return
        nanoseconds, start = np.zeros(len(plan.stages), np.int64), time.perf_counter_ns()
        run.execute(self.threads, nanoseconds)
        note_run(self.backend.name, plan, start, nanoseconds, self.threads)
        if totals is not None:
            totals += nanoseconds


cpu = Device()
_gpus: dict[int, Device] = {}
_gpus_lock = threading.Lock()


def numbered(device_id: int) -> Device:
    """The one device that has this id."""
    if device_id == cpu.id():
        return cpu
    with _gpus_lock:
        if device_id not in _gpus:
            _gpus[device_id] = Device(cuda.open_backend(device_id))
        return _gpus[device_id]
