"""Writes scheduled nests as one kernel. They take turns, with a barrier between."""

import contextlib
from collections.abc import Iterator, Sequence

from singa_like.backends.cuda.evaluator import Evaluator, function, literal
from singa_like.backends.cuda.schedule import Loops, Team
from singa_like.backends.cuda.source import Code, Writer, size
from singa_like.ir.kernel import Store, identity_of
from singa_like.ir.types import FLOAT32, FLOAT64, DType, ceil_div

# A float32 sum of more terms than this in one chain accumulates in float64.
_LONGEST_NARROW_SUM = 512
_MOST_UNROLLED_STEPS = 256


def emit(phases: Sequence[Loops], team: Team) -> Code:
    """With splits, each reduction's buffer takes a whole result from each of them."""
    write, units = Writer(), phases[0].units
    which, member = f"threadIdx.x / {team.size}", f"threadIdx.x % {team.size}"
    if not team.is_adjacent:
        which, member = f"threadIdx.x % {team.in_block}", f"threadIdx.x / {team.in_block}"
    write(
        f"const Index unit = block * {team.in_block} + {which};",
        f"const Index member = {member};",
        f"const bool is_live = unit < {size(units)};",
    )
    for number, loops in enumerate(phases):
        if number:
            write("__syncthreads();")
        with write.block():
            _Phase(write, loops, team).emit()
    reach = [n for p in phases for index in p.nest.indices() for n in (index.high, -index.low)]
    reach += [loops.turns * loops.lanes for loops in phases]
    return write.code(team.threads, (ceil_div(units, team.in_block), team.splits), reach)


class _Phase:
    def __init__(self, write: Writer, loops: Loops, team: Team) -> None:
        self.write, self.loops, self.team, self.nest = write, loops, team, loops.nest
        self.steps = Evaluator(write, self.nest.body)
        self.vector = loops.vector if loops.lanes > 1 else None
        self.totals_by_lane = self.vector in loops.outer
        stores = dict(enumerate(self.nest.stores))
        self.sums = {n: s for n, s in stores.items() if s.combine and not self.nest.scatters}
        self.maps = {n: s for n, s in stores.items() if n not in self.sums}
        self.packs: dict[int, str] = {}
        self.entered: set[int] = set()

    def emit(self) -> None:
        self.enter("unit", self.loops.outer)
        lanes = self.loops.lanes if self.totals_by_lane else 1
        for number, store in self.sums.items():
            dtype = self.accumulator(store)
            start = literal(identity_of(str(store.combine), dtype), dtype)
            self.write(f"{dtype.name} total{number}[] = {{{', '.join([start] * lanes)}}};")
        with self.write.block("if (is_live)"):
            self.hoist()
            with self.turns():
                self.enter("turn", self.loops.inner)
                self.hoist()
                self.body()
        for number, store in self.sums.items():
            self.finish(f"total{number}", store, lanes)

    def enter(self, number: str, axes: Sequence[int]) -> None:
        """The vector loop counts packs, until the loop over the lanes gives its name to a turn."""
        self.steps.enter(number, self.loops.counts(axes))
        self.entered.update(axes)
        if self.vector is not None and self.vector in axes:
            extent, lanes = self.nest.extents[self.vector], self.loops.lanes
            left = f"op::minimum<Index>({size(extent)} - first, {lanes})"
            # A plain loop always allows for a rest, so that one kernel serves every length.
            is_whole = extent % lanes == 0 and len(self.nest.extents) > 1
            self.write(
                f"const Index first = i{self.vector} * {lanes};",
                f"const int count = {lanes if is_whole else left};",
            )

    @contextlib.contextmanager
    def turns(self) -> Iterator[None]:
        team, first = self.team, "member"
        step = size(team.size * team.splits) if team.splits > 1 else str(team.size)
        if team.splits > 1:
            first = f"blockIdx.y * {team.size} + member"
        if self.loops.inner and 4 * self.loops.lanes * len(self.nest.body) <= _MOST_UNROLLED_STEPS:
            # Only a loop that stores nothing can have several turns' loads in flight.
            self.write(f"#pragma unroll {1 if self.maps else 4}")
        loop = f"for (Index turn = {first}; turn < {size(self.loops.turns)}; turn += {step})"
        with self.write.block(loop if self.loops.inner else "if (member == 0)"):
            yield

    def hoist(self) -> None:
        """Write what all the lanes share, and load the packs whose loops have been entered."""
        self.steps.evaluate_ready(self.entered - {self.vector})
        for position, (op, _, args, index, buffer) in enumerate(self.nest.body):
            is_due = position not in self.packs and self.steps.used[position] <= self.entered
            if self.vector is None or op != "load" or index is None or not is_due:
                continue
            if self.loops.is_packed(buffer, index, args[0] if args else None):
                at = self.steps.index(index, {self.vector: "first"})
                count = f"v{args[0]} ? count : 0" if args else "count"
                pack = f"load<{self.loops.lanes}>({self.write.pointer(buffer)} + ({at}), {count})"
                self.write(f"const auto in{position} = {pack};")
                self.packs[position] = f"in{position}.at[lane]"

    @contextlib.contextmanager
    def each_lane(self, *, wanted: bool = True) -> Iterator[None]:
        if self.vector is None or not wanted:
            yield
            return
        self.write("#pragma unroll")
        with self.write.block(
            f"for (int lane = 0; lane < {self.loops.lanes}; ++lane) if (lane < count)"
        ):
            self.write(f"const Index i{self.vector} = first + lane;")
            yield

    def body(self) -> None:
        lanes = self.loops.lanes
        packed = {
            number: store
            for number, store in self.maps.items()
            if self.vector is not None and not store.combine
            if self.loops.is_packed(store.buffer, store.index, store.guard)
        }
        for number, store in packed.items():
            self.write(f"Pack<{store.buffer.dtype.name}, {lanes}> out{number};")
        with self.each_lane():
            # Every load comes before any store, since a store may overwrite what a load reads.
            self.steps.evaluate_ready(self.entered, self.packs)
            for number, store in self.sums.items():
                total = f"total{number}[{'lane' if self.totals_by_lane else 0}]"
                self.write(f"{total} = {self.accumulated(total, store)};")
            for number, store in self.maps.items():
                if number in packed:
                    self.write(f"out{number}.at[lane] = v{store.value};")
                else:
                    self.store(store)
        for number, store in packed.items():
            assert self.vector is not None
            at = self.steps.index(store.index, {self.vector: "first"})
            count = "count" if store.guard is None else f"v{store.guard} ? count : 0"
            self.write(f"store({self.write.pointer(store.buffer)} + ({at}), out{number}, {count});")

    def store(self, store: Store) -> None:
        element = f"{self.write.pointer(store.buffer)}[{self.steps.index(store.index)}]"
        value = f"v{store.value}"
        value = f"{function(store.combine)}({element}, {value})" if store.combine else value
        self.write(f"{'' if store.guard is None else f'if (v{store.guard}) '}{element} = {value};")

    def accumulator(self, store: Store) -> DType:
        dtype = self.nest.body[store.value].dtype
        chain = ceil_div(self.loops.turns, self.team.size * self.team.splits)
        chain *= 1 if self.totals_by_lane else self.loops.lanes
        is_long = store.combine == "add" and dtype == FLOAT32 and chain > _LONGEST_NARROW_SUM
        return FLOAT64 if is_long else dtype

    def accumulated(self, total: str, store: Store) -> str:
        step, dtype = self.nest.body[store.value], self.accumulator(store)
        if (store.combine, step.op, dtype.kind) == ("add", "mul", "f") and step.dtype == dtype:
            return "op::multiply_add(v{}, v{}, {})".format(*step.args, total)
        return f"{function(str(store.combine))}({total}, {dtype.name}(v{store.value}))"

    def finish(self, totals: str, store: Store, lanes: int) -> None:
        team, dtype = self.team, self.accumulator(store).name
        if team.size > 1:
            shape = f"{team.threads}, {team.size}, {1 if team.is_adjacent else team.in_block}"
            combine = f"across_team<{shape}, {dtype}, {function(str(store.combine))}<{dtype}>>"
            self.write("#pragma unroll")
            with self.write.block(f"for (int lane = 0; lane < {lanes}; ++lane)"):
                self.write(f"{totals}[lane] = {combine}({totals}[lane]);")
        at = self.steps.index(store.index)
        if team.splits > 1:
            at = f"Index(blockIdx.y) * {size(store.buffer.size // team.splits)} + {at}"
        total = f"{totals}[{'lane' if self.totals_by_lane else 0}]"
        with (
            self.write.block("if (is_live && member == 0)"),
            self.each_lane(wanted=self.totals_by_lane),
        ):
            self.write(f"{self.write.pointer(store.buffer)}[{at}] = {total};")
