"""Decides which of a model's constants are weights, and which are statistics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from singa_like.ir.types import Array, kind_of
from singa_like.sonnx.program import Program, Step

Role: TypeAlias = Literal["weight", "filter", "statistic", "setting", "other"]

_ROLES: dict[str, dict[int, Role]] = {
    "BatchNormalization": {1: "weight", 2: "weight", 3: "statistic", 4: "statistic"},
    **{name: {1: "filter", 2: "weight"} for name in ("Conv", "ConvTranspose")},
    **{name: dict.fromkeys(range(3), "weight") for name in ("Gemm", "MatMul")},
    **{name: dict.fromkeys(range(1, 4), "weight") for name in ("RNN", "GRU", "LSTM")},
    **{
        f"{kind}Normalization": {1: "weight", 2: "weight"}
        for kind in ("Layer", "Group", "Instance", "RMS")
    },
    "PRelu": {1: "weight"},
    "Attention": {3: "setting"},
    "RotaryEmbedding": {1: "setting", 2: "setting"},
    **{name: {1: "setting", 2: "setting"} for name in ("Clip", "Pow", "Pad", "Dropout", "OneHot")},
    **{
        name: dict.fromkeys(range(9), "setting")
        for name in """ConvInteger DequantizeLinear Equal Greater GreaterOrEqual Less LessOrEqual
            QLinearConv QLinearMatMul Range Shape Trilu""".split()  # noqa: SIM905
    },
    "QuantizeLinear": {1: "setting", 2: "setting"},
    **{name: {2: "setting"} for name in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")},
}
# What these make of a constant has the role that their result has.
_REARRANGEMENTS = {
    *("Cast", "CastLike", "Concat", "Expand", "Flatten", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_MASKED = -1e4


def roles(program: Program, constants: Mapping[str, Array]) -> dict[str, Role]:
    """Of the floating-point `constants` that are a weight, a filter or a statistic."""
    uses: dict[str, set[Role]] = defaultdict(set)
    _note_uses(program.steps, uses)
    found: dict[str, Role] = {}
    for name, array in constants.items():
        own = uses[name]
        if kind_of(array.dtype) != "f" or not array.ndim or not array.size:
            continue
        if explicit := [role for role in ("statistic", "filter", "weight") if role in own]:
            found[name] = explicit[0]
        elif own == {"other"} and (array.size > 1 or name in program.constants):
            found |= {} if _is_mask(array) else {name: "weight"}
    return found


def _note_uses(steps: Sequence[Step], uses: dict[str, set[Role]]) -> None:
    for step in reversed(steps):
        for inner in step.options.values():
            if isinstance(inner, Program):
                for name in inner.outputs:
                    uses[name].add("other")
                _note_uses(inner.steps, uses)
        for name, role in _uses(step, uses):
            uses[name].add(role)


def _uses(step: Step, uses: Mapping[str, set[Role]]) -> Iterator[tuple[str, Role]]:
    later = set[Role]().union(*(uses.get(name, ()) for name in step.outputs))
    for number, name in enumerate(step.inputs):
        if step.translator and number in step.translator.static:
            yield name, "setting"
        elif step.op_type in _REARRANGEMENTS and later:
            keeps_layout = step.op_type == "Identity"
            yield from ((name, r if keeps_layout or r != "filter" else "weight") for r in later)
        else:
            role = _ROLES.get(step.op_type, {}).get(number, "other")
            # Arithmetic that only leads to a setting, such as the scales of a Resize, is one too.
            yield name, "setting" if later == {"setting"} and step.op_type == "Mul" else role


@np.errstate(all="ignore")  # A signalling NaN would warn, as would a float64 beyond float32.
def _is_mask(array: Array) -> bool:
    """Zeros and ones, or zeros and what stands for minus infinity."""
    if not np.isin(array.flat[:64].astype(np.float32).clip(_MASKED), (_MASKED, 0, 1)).all():
        return False
    values = set(np.unique(array.astype(np.float32).clip(_MASKED)).tolist())
    return values in ({_MASKED}, {_MASKED, 0}) or (values == {0, 1} and array.ndim > 1)
