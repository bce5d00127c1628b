"""Tell the check of the values at which a step changes its formula."""

import numpy as np

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export.features import Feature
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.thresholds import largest_within

_MOST_VALUES = 64


def note_values(step: PipelineStep, feature: Feature, values: Array) -> None:
    """The check gets rows on both sides of these, if they can be traced back to an input."""
    field, operations = feature.field, feature.operations
    if field.tensor not in step.export.inputs or field.dtype is None or field.dtype.kind == "O":
        return
    if all(each.increasing for each in operations):
        some = values[np.unique(np.linspace(0, len(values) - 1, _MOST_VALUES).astype(int))]
        dtype = FLOAT32 if field.dtype == FLOAT32 else FLOAT64
        step.export.edges.setdefault(field, []).append(largest_within(operations, some, dtype))
