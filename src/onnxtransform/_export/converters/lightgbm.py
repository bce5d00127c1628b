"""LightGBM, from the text in which it saves a model."""

import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, Array, DType
from onnxtransform._export.converters import boosting
from onnxtransform._export.converters.booster_parameters import (
    LIGHTGBM,
    check_keys,
    check_parameters,
)
from onnxtransform._export.converters.histograms import set_bits
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import FUNCTIONS
from onnxtransform._export.lookups import encoded
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import (
    Classes,
    Declined,
    PipelineStep,
    Result,
    column_types,
    is_sparse,
)
from onnxtransform._export.trees import Tree

_ZERO = float(FLOAT32.type(1e-35))
"""LightGBM reads any number up to this size as zero in a dense matrix, and for zero_as_missing."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING, _NAN_IS_MISSING = range(3)
_LINKS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile"], "identity"),
    **dict.fromkeys(["mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "log"),
    **dict.fromkeys(["binary", "cross_entropy"], "logit"),
}
_CLASSIFIERS: dict[str, Callable[..., Classes]] = {
    **dict.fromkeys(["binary", "cross_entropy"], boosting.binary),
    "multiclass": boosting.multiclass,
    "multiclassova": boosting.one_versus_all,
}
_HEADER_KEYS = """
    average_output feature_infos feature_names label_index max_feature_idx monotone_constraints
    num_class num_tree_per_iteration objective tree tree_sizes version
"""
_OBJECTIVE_KEYS = "num_class sigmoid sqrt"
_TREE_KEYS = """
    cat_boundaries cat_threshold decision_type internal_count internal_value internal_weight
    is_linear leaf_count leaf_value leaf_weight left_child num_cat num_leaves right_child shrinkage
    split_feature split_gain threshold
"""


def lightgbm(step: PipelineStep) -> Result:
    model = step.estimator
    check_parameters(model, LIGHTGBM, _main_name)
    # The text ends at the best iteration, as the model's predictions do.
    text = model.booster_.model_to_string().partition("\nend of trees")[0]
    header, *blocks = map(_settings, re.split(r"\nTree=\d+", text))
    objective, *words = header.get("objective", "custom").split()
    options = dict(word.partition(":")[::2] for word in words)
    check_keys(header, _HEADER_KEYS)
    check_keys(options, _OBJECTIVE_KEYS)
    if objective not in (_CLASSIFIERS if is_classifier(model) else _LINKS):
        raise Declined(f"it has the objective {objective!r}", "train with another objective")
    targets, plain = int(header["num_tree_per_iteration"]), _features(step)
    # It makes a dense matrix of a pandas frame, but reads other tables through Arrow.
    data = step.data.sample
    dense = hasattr(data, "iloc") or not (is_sparse(data) or hasattr(data, "columns"))
    trees = [_tree(block, n % targets, len(plain), dense) for n, block in enumerate(blocks)]
    features = [
        *plain,
        *(feature.then(Replace(Span(-_ZERO, _ZERO), math.nan)) for feature in plain),
        *(feature.then(FUNCTIONS[np.trunc]) for feature in plain),
    ]
    # A random forest predicts from the mean of its trees, but its margin is their sum.
    rounds = len(trees) // targets if "average_output" in header else 1
    slope = float(options.get("sigmoid", 1)) / rounds
    if is_classifier(model):
        return _CLASSIFIERS[objective](step, trees, features, slope)
    trees = [tree._replace(values=tree.values * slope) for tree in trees]
    link = "sqrt" if "sqrt" in options else _LINKS[objective]
    return boosting.regression(step, trees, features, link)


def _main_name(alias: str) -> str:
    names = sys.modules["lightgbm"].basic._ConfigAliases.get_by_alias(alias)
    return next((name for name in sorted(names) if name in LIGHTGBM), alias)


def _settings(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.split("\n") if line)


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
        (features[place],) = encoded(step, features[place], categories, codes)
    return list(map(Feature.cast, features, _precisions(data)))


def _precisions(data: Any) -> list[DType]:
    """LightGBM rounds an array of integers to float32, and loses nothing of a table's columns."""
    if hasattr(data, "columns"):
        return [FLOAT32 if each == FLOAT32 else FLOAT64 for each in column_types(data)]
    types = column_types(data if is_sparse(data) else np.asarray(data))
    return [FLOAT64 if each in (FLOAT64, object) else FLOAT32 for each in types]


def _tree(block: dict[str, str], target: int, width: int, dense: bool) -> Tree:
    """Features come three times: as they are, with zero as NaN, and cut to whole numbers."""
    if block.get("is_linear") == "1":
        raise Declined(
            "with linear_tree, its leaves hold linear models", "train with linear_tree=False"
        )
    check_keys(block, _TREE_KEYS)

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
    if dense:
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
