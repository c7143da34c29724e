"""Non-maximum suppression. The size of its result depends on values, so it runs on the host."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from singa_like.ir.types import INT64, Array
from singa_like.sonnx.registry import operator


@operator("NonMaxSuppression", static="boxes scores most iou_threshold score_threshold")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    center_point_box: int = 0,
) -> Array:
    if scores.ndim != 3 or boxes.shape != (len(scores), scores.shape[2], 4):
        raise ValueError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    count, overlap = max(int(_number(most, 0)), 0), _number(iou_threshold, 0)
    selected = []
    for image, label in np.ndindex(scores.shape[:2]):
        own = scores[image, label]
        candidates = np.flatnonzero(own > _number(score_threshold, -np.inf))
        ranked = candidates[np.argsort(-own[candidates], kind="stable")]
        survivors = _survivors(ranked, lows[image], highs[image], overlap)
        selected += [(image, label, box) for box in islice(survivors, min(count, len(ranked)))]
    return np.array(selected, INT64).reshape(-1, 3)


def _survivors(ranked: Array, lows: Array, highs: Array, most_overlap: float) -> Iterator[int]:
    while len(ranked):
        yield int(ranked[0])
        low, high = lows[ranked], highs[ranked]
        areas = (high - low).prod(1)
        shared = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(1)
        union = areas + areas[0] - shared
        overlaps = shared / np.where(union > 0, union, 1)
        ranked = ranked[1:][~(overlaps[1:] > most_overlap)]


def _number(given: Array | None, default: float) -> float:
    return default if given is None or not given.size else given.item()
