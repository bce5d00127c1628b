"""IsotonicRegression, which interpolates between the points of one column."""

import numpy as np

from onnxtransform._core.types import FLOAT64
from onnxtransform._export.converters.calibration import interpolated
from onnxtransform._export.features import Feature, as_matrix, float_type
from onnxtransform._export.limits import require
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.metadata import Limits


def isotonic(step: PipelineStep) -> list[Feature]:
    add, model, xs = step.add, step.estimator, step.estimator.X_thresholds_
    feature, low, high = step.features[0].cast(xs.dtype), float(xs[0]), float(xs[-1])
    values = interpolated(step, feature, xs, model.y_thresholds_)
    if len(xs) > 1 and model.out_of_bounds == "raise":
        require(step, [feature], Limits(low, high, True))
    elif len(xs) > 1 and model.out_of_bounds == "nan":
        x = as_matrix(add, [feature], FLOAT64)
        beyond = add("Or", add("Less", x, add.constant(low)), add("Greater", x, add.constant(high)))
        values = add("Where", beyond, add.constant(np.nan), values)
        step.export.with_nan.add(values)
    step.rounds(values, xs.dtype)
    return step.doubles(values, 1, float_type(step.features))
