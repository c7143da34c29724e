"""A device runs an operation at once, or buffers it for a flush."""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from singa_like.backends.cpu import _native
from singa_like.backends.cpu.plan import Plan, Run, empty, release_memory
from singa_like.backends.cpu.threads import default_thread_count
from singa_like.device.eager import quiet, runner_for
from singa_like.device.profile import Profile
from singa_like.device.recording import Pending, Recording, Trie, Value
from singa_like.device.scope import current
from singa_like.device.signature import Signature
from singa_like.ir.graph import Graph
from singa_like.ir.types import Array, DType, Shape

if TYPE_CHECKING:
    from singa_like.backends.cpu.compile import Compiler


class Device:
    """The CPU. Methods in CamelCase, `id`, `host`, `graph_enabled` and `stats` are for users."""

    def __init__(self, compiler: Compiler | None = None) -> None:
        self.trie = Trie()
        self.threads = default_thread_count()
        self._compiler = compiler
        self._profile = Profile()
        self._random_lock = threading.Lock()
        self._random_state = (0, 0)
        self._compiles = self._kernels = self._arena_bytes = 0

    def __repr__(self) -> str:
        return "Device(cpu)"

    def __reduce__(self) -> str:
        """A copy of a model stays on the CPU."""
        return "cpu"

    def id(self) -> int:
        return -1

    def host(self) -> Device:
        return cpu

    def SetRandSeed(self, seed: int) -> None:
        self._random_state = (operator.index(seed) % (1 << 64), 0)

    def Sync(self) -> None:
        """Run what the calling thread has buffered."""
        if recording := current.scope.recordings.get(self):
            recording.flush()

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
        release_memory()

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
        live_bytes, peak_bytes = _native.memory()
        return {
            "compiles": self._compiles,
            "generated": self._compiler.jit.generated if self._compiler else 0,
            "kernels": self._kernels,
            "arena_bytes": self._arena_bytes,
            "live_bytes": live_bytes,
            "peak_bytes": peak_bytes,
        }

    def execute(self, signature: Signature, values: Sequence[Value]) -> Sequence[Value]:
        """Buffer the op in graph mode or if an operand is still buffered; otherwise run it."""
        if current.scope.buffering:
            return self.record(signature, values)
        for value in values:
            if type(value) is Pending:
                if self.defers(values):
                    return self.record(signature, values)
                values = list(map(self.read, values))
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
            recording = scope.recordings[self] = Recording(self, scope.recordings)
            scope.has_recorded = True
        return recording

    @staticmethod
    def read(value: Value) -> Array:
        return value.result() if isinstance(value, Pending) else value

    def require_zero(self, fault: Value, error: Callable[[int], Exception]) -> None:
        """Raise `error(fault)` unless the int64 scalar `fault` is zero: now, or at the flush."""
        recording = fault.recording if isinstance(fault, Pending) else None
        if recording and recording.require_zero(fault, error):  # type: ignore[arg-type]
            return
        if found := int(self.read(fault)):
            raise error(found)

    def next_draw(self) -> tuple[Array, Array]:
        """The seed, and a number that no other draw since seeding has."""
        with self._random_lock:
            if current.scope.buffering:
                self.recording().will_change(self, "_random_state")
            seed, draws = self._random_state
            self._random_state = (seed, draws + 1)
        return np.array(seed, np.uint64), np.array(draws, np.uint64)

    @staticmethod
    def array(
        data: Array | float, shape: Shape, dtype: DType, strides: Shape | None = None
    ) -> Array:
        """A new array that holds `data`, broadcast and cast."""
        array = empty(shape, dtype, strides)
        quiet.run(array.__setitem__, ..., data)
        return array

    def compile(
        self,
        graph: Graph,
        inputs: Sequence[Array],
        replaced: Mapping[int, int],
        *,
        sequential: bool = False,
    ) -> Plan:
        if self._compiler is None:
            from singa_like.backends.cpu.compile import Compiler  # noqa: PLC0415

            self._compiler = Compiler()
        self._compiles += 1
        strides = [tuple(stride // a.itemsize for stride in a.strides) for a in inputs]
        return self._compiler.compile(graph, strides, replaced, sequential=sequential)

    def launch(self, plan: Plan, run: Run) -> None:
        self._kernels += len(plan.kernels)
        self._arena_bytes = plan.arena_bytes
        run.execute(self.threads, self._profile.timers(plan) if self._profile.verbosity else None)


cpu = Device()
