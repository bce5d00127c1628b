"""XGBoost, from the JSON in which it saves a model. It compares and sums in float32."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._estimators.export import scores
from onnxtransform._estimators.export.features import Feature
from onnxtransform._estimators.export.functions import FUNCTIONS
from onnxtransform._estimators.export.lookups import encoded
from onnxtransform._estimators.export.operations import Replace, Span
from onnxtransform._estimators.export.step import Classes, Declined, Result, Step, is_sparse
from onnxtransform._estimators.export.trees import Tree, constant_tree, sum_trees
from onnxtransform._model.builder import Builder

_LINKS = {
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror"], "identity"),
    **dict.fromkeys(["reg:pseudohubererror", "reg:quantileerror"], "identity"),
    **dict.fromkeys(["rank:pairwise", "rank:ndcg", "rank:map", "binary:logitraw"], "identity"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "log"),
    **dict.fromkeys(["survival:cox", "survival:aft"], "log"),
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "logit"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "softmax"),
    "binary:hinge": "sign",
}


def xgboost(step: Step) -> Result:
    add, model = step.add, step.estimator
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if booster["name"] == "gblinear":
        raise Declined("its booster is linear", "use one of scikit-learn's linear models")
    if (link := _LINKS.get(objective)) is None:
        raise Declined(f"it has the objective {objective!r}", "train with another objective")
    plain, saved = _features(step), booster.get("gbtree", booster)["model"]
    stop = saved["iteration_indptr"][int(learner["attributes"].get("best_iteration", -2)) + 1]
    weights = booster.get("weight_drop") or saved.get("weight_drop") or [1] * stop
    trees = [
        _tree(tree, target, weight, len(plain))
        for tree, target, weight in zip(
            saved["trees"][:stop], saved["tree_info"], weights, strict=False
        )
    ]
    width = max((tree.first_target + tree.values.shape[1] for tree in trees), default=1)
    base = _base_margins(learner["learner_model_param"]["base_score"], link)
    # A negative number is no category, even if it would be cut to zero.
    whole = Replace(Span(-math.inf, -FLOAT32.type(1e-45)), -1), FUNCTIONS[np.trunc]
    features = [*plain, *(feature.then(*whole) for feature in plain)]
    margins = sum_trees(step, [constant_tree(np.resize(base, width)), *trees], features, FLOAT32)
    values = _predictions(add, margins, link)
    if not is_classifier(model):
        return step.doubles(values, width, FLOAT32)
    if link == "softmax":
        positions = scores.best(add, margins if objective == "multi:softmax" else values)
        return Classes(positions, values, margins)
    if width > 1:
        raise Declined("it has several targets")
    positions = scores.second_class_if(add, "Greater", values, 0.5)
    return Classes(positions, _rounded(add, scores.both_classes(add, values)), margins)


def _rounded(add: Builder, value: str) -> str:
    return add.cast(add.cast(value, FLOAT32), FLOAT64)


def _predictions(add: Builder, margins: str, link: str) -> str:
    """Rounded wherever XGBoost rounds, which decides ties and matters to a calibrator."""

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        return _rounded(add, add(operator, *inputs, **attributes))

    one, axes = add.constant(1.0), add.integers([1])
    match link:
        case "log":
            return node("Exp", margins)
        case "logit":
            return node("Reciprocal", node("Add", node("Exp", add("Neg", margins)), one))
        case "sign":
            return add.cast(add("Greater", margins, add.constant(0.0)), FLOAT64)
        case "softmax":
            powers = node("Exp", node("Sub", margins, add("ReduceMax", margins, axes, keepdims=1)))
            return node("Div", powers, node("ReduceSum", powers, axes, keepdims=1))
    return margins


def _base_margins(saved: str, link: str) -> Array:
    base = np.array(json.loads(saved), FLOAT32)
    if link == "logit":
        return np.asarray(-np.log(1 / base - 1, dtype=FLOAT64), FLOAT32)
    return np.log(base, dtype=FLOAT64).astype(FLOAT32) if link == "log" else base


def _features(step: Step) -> list[Feature]:
    model, data, features = step.estimator, step.data.sample, list(step.features)
    for place, categories in _categories(model.get_booster(), data).items():
        known, codes = [*categories, None, np.nan], [*range(len(categories)), *[np.nan] * 3]
        (features[place],) = encoded(step, features[place], known, codes, strict=True)
    if is_sparse(data):  # in which a cell that is not stored is missing
        features = [f.as_float().then(Replace(Span.of(0), math.nan)) for f in features]
    features = [feature.cast(FLOAT32) for feature in features]
    if model.missing is None or math.isnan(model.missing):
        return features
    return [f.then(Replace(Span.of(float(model.missing)), math.nan)) for f in features]


def _categories(booster: Any, data: Any) -> dict[int, list[Any]]:
    """For each categorical column of a frame, its values in the order of their codes."""
    if not hasattr(data, "columns"):
        return {}
    kinds = enumerate(data.dtypes)
    found = {i: kind.categories.tolist() for i, kind in kinds if str(kind) == "category"}
    # Before XGBoost 3.1 a model does not keep them, and goes by the codes of the frame it is given.
    if hasattr(booster, "get_categories"):
        kept = booster.get_categories(export_to_arrow=True).to_arrow() or []
        cuts = json.loads(booster.save_config())["version"] < [3, 4]
        for place, (name, values) in enumerate(kept):
            if values is not None:
                found[place] = _restored(name, values, found.get(place) if cuts else None)
    return found


def _restored(name: str, kept: Any, given: list[Any] | None) -> list[Any]:
    """Before 3.4, XGBoost cuts the UTF-8 of pandas' categories at their lengths in characters."""
    if not pa.types.is_string(kept.type):
        return list(kept.to_pylist())
    pieces = kept.view(pa.binary()).to_pylist()
    joined = b"".join(pieces)
    if joined.isascii() or given is None:
        return list(kept.to_pylist())
    texts = list(map(str, given))
    if [*map(len, texts)] != [*map(len, pieces)] or not "".join(texts).encode().startswith(joined):
        raise Declined(
            f"it has not kept the categories of column {name!r} intact, as they are not ASCII",
            "pass an X in which that column has the categories that it had in fit",
        )
    return texts


def _tree(saved: dict[str, Any], target: int, weight: float, width: int) -> Tree:
    """Features come twice: as they are, and cut to whole numbers."""
    left, right = np.array(saved["left_children"]), np.array(saved["right_children"])
    conditions, is_leaf = np.array(saved["split_conditions"], FLOAT32), left < 0
    values = conditions[:, None]
    if (size := int(saved["tree_param"]["size_leaf_vector"])) > 1:
        values = np.array(saved["leaf_weights"], FLOAT32).reshape(-1, size)[right * is_leaf]
    # Pruning leaves nodes behind that no row reaches.
    reached = np.arange(len(left)) == 0
    for _ in range(len(left)):
        parents = reached & ~is_leaf
        if reached[left[parents]].all():
            break
        reached[left[parents]] = reached[right[parents]] = True
    places = reached.cumsum() - 1
    # The categories of a split go right, so its children change places.
    coded = np.array(saved["split_type"], bool) & ~is_leaf
    spans = zip(*(saved[f"categories_{n}"] for n in ("nodes", "segments", "sizes")), strict=True)
    return Tree(
        np.where(is_leaf, -1, np.array(saved["split_indices"]) + coded * width)[reached],
        np.nextafter(conditions, -np.inf)[reached],  # it tests for "less than"
        places[np.where(coded, right, left)[reached] * ~is_leaf[reached]],
        places[np.where(coded, left, right)[reached] * ~is_leaf[reached]],
        (np.array(saved["default_left"], bool) != coded)[reached],
        values[reached] * FLOAT32.type(weight),
        target,
        {
            int(places[node]): saved["categories"][start : start + count]
            for node, start, count in spans
            if coded[node] and reached[node]
        },
    )
