"""The recurrent cells, and a loop in NumPy that the layers are checked against too."""

import numpy as np

from singa_like import autograd, tensor
from tests.op_table.rows import Bad, Case, Row, X


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(kind, x, states, wx, wh, b=None):
    h, *rest = states
    if kind == "gru":
        b = np.split(np.zeros(4 * len(wh)) if b is None else b, 4)
        own, other = np.split(x @ wx, 3, -1), np.split(h @ wh, 3, -1)
        reset, keep = (sigmoid(own[n] + other[n] + b[n]) for n in range(2))
        return [(1 - keep) * np.tanh(own[2] + b[2] + reset * (other[2] + b[3])) + keep * h]
    total = x @ wx + h @ wh + (0 if b is None else b)
    if kind == "lstm":
        admit, keep, candidate, emit = np.split(total, 4, -1)
        c = sigmoid(keep) * rest[0] + sigmoid(admit) * np.tanh(candidate)
        return [sigmoid(emit) * np.tanh(c), c]
    return [np.tanh(total) if kind == "tanh" else total * (total.real > 0)]


def reference(kind, x, first, cells, directions=1, lengths=None):
    """The outputs and the last states. Each state is (cells, batch, hidden)."""
    last, lengths = [], np.full(x.shape[1], len(x)) if lengths is None else np.array(lengths)
    while len(last) < len(cells):
        outputs = []
        for order in (1, -1)[:directions]:
            states, ys = [state[len(last)] for state in first], []
            for t in range(len(x))[::order]:
                live, new = (t < lengths)[:, None], step(kind, x[t], states, *cells[len(last)])
                states = [np.where(live, *pair) for pair in zip(new, states, strict=True)]
                ys.append(np.where(live, states[0], 0))
            outputs.append(np.stack(ys[::order]))
            last.append(states)
        x = np.concatenate(outputs, -1)
    return [x, *map(np.stack, zip(*last, strict=True))]


def with_tensors(x, wx, wh, b, *states, **options):
    outputs, *last = autograd.recurrent(x, (wx, wh, b), states, **options)
    return tensor.concatenate([outputs, tensor.stack(last)])


def with_arrays(x, wx, wh, b, *states, kind, lengths=None):
    outputs, *last = reference(kind, x, [s[None] for s in states], [(wx, wh, b)], 1, lengths)
    return np.concatenate([outputs, *last])


def sequence(kind, x, width=3, **options):
    gates, biases, states = {"lstm": (4, 4, 2), "gru": (3, 4, 1)}.get(kind, (1, 1, 1))
    shapes = [(x.shape[-1], gates * width), (width, gates * width), (biases * width,)]
    shapes += [(x.shape[1], width)] * states
    return Case(x, *(X(*shape, span=(-0.4, 0.4)) for shape in shapes), kind=kind, **options)


ROWS = [
    Row(
        "autograd.recurrent",
        with_tensors,
        with_arrays,
        [
            sequence("lstm", X(2, 2, 3)),
            sequence("gru", X(4, 3, 2, view="transposed"), lengths=[4, 0, 2]),
            sequence("tanh", X(3, 2, 5, view="reversed")),
            sequence("lstm", X(2, 0, 3)),
        ],
        bad=[
            Bad(sequence("lstm", X(0, 2, 3)), ValueError, "recurrent.*with a step"),
            Bad(sequence("gru", X(2, 3)), ValueError, r"recurrent.*\(steps, batch, features\)"),
            Bad(sequence("sine", X(2, 2, 3)), ValueError, "recurrent.*kind"),
        ],
    ),
]
