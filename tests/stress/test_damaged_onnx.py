"""A damaged ONNX file is refused with a documented error, or else runs or names what is wrong."""

import contextlib

import numpy as np
import onnx
import pytest
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from singa_like import opt, sonnx
from tests.resumable import Reader
from tests.sonnx.test_nodes import CASES, as_value, is_plain
from tests.stress.mutation import EXTREMES, MARKS, assert_all_pass, damaged
from tests.support import Classifier, normal

pytestmark = MARKS

ERRORS_OF_A_RUN = (IndexError, MemoryError, NotImplementedError, TypeError, ValueError)
ODD_ATTRIBUTES = [1, -1, 0.5, "", "SAME_UPPER", [1], [0, 0], [1.5], ["a"], onnx.TensorProto()]


@pytest.fixture(scope="module")
def samples():
    """Pairs of a model and its inputs, in lists by operator. Some have the inputs as constants."""
    found = {}
    for case in filter(is_plain, CASES):
        inputs = [*map(as_value, case.data_sets[0][0])]
        if sum(x.size for x in inputs) > 5000 or len(case.model.graph.node) > 30:
            continue
        own = found.setdefault(case.model.graph.node[-1].op_type, [])
        for kept in {0, min(1, len(inputs)), len(inputs)}:
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            for value, x in zip(model.graph.input[kept:], inputs[kept:], strict=False):
                model.graph.initializer.append(numpy_helper.from_array(x, value.name))
            del model.graph.input[kept:]
            own.append((model, inputs[:kept]))
    return list(found.values())


@pytest.fixture
def networks():
    models = {Reader(graph=False): normal(4, 2, 3, 4), Classifier(opt.SGD()): normal(4, 6)}
    return [[(sonnx.export(model, x), [x])] for model, x in models.items()]


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if isinstance(value, Message) else value:
                yield from messages(item)


def change_a_field(model, choose):
    message = choose.choice([m for m in messages(model) if m.ListFields()])
    field, value = choose.choice(message.ListFields())
    is_repeated = not isinstance(value, Message | str | bytes | int | float)
    old = choose.choice(value) if is_repeated else value
    names = [
        name for node in model.graph.node for name in (*node.input, *node.output, node.op_type)
    ]
    if choose.random() < 0.15 or isinstance(old, Message):
        if not is_repeated:
            message.ClearField(field.name)
        elif choose.random() < 0.5:
            value.remove(old)
        else:
            value.append(old)
        return
    new = choose.choice(
        {
            int: [*EXTREMES, *range(28)],
            float: [0.0, -1.0, 1e30, float("nan"), float("inf")],
            str: ["", "other", *names],
            bytes: [b"", b"\xff", bytes(8)],
        }[type(old)]
    )
    with contextlib.suppress(ValueError):  # The field may be too narrow for it.
        if is_repeated:
            value[choose.randrange(len(value))] = new
        else:
            setattr(message, field.name, new)


def change_an_attribute(model, choose):
    node = choose.choice(model.graph.node)
    if node.attribute and choose.random() < 0.7:
        attribute = choose.choice(node.attribute)
        if attribute.ints:
            ints = attribute.ints
            ints[choose.randrange(len(ints))] = choose.choice(EXTREMES)
        else:
            attribute.i = choose.choice(EXTREMES)
    elif onnx.defs.has(node.op_type, node.domain):
        names = sorted(onnx.defs.get_schema(node.op_type, node.domain).attributes) or ["other"]
        value = choose.choice([*ODD_ATTRIBUTES, choose.choice(EXTREMES)])
        node.attribute.append(helper.make_attribute(choose.choice(names), value))


def change_a_constant(model, choose):
    if not model.graph.initializer:
        return
    constant = choose.choice(model.graph.initializer)
    x = numpy_helper.to_array(constant).copy()
    if x.size and choose.random() < 0.5:
        x.flat[choose.randrange(x.size)] = np.array(choose.choice(EXTREMES)).astype(x.dtype)
    else:
        others = [x[None], x.ravel(), x.ravel()[:0], x.ravel()[1:], x.T, np.asarray(x.sum())]
        x = choose.choice([*others, *map(x.astype, ("?", "i8", "u1", "f4", "f8"))])
    constant.CopyFrom(numpy_helper.from_array(x, constant.name))


def with_damaged_bytes(model, choose):
    return damaged(model.SerializeToString(), choose)


def with_changed_structure(model, choose):
    model = onnx.ModelProto.FromString(model.SerializeToString())
    with np.errstate(all="ignore"):
        choose.choice([change_a_field, change_an_attribute, change_a_constant])(model, choose)
    return model.SerializeToString()


@pytest.mark.parametrize("mutated", [with_damaged_bytes, with_changed_structure])
@pytest.mark.parametrize(("corpus", "count"), [("samples", 3000), ("networks", 200)])
def test_each_is_refused_or_runs(request, tmp_path, mutated, corpus, count):
    groups, path = request.getfixturevalue(corpus), tmp_path / "model.onnx"

    def attempt(choose):
        model, inputs = choose.choice(choose.choice(groups))
        path.write_bytes(mutated(model, choose))
        try:
            prepared = sonnx.prepare(path)
        except (sonnx.ModelError, sonnx.UnsupportedError):
            return
        with contextlib.suppress(*ERRORS_OF_A_RUN):
            prepared.run(inputs)

    assert_all_pass(attempt, count)
