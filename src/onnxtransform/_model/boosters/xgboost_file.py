"""What XGBoost's file says beyond its trees: what saved it, its names and its categories."""

import itertools
import json
import math
from typing import Any

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._model.boosters.saved import (
    EXPORT_IT,
    Categories,
    Unreadable,
    check_keys,
    integer,
    integers,
)
from onnxtransform._model.boosters.xgboost import XGBoostModel, classifies
from onnxtransform._model.boosters.xgboost_document import part

_UNSORTED_BEFORE, _CUT_BEFORE = [3, 3], [3, 4]
_INTEGER_TYPES = range(9, 17)
"""XGBoost's JSON has these numbers for arrays of integers, from int8 to uint64."""


def as_its_writer_predicts(model: XGBoostModel) -> tuple[XGBoostModel, bool]:
    """Give the trees that count, and whether the model is a classifier.

    The scikit-learn classes mark the files that they save, and stop at the best iteration. A
    Booster predicts from all its trees.
    """
    if model.has_quantiles and model.version >= _UNSORTED_BEFORE:
        raise Unreadable("it does not say whether its release sorts a row's quantiles", EXPORT_IT)
    is_classifier = classifies(model.objective, model.targets)
    if (marked := part(model.learner, "attributes", dict).get("scikit_learn")) is None:
        return model, is_classifier
    try:
        settings = dict(json.loads(marked))
    except (RecursionError, TypeError, ValueError):
        raise Unreadable("its attribute scikit_learn is damaged") from None
    # Before 2.0 they saved all their settings here, of which later releases ignore these two.
    missing, classes = settings.get("missing"), settings.get("classes_")
    if not (missing is None or (isinstance(missing, float) and math.isnan(missing))):
        raise Unreadable(f"it was saved with missing={short(missing)}", EXPORT_IT)
    if isinstance(classes, list) and classes != [*range(len(classes))]:
        raise Unreadable(f"it was saved with the classes {short(classes)}", EXPORT_IT)
    regresses = settings.get("_estimator_type") == "regressor" and model.targets == 1
    return model.until_best_iteration(), is_classifier and not regresses


def feature_names(model: XGBoostModel) -> list[str] | None:
    if not len(names := part({"feature_names": [], **model.learner}, "feature_names", list)):
        return None
    if len(names) != model.width or not all(isinstance(name, str) for name in names):
        raise Unreadable(f"its feature_names is not a list of {model.width:,} names")
    return names


def named_categories(model: XGBoostModel) -> dict[int, Categories]:
    """Give the categories by the position of their column. Releases before 3.1 keep none."""
    if "cats" not in model.saved:
        return {}
    check_keys(saved := part(model.saved, "cats", dict), "enc feature_segments sorted_idx")
    if len(columns := part(saved, "enc", list)) not in (0, model.width):
        raise Unreadable(f"it has categories for {len(columns):,} of {model.width:,} features")
    found = {}
    for place, column in enumerate(columns):
        if not isinstance(column, dict):
            raise Unreadable("its categories are damaged")
        check_keys(column, "offsets type values")
        if values := _integers(column) if "type" in column else _texts(column, model, place):
            found[place] = Categories(values, strict=True)
    return found


def _integers(column: dict[str, Any]) -> list[int]:
    integer("type of categories", column["type"], _INTEGER_TYPES)
    values = column.get("values")
    values = values.tolist() if isinstance(values, np.ndarray) else part(column, "values", list)
    if not all(isinstance(each, int) for each in values):
        raise Unreadable("its categories are not the integers that their type says")
    return values


def _texts(column: dict[str, Any], model: XGBoostModel, place: int) -> list[str]:
    data = integers("categories", column.get("values"), range(-128, 256)).astype("u1").tobytes()
    ends = integers("offsets", column.get("offsets"), range(len(data) + 1)).tolist()
    if ends != sorted(ends):
        raise Unreadable("its categories overlap")
    if not data.isascii() and model.version < _CUT_BEFORE:
        # It cuts the UTF-8 of pandas' categories at their lengths in characters, and the file does
        # not say whether they came from pandas.
        name = names[place] if (names := feature_names(model)) else place
        raise Unreadable(
            f"the categories of column {name!r} are not ASCII, and its release may cut those short",
            EXPORT_IT,
        )
    try:
        return [data[start:stop].decode() for start, stop in itertools.pairwise(ends)]
    except UnicodeError:
        raise Unreadable("its categories are not UTF-8") from None
