"""Small steps from a classifier's scores, as doubles, to its probabilities and labels."""

import numpy as np

from onnxtransform._core.types import FLOAT64
from onnxtransform._model.builder import Builder


def both_classes(add: Builder, second: str) -> str:
    return add("Concat", add("Sub", add.constant(1.0), second), second, axis=1)


def best(add: Builder, scores: str) -> str:
    return add("ArgMax", scores, axis=1, keepdims=0)


def second_class_if(add: Builder, comparison: str, scores: str, threshold: float) -> str:
    passes = add(comparison, scores, add.constant(threshold, FLOAT64))
    return add.reshape(add.cast(passes, np.dtype(np.int64)), [-1])


def scaled(add: Builder, scores: str, operator: str, operand: float) -> str:
    return scores if operand == 1 else add(operator, scores, add.constant(operand, FLOAT64))
