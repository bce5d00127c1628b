"""LightGBM, from the text in which it saves a model."""

import math
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._estimators.export.converters import boosting
from onnxtransform._estimators.export.converters.histograms import set_bits
from onnxtransform._estimators.export.features import Feature
from onnxtransform._estimators.export.functions import FUNCTIONS
from onnxtransform._estimators.export.lookups import encoded
from onnxtransform._estimators.export.operations import Replace, Span
from onnxtransform._estimators.export.step import Declined, Result, Step, column_types
from onnxtransform._estimators.export.trees import Tree

_ZERO = float(FLOAT32.type(1e-35))
"""LightGBM reads any number up to this size as zero."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING, _NAN_IS_MISSING = range(3)
_LINKS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile"], "identity"),
    **dict.fromkeys(["mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "log"),
    **dict.fromkeys(["binary", "cross_entropy"], "logit"),
}


def lightgbm(step: Step) -> Result:
    model = step.estimator
    # The text ends at the best iteration, as the model's predictions do.
    text = model.booster_.model_to_string().partition("\nend of trees")[0]
    header, *blocks = map(_settings, text.split("\nTree="))
    targets, plain = int(header["num_tree_per_iteration"]), _features(step)
    trees = [_tree(block, number % targets, len(plain)) for number, block in enumerate(blocks)]
    if "average_output" in header:
        trees = [tree._replace(values=tree.values / (len(trees) // targets)) for tree in trees]
    features = [
        *plain,
        *(feature.then(Replace(Span(-_ZERO, _ZERO), math.nan)) for feature in plain),
        *(feature.then(FUNCTIONS[np.trunc]) for feature in plain),
    ]
    objective, *options = header.get("objective", "custom").split()
    slope = next((float(each[8:]) for each in options if each.startswith("sigmoid:")), 1.0)
    if is_classifier(model):
        if objective in ("binary", "cross_entropy"):
            return boosting.binary(step, trees, features, slope)
        if objective == "multiclass":
            return boosting.multiclass(step, trees, features)
        if objective == "multiclassova":
            return boosting.one_versus_all(step, trees, features, slope)
    elif objective in _LINKS:
        if objective == "binary":
            trees = [tree._replace(values=tree.values * slope) for tree in trees]
        link = "sqrt" if "sqrt" in options else _LINKS[objective]
        return boosting.regression(step, trees, features, link)
    raise Declined(f"it has the objective {objective!r}", "train with another objective")


def _settings(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _features(step: Step) -> list[Feature]:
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
        (features[place],) = encoded(step, features[place], categories, codes)
    # It reads an array of anything but doubles as float32, and a frame in a type for all columns.
    types = column_types(data)
    if is_frame:
        types = [np.result_type(FLOAT32, *(t if t.kind != "O" else FLOAT64 for t in types))]
    dtype = FLOAT32 if types[0] == FLOAT32 else FLOAT64
    return [feature.cast(dtype) for feature in features]


def _tree(block: dict[str, str], target: int, width: int) -> Tree:
    """Features come three times: as they are, with zero as NaN, and cut to whole numbers."""
    if block.get("is_linear") == "1":
        raise Declined("its leaves hold linear models", "train with linear_tree=False")

    def read(name: str, dtype: type = int) -> Array:
        return np.array(block.get(name, "").split(), dtype)

    kinds, thresholds, leaves = (
        read("decision_type"),
        read("threshold", float),
        read("leaf_value", float),
    )
    categorical, missing = (kinds & _CATEGORICAL) > 0, kinds >> 2 & 3
    ends, words = read("cat_boundaries"), read("cat_threshold")
    categories = {
        node: set_bits(words[ends[int(thresholds[node])] : ends[int(thresholds[node]) + 1]])
        for node in np.flatnonzero(categorical).tolist()
    }
    missing_left = np.where(missing == _NOTHING_IS_MISSING, thresholds >= 0, kinds & _DEFAULT_LEFT)
    edge = np.where(thresholds < 0, np.nextafter(-_ZERO, -1), _ZERO)
    thresholds = np.where(np.abs(thresholds) <= _ZERO, edge, thresholds)
    variant = np.where(categorical, 2, missing == _ZERO_IS_MISSING)
    left, right = (
        np.where(children < 0, len(kinds) + ~children, children)
        for children in (read("left_child"), read("right_child"))
    )
    splits = read("split_feature") + variant * width, thresholds, left, right
    feature, thresholds, left, right, missing_left = (
        np.append(each, np.full(len(leaves), -1)) for each in (*splits, missing_left * ~categorical)
    )
    values = np.append(np.zeros(len(kinds)), leaves)[:, None]
    return Tree(feature, thresholds, left, right, missing_left, values, target, categories)
