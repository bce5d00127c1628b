"""XGBoost, from the JSON in which it saves a model. It compares and sums in float32."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._export import scores
from onnxtransform._export.converters.booster_parameters import (
    XGBOOST,
    check_keys,
    check_parameters,
)
from onnxtransform._export.converters.sparse_cells import absent_as_missing
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import FUNCTIONS
from onnxtransform._export.lookups import encoded
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result, is_sparse
from onnxtransform._export.trees import Tree, constant_tree, sum_trees
from onnxtransform._model.builder import Builder
from onnxtransform._tables import read_table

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
_LEARNER_KEYS = """
    attributes feature_names feature_types gradient_booster learner_model_param objective
    base_score boost_from_average num_class num_feature num_target
"""
_BOOSTER_KEYS = """
    cats gbtree gbtree_model_param iteration_indptr model name tree_info trees weight_drop
"""
_TREE_KEYS = """
    base_weights categories categories_nodes categories_segments categories_sizes default_left id
    leaf_weights left_children loss_changes parents right_children split_conditions split_indices
    split_type sum_hessian tree_param num_deleted num_feature num_nodes size_leaf_vector
"""


def xgboost(step: PipelineStep) -> Result:
    add, model = step.add, step.estimator
    check_parameters(model, XGBOOST)
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    objective, booster = learner["objective"]["name"], learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise Declined(f"its booster is {booster['name']!r}", "train with booster='gbtree'")
    link = _LINKS.get(objective)
    if link is None or (objective == "multi:softmax" and not is_classifier(model)):
        raise Declined(f"it has the objective {objective!r}", "train with another objective")
    saved = booster.get("gbtree", booster)["model"]
    check_keys([*learner, *learner["learner_model_param"]], _LEARNER_KEYS)
    check_keys([*booster, *saved], _BOOSTER_KEYS)
    stop = saved["iteration_indptr"][int(learner["attributes"].get("best_iteration", -2)) + 1]
    weights = booster.get("weight_drop") or saved.get("weight_drop") or [1] * stop
    trees = [
        _tree(tree, target, weight, len(step.features))
        for tree, target, weight in zip(
            saved["trees"][:stop], saved["tree_info"], weights, strict=False
        )
    ]
    tested = {place % len(step.features) for t in trees for place in t.feature[t.feature >= 0]}
    plain = _features(step, tested)
    width = max((tree.first_target + tree.values.shape[1] for tree in trees), default=1)
    base = _base_margins(learner["learner_model_param"]["base_score"], link)
    # A negative number is no category, even if it would be cut to zero.
    whole = Replace(Span(-math.inf, -FLOAT32.type(1e-45)), -1), FUNCTIONS[np.trunc]
    features = [*plain, *(feature.then(*whole) for feature in plain)]
    margins = sum_trees(step, [constant_tree(np.resize(base, width)), *trees], features, FLOAT32)
    values = _predictions(add, margins, link)
    if objective == "reg:quantileerror" and width > 1 and _sorts(model.get_booster(), width):
        values = _ascending(add, values, width)
    if not is_classifier(model):
        return step.doubles(values, width, FLOAT32)
    if objective == "multi:softprob" and width == 2 and not step.feeds_others:
        raise Declined(
            "with the objective 'multi:softprob' and two classes, it predicts two labels for a row",
            "train with objective='binary:logistic'",
        )
    if link == "softmax":
        positions = scores.best(add, margins if objective == "multi:softmax" else values)
        return Classes(positions, values, margins)
    if width > 1:
        raise Declined("it has several targets", "train a model for each")
    positions = scores.second_class_if(add, "Greater", values, 0.5)
    return Classes(positions, _rounded(add, scores.both_classes(add, values)), margins)


def _sorts(booster: Any, width: int) -> bool:
    """Newer releases sort a row's quantiles, and the saved model does not say so."""
    row, falling = np.zeros((1, booster.num_features())), -1e30 * np.arange(width)[None]
    found = booster.inplace_predict(row, base_margin=falling, validate_features=False)
    return bool(found[0, 0] < found[0, -1])


def _ascending(add: Builder, values: str, width: int) -> str:
    ordered = add("TopK", values, add.integers([width]), axis=1, largest=0)
    add.graph.node[-1].output.append(add.fresh("order"))
    return ordered


def _rounded(add: Builder, value: str) -> str:
    return add.cast(add.cast(value, FLOAT32), FLOAT64)


def _predictions(add: Builder, margins: str, link: str) -> str:
    """Round wherever XGBoost rounds, which decides ties and matters to a calibrator."""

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


def _features(step: PipelineStep, tested: set[int]) -> list[Feature]:
    """``tested`` has the places of the features on which a tree splits."""
    model, data, features = step.estimator, step.data.sample, list(step.features)
    missing = math.nan if model.missing is None else float(model.missing)
    for place, categories in _categories(model.get_booster(), data).items():
        if place in tested and missing >= 0 and missing in range(len(categories)):
            raise Declined(
                f"with missing={model.missing}, the category at that position in column "
                f"{features[place].field.name!r} is missing, so its results depend on the order "
                "in which each table lists its categories",
                "train with missing=np.nan, and replace that number by NaN in the numeric columns",
            )
        known, codes = [*categories, None, np.nan], [*range(len(categories)), *[np.nan] * 3]
        (features[place],) = encoded(step, features[place], known, codes, strict=True)
    if is_sparse(data) and missing != 0:
        features = absent_as_missing(step, features)
    features = [feature.cast(FLOAT32) for feature in features]
    if math.isnan(missing):
        return features
    return [feature.then(Replace(Span.of(missing), math.nan)) for feature in features]


def _categories(booster: Any, data: Any) -> dict[int, list[Any]]:
    """Give the values of each categorical column, in the order of their codes."""
    if not hasattr(data, "columns"):
        return {}
    table = read_table(data)
    columns = enumerate(single_columns(table.select(range(len(table.names)))))
    found = {
        place: pa.table([values], [""]).column(0).combine_chunks().dictionary.to_pylist()
        for place, (_, values) in columns
        if isinstance(getattr(values, "type", None), pa.DictionaryType)
    }
    # Before XGBoost 3.1 a model does not keep them, and goes by the codes of the table it is given.
    if hasattr(booster, "get_categories"):
        kept = booster.get_categories(export_to_arrow=True).to_arrow() or []
        cuts = hasattr(data, "iloc") and json.loads(booster.save_config())["version"] < [3, 4]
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
    check_keys([*saved, *saved["tree_param"]], _TREE_KEYS)
    left, right = np.array(saved["left_children"]), np.array(saved["right_children"])
    conditions, is_leaf = np.array(saved["split_conditions"], FLOAT32), left < 0
    values = conditions[:, None]
    if (size := int(saved["tree_param"]["size_leaf_vector"])) > 1:
        # Before XGBoost 3.2, the weights of a leaf stand among those of the other nodes.
        values = np.array(saved.get("leaf_weights", saved["base_weights"]), FLOAT32)
        values = values.reshape(-1, size)[right * is_leaf if "leaf_weights" in saved else ...]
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
