"""Turn one picture's tensors into boxes, as each family of detectors does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxtransform._core.types import Array
from onnxtransform._inputs.image.frames import Placement

_SIGMOID_OBJECTS = 100
_YOLO_CANDIDATES, _YOLO_OBJECTS = 30_000, 300


class Found(NamedTuple):
    classes: Array
    scores: Array
    boxes: Array
    """A row has xmin, ymin, xmax and ymax."""

    def at(self, chosen: Array | slice) -> "Found":
        return Found(self.classes[chosen], self.scores[chosen], self.boxes[chosen])


def _corners(centred: Array) -> Array:
    centres, halves = centred[:, :2], centred[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _best_first(scores: Array) -> Array:
    return np.argsort(-scores, kind="stable")


def _softmax_set(logits: Array, boxes: Array) -> Found:
    """Each query is one object, or with the last class none."""
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    scores = (powers / powers.sum(axis=1, keepdims=True))[:, :-1]
    return Found(scores.argmax(axis=1), scores.max(axis=1), _corners(boxes))


def _sigmoid_set(logits: Array, boxes: Array, most: int = _SIGMOID_OBJECTS) -> Found:
    """The likeliest pairs of a query and a class are the objects."""
    best = _best_first(logits.ravel())[:most]
    queries, classes = np.divmod(best, logits.shape[1])
    return Found(classes, np.exp(-np.logaddexp(0, -logits.ravel()[best])), _corners(boxes[queries]))


def _sigmoid_per_query(logits: Array, boxes: Array) -> Found:
    return _sigmoid_set(logits, boxes, most=len(logits))


def _anchors(tensor: Array, threshold: float) -> Found:
    """A column has a box's centre and size, and then the score of each class."""
    scores = tensor[4:].max(axis=0)
    likely = np.flatnonzero(scores > threshold)
    likely = likely[_best_first(scores[likely])[:_YOLO_CANDIDATES]]
    columns = tensor[:, likely]
    return Found(columns[4:].argmax(axis=0), scores[likely], _corners(columns[:4].T))


def _finished(tensor: Array) -> Found:
    """A row has a box's corners, its score and its class."""
    return Found(tensor[:, 5].astype(np.intp), tensor[:, 4], tensor[:, :4])


SETS: dict[str, Callable[[Array, Array], Found]] = {
    "softmax": _softmax_set,
    "sigmoid": _sigmoid_set,
    "sigmoid per query": _sigmoid_per_query,
}
"""These heads are transformers'. Their boxes are shares of the input's width and height."""
ANCHORS, FINISHED = "anchors", "finished"
"""These heads are Ultralytics'. Their boxes are in the input's pixels."""


def decode(
    head: str, tensors: list[Array], placement: Placement, threshold: float, overlap: float | None
) -> Found:
    """Give the objects in the source library's order, and in the picture's own pixels."""
    tensors = [each.astype(np.float32, copy=False) for each in tensors]
    if head in SETS:
        found = SETS[head](*tensors)
    else:
        found = _anchors(tensors[0], threshold) if head == ANCHORS else _finished(tensors[0])
    found = found.at(found.scores > threshold)
    most = len(found.scores) if head in SETS else _YOLO_OBJECTS
    found = found.at(slice(most) if overlap is None else suppress(found, overlap, most))
    own, resized, fed, corner = (np.tile(each[::-1], 2) for each in placement)
    boxes = (found.boxes * (fed if head in SETS else 1) - corner) * (own / resized)
    return found._replace(boxes=boxes if head in SETS else boxes.clip(0, own))


def suppress(found: Found, overlap: float, most: int) -> Array:
    """List the boxes that no better one of their class, itself kept, overlaps by more than that."""
    order, kept = _best_first(found.scores), list[int]()
    classes, (left, top, right, bottom) = found.classes[order], found.boxes[order].T.copy()
    areas, left_over = (right - left) * (bottom - top), np.ones(len(order), bool)
    while len(kept) < most and left_over.any():
        kept.append(best := int(left_over.argmax()))
        left_over[best] = False
        rivals = np.flatnonzero(left_over & (classes == classes[best]))
        widths = np.minimum(right[rivals], right[best]) - np.maximum(left[rivals], left[best])
        heights = np.minimum(bottom[rivals], bottom[best]) - np.maximum(top[rivals], top[best])
        shared = np.maximum(widths, 0) * np.maximum(heights, 0)
        left_over[rivals[shared > overlap * (areas[rivals] + areas[best] - shared)]] = False
    return np.sort(order[kept])
