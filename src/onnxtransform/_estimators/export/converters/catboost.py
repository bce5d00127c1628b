"""CatBoost, from the JSON in which it saves a model. It compares in float32 and sums doubles."""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT32, STRING
from onnxtransform._estimators.export import scores
from onnxtransform._estimators.export.converters import boosting
from onnxtransform._estimators.export.features import Feature
from onnxtransform._estimators.export.lookups import encoded
from onnxtransform._estimators.export.step import Classes, Declined, Result, Step
from onnxtransform._estimators.export.trees import Tree, constant_tree

_HASHES = 2**32  # which are signed in one place, and unsigned in another


def catboost(step: Step) -> Result:
    model = step.estimator
    saved = _saved(model, None)
    info, loss = saved["features_info"], model.get_all_params()["loss_function"].partition(":")[0]
    if info.get("ctrs"):
        raise Declined(
            "it encodes categories by target statistics",
            "train with a one_hot_max_size that covers each categorical column, or put a "
            "TargetEncoder in front of it in place of cat_features",
        )
    if info.get("text_features") or info.get("embedding_features"):
        raise Declined("it has text or embedding features", "train without them")
    reader, (scale, bias) = _Reader(step, info), saved["scale_and_bias"]
    trees = [reader.symmetric(each) for each in saved.get("oblivious_trees", ())]
    trees += [reader.nested(each) for each in saved.get("trees", ())]
    trees = [tree._replace(values=tree.values * scale) for tree in trees]
    trees.append(constant_tree(np.resize(bias or [0.0], trees[0].values.shape[1])))
    features = reader.features
    if not is_classifier(model):
        if loss in ("RMSEWithUncertainty", "SurvivalAft"):
            raise Declined(f"it has the loss {loss!r}", "train with another loss")
        link = "log" if loss in ("Poisson", "Tweedie") else "identity"
        return boosting.regression(step, trees, features, link)
    if loss == "MultiClass":
        return boosting.multiclass(step, trees, features)
    if loss == "MultiClassOneVsAll":
        return boosting.one_versus_all(step, trees, features)
    if trees[0].values.shape[1] > 1:
        raise Declined("it has several targets")
    return _with_threshold(step, boosting.binary(step, trees, features))


def _with_threshold(step: Step, classes: Classes) -> Classes:
    if (threshold := step.estimator.get_probability_threshold()) == 0.5:
        return classes
    assert classes.margins
    margin = math.log(threshold / (1 - threshold))
    positions = scores.second_class_if(step.add, "Greater", classes.margins, margin)
    return classes._replace(positions=positions)


def _saved(model: Any, pool: Any) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json", pool=pool)
        return dict(json.loads(path.read_bytes()))


class _Reader:
    def __init__(self, step: Step, info: dict[str, Any]) -> None:
        self._step = step
        self._floats = {each["feature_index"]: each for each in info.get("float_features", ())}
        self._codes: dict[tuple[int, int], tuple[int, int]] = {}
        """From a categorical feature and a hash, to the feature's place and the category's code."""
        self.features: list[Feature] = list(step.features)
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
        """Its feature, its threshold or category, if NaN goes left, and if it has a category."""
        if saved["split_type"] == "OneHotFeature":
            return *self._codes[saved["cat_feature_index"], saved["value"] % _HASHES], False, True
        feature = self._floats[saved["float_feature_index"]]
        missing_left = feature["nan_value_treatment"] != "AsTrue"
        border = float(FLOAT32.type(saved["border"]))
        return feature["flat_feature_index"], border, missing_left, False

    def symmetric(self, saved: dict[str, Any]) -> Tree:
        """Split i gives bit i of a leaf's number, so the last one is at the root."""
        splits = [self._split(each) for each in reversed(saved["splits"] or [])]
        leaves = np.reshape(saved["leaf_values"], (2 ** len(splits), -1))
        nodes = [split for level, split in enumerate(splits) for _ in range(2**level)]
        first_children = 2 * np.arange(2 * len(leaves) - 1) + 1
        values = np.vstack([np.zeros_like(leaves[1:]), leaves])
        return _tree([*nodes, *[_LEAF] * len(leaves)], first_children, values)

    def nested(self, root: dict[str, Any]) -> Tree:
        nodes, first_children = [root], []
        for node in nodes:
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
