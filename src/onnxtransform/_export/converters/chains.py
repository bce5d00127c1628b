"""Estimators that feed each regressor's predictions to the next ones."""

import functools
from typing import Any

import numpy as np
from sklearn.utils import check_array

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export import scores
from onnxtransform._export.converters.imputers import added_indicators, filled_with, missing_in
from onnxtransform._export.converters.scalers import floats
from onnxtransform._export.features import Feature, as_matrix, float_type, matrix_features
from onnxtransform._export.step import Declined, PipelineStep, is_sparse
from onnxtransform._export.undecided import any_column, searched
from onnxtransform._model.builder import Builder


def regressor_chain(step: PipelineStep) -> list[Feature]:
    if is_sparse(step.data.sample):
        raise Declined("it was given a sparse matrix", "train on a dense table")
    model, inputs = step.estimator, [feature.cast(FLOAT64) for feature in step.features]
    data, results = step.data.then(functools.partial(_floats, FLOAT64)), list[Feature]()
    for number, each in enumerate(model.estimators_):
        member = step.inner(f"estimators_[{number}]", each, inputs=inputs + results, data=data)
        results.append(member.regress()[0].cast(FLOAT64))
        step.rounds(results[-1].field.tensor, FLOAT64)
        data = data.then(functools.partial(_with_prediction, each))
    return [results[place].giving(float_type(step.features)) for place in np.argsort(model.order_)]


def _floats(dtype: DType, X: Any) -> Array:
    return np.asarray(check_array(X, dtype=dtype, ensure_all_finite=False))


def _with_prediction(model: Any, X: Array) -> Array:
    return np.column_stack([X, model.predict(X)])


def impute_iteratively(step: PipelineStep) -> list[Feature]:
    """Missing cells start from a constant, and each regressor in turn rewrites one column's."""
    imputer, features = step.estimator, floats(step)
    dtype, is_empty = features[0].dtype, imputer._is_empty_feature
    places = np.flatnonzero(~is_empty | imputer.keep_empty_features)
    blank = np.full((1, len(features)), imputer.missing_values, dtype)
    starts = imputer.initial_imputer_.transform(blank)[0]
    if len(starts) != len(places):
        raise Declined("it drops other columns than its initial imputer", "drop the empty columns")
    columns = filled_with(step, [features[place] for place in places], starts)

    def search(add: Builder, rows: str) -> tuple[str, str]:
        """scikit-learn skips its regressors for a table in which every cell is missing."""
        missing = add("And", missing_in(add, rows, imputer, dtype), add.constant(~is_empty))
        missing = add("Gather", missing, add.integers(places), axis=1)
        return missing, add("Not", any_column(add, add("Not", missing)))

    if imputer.n_iter_ and imputer.imputation_sequence_:
        reason = "a row without any value, whose result depends on the other rows of its table"
        missing = searched(step, search, as_matrix(step.add, features, FLOAT64), reason)
        columns = _refined(step, columns, missing, dtype)
    output_type = float_type(step.features)
    return [feature.giving(output_type) for feature in columns] + added_indicators(step)


def _refined(step: PipelineStep, first: list[Feature], missing: str, dtype: DType) -> list[Feature]:
    add, export, imputer = step.add, step.export, step.estimator
    # The regressors see only finite numbers, so they are kept apart from the model's inputs.
    whole = add("Identity", as_matrix(add, first, dtype))
    tensors = [scores.column(add, whole, place) for place in range(len(first))]
    lacking = [scores.column(add, missing, place) for place in range(len(first))]
    start = step.data.then(lambda X: imputer.initial_imputer_.transform(_floats(dtype, X)))
    recorded, guards = len(export.converted), len(export.guards)
    for number, (place, others, model) in enumerate(imputer.imputation_sequence_):
        inputs = [matrix_features(tensors[other], 1, dtype, dtype)[0] for other in others]
        data = start.then(functools.partial(np.take, indices=others, axis=1))
        name = f"imputation_sequence_[{number}]"
        member = step.inner(name, model, inputs=inputs, data=data, transforms=False)
        values = as_matrix(add, member.regress(), FLOAT64)
        if len(export.guards) > guards:
            raise Declined(
                f"its {type(model).__name__} leaves some rows without an answer",
                "train with another estimator in it",
            )
        for operator, bounds in (("Max", imputer._min_value), ("Min", imputer._max_value)):
            if np.isfinite(bounds[place]):
                values = add(operator, values, add.constant(bounds[place], FLOAT64))
        values = add.cast(values, FLOAT32) if dtype == FLOAT32 else values
        tensors[place] = add("Where", lacking[place], values, tensors[place])
    # The regressors were shown the first fill, so their results cannot be compared one by one.
    del export.converted[recorded:]
    result = add("Concat", *tensors, axis=1)
    step.rounds(result, dtype)
    return matrix_features(result, len(first), dtype, dtype)
