"""Convolution, pooling and resizing."""

import functools

from singa_like import autograd
from tests import references
from tests.op_table.rows import (
    ANY,
    SPECIAL,
    Bad,
    Case,
    Given,
    Row,
    X,
    flipped,
    weights,
)


def pool(name):
    return Row(
        name,
        getattr(autograd, name),
        getattr(references, name),
        [
            Case(X(2, 3, 7, 9), 2),
            Case(X(2, 3, 11), 3, 2, padding=1),
            Case(flipped(1, 2, 5, 6), (3, 2), 1, padding=(1, 0, 0, 1)),
            Case(X(1, 2, 7, 8), 3, 2, pad_mode="SAME_LOWER"),
            Case(X(1, 2, 4, 5, 6), 2),
            Case(X(1, 2, 9, 9), 2, 3),
            Case(X(1, 2, 5), 2, pad_mode="VALID"),
            Case(X(0, 2, 4, 4), 2),
        ],
        heavy=[Case(X(8, 20, 24, 24), 2), Case(X(3, 35, 27, 25), 3, 2, padding=1)],
        edges=[Case(Given([[SPECIAL]]), 2, 1)],
        bad=[
            Bad(Case(X(1, 1, 2, 2), 3), ValueError, rf"{name}\(float32\[1,1,2,2\]\).*\(3, 3\)"),
            Bad(Case(X(1, 1, 4, 4), 2, 0), ValueError, f"{name}.*positive"),
            Bad(Case(X(1, 1, 4, 4), 2, padding=2), ValueError, f"{name}.*padding"),
            Bad(Case(X(4, 4), 2), ValueError, rf"{name}\(float32\[4,4\]\)"),
        ],
    )


def in_ceil_mode(name, *others):
    return Row(
        f"{name}_in_ceil_mode",
        functools.partial(getattr(autograd, name), ceil_mode=True),
        functools.partial(getattr(references, name), ceil_mode=True),
        [
            Case(X(2, 3, 7, 9), 2),
            Case(X(1, 2, 5), 2, 2, padding=1),
            Case(X(1, 2, 2), 3, 2),
            Case(X(1, 2, 6), 1, 4),
            Case(flipped(1, 2, 6, 8, 5), 3, 2, padding=1),
            *others,
        ],
        heavy=[Case(X(3, 35, 28, 26), 3, 2), Case(X(2, 9, 13, 15, 17), 2)],
    )


ROWS = [
    Row(
        "conv",
        autograd.conv,
        references.conv,
        [
            Case(X(2, 3, 7, 9), weights(5, 3, 3, 2), X(5), padding=1),
            Case(X(2, 3, 10), weights(4, 3, 3), dilation=2, pad_mode="SAME_UPPER"),
            Case(X(1, 2, 7, 8), weights(3, 2, 2, 3), stride=2, pad_mode="SAME_LOWER"),
            Case(flipped(2, 4, 6, 5), weights(6, 2, 3, 3), group=2, padding=(0, 2, 1, 0)),
            Case(X(2, 3, 6, 5, view="reversed"), weights(6, 1, 3, 3), group=3),
            Case(X(1, 2, 4, 4), weights(3, 2, 1, 1), padding=2),
            Case(X(1, 1, 3, 3), weights(1, 1, 3, 3)),
            Case(X(0, 2, 4, 4), weights(3, 2, 3, 3)),
        ],
        heavy=[
            Case(X(4, 17, 301), weights(21, 17, 5), stride=3, dilation=2, padding=4),
            Case(X(8, 1, 28, 28), weights(20, 1, 5, 5), X(20)),
            Case(X(24, 21, 11, 12), weights(43, 21, 5, 5), padding=(1, 0, 0, 0)),
            Case(X(2, 3, 45, 37), weights(18, 3, 7, 7), stride=2, padding=3),
            Case(X(3, 19, 17, 23), weights(35, 19, 3, 3), stride=(2, 1), padding=(1, 0, 2, 1)),
            Case(X(2, 24, 15, 13), weights(30, 8, 3, 3), group=3, dilation=2, padding=2),
            Case(X(3, 37, 18, 15), weights(37, 1, 3, 3), group=37, padding=1),
            Case(X(3, 48, 17, 16), weights(48, 1, 5, 5), group=48, stride=2, padding=2),
            Case(X(4, 40, 9, 11), weights(70, 40, 1, 1)),
            Case(X(4, 40, 14, 14), weights(72, 40, 1, 1), stride=2),
            Case(X(2, 5, 7, 9, 8), weights(11, 5, 3, 2, 3), stride=(1, 2, 1), padding=1),
            Case(X(4, 32, 16, 16), weights(32, 32, 3, 3), padding=1),
            Case(X(3, 67, 13, 18), weights(45, 67, 3, 3), X(45), pad_mode="SAME_UPPER"),
            Case(X(8, 200, 4, 4), weights(136, 200, 3, 3), padding=1),
            Case(X(2, 64, 11, 10), weights(96, 64, 3, 3)),
        ],
        bad=[
            Bad(Case(X(1, 3, 5, 5), X(2, 4, 3, 3)), ValueError, "conv.*4 channels, not 3"),
            Bad(Case(X(1, 3, 2, 2), X(2, 3, 3, 3)), ValueError, r"conv.*\(3, 3\).*\(2, 2\)"),
            Bad(Case(X(1, 4, 5), X(3, 2, 3), group=2), ValueError, "conv.*3 filters.*2 groups"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), stride=0), ValueError, "conv.*positive"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), padding=-1), ValueError, "conv.*negative"),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), pad_mode="FULL"), ValueError, "conv.*FULL"),
            Bad(Case(X(1, 1, 5), X(2, 1, 3), X(3)), ValueError, r"conv.*bias.*\(3,\)"),
        ],
    ),
    pool("max_pool"),
    pool("avg_pool"),
    in_ceil_mode("max_pool", Case(X(1, 2, 10, 9), 2, 2, dilation=(3, 2))),
    in_ceil_mode("avg_pool"),
    Row(
        "conv_transpose",
        autograd.conv_transpose,
        references.conv_transpose,
        [
            Case(X(2, 3, 4, 5), weights(3, 4, 3, 2), X(4), stride=2, padding=1, output_padding=1),
            Case(flipped(2, 4, 5), weights(4, 3, 3), group=2, dilation=2, padding=(0, 3)),
            Case(
                X(1, 2, 2, 3, 2),
                weights(2, 1, 2, 2, 3),
                stride=(1, 2, 3),
                group=2,
                output_padding=(0, 1, 2),
            ),
            Case(X(1, 2, 4), weights(2, 3, 2), dilation=3, output_padding=2),
            Case(X(1, 2, 3, 3), weights(2, 3, 1, 1), stride=3),
            Case(X(1, 2, 7), weights(2, 3, 2), padding=3),
            Case(X(0, 2, 4, 4), weights(2, 3, 3, 3)),
        ],
        heavy=[
            Case(X(4, 18, 101), weights(18, 7, 5), stride=3, dilation=2, group=3, output_padding=2),
            Case(X(3, 35, 9, 11), weights(35, 19, 4, 4), X(19), stride=2, padding=1),
            Case(X(2, 37, 13, 15), weights(37, 1, 3, 3), stride=2, group=37, output_padding=(1, 0)),
            Case(
                X(2, 6, 5, 7, 6),
                weights(6, 5, 3, 2, 3),
                stride=(2, 1, 2),
                padding=1,
                dilation=(1, 2, 1),
                group=2,
            ),
        ],
        bad=[
            Bad(Case(X(1, 3, 5), X(2, 4, 3)), ValueError, "conv_transpose.*channels"),
            Bad(Case(X(1, 3, 5), X(3, 4, 3), group=2), ValueError, "conv_transpose.*groups"),
            Bad(Case(X(1, 3, 5), X(3, 4, 3), group=0), ValueError, "conv_transpose.*groups"),
            Bad(
                Case(X(1, 1, 5), X(1, 1, 3), output_padding=-1),
                ValueError,
                "conv_transpose.*output.padding",
            ),
            Bad(
                Case(X(1, 1, 5), X(1, 1, 3), output_padding=(0, 0)),
                ValueError,
                "conv_transpose.*output.padding",
            ),
            Bad(Case(X(1, 1, 5), X(1, 1, 3), stride=0), ValueError, "conv_transpose.*positive"),
            Bad(Case(X(1, 1, 2), X(1, 1, 2), padding=2), ValueError, "conv_transpose.*extents"),
            Bad(Case(X(1, 1, 5), X(1, 2, 3), X(1)), ValueError, "conv_transpose.*bias"),
        ],
    ),
    Row(
        "globalaveragepool",
        autograd.globalaveragepool,
        references.global_average_pool,
        [Case(X(2, 3, 5, 7)), Case(flipped(2, 5, 3), "channels_last"), Case(X(0, 2, 3, 3, 2))],
        bad=[
            Bad(Case(X(2, 3)), ValueError, "globalaveragepool.*images"),
            Bad(Case(X(2, 3, 4), "NCHW"), ValueError, "channels_first"),
        ],
    ),
    Row(
        "upsample",
        autograd.upsample,
        references.upsample,
        [
            Case(X(2, 3, 4, 5), "nearest", [1, 1, 2, 3]),
            Case(flipped(2, 3, 4), "linear", [1, 2, 1.5]),
            Case(X(3, 10), "nearest", [2.5, 0.7]),
            Case(X(3), "linear", [1.2]),
            Case(X(0, 3), "nearest", [2, 2]),
            Case(X(), "nearest", []),
        ],
        ANY,
        heavy=[Case(X(2, 19, 21, 23), mode, [1, 1, 2, 3]) for mode in ("nearest", "linear")],
        edges=[Case(Given(SPECIAL), "nearest", [2]), Case(X(100), "nearest", [0.29])],
        bad=[
            Bad(Case(X(2, 3), "nearest", [2]), ValueError, "upsample.*each axis"),
            Bad(Case(X(2), "nearest", [0]), ValueError, "upsample.*positive"),
            Bad(Case(X(2), "cubic", [2]), ValueError, "upsample.*cubic"),
        ],
    ),
    Row(
        "resize",
        autograd.resize,
        references.resize,
        [
            Case(X(2, 3, 4, 5), (7, 9)),
            Case(flipped(1, 2, 9, 4), (4, 7), "bilinear", True),
            Case(X(1, 2, 7), 3, "nearest"),
            Case(X(1, 2, 4), 6, "nearest", True),
            Case(X(1, 1, 3, 1, 4), (1, 3, 4), "linear", True),
            Case(X(1, 1, 3, 3), (0, 2)),
            Case(X(0, 1, 3, 3), 5),
        ],
        heavy=[
            Case(X(2, 19, 21, 23), (50, 37)),
            Case(flipped(2, 5, 101, 93), (30, 41), "linear", True),
            Case(X(2, 19, 21, 23), 47, "nearest"),
        ],
        bad=[
            Bad(Case(X(2, 3), 4), ValueError, "resize.*spatial"),
            Bad(Case(X(1, 1, 3), (4, 4)), ValueError, "resize.*spatial"),
            Bad(Case(X(1, 1, 0), 4), ValueError, "resize.*no elements"),
            Bad(Case(X(1, 1, 3), -1), ValueError, "negative"),
        ],
    ),
]
