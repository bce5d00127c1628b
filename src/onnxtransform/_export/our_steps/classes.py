"""A classifier's label and probabilities as nodes."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, STRING, Array
from onnxtransform._export.fields import Field, dtype_of, look_up, matrix, matrix_fields
from onnxtransform._model.builder import Builder


def append_classes(
    add: Builder,
    outputs: dict[str, list[Field]],
    kind: str | None,
    own: list[Any],
    order: Array,
    classes: Array,
) -> list[Field]:
    """The label, then a score per class. The model calls ``classes[i]`` ``own[i]``, and has its
    score at ``order[i]``.

    ``kind`` is "proba", "logits", "independent logits", "margins" or "distances".
    """
    if kind:
        columns = outputs["logits" if "logits" in kind else "proba"]
        dtype = np.promote_types(dtype_of(columns[0]), FLOAT32)
        scores = matrix(add, columns, dtype)
        if len(columns) == 1:
            scores = add.sigmoid(scores, dtype) if "logits" in kind else scores
            other = add("Sub", add.constant(kind != "margins", dtype), scores)
            scores = add("Concat", other, scores, axis=1)
        elif kind == "logits":
            scores = add("Softmax", scores, axis=1)
        elif kind == "independent logits":
            scores = add.sigmoid(scores, dtype)
        elif kind == "distances":
            other = (
                add("Gather", scores, add.integers([1, 0]), axis=1)
                if len(columns) == 2
                else add.constant(0, dtype)
            )
            scores = add("Sub", other, scores)
        scores = add("Gather", scores, add.integers(order), axis=1)
    if label := outputs.get("label"):
        codes = look_up(add, matrix(add, label, dtype_of(label[0])), dtype_of(label[0]), own)
    else:
        codes = add("ArgMax", scores, axis=1, keepdims=1)
    if kind == "margins" and len(classes) == 2:  # as in decision_function, the label gives the sign
        signs = add("Gather", add.constant([[1, -1], [-1, 1]], dtype), add.reshape(codes, [-1]))
        scores = add("Mul", add("Abs", scores), signs)
    fields = matrix_fields(["probabilities"] * len(classes), scores, dtype) if kind else []
    dtype = STRING if classes.dtype.kind in "OU" else classes.dtype
    labels = add.reshape(add("Gather", add.constant(classes, dtype), codes), [-1])
    return [Field("label", labels, dtype, (), None), *fields]
