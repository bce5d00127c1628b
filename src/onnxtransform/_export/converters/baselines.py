"""The dummy estimators, which give every row the same answer."""

import numpy as np

from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.converters.linear import require_one_target
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Classes, Declined, PipelineStep


def constant_regressor(step: PipelineStep) -> list[Feature]:
    values = np.ravel(step.estimator.constant_).astype(FLOAT64)
    return step.doubles(_for_each_row(step, values), len(values), FLOAT64)


def constant_classifier(step: PipelineStep) -> Classes:
    require_one_target(step)
    shares = np.asarray(step.estimator.predict_proba(step.data.sample)[0], FLOAT64)
    positions = _for_each_row(step, np.array(shares.argmax(), np.int64))
    return Classes(positions, _for_each_row(step, shares), None, FLOAT64)


def _for_each_row(step: PipelineStep, values: Array) -> str:
    add, typed = step.add, [each.field for each in step.inputs if each.field.dtype is not None]
    if not typed:
        raise Declined("none of its columns can be an input, by which to count the rows")
    rows = add("Shape", typed[0].tensor, end=1)
    shape = add("Concat", rows, add.integers(values.shape), axis=0) if values.ndim else rows
    return add("Expand", add.constant(values), shape)
