"""An ONNX graph, checked and put in order, with a translator bound to each node."""

from __future__ import annotations

import functools
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, defs

from singa_like.ir.types import Array
from singa_like.sonnx.registry import Translator, translator_for
from singa_like.sonnx.sparse import Densifier
from singa_like.sonnx.values import (
    ModelError,
    UnsupportedError,
    array_of,
    blaming_the_model,
    dtype_of,
)

OLDEST_OPSET = 7
# onnx's helpers write `alpha=1` as an integer.
_AS_FLOATS: Mapping[int, int] = {
    AttributeProto.INT: AttributeProto.FLOAT,
    AttributeProto.INTS: AttributeProto.FLOATS,
}
_DEEPEST_NESTING, _MOST_INLINED = 64, 1 << 22


@dataclass(eq=False)
class Step:
    """A node. It has a `translator`, or else a body that `Parser.function` gives."""

    proto: NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parser: Parser
    translator: Translator | None = None
    options: dict[str, Any] = field(default_factory=dict)
    bodies: dict[object, Program] = field(default_factory=dict)
    """The function that defines it, for each kind of inputs that it has had."""

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @functools.cached_property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and what its subgraphs take from outside."""
        inner = [
            n for each in self.options.values() if isinstance(each, Program) for n in each.free
        ]
        return tuple(name for name in dict.fromkeys((*self.inputs, *inner)) if name)

    def __str__(self) -> str:
        return f"{self.op_type} node {self.proto.name or next(filter(None, self.outputs), '')!r}"


class Program(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Array]
    steps: Sequence[Step]
    free: tuple[str, ...]
    """The names that it takes from the graphs around it."""
    output_types: Sequence[TypeProto] = ()


@blaming_the_model()
def parse_model(model: ModelProto) -> Program:
    """Raises one error that lists everything in the model that is not supported."""
    if not model.HasField("graph") or not model.opset_import:
        raise ModelError("the model has no graph, or no opset; the file may be empty or cut short")
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    _require_bounded(model.graph, functions)
    parser = Parser(_opsets(model.opset_import), functions, {}, Densifier(), 0)
    opset, newest = parser.opsets.get("", OLDEST_OPSET), defs.onnx_opset_version()
    if not OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(
            f"the model has opset {opset}, and opsets {OLDEST_OPSET} to {newest} are supported. "
            + ("Upgrade the onnx package" if opset > newest else "Use onnx.version_converter")
        )
    program = parser.graph(model.graph)
    parser.raise_if_unsupported()
    if program.free:
        raise ModelError(f"nothing defines {', '.join(map(repr, program.free))}")
    return program


class Parser(NamedTuple):
    opsets: Mapping[str, int]
    functions: Mapping[tuple[str, str, str], FunctionProto]
    unsupported: dict[str, None]
    densify: Densifier
    depth: int
    bound: Mapping[str, AttributeProto] = {}
    """The attributes of the function that is being read."""

    def raise_if_unsupported(self) -> None:
        if found := sorted(self.unsupported):
            self.unsupported.clear()
            raise UnsupportedError(f"the model uses what is not supported: {'; '.join(found)}")

    def graph(self, graph: GraphProto) -> Program:
        constants = {proto.name: self._attempt(array_of, proto) for proto in graph.initializer}
        for sparse in graph.sparse_initializer:
            constants[sparse.values.name] = self._attempt(self.densify, sparse)
        for value in (*graph.input, *graph.output):
            self._attempt(_check_type, value.type)
        inputs, outputs = ([value.name for value in each] for each in (graph.input, graph.output))
        program = self._program(inputs, outputs, constants, graph.node)
        return program._replace(output_types=[value.type for value in graph.output])

    @blaming_the_model()
    def function(self, node: NodeProto, types: Sequence[TypeProto] = ()) -> Program:
        """The body of a node that has no translator, for inputs of these `types`."""
        if self.depth > _DEEPEST_NESTING:
            raise ModelError(f"the function {node.op_type} calls itself")
        bound = {a.name: a for a in self._attributes(node)}
        body = self.functions.get((node.domain, node.op_type, node.overload))
        if body is None:
            schema = self._schema(node)
            assert schema is not None
            bound = {**_defaults(schema), **bound}
            body = _standard_body(schema, node, bound, types, self.opsets[schema.domain])
        bound = {**{a.name: a for a in body.attribute_proto}, **bound}
        opsets = {**self.opsets, **_opsets(body.opset_import)}
        inner = self._replace(opsets=opsets, depth=self.depth + 1, bound=bound)
        # A body need not define the outputs that its node leaves out.
        outputs = [name and own for own, name in zip(body.output, node.output, strict=False)]
        return inner._program(body.input, outputs, {}, body.node)

    def _program(
        self,
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: dict[str, Array],
        nodes: Iterable[NodeProto],
    ) -> Program:
        steps = _in_order([*map(self._step, nodes)], {*inputs, *constants})
        defined = {*inputs, *constants, *(name for step in steps for name in step.outputs)}
        read = dict.fromkeys([*(name for step in steps for name in step.reads), *outputs])
        free = tuple(name for name in read if name not in defined)
        return Program(tuple(inputs), tuple(outputs), constants, steps, free)

    def _step(self, node: NodeProto) -> Step:
        step = Step(node, tuple(node.input), tuple(node.output), self)
        if (node.domain, node.op_type, node.overload) in self.functions:
            step.bodies[None] = self.function(node)
            return step
        domain, schema = _domain(node.domain), self._schema(node)
        label = f"{domain}.{node.op_type}".lstrip(".")
        translator = translator_for(domain, node.op_type, self.opsets[domain])
        if schema is not None:
            _check_node(step, schema, {a.name: a.type for a in self._attributes(node)})
        if schema is None or translator is None:
            if schema is not None and schema.has_function:
                step.bodies[None] = self.function(node)
            elif schema is None or not schema.has_context_dependent_function:
                self.unsupported[label] = None
            return step

        given = {a.name: a for a in self._attributes(node)}
        attributes = {**_defaults(schema), **given}
        values = {name: self._attempt(self._value, a) for name, a in attributes.items()}
        if reason := translator.refusal and translator.refusal(**values):
            self.unsupported[f"{label} with {reason}"] = None
        known = values.keys() if translator.takes_any_attribute else translator.parameters
        for name in given.keys() - known:
            if name not in _defaults(schema) or values[name] != self._value(
                _defaults(schema)[name]
            ):
                self.unsupported[f"{label} with the attribute {name}"] = None
        extras = {"outputs": tuple(map(bool, node.output)), "version": schema.since_version}
        step.translator = translator
        step.options = {name: value for name, value in values.items() if name in known}
        step.options |= {name: extras[name] for name in translator.parameters & extras.keys()}
        return step

    def _schema(self, node: NodeProto) -> Any:
        domain = _domain(node.domain)
        if domain not in self.opsets:
            raise ModelError(f"the model imports no opset for the domain of {node.op_type}")
        return _schema(node.op_type, self.opsets[domain], domain)

    def _attributes(self, node: NodeProto) -> Iterable[AttributeProto]:
        for attribute in node.attribute:
            if not attribute.ref_attr_name:
                yield attribute
            elif attribute.ref_attr_name in self.bound:
                renamed = AttributeProto()
                renamed.CopyFrom(self.bound[attribute.ref_attr_name])
                renamed.name = attribute.name
                yield renamed

    def _value(self, attribute: AttributeProto) -> Any:
        def converted(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto):
                return array_of(value)
            if isinstance(value, onnx.SparseTensorProto):
                return self.densify(value)
            if isinstance(value, GraphProto):
                return self.graph(value)
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        value = onnx.helper.get_attribute_value(attribute)
        return tuple(map(converted, value)) if isinstance(value, list) else converted(value)

    def _attempt(self, function: Any, *args: Any) -> Any:
        try:
            return function(*args)
        except UnsupportedError as error:
            self.unsupported[str(error)] = None
            return None


@functools.cache
def _schema(name: str, opset: int, domain: str) -> defs.OpSchema | None:
    return defs.get_schema(name, opset, domain) if defs.has(name, opset, domain) else None


@functools.cache
def _defaults(schema: defs.OpSchema) -> dict[str, AttributeProto]:
    return {n: a.default_value for n, a in schema.attributes.items() if a.default_value.type}


def _standard_body(
    schema: Any,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    types: Sequence[TypeProto],
    opset: int,
) -> FunctionProto:
    def newest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if schema.has_function:
        text = schema.get_function_with_opset_version(newest(schema.function_opset_versions))
    else:
        resolved = onnx.helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        resolved.attribute.extend(attributes.values())
        text = schema.get_context_dependent_function_with_opset_version(
            newest(schema.context_dependent_function_opset_versions),
            resolved.SerializeToString(),
            [each.SerializeToString() for each in types],
        )
    if not text:
        raise UnsupportedError(f"{node.op_type} has no definition for these inputs and attributes")
    body: FunctionProto = FunctionProto.FromString(text)
    return body


def _require_bounded(
    graph: GraphProto, functions: Mapping[tuple[str, str, str], FunctionProto]
) -> None:
    """A few functions that each call the next twice stand for more nodes than could be read."""
    sizes: dict[tuple[str, str, str], int] = {}

    def inlined(nodes: Iterable[NodeProto]) -> int:
        total = 0
        for node in nodes:
            key = node.domain, node.op_type, node.overload
            if key in functions and key not in sizes:
                sizes[key] = 0  # One that calls itself is refused when it is read.
                sizes[key] = inlined(functions[key].node)
            total += 1 + sizes.get(key, 0) + sum(inlined(a.g.node) for a in node.attribute)
        return total

    if functions and (count := inlined(graph.node)) > _MOST_INLINED:
        raise UnsupportedError(f"the model's functions expand to {count} nodes")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _check_type(of: TypeProto) -> None:
    kind = of.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _check_type(getattr(of, kind).elem_type)
    elif kind == "tensor_type" and of.tensor_type.elem_type:
        dtype_of(of.tensor_type.elem_type)
    elif kind not in (None, "tensor_type"):
        raise UnsupportedError(f"the {kind.replace('_', ' ')}")


def _check_node(step: Step, schema: defs.OpSchema, attributes: Mapping[str, int]) -> None:
    if not schema.min_input <= len(step.inputs) <= schema.max_input:
        raise ModelError(f"the {step} cannot have {len(step.inputs)} inputs")
    if not schema.min_output <= len(step.outputs) <= schema.max_output:
        raise ModelError(f"the {step} cannot have {len(step.outputs)} outputs")
    for name, formal in zip(step.inputs, schema.inputs, strict=False):
        if not name and formal.option == defs.OpSchema.FormalParameterOption.Single:
            raise ModelError(f"the {step} lacks its input {formal.name}")
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in attributes:
            raise ModelError(f"the {step} lacks its attribute {name}")
        kind: Any = attribute.type
        if name in attributes and kind.value not in (
            attributes[name],
            _AS_FLOATS.get(attributes[name]),
        ):
            raise ModelError(f"the attribute {name} of the {step} must be {kind.name}")


def _in_order(steps: Sequence[Step], given: set[str]) -> Sequence[Step]:
    """As they are, unless some node comes before one that it reads."""
    makers: dict[str, Step] = {}
    for step in steps:
        for name in filter(None, step.outputs):
            if name in given or makers.setdefault(name, step) is not step:
                raise ModelError(f"{name!r} is defined twice")
    places = {step: place for place, step in enumerate(steps)}
    needs = {step: [makers[name] for name in step.reads if name in makers] for step in steps}
    if all(places[earlier] < places[step] for step in steps for earlier in needs[step]):
        return steps
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ModelError(f"the graph has a cycle: {' -> '.join(map(str, error.args[1]))}") from None
