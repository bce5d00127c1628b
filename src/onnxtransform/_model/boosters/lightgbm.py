"""LightGBM's model, from the text in which it saves one. It compares and sums doubles."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._model.boosters.saved import (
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
from onnxtransform._model.trees import links
from onnxtransform._model.trees.tree import Tree, set_bits
from onnxtransform._model.trees.writer import TreeWriter

ZERO = float(FLOAT32.type(1e-35))
"""LightGBM reads any number up to this size as zero in a dense matrix, and for zero_as_missing."""
CLASSIFYING = ("binary", "multiclass", "multiclassova")
"""The objectives of a classifier. That of cross_entropy may be a share, and so need be no class."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NOTHING_IS_MISSING, _ZERO_IS_MISSING, _NAN_IS_MISSING = range(3)
_LINKS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile"], "identity"),
    **dict.fromkeys(["mape", "lambdarank", "rank_xendcg", "custom"], "identity"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "log"),
    **dict.fromkeys(["binary", "cross_entropy"], "logit"),
}
_CLASSIFIERS: dict[str, Callable[..., links.Classified]] = {
    **dict.fromkeys(["binary", "cross_entropy"], links.binary),
    "multiclass": links.multiclass,
    "multiclassova": links.one_versus_all,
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
_VERSIONS = ("v2", "v3", "v4")
_NEXT_TREE, _END = re.compile(r"\nTree=\d+"), "\nend of trees"


@dataclass(frozen=True)
class LightGBMModel:
    names: list[str]
    ranges: list[str]
    """For each feature, "[least:greatest]", its codes between colons, or "none"."""
    objective: str
    squares: bool
    """Whether it was trained on the square root of its target."""
    targets: int
    slope: float
    """The factor between the sum of the trees and the argument of the link."""
    trees: list[Tree]
    footer: str
    """All that follows the trees."""

    @property
    def has_link(self) -> bool:
        """Whether a regressor's prediction is other than its raw score."""
        return self.squares or self.slope != 1 or _LINKS.get(self.objective) != "identity"

    @property
    def margin_scale(self) -> float:
        """The factor from the sums that ``regress`` writes to the raw score."""
        return 1 / self.slope

    def classify(self, writer: TreeWriter) -> links.Classified:
        if self.objective not in _CLASSIFIERS:
            raise unknown_objective(self.objective)
        return _CLASSIFIERS[self.objective](writer, self.trees, self.slope)

    def regress(self, writer: TreeWriter) -> links.Regressed:
        if self.objective not in _LINKS:
            raise unknown_objective(self.objective)
        trees = [tree._replace(values=tree.values * self.slope) for tree in self.trees]
        return links.regression(writer, trees, "sqrt" if self.squares else _LINKS[self.objective])


def read_lightgbm(text: str, dense: bool = True) -> LightGBMModel:
    """``dense`` says whether it gets a dense matrix, as it does for pandas but not for Arrow."""
    if (end := text.find(_END)) < 0:
        raise Unreadable("it is truncated, and ends among its trees")
    blocks = map(_settings, _blocks(text, end))
    header = next(blocks)
    check_keys(header, _HEADER_KEYS)
    if header.get("version") not in _VERSIONS:
        raise Unreadable(
            f"it has the version {short(header.get('version'))}", "upgrade onnxtransform"
        )
    objective, options = _objective(header)
    width = 1 + integer("max_feature_idx", header.get("max_feature_idx"), range(MOST_FEATURES))
    # A name may hold any white space but the space itself.
    names, ranges = (header.get(key, "").split(" ") for key in ("feature_names", "feature_infos"))
    if not len(names) == len(ranges) == width:
        raise Unreadable(f"its feature_names or feature_infos do not have {width:,} entries")
    targets = _target_count(header, objective)
    trees = [_tree(block, n % targets, width, dense) for n, block in enumerate(blocks)]
    listed = len(header["tree_sizes"].split()) if "tree_sizes" in header else len(trees)
    if not trees or len(trees) % targets or len(trees) != listed:
        raise Unreadable(f"it has {len(trees):,} trees, and so lacks some or has too many")
    check_depth(trees)
    # A random forest predicts from the mean of its trees, but its margin is their sum.
    rounds = len(trees) // targets if "average_output" in header else 1
    (sigmoid,) = numbers("sigmoid", [options.get("sigmoid", 1)]).tolist()
    if not 0 < sigmoid < np.inf:
        raise Unreadable(f"its sigmoid is {sigmoid}")
    squares, footer = "sqrt" in options, text[end + len(_END) :]
    return LightGBMModel(
        names, ranges, objective, squares, targets, sigmoid / rounds, trees, footer
    )


def objective_of(text: str) -> str:
    """Give the objective, whether it is on a list or not."""
    header = _settings(next(_blocks(text, text.find(_END))))
    return header.get("objective", "custom").partition(" ")[0]


def are_made_up(names: Sequence[str]) -> bool:
    """Tell whether these are the names that LightGBM gives to the columns of an array."""
    return all(name == f"Column_{place}" for place, name in enumerate(names))


def _blocks(text: str, end: int) -> Iterator[str]:
    start = 0
    for found in _NEXT_TREE.finditer(text, 0, end):
        yield text[start : found.start()]
        start = found.end()
    yield text[start:end]


def _settings(block: str) -> dict[str, str]:
    lines = [bare.partition("=")[::2] for line in block.split("\n") if (bare := line.strip(" "))]
    if len(settings := dict(lines)) < len(lines):
        raise Unreadable("it has a key twice in one section")
    return settings


def _objective(header: dict[str, str]) -> tuple[str, dict[str, str]]:
    objective, *words = header.get("objective", "custom").split(" ")
    if objective not in _LINKS and objective not in _CLASSIFIERS:
        raise unknown_objective(objective)
    options = dict(word.partition(":")[::2] for word in words if word)
    check_keys(options, _OBJECTIVE_KEYS)
    return objective, options


def _target_count(header: dict[str, str], objective: str) -> int:
    least = 1 if objective in _LINKS else 2
    most = MOST_TARGETS if least == 2 or objective == "custom" else 1
    key = "num_tree_per_iteration"
    return integer(key, header.get(key), range(least, most + 1))


def _tree(block: dict[str, str], target: int, width: int, dense: bool) -> Tree:
    if block.get("is_linear", "0") != "0":
        raise Unreadable(
            "with linear_tree, its leaves hold linear models", "train with linear_tree=False"
        )
    check_keys(block, _TREE_KEYS)
    count = integer("num_leaves", block.get("num_leaves"), range(1, 2**31)) - 1

    def read(name: str, allowed: range) -> Array:
        return integers(name, block.get(name, "").split(), allowed, count)

    leaves = numbers("leaf_value", block.get("leaf_value", "").split(), count + 1)
    thresholds = numbers("threshold", block.get("threshold", "").split(), count)
    kinds = read("decision_type", range((_NAN_IS_MISSING + 1) << 2))
    categorical, missing = (kinds & _CATEGORICAL) > 0, kinds >> 2
    categories = _category_sets(block, thresholds, categorical)
    missing_left = np.where(missing == _NOTHING_IS_MISSING, thresholds >= 0, kinds & _DEFAULT_LEFT)
    if dense:
        edge = np.where(thresholds < 0, np.nextafter(-ZERO, -1), ZERO)
        thresholds = np.where(np.abs(thresholds) <= ZERO, edge, thresholds)
    readings = np.where(missing == _ZERO_IS_MISSING, Reading.ZERO_AS_MISSING, Reading.PLAIN)
    readings[categorical] = Reading.TRUNCATED
    left, right = (
        np.where(children < 0, count + ~children, children)
        for children in (read(name, range(~count, count)) for name in ("left_child", "right_child"))
    )
    splits = read("split_feature", range(width)) + readings * width, thresholds, left, right
    feature, thresholds, left, right, missing_left = (
        np.append(each, np.full(count + 1, -1)) for each in (*splits, missing_left * ~categorical)
    )
    values = np.append(np.zeros(count), leaves)[:, None]
    counts = [*block.get("internal_count", "").split(), *block.get("leaf_count", "").split()]
    covers = saved_covers(counts, len(values))
    return reached_part(
        Tree(feature, thresholds, left, right, missing_left, values, target, categories, covers)
    )


def _category_sets(
    block: dict[str, str], thresholds: Array, categorical: Array
) -> dict[int, list[int]]:
    """The threshold of a categorical split is the number of its set."""
    if not (nodes := np.flatnonzero(categorical).tolist()):
        return {}
    words = integers("cat_threshold", block.get("cat_threshold", "").split(), range(2**32))
    given = block.get("cat_boundaries", "").split()
    ends = integers("cat_boundaries", given, range(len(words) + 1), len(nodes) + 1).tolist()
    sets = integers("threshold", thresholds[nodes], range(len(nodes))).tolist()
    if ends != sorted(ends) or len(set(sets)) < len(sets):
        raise Unreadable("one of its trees has sets of categories that overlap")
    members = [set_bits(words[start:stop]) for start, stop in itertools.pairwise(ends)]
    return {node: members[number] for node, number in zip(nodes, sets, strict=True)}
