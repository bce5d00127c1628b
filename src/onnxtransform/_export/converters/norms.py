"""Normalizer, which scales each row to a length of 1."""

import numpy as np

from onnxtransform._core.types import FLOAT64, DType
from onnxtransform._export.converters.last_bits import pass_on_rounding
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature, as_matrix, matrix_features
from onnxtransform._export.step import PipelineStep
from onnxtransform._model.builder import Builder


def normalize(step: PipelineStep) -> list[Feature]:
    features, norm, sparse = floats(step), step.estimator.norm, step.reads_sparse()
    dtype = features[0].dtype
    rows = normalized(step.add, as_matrix(step.add, features, dtype), dtype, norm, sparse)
    if norm != "max" and not sparse:
        step.rounds(rows, dtype)
    pass_on_rounding(step, features, rows, dtype)
    return matrix_features(rows, len(features), dtype, features[0].given_as)


def normalized(add: Builder, rows: str, dtype: DType, norm: str, sparse: bool) -> str:
    """scikit-learn sums a sparse row in order and in doubles. It leaves a tiny dense one."""
    sizes, last = add("Mul", rows, rows) if norm == "l2" else add("Abs", rows), add.integers([1])
    wide = FLOAT64 if sparse and norm != "max" else dtype
    if norm == "max":
        norms = add("ReduceMax", sizes, last)
    elif sparse:
        sums = add("CumSum", add.cast(sizes, wide), add.integers(1))
        norms = add("Gather", sums, add.integers([-1]), axis=1)
    else:
        norms = add("ReduceSum", sizes, last)
    norms = add("Sqrt", norms) if norm == "l2" else norms
    least = np.finfo(wide).smallest_subnormal if sparse else 10 * np.finfo(wide).eps
    norms = add(
        "Where", add("Less", norms, add.constant(least, wide)), add.constant(1, wide), norms
    )
    return add.cast(add("Div", add.cast(rows, wide), norms), dtype)
