"""The steps of a lowered program. A back end adds kinds of its own, such as matrix products."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from singa_like.ir.graph import Node
from singa_like.ir.index import Index
from singa_like.ir.kernel import Buffer, Nest, Step, renamed_body
from singa_like.ir.types import Shape


class Placement(NamedTuple):
    """Where a value's elements lie. `offset` may use the run-time scalars that `body` loads."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Index = Index()
    body: tuple[Step, ...] = ()

    def renamed(self, buffers: Mapping[Buffer, Buffer]) -> "Placement":
        buffer = buffers.get(self.buffer, self.buffer)
        return self._replace(buffer=buffer, body=renamed_body(self.body, buffers))

    def has(self, strides: Shape) -> bool:
        """Whether these are its strides, along the axes where that matters."""
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, strides, strict=True)
        )


@dataclass(eq=False)
class Stage:
    name: str
    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    private: bool = False
    """Whether it only prepares an operand for the stages just after it."""
    flops: int = 0
    sources: tuple[Node, ...] = ()
    """The nodes that it computes, as far as they have an `origin`."""
    can_repeat: ClassVar[bool] = True

    def renamed(self, buffers: Mapping[Buffer, Buffer]) -> "Stage":
        """A copy that uses other buffers."""
        stage = copy.copy(self)
        stage.reads = [buffers.get(buffer, buffer) for buffer in self.reads]
        stage.writes = [buffers.get(buffer, buffer) for buffer in self.writes]
        for name, value in vars(self).items():
            if isinstance(value, Nest | Placement):
                setattr(stage, name, value.renamed(buffers))
            elif name == "operands":
                setattr(stage, name, [placement.renamed(buffers) for placement in value])
        return stage


class NestStage(Stage):
    def __init__(
        self, name: str, nest: Nest, sources: tuple[Node, ...] = (), *, private: bool = False
    ) -> None:
        reads = dict.fromkeys(buffer for buffer, _ in nest.loads())
        writes = dict.fromkeys(store.buffer for store in nest.stores)
        super().__init__(name, list(reads), list(writes), private, sources=sources)
        self.nest = nest

    def can_overwrite(self, old: Buffer, new: Buffer) -> bool:
        """Whether each element of `new` is written just as the same element of `old` is read."""
        stores = [store for store in self.nest.stores if store.buffer is new]
        if len(stores) != 1 or stores[0].combine or self.nest.scatters:
            return False
        indices = {index for buffer, index in self.nest.loads() if buffer is old}
        return (old.size, old.nbytes) == (new.size, new.nbytes) and indices <= {stores[0].index}


class HostCall(Stage):
    """Runs a node's NumPy reference, between two native segments."""

    can_repeat = False

    def __init__(self, node: Node, operands: Sequence[Placement], result: Placement) -> None:
        super().__init__(node.op.name, [operand.buffer for operand in operands], [result.buffer])
        self.op, self.attrs = node.op, node.attrs
        self.operands, self.result = operands, result


class Guard(Stage):
    """Stops the program unless the graph's check `number`, an int64 in `fault`, is zero."""

    def __init__(self, number: int, fault: Buffer) -> None:
        super().__init__("check", [fault], [])
        self.number = number


class Program(NamedTuple):
    """A lowered graph, which a back end makes a plan of."""

    stages: list[Stage]
    inputs: Sequence[Placement]
    outputs: Sequence[Placement]
    replacements: Sequence[tuple[Placement, Placement]]
    """Outputs, each with the input whose memory it might take."""
    ops: int
    """Equal for graphs that differ only in their shapes."""

    @property
    def external(self) -> set[Buffer]:
        return {placement.buffer for placement in (*self.inputs, *self.outputs)}
