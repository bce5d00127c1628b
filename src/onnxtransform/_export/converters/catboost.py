"""CatBoost, from the JSON in which it saves a model. It compares in float32 and sums doubles."""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, STRING
from onnxtransform._export import scores
from onnxtransform._export.converters import boosting
from onnxtransform._export.converters.booster_parameters import (
    CATBOOST,
    check_keys,
    check_parameters,
)
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import encoded
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result
from onnxtransform._export.trees import Tree, constant_tree

_HASHES = 2**32  # which are signed in one place, and unsigned in another
_CLASSIFIERS: dict[str, Callable[..., Classes]] = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal"], boosting.binary),
    "PythonUserDefinedPerObject": boosting.binary,
    "MultiClass": boosting.multiclass,
    "MultiClassOneVsAll": boosting.one_versus_all,
}
_OTHER_LOSSES = """
    Cox Expectile GroupQuantile Huber LambdaMart LogCosh LogLinQuantile Lq MAE MAPE MultiQuantile
    MultiRMSE MultiRMSEWithMissingValues PairLogit PairLogitPairwise Poisson
    PythonUserDefinedMultiTarget PythonUserDefinedPerObject Quantile QueryCrossEntropy QueryRMSE
    QuerySoftMax RMSE RMSPE StochasticFilter StochasticRank SurvivalAft Tweedie YetiRank
    YetiRankPairwise
"""
_LINKS = {"RawFormulaVal": "identity", "Exponent": "log"}
"""The link for each type of prediction that a regressor chooses from its loss."""
_NAN_GOES_LEFT = {"AsIs": True, "AsFalse": True, "AsTrue": False}
_MODEL_KEYS = "ctr_data features_info model_info oblivious_trees scale_and_bias trees"
_FEATURE_KEYS = """
    cat_features_hash categorical_features float_features
    borders feature_id feature_index flat_feature_index has_nans nan_value_treatment values
"""
_TREE_KEYS = "leaf_values leaf_weights left right split splits value weight"
_SPLIT_KEYS = "border cat_feature_index float_feature_index split_index split_type value"


def catboost(step: PipelineStep) -> Result:
    model = step.estimator
    check_parameters(model, CATBOOST)
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise Declined("it has text_features or embedding_features", "train without them")
    loss = model.get_all_params()["loss_function"].partition(":")[0]
    if loss not in (_CLASSIFIERS if is_classifier(model) else _OTHER_LOSSES.split()):
        raise Declined(f"it has the loss_function {loss!r}", "train with another loss")
    saved = _saved(model, None)
    if saved["features_info"].get("ctrs"):
        raise Declined(
            "it encodes categories by target statistics",
            "train with a one_hot_max_size that covers each categorical column, or put a "
            "TargetEncoder in front of it in place of cat_features",
        )
    check_keys(saved, _MODEL_KEYS)
    reader, (scale, bias) = _Reader(step, saved["features_info"]), saved["scale_and_bias"]
    trees = [reader.symmetric(each) for each in saved.get("oblivious_trees", ())]
    trees += [reader.nested(each) for each in saved.get("trees", ())]
    trees = [tree._replace(values=tree.values * scale) for tree in trees]
    width, features = trees[0].values.shape[1], reader.features
    trees.append(constant_tree(np.resize(bias or [0.0], width)))
    if not is_classifier(model):
        # A ranker has no such choice, and gives its sums whatever its loss.
        kind = getattr(model, "_get_default_prediction_type", lambda: "RawFormulaVal")()
        if kind not in _LINKS:
            raise Declined(f"its type of prediction is {kind!r}", "train with another loss")
        return boosting.regression(step, trees, features, _LINKS[kind])
    if _CLASSIFIERS[loss] is not boosting.binary:
        trained = saved["model_info"]["class_params"]["class_to_label"]
        return _with_all_classes(step, _CLASSIFIERS[loss](step, trees, features), trained)
    if width > 1:
        raise Declined("it has several targets", "train a model for each")
    return _binary(step, trees, features)


def _binary(step: PipelineStep, trees: list[Tree], features: list[Feature]) -> Classes:
    if (threshold := step.estimator.get_probability_threshold()) == 0.5:
        return boosting.binary(step, trees, features)
    # Rounding to float32 keeps the sign of a margin, but not its side of any other threshold.
    classes = boosting.binary(replace(step, feeds_others=True), trees, features)
    assert classes.margins
    with np.errstate(divide="ignore"):  # 0 and 1 give infinite margins
        margin = np.log(threshold) - np.log1p(-threshold)
    positions = scores.second_class_if(step.add, "Greater", classes.margins, margin)
    return classes._replace(positions=positions)


def _with_all_classes(step: PipelineStep, classes: Classes, trained: list[int]) -> Classes:
    """The trees score only the ``trained`` classes, and any other has the probability 0."""
    add, count = step.add, len(step.estimator.classes_)
    places = np.array(trained, int)
    if np.array_equal(places, range(count)):
        return classes
    assert classes.probabilities
    spread = add("MatMul", classes.probabilities, add.constant(np.eye(count)[places]))
    return Classes(add("Gather", add.integers(places), classes.positions), spread)


def _saved(model: Any, pool: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return dict(json.loads(path.read_bytes()))


def _in_fitted_order(step: PipelineStep, described: list[dict[str, Any]]) -> list[Feature]:
    """CatBoost finds a table's columns by name, if it was fitted on one with the same names."""
    fitted = {each["flat_feature_index"]: each.get("feature_id", "") for each in described}
    names = map(str, getattr(step.data.sample, "columns", ()))
    by_name = dict(zip(names, step.features, strict=False))
    if len(by_name) == len(fitted) and by_name.keys() == set(fitted.values()):
        return [by_name[fitted[place]] for place in sorted(fitted)]
    return list(step.features)


class _Reader:
    def __init__(self, step: PipelineStep, info: dict[str, Any]) -> None:
        check_keys(info, _FEATURE_KEYS)
        described = [*info.get("float_features", ()), *info.get("categorical_features", ())]
        for each in described:
            check_keys(each, _FEATURE_KEYS)
        self._step = step
        self._floats = {each["feature_index"]: each for each in info.get("float_features", ())}
        self._codes: dict[tuple[int, int], tuple[int, int]] = {}
        """Maps a categorical feature and a hash to the feature's place and the category's code."""
        self.features: list[Feature] = _in_fitted_order(step, described)
        for each in self._floats.values():
            place = each["flat_feature_index"]
            self.features[place] = self.features[place].cast(FLOAT32)
        if tested := [each for each in info.get("categorical_features", ()) if each.get("values")]:
            texts = self._texts()
            for each in tested:
                self._encode(each, texts)

    def _texts(self) -> dict[int, str]:
        """A model keeps only the hashes of its categories, so their texts have to come from X."""
        step, model = self._step, self._step.estimator
        pool = sys.modules["catboost"].Pool(
            step.data.of(step.export.X), cat_features=model.get_cat_feature_indices()
        )
        found = _saved(model, pool)["features_info"]["cat_features_hash"]
        return {each["hash"] % _HASHES: each["value"] for each in found}

    def _encode(self, saved: dict[str, Any], texts: dict[int, str]) -> None:
        place, hashes = saved["flat_feature_index"], [h % _HASHES for h in saved["values"]]
        feature = self.features[place]
        if not texts.keys() >= set(hashes):
            raise Declined(
                f"it tests for a category of column {feature.field.name!r} that X does not have, "
                "and keeps only its hash",
                "pass an X that has every category, such as the training data",
            )
        categories = [texts[h] if feature.dtype == STRING else _number(texts[h]) for h in hashes]
        table = [*range(len(hashes)), -1]
        (self.features[place],) = encoded(self._step, feature, categories, table)
        for code, each in enumerate(hashes):
            self._codes[saved["feature_index"], each] = place, code

    def _split(self, saved: dict[str, Any]) -> tuple[int, float, bool, bool]:
        """Give the feature, the threshold or category, whether NaN goes left, and which of the two
        it is.
        """
        check_keys(saved, _SPLIT_KEYS)
        check_keys([saved["split_type"]], "FloatFeature OneHotFeature")
        if saved["split_type"] == "OneHotFeature":
            return *self._codes[saved["cat_feature_index"], saved["value"] % _HASHES], False, True
        feature = self._floats[saved["float_feature_index"]]
        check_keys([feature["nan_value_treatment"]], " ".join(_NAN_GOES_LEFT))
        missing_left = _NAN_GOES_LEFT[feature["nan_value_treatment"]]
        border = float(FLOAT32.type(saved["border"]))
        return feature["flat_feature_index"], border, missing_left, False

    def symmetric(self, saved: dict[str, Any]) -> Tree:
        """Split i gives bit i of a leaf's number, so the last one is at the root."""
        check_keys(saved, _TREE_KEYS)
        splits = [self._split(each) for each in reversed(saved["splits"] or [])]
        leaves = np.reshape(saved["leaf_values"], (2 ** len(splits), -1))
        nodes = [split for level, split in enumerate(splits) for _ in range(2**level)]
        first_children = 2 * np.arange(2 * len(leaves) - 1) + 1
        values = np.vstack([np.zeros_like(leaves[1:]), leaves])
        return _tree([*nodes, *[_LEAF] * len(leaves)], first_children, values)

    def nested(self, root: dict[str, Any]) -> Tree:
        nodes, first_children = [root], []
        for node in nodes:
            check_keys(node, _TREE_KEYS)
            first_children.append(len(nodes))
            nodes += [node["left"], node["right"]] if "split" in node else []
        blank = np.zeros_like(np.ravel(nodes[-1]["value"]), float)
        values = np.array([np.ravel(node.get("value", blank)) for node in nodes], float)
        splits = [self._split(node["split"]) if "split" in node else _LEAF for node in nodes]
        return _tree(splits, np.array(first_children), values)


_LEAF = (-1, 0.0, False, False)


def _tree(splits: list[tuple[int, float, bool, bool]], first_children: Any, values: Any) -> Tree:
    """The second child is for values above the border, and for those that equal the category."""
    feature, threshold, missing_left, coded = map(np.array, zip(*splits, strict=True))
    categories = {node: [int(threshold[node])] for node in np.flatnonzero(coded).tolist()}
    left, right = first_children + coded, first_children + ~coded
    return Tree(feature, threshold, left, right, missing_left, values, 0, categories)


def _number(text: str) -> int:
    return int({"True": 1, "False": 0}.get(text, text))
