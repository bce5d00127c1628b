"""FunctionTransformer, and the steps that select features."""

from typing import Any

import numpy as np

from onnxtransform._core.errors import listing
from onnxtransform._estimators.export.features import Feature, float_type
from onnxtransform._estimators.export.functions import FUNCTIONS
from onnxtransform._estimators.export.operations import Function
from onnxtransform._estimators.export.step import Declined, Step


def known_function(function: Any, arguments: Any) -> Function:
    if not isinstance(function, np.ufunc) or function not in FUNCTIONS or arguments:
        names = (f"np.{each.__name__}" for each in FUNCTIONS)
        raise Declined(
            f"a graph cannot hold the function {getattr(function, '__name__', function)!r}",
            f"pass the function itself if it is one of {listing(names, len(FUNCTIONS))}",
        )
    return FUNCTIONS[function]


def apply_function(step: Step) -> list[Feature]:
    if step.estimator.func is None:
        return step.inputs
    function = known_function(step.estimator.func, step.estimator.kw_args)
    results = [
        (feature.cast(dtype) if dtype.kind == "f" else feature.as_float()).then(function)
        for feature, dtype in zip(step.features, step.result_types, strict=True)
    ]
    return [feature.giving(feature.dtype) for feature in results]


def select(step: Step) -> list[Feature]:
    output_type = float_type(step.features)
    kept = [step.features[place] for place in step.estimator.get_support(indices=True)]
    return [
        feature.giving(output_type) if feature.dtype.kind != "O" else feature for feature in kept
    ]
