"""The graph IR: operator records, the immutable nodes that apply them, and graphs of nodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

from singa_like.ir.types import FLOAT32, MAX_ELEMENTS, DType, Shape, TensorType, is_half

Attrs: TypeAlias = Mapping[str, Any]
Types: TypeAlias = tuple[TensorType, ...]


class Op:
    """The one definition of an operator. Calling it on nodes makes a node.

    A primitive has `infer`, `reference` and a lowering (see `ops.base`). A composite has `expand`
    instead, and may override the rest. Only an op's first result is differentiable.
    """

    by_name: ClassVar[dict[str, Op]] = {}

    cost = 1
    """Roughly how many vector instructions one element takes."""
    arithmetic = True
    """Whether it computes on its operands, which 16-bit floats must be widened for."""
    multiplies = False
    """Whether it holds matrix products, which a Module's `precision` applies to."""
    is_product = False
    """Whether its gradients are such products too, which round once even if taken in 16 bits."""
    saves_operands = False
    """Whether the tape keeps all its operands. A second derivative computes an op's further results
    again, which is possible without this only if the gradient itself reads what they come from."""

    has_effects = False
    """Whether other processes take part in it, so that it is never dropped, merged or reordered."""

    def __init__(self, name: str) -> None:
        self.name = name
        Op.by_name.setdefault(name, self)

    def infer(self, *args: Any, **attrs: Any) -> TensorType | Types:
        """The result types for operands of these types. Raises if they or `attrs` are invalid.

        A composite's first result is of 16 bits if its first operand is; the others stay wide.
        """
        wide = [TensorType(a.shape, FLOAT32) if is_half(a.dtype) else a for a in args]
        results = self.expand(*map(placeholder, wide if self.arithmetic else args), **attrs)
        first, *others = [results.type] if isinstance(results, Node) else [r.type for r in results]
        if self.arithmetic and is_half(args[0].dtype) and first.dtype == FLOAT32:
            first = TensorType(first.shape, args[0].dtype)
        return (first, *others) if others else first

    def expand(self, *args: Any, **attrs: Any) -> Node | Sequence[Node]:
        """The same computation, written in other ops."""
        raise NotImplementedError

    def reference(self, *args: Any, **attrs: Any) -> Any:
        """The computation on NumPy arrays. It never writes to an operand."""
        raise NotImplementedError

    def gradient(self, *args: Any, **attrs: Any) -> Sequence[Node | None]:
        """Called as `gradient(dy, y, *operands)`; gives each leading operand's gradient, in ops."""
        raise NotImplementedError

    def defines(self, method: str) -> bool:
        return method in vars(self) or getattr(type(self), method) is not getattr(Op, method)

    def work(self, node: Node) -> int:
        """Roughly how long `node` takes, in element operations. It decides what NumPy may run."""
        return self.cost * max(operand.size for operand in (node, *node.args))

    def result_types(self, operands: Types, attrs: Attrs) -> Types:
        try:
            inferred = _infer(self, *operands, **attrs)
            types = (inferred,) if isinstance(inferred, TensorType) else inferred
            if types and types[0].size > MAX_ELEMENTS:
                raise ValueError(f"a result of shape {types[0].shape} is too large")
        except (TypeError, ValueError, IndexError) as error:
            cause = getattr(error, "cause", str(error))
            named = type(error)(f"{self.name}({', '.join(map(str, operands))}): {cause}")
            named.cause = cause  # type: ignore[union-attr]
            raise named from None
        return types

    def __call__(self, *operands: Node | float, **attrs: Any) -> Node:
        """Python numbers become constants of the last node operand's dtype."""
        args = tuple(
            operand if isinstance(operand, Node) else _constant_among(operands, operand)
            for operand in operands
        )
        return Node(self, args, attrs, self.result_types(tuple(a.type for a in args), attrs))

    def __repr__(self) -> str:
        return self.name


@functools.lru_cache(maxsize=4096)
def _infer(op: Op, *operands: TensorType, **attrs: Any) -> TensorType | Types:
    return op.infer(*operands, **attrs)


INPUT = Op("input")
PICK = Op("pick")
_serials = itertools.count()


def _operator(name: str, *, reflected: bool = False) -> Callable[[Node, Node | float], Node]:
    def method(self: Node, other: Node | float) -> Node:
        return Op.by_name[name](other, self) if reflected else Op.by_name[name](self, other)

    return method


class Node:
    """An op applied to other nodes. It stands for the op's first result; `result` gives others."""

    __slots__ = (
        *("args", "attrs", "dtype", "op", "origin", "serial"),
        *("shape", "size", "type", "types"),
    )

    def __init__(
        self, op: Op, args: tuple[Node, ...], attrs: Attrs, types: Types, origin: Any = None
    ) -> None:
        self.op = op
        self.args = args
        self.attrs = attrs
        self.types = types
        self.type = types[0]
        self.shape: Shape = self.type.shape
        self.dtype: DType = self.type.dtype
        self.size: int = self.type.size
        self.serial = next(_serials)
        self.origin = origin
        """Any mark that a tool has put on it. What it is rewritten to gets the same."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def kind(self) -> str:
        return self.type.kind

    def result(self, number: int) -> Node:
        return Node(PICK, (self,), {"number": number}, (self.types[number],)) if number else self

    def results(self) -> tuple[Node, ...]:
        return tuple(map(self.result, range(len(self.types))))

    def with_args(self, args: Iterable[Node]) -> Node:
        return Node(self.op, tuple(args), self.attrs, self.types, self.origin)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")

    def __neg__(self) -> Node:
        return Op.by_name["negative"](self)

    def __invert__(self) -> Node:
        return Op.by_name["not"](self)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.type}>"


def placeholder(of: TensorType) -> Node:
    return Node(INPUT, (), {}, (of,))


def _constant_among(operands: Sequence[Node | float], value: float) -> Node:
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Node))
    return Op.by_name["constant"](value=value, shape=(), dtype=dtype)


def _pass_on_origin(old: Node, replacement: Node | Sequence[Node]) -> None:
    unvisited = [replacement] if isinstance(replacement, Node) else list(replacement)
    seen = set()
    while unvisited:
        node = unvisited.pop()
        if node.serial > old.serial and node not in seen:
            seen.add(node)
            node.origin = node.origin or old.origin
            unvisited += node.args


class Graph:
    """A function from inputs to outputs. It holds only the nodes that matter, in program order.

    `checks` are int64 scalars that must come out as zero. They are live even if nothing uses them,
    and so are `effects`.
    """

    def __init__(
        self,
        inputs: Iterable[Node],
        outputs: Iterable[Node],
        checks: Iterable[Node] = (),
        effects: Iterable[Node] = (),
    ) -> None:
        self.inputs = tuple(inputs)
        self.outputs = tuple(outputs)
        self.checks = tuple(checks)
        self.effects = tuple(effects)
        self.live = {*self.outputs, *self.checks, *self.effects}
        unvisited = list(self.live)
        while unvisited:
            for arg in unvisited.pop().args:
                if arg not in self.live:
                    self.live.add(arg)
                    unvisited.append(arg)
        self.nodes = sorted(self.live.difference(self.inputs), key=lambda node: node.serial)

    def rewrite(
        self, rule: Callable[[Node], Node | Sequence[Node]], inputs: Sequence[Node] | None = None
    ) -> Graph:
        """A copy in which `rule` has replaced each node, after that node's operands."""
        inputs = self.inputs if inputs is None else inputs
        new = dict(zip(self.inputs, inputs, strict=True))
        several: dict[Node, Sequence[Node]] = {}
        for node in self.nodes:
            if node.op is PICK and node.args[0] in several:
                new[node] = several[node.args[0]][node.attrs["number"]]
                continue
            replacement = rule(copy := node.with_args([new[arg] for arg in node.args]))
            if copy.origin is not None:
                _pass_on_origin(copy, replacement)
            if isinstance(replacement, Node):
                new[node] = replacement
            else:
                new[node], several[node] = replacement[0], replacement
        results = [result for n in self.effects for result in several.get(n, [new[n]])]
        effects = [node for node in Graph(inputs, results).nodes if node.op.has_effects]
        return Graph(inputs, [new[n] for n in self.outputs], [new[n] for n in self.checks], effects)

    def __call__(self, *args: Node) -> tuple[Node, ...]:
        """The outputs, computed from `args` in place of the inputs."""
        return self.with_effects(*args)[: len(self.outputs)]

    def with_effects(self, *args: Node) -> tuple[Node, ...]:
        """The same, followed by the effects, which the outputs may not depend on."""
        new = dict(zip(self.inputs, args, strict=True))
        for node in self.nodes:
            new[node] = node.with_args([new[arg] for arg in node.args])
        return tuple(new[node] for node in (*self.outputs, *self.effects))

    def __str__(self) -> str:
        names = {node: f"%{i}" for i, node in enumerate((*self.inputs, *self.nodes))}
        lines = [f"graph({', '.join(f'{names[n]}: {n.type}' for n in self.inputs)}):"]
        for node in self.nodes:
            operands = [names[arg] for arg in node.args]
            operands += [f"{key}={value}" for key, value in node.attrs.items()]
            lines.append(f"  {names[node]}: {node.type} = {node.op.name}({', '.join(operands)})")
        lines += [f"  check {names[node]}" for node in self.checks]
        lines.append(f"  return {', '.join(names[node] for node in self.outputs)}")
        return "\n".join(lines)
