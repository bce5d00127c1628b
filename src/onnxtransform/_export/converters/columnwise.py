"""The steps that apply a function to features, multiply them or select some."""

import math

import numpy as np

from onnxtransform._core.types import FLOAT32
from onnxtransform._export.converters.last_bits import pass_on_rounding
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import (
    Feature,
    as_matrix,
    float_type,
    matrix_features,
    note_sources,
)
from onnxtransform._export.functions import FUNCTIONS, STEP_FUNCTIONS
from onnxtransform._export.limits import require
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.tracing.steps import traced_function
from onnxtransform._model.metadata import Limits


def _is_plain_ufunc(step: PipelineStep) -> bool:
    """Such a function needs no trace, and so also takes Polars frames and sparse matrices."""
    function = step.estimator.func
    if not isinstance(function, np.ufunc) or function not in FUNCTIONS or step.estimator.kw_args:
        return False
    is_rounded = any(
        each.field.tensor in step.export.rounded or not all(o.exact for o in each.operations)
        for each in step.inputs
    )
    return not (is_rounded and function in STEP_FUNCTIONS)


def apply_function(step: PipelineStep) -> list[Feature]:
    if step.estimator.func is None:
        return step.inputs
    if not _is_plain_ufunc(step):
        return traced_function(step)
    function = FUNCTIONS[step.estimator.func]
    for feature, dtype in zip(step.features, step.result_types, strict=True):
        if function.compute is np.square and dtype.kind in "iu":  # beyond this, NumPy wraps around
            root = math.isqrt(np.iinfo(dtype).max)
            require(step, [feature], Limits(-root, root, True))
    results = [
        (feature.cast(dtype) if dtype.kind == "f" else feature.as_float()).then(function)
        for feature, dtype in zip(step.features, step.result_types, strict=True)
    ]
    return [feature.giving(feature.dtype) for feature in results]


def cast(step: PipelineStep) -> list[Feature]:
    dtype = np.dtype(step.estimator.dtype)
    return [feature.cast(dtype).giving(dtype) for feature in step.features]


def select(step: PipelineStep) -> list[Feature]:
    output_type = float_type(step.features)
    kept = [step.features[place] for place in step.estimator.get_support(indices=True)]
    return [
        feature.giving(output_type) if feature.dtype.kind != "O" else feature for feature in kept
    ]


def polynomial(step: PipelineStep) -> list[Feature]:
    """Each term is multiplied from its last factor to its first, as scikit-learn does."""
    add, powers, features = step.add, step.estimator.powers_, floats(step)
    dtype, width = features[0].dtype, len(features)
    factors = np.full((len(powers), max(powers.sum(axis=1).max(), 1)), width)
    for row, own in zip(factors, powers, strict=True):
        row[: own.sum()] = np.repeat(np.arange(width), own)[::-1]
    pads = add.integers([0, 0, 0, 1]), add.constant(1, dtype)
    with_ones = add("Pad", as_matrix(add, features, dtype), *pads)
    terms, *others = (add("Gather", with_ones, add.integers(each), axis=1) for each in factors.T)
    for each in others:
        terms = add("Mul", terms, each)
    pass_on_rounding(step, features, terms, dtype)
    note_sources(add, terms, ([features[n] for n in own if n < width] for own in factors.tolist()))
    return matrix_features(terms, len(powers), dtype, FLOAT32)
