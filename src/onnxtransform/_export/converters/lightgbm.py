"""LightGBM's estimators and its Booster, from the text in which they save a model."""

import math
import sys
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, DType
from onnxtransform._export.bare_boosters import BareBooster
from onnxtransform._export.converters.booster_parameters import (
    LIGHTGBM,
    check_booster,
    check_parameters,
    declining,
)
from onnxtransform._export.converters.boosting import predictions
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import FUNCTIONS
from onnxtransform._export.lookups import encoded, note_categories
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import Classes, PipelineStep, Result, column_types, is_sparse
from onnxtransform._export.trees import tree_writer
from onnxtransform._model.boosters.known_categories import lightgbm_codes
from onnxtransform._model.boosters.lightgbm import ZERO, read_lightgbm


def lightgbm(step: PipelineStep) -> Result:
    check_parameters(step.estimator, LIGHTGBM, _main_name)
    return _convert(step)


def bare_lightgbm(step: PipelineStep) -> Result:
    check_booster(step.estimator.booster, "lightgbm")
    return _convert(step)


@declining()
def _convert(step: PipelineStep) -> Result:
    # It makes a dense matrix of a pandas frame, but reads other tables through Arrow.
    data = step.data.sample
    dense = hasattr(data, "iloc") or not (is_sparse(data) or hasattr(data, "columns"))
    # The text ends at the best iteration, as the model's predictions do.
    model, plain = read_lightgbm(step.estimator.booster_.model_to_string(), dense), _features(step)
    for place, codes in lightgbm_codes(model).items():
        if not _is_categorical(step.data.sample, place):
            note_categories(step, plain[place], codes, "likely", as_codes=True)
    features = [  # in the order of Reading
        *plain,
        *(feature.then(Replace(Span(-ZERO, ZERO), math.nan)) for feature in plain),
        *(feature.then(FUNCTIONS[np.trunc]) for feature in plain),
    ]
    writer = tree_writer(step, features)
    if is_classifier(step.estimator):
        return Classes(*model.classify(writer))
    return predictions(step, model.regress(writer), model.targets, model.margin_scale)


def _main_name(alias: str) -> str:
    names = sys.modules["lightgbm"].basic._ConfigAliases.get_by_alias(alias)
    return next((name for name in sorted(names) if name in LIGHTGBM), alias)


def _is_categorical(data: Any, place: int) -> bool:
    return hasattr(data, "iloc") and data.dtypes.iloc[place].name == "category"


def _features(step: PipelineStep) -> list[Feature]:
    """LightGBM replaces a frame's categorical columns by the codes that they had in training."""
    data, features = step.data.sample, list(step.features)
    known: list[list[Any]] = step.estimator.booster_.pandas_categorical or []
    is_frame = hasattr(data, "iloc")
    places = [i for i, t in enumerate(data.dtypes) if t.name == "category"] if is_frame else []
    if is_frame and len(places) != len(known):
        raise step.refusal(
            f"it gets {len(places)} categorical columns, and had {len(known)} in fit",
            "give the columns of X the types that they had in fit",
        )
    for place, categories in zip(places, known, strict=False):
        codes = [*range(len(categories)), np.nan]
        note_categories(step, features[place], categories)
        (features[place],) = encoded(step, features[place], categories, codes)
    return list(map(Feature.cast, features, _precisions(step.estimator, data)))


def _precisions(model: Any, data: Any) -> list[DType]:
    """LightGBM rounds an array of integers to float32, and loses nothing of a table's columns."""
    if hasattr(data, "columns"):
        return [FLOAT32 if each == FLOAT32 else FLOAT64 for each in column_types(data)]
    types = column_types(data if is_sparse(data) else np.asarray(data))
    # Its scikit-learn classes turn objects into doubles, and a Booster rounds them too.
    doubles = (FLOAT64,) if isinstance(model, BareBooster) else (FLOAT64, object)
    return [FLOAT64 if each in doubles else FLOAT32 for each in types]
