"""XGBoost's model, from the document in which it saves one. It compares and sums in float32."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT32, FLOAT64, Array
from onnxtransform._model.boosters.saved import (
    EXPORT_IT,
    MOST_FEATURES,
    MOST_TARGETS,
    Reading,
    Unreadable,
    check_depth,
    check_keys,
    integer,
    integers,
    numbers,
    reached_part,
    saved_covers,
    unknown_objective,
)
from onnxtransform._model.boosters.xgboost_document import parse_document, part
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees import scores
from onnxtransform._model.trees.links import Classified, Regressed
from onnxtransform._model.trees.tree import Tree, constant_tree
from onnxtransform._model.trees.writer import TreeWriter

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
_LINEAR_KEYS = "boosted_rounds model name weights"
_TREE_KEYS = """
    base_weights categories categories_nodes categories_segments categories_sizes default_left id
    leaf_weights left_children right_children split_conditions split_indices split_type tree_param
    num_deleted num_feature num_nodes size_leaf_vector sum_hessian
"""
_INT32 = range(-(2**31), 2**32)
"""Any number of 32 bits, with or without a sign. A node that pruning has deleted may have any."""


def classifies(objective: str, targets: int) -> bool:
    """Tell whether a Booster predicts one class for a row."""
    is_binary = objective in ("binary:logistic", "binary:hinge")
    return _LINKS.get(objective) == "softmax" or (is_binary and targets == 1)


@dataclass(frozen=True)
class XGBoostModel:
    width: int
    objective: str
    base_margins: Array
    """There is one for each target."""
    trees: list[Tree]
    learner: dict[str, Any]
    """The parsed document without its trees."""
    saved: dict[str, Any]
    """Its part that describes the trees as a whole."""
    version: list[int]

    @property
    def targets(self) -> int:
        return len(self.base_margins)

    @property
    def is_linear(self) -> bool:
        """Whether it is a gblinear, which has weights in ``saved`` and no trees."""
        return "weights" in self.saved

    @property
    def has_quantiles(self) -> bool:
        return self.objective == "reg:quantileerror" and self.targets > 1

    @property
    def has_link(self) -> bool:
        """Whether a regressor's prediction is other than its margin."""
        return _LINKS[self.objective] != "identity"

    @property
    def margin_scale(self) -> float:
        """The factor from the sums that ``regress`` writes to the margin."""
        return 1.0

    def until_best_iteration(self) -> Self:
        """Keep the trees from which XGBoost's scikit-learn classes predict."""
        if (best := part(self.learner, "attributes", dict).get("best_iteration")) is None:
            return self
        if self.is_linear:
            return self
        count = len(self.trees)
        if (saved := self.saved.get("iteration_indptr")) is None:
            raise Unreadable(
                "it stopped early, and is of a release before 2.0 that does not mark its rounds",
                "load it with a newer XGBoost, and save it again",
            )
        ends = integers("iteration_indptr", saved, range(count + 1))[1:]
        return replace(
            self, trees=self.trees[: ends[integer("best_iteration", best, range(len(ends)))]]
        )

    def with_category_counts(self, counts: Mapping[int, int]) -> Self:
        """Shrink the sets of the columns that are known to hold only so many codes, or NaN.

        A split often lists all categories but a few, and each becomes a node.
        """
        by_feature = {Reading.FLOORED * self.width + place: n for place, n in counts.items()}
        return replace(self, trees=[_with_smaller_sets(tree, by_feature) for tree in self.trees])

    def margins(self, writer: TreeWriter) -> str:
        check_depth(self.trees)
        return writer.sums([constant_tree(self.base_margins), *self.trees], FLOAT32)

    def scores(self, writer: TreeWriter) -> tuple[str, str]:
        """Give the predictions and the margins."""
        margins = self.margins(writer)
        return _predictions(writer.add, margins, _LINKS[self.objective]), margins

    def regress(self, writer: TreeWriter) -> Regressed:
        if self.objective == "multi:softmax":
            raise unknown_objective(self.objective)
        return Regressed(*self.scores(writer))

    def classify(self, writer: TreeWriter) -> Classified:
        add, (values, margins) = writer.add, self.scores(writer)
        if _LINKS[self.objective] == "softmax":
            positions = scores.best(add, margins if self.objective == "multi:softmax" else values)
            return Classified(positions, values, margins)
        positions = scores.second_class_if(add, "Greater", values, 0.5)
        return Classified(positions, _rounded(add, scores.both_classes(add, values)), margins)


def read_xgboost(data: bytes, may_be_linear: bool = False) -> XGBoostModel:
    document = parse_document(data)
    learner = part(document, "learner", dict)
    booster, sizes = (
        part(learner, key, dict) for key in ("gradient_booster", "learner_model_param")
    )
    if (kind := part(booster, "name", str)) == "gblinear" and not may_be_linear:
        raise Unreadable("its booster is 'gblinear'", EXPORT_IT)
    if kind not in ("gbtree", "dart", "gblinear"):
        raise Unreadable(f"its booster is {short(kind)}", "train with booster='gbtree'")
    if (objective := part(learner.get("objective"), "name", str)) not in _LINKS:
        raise unknown_objective(objective)
    saved = part(booster.get("gbtree", booster), "model", dict)
    check_keys(document, "learner version")
    check_keys([*learner, *sizes], _LEARNER_KEYS)
    check_keys([*booster, *saved], _LINEAR_KEYS if kind == "gblinear" else _BOOSTER_KEYS)
    width = integer("num_feature", sizes.get("num_feature"), range(1, MOST_FEATURES + 1))
    base = _base_margins(sizes, _LINKS[objective])
    version = integers("version", document.get("version"), range(2**31), 3).tolist()
    if kind == "gblinear":
        return XGBoostModel(width, objective, base, [], learner, saved, version)
    stated = part(saved.get("gbtree_model_param"), "num_trees", str)
    count = integer("num_trees", stated, range(2**31))
    if len(given := part(saved, "trees", list)) != count:
        raise Unreadable(f"it has {len(given):,} trees in place of {count:,}")
    firsts = integers("tree_info", saved.get("tree_info"), range(len(base)), count).tolist()
    dropped = booster.get("weight_drop", saved.get("weight_drop", []))
    weights = numbers("weight_drop", dropped, count if kind == "dart" else None)
    weights = numbers("weight_drop", weights, count) if len(weights) else np.ones(count)
    trees = []
    for number, (first, weight) in enumerate(zip(firsts, weights, strict=True)):
        tree, given[number] = given[number], None  # so that it is not held in two forms
        if isinstance(tree, dict) and tree.get("id") not in (number,):
            raise Unreadable(f"its tree {number} has the id {short(tree.get('id'))}")
        trees.append(_tree(tree, range(first, len(base)), weight, width))
    return XGBoostModel(width, objective, base, trees, learner, saved, version)


def _with_smaller_sets(tree: Tree, counts: Mapping[int, int]) -> Tree:
    categories, swapped = dict(tree.categories), np.zeros(len(tree.feature), bool)
    for node, members in tree.categories.items():
        if 0 < (count := counts.get(int(tree.feature[node]), 0)) < 2 * len(members):
            categories[node], swapped[node] = sorted({*range(count)}.difference(members)), True
    return tree._replace(
        left=np.where(swapped, tree.right, tree.left),
        right=np.where(swapped, tree.left, tree.right),
        missing_left=tree.missing_left != swapped,
        categories=categories,
    )


def _rounded(add: Builder, value: str) -> str:
    return add.cast(add.cast(value, FLOAT32), FLOAT64)


def _predictions(add: Builder, margins: str, link: str) -> str:
    """Round wherever XGBoost rounds, which decides ties and matters to a calibrator."""

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        return _rounded(add, add(operator, *inputs, **attributes))

    match link:
        case "log":
            return node("Exp", margins)
        case "logit":
            power = node("Exp", add("Neg", margins))
            return node("Reciprocal", node("Add", power, add.constant(1.0)))
        case "sign":
            return add.cast(add("Greater", margins, add.constant(0.0)), FLOAT64)
        case "softmax":
            axes = add.integers([1])
            powers = node("Exp", node("Sub", margins, add("ReduceMax", margins, axes, keepdims=1)))
            return node("Div", powers, node("ReduceSum", powers, axes, keepdims=1))
    return margins


def _base_margins(sizes: dict[str, Any], link: str) -> Array:
    """Before 3.1, all targets share one base score."""
    counts = range(MOST_TARGETS + 1)
    targets = max(integer(key, sizes.get(key, 1), counts) for key in ("num_class", "num_target"))
    if targets < (2 if link == "softmax" else 1):
        raise Unreadable(f"it has {targets} classes or targets")
    saved = part(sizes, "base_score", str).strip("[]").split(",")
    base = numbers("base_score", saved, targets if saved[1:] else 1).astype(FLOAT32)
    if link == "logit":
        base = np.asarray(-np.log(1 / base - 1, dtype=FLOAT64), FLOAT32)
    elif link == "log":
        base = np.log(base, dtype=FLOAT64).astype(FLOAT32)
    if not np.isfinite(base).all():
        raise Unreadable(f"its base_score {short(sizes['base_score'])} gives no finite margin")
    return np.resize(base, targets)


def _tree(saved: Any, targets: range, weight: float, width: int) -> Tree:
    """``targets`` are those from the tree's first one on."""
    sizes = part(saved, "tree_param", dict)
    check_keys([*saved, *sizes], _TREE_KEYS)
    count = integer("num_nodes", sizes.get("num_nodes"), range(1, 2**31))

    def read(name: str, allowed: range) -> Array:
        return integers(name, saved.get(name), allowed, count)

    left, right = (read(name, range(-1, count)) for name in ("left_children", "right_children"))
    conditions = numbers("split_conditions", saved.get("split_conditions"), count).astype(FLOAT32)
    is_leaf, values = left < 0, conditions[:, None]
    size = integer("size_leaf_vector", sizes.get("size_leaf_vector"), range(len(targets) + 1))
    if size > 1:
        values = _leaf_vectors(saved, size, right * is_leaf)
    columns = integers("split_indices", read("split_indices", _INT32) * ~is_leaf, range(width))
    # The categories of a split go right, so its children change places.
    coded = (read("split_type", range(2)) > 0 if "split_type" in saved else False) & ~is_leaf
    tree = Tree(
        np.where(is_leaf, -1, columns + coded * Reading.FLOORED * width),
        np.nextafter(conditions, -np.inf),  # it tests for "less than"
        np.where(coded, right, left),
        np.where(coded, left, right),
        (read("default_left", range(2)) > 0) != coded,
        values * FLOAT32.type(weight),
        targets.start,
        _category_sets(saved, coded) if coded.any() else {},
        saved_covers(saved.get("sum_hessian"), count),
    )
    return reached_part(tree)


def _leaf_vectors(saved: dict[str, Any], size: int, places: Array) -> Array:
    """Before XGBoost 3.2, the weights of a leaf stand among those of the other nodes."""
    if "leaf_weights" not in saved:
        weights = numbers("base_weights", saved.get("base_weights"), len(places) * size)
        return weights.astype(FLOAT32).reshape(-1, size)
    weights = numbers("leaf_weights", saved["leaf_weights"]).astype(FLOAT32)
    if len(weights) % size or 2 * len(weights) < len(places) * size:
        raise Unreadable(f"its leaf_weights does not have {size} entries for each leaf")
    return weights.reshape(-1, size)[integers("leaves", places, range(len(weights) // size))]


def _category_sets(saved: dict[str, Any], coded: Array) -> dict[int, list[int]]:
    members = integers("categories", saved.get("categories"), range(2**24)).tolist()
    nodes = integers("categories_nodes", saved.get("categories_nodes"), range(len(coded)))
    starts, sizes = (
        integers(name, saved.get(name), range(len(members) + 1), len(nodes))
        for name in ("categories_segments", "categories_sizes")
    )
    spans = zip(nodes.tolist(), starts.tolist(), (starts + sizes).tolist(), strict=True)
    if sizes.sum() > len(members) or (starts + sizes > len(members)).any():
        raise Unreadable("one of its trees has sets of categories that overlap")
    found = {node: members[start:stop] for node, start, stop in spans if coded[node]}
    if len(found) < coded.sum():
        raise Unreadable("one of its trees has a categorical split without categories")
    return found
