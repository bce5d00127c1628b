"""Read CatBoost's trees, and the features that they test."""

from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._export.converters.booster_parameters import (
    check_keys,
)
from onnxtransform._export.converters.catboost_models.categories import HashedColumn
from onnxtransform._export.converters.catboost_models.combinations import (
    Among,
    Combination,
    looked_up,
)
from onnxtransform._export.converters.catboost_models.known import note_known
from onnxtransform._export.converters.catboost_models.statistics import (
    check_statistics,
    combinations_of,
)
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import encoded, look_up
from onnxtransform._export.samples import EditableSample, cells_of
from onnxtransform._export.step import PipelineStep
from onnxtransform._export.sums import Player
from onnxtransform._export.trees import Tree

_NAN_GOES_LEFT = {"AsIs": True, "AsFalse": True, "AsTrue": False}
_FEATURE_KEYS = """
    cat_features_hash categorical_features ctrs float_features
    borders feature_id feature_index flat_feature_index has_nans nan_value_treatment values
"""
_TREE_KEYS = "leaf_values leaf_weights left right split splits value weight"
_SPLIT_KEYS = """
    border cat_feature_index ctr_target_border_idx float_feature_index split_index split_type value
"""


def _in_fitted_order(step: PipelineStep, described: list[dict[str, Any]]) -> list[int]:
    """CatBoost finds a table's columns by name, if it was fitted on one with the same names."""
    fitted = {each["flat_feature_index"]: each.get("feature_id", "") for each in described}
    names = map(str, getattr(step.data.sample, "columns", ()))
    by_name = {name: position for position, name in enumerate(names)}
    if len(by_name) == len(fitted) and by_name.keys() == set(fitted.values()):
        return [by_name[fitted[place]] for place in sorted(fitted)]
    return list(range(len(step.features)))


def _declared_categories(table: Any, position: int) -> list[Any]:
    """Those of a pandas categorical or a Polars Enum."""
    if hasattr(table, "iloc"):
        return [*getattr(table.dtypes.iloc[position], "categories", ())]
    is_enum = hasattr(table, "to_series") and type(table.dtypes[position]).__name__ == "Enum"
    return [*table.dtypes[position].categories] if is_enum else []


_Split = tuple[int, float, bool, bool]
"""The feature, the threshold or category, whether NaN goes left, and which of the two it is."""


class TreeReader:
    def __init__(self, step: PipelineStep, saved: dict[str, Any]) -> None:
        check_keys(info := saved["features_info"], _FEATURE_KEYS)
        floats, coded = info.get("float_features", []), info.get("categorical_features", [])
        for each in floats + coded:
            check_keys(each, _FEATURE_KEYS)
        self._step, self._order = step, _in_fitted_order(step, floats + coded)
        self.features: list[Feature] = []
        self.players: list[Player] = []
        """For its SHAP values, all that is made of the same categorical columns is one player."""
        self._splits: list[_Split] = []
        """Each border and each one-hot category, in the order in which CatBoost numbers them."""
        numbers = {each["feature_index"]: self._number(each) for each in floats}
        if statistics := info.get("ctrs", []):
            check_statistics(statistics, saved["model_info"]["params"])
        tested = {each["feature_index"]: each["values"] for each in coded if each.get("values")}
        used = {part.get("cat_feature_index") for each in statistics for part in each["elements"]}
        columns = self._columns(
            [each for each in coded if each["feature_index"] in {*used, *tested}]
        )
        one_hots = [_one_hot(number, columns[number], tested[number]) for number in tested]
        tables = combinations_of(statistics, saved.get("ctr_data") or {}, columns, numbers)
        for each in coded:
            feature = step.features[self._order[each["flat_feature_index"]]]
            number = each["feature_index"]
            note_known(step, saved, feature, number, columns.get(number), [t for t, _ in tables])
        found = self._looked_up(one_hots + [table for table, _ in tables], columns)
        places = {each["feature_index"]: self._order[each["flat_feature_index"]] for each in coded}
        for (feature,), (number, hashes) in zip(found, tested.items(), strict=False):
            self._add(feature, (places[number],), range(1, len(hashes) + 1), False, coded=True)
        bins: dict[int, Feature] = {}
        for features, (_, positions) in zip(found[len(tested) :], tables, strict=True):
            bins |= zip(positions, features, strict=True)
        for position, each in enumerate(statistics):
            whole = (e for e in each["elements"] if e["combination_element"] == "cat_feature_value")
            player = tuple(sorted(places[element["cat_feature_index"]] for element in whole))
            self._add(bins[position], player, range(len(each["borders"])), True)

    def _add(
        self, feature: Feature, player: Player, values: Any, missing_left: bool, coded: bool = False
    ) -> None:
        self._splits += [(len(self.features), float(each), missing_left, coded) for each in values]
        self.features.append(feature)
        self.players.append(player)

    def _number(self, saved: dict[str, Any]) -> tuple[Feature, bool]:
        check_keys([saved["nan_value_treatment"]], " ".join(_NAN_GOES_LEFT))
        place = self._order[saved["flat_feature_index"]]
        feature = self._step.features[place].cast(FLOAT32)
        missing_left = _NAN_GOES_LEFT[saved["nan_value_treatment"]]
        self._add(feature, (place,), np.array(saved["borders"] or [], FLOAT32), missing_left)
        return feature, missing_left

    def _columns(self, described: list[dict[str, Any]]) -> dict[int, HashedColumn]:
        if not described:
            return {}
        step, table = self._step, EditableSample(self._step.data.of(self._step.export.X)).table
        cells = cells_of(table)
        return {
            each["feature_index"]: HashedColumn.of(
                step.features[position], cells[position], _declared_categories(table, position)
            )
            for each in described
            for position in [self._order[each["flat_feature_index"]]]
        }

    def _looked_up(
        self, tables: list[Combination], columns: dict[int, HashedColumn]
    ) -> list[list[Feature]]:
        step = self._step
        if any(len(table.digits) > 1 for table in tables):
            codes = {
                number: look_up(
                    step, each.feature, each.categories, [*each.codes], len(each.hashes)
                )
                for number, each in columns.items()
            }
            return looked_up(step, tables, codes)
        # What depends on one column alone is folded into the trees.
        found = []
        for table in tables:
            (digit,) = table.digits
            assert isinstance(digit, Among)
            column = columns[digit.column]
            rows = table.dense_table()[[*column.codes, -1]]
            found.append(encoded(step, column.feature, column.categories, rows))
        return found

    def _split(self, saved: dict[str, Any]) -> _Split:
        check_keys(saved, _SPLIT_KEYS)
        check_keys([saved["split_type"]], "FloatFeature OneHotFeature OnlineCtr")
        return self._splits[int(saved["split_index"])]

    def symmetric(self, saved: dict[str, Any]) -> Tree:
        """Split i gives bit i of a leaf's number, so the last one is at the root."""
        check_keys(saved, _TREE_KEYS)
        splits = [self._split(each) for each in reversed(saved["splits"] or [])]
        leaves = np.reshape(saved["leaf_values"], (2 ** len(splits), -1))
        nodes = [split for level, split in enumerate(splits) for _ in range(2**level)]
        first_children = 2 * np.arange(2 * len(leaves) - 1) + 1
        values = np.vstack([np.zeros_like(leaves[1:]), leaves])
        tree = _tree([*nodes, *[_LEAF] * len(leaves)], first_children, values)
        if len(weights := np.array(saved.get("leaf_weights") or (), float)) != len(leaves):
            return tree
        levels = (weights.reshape(2**level, -1).sum(axis=1) for level in range(len(splits) + 1))
        return _with_covers(tree, np.concatenate([*levels]))

    def nested(self, root: dict[str, Any]) -> Tree:
        nodes, first_children = [root], []
        for node in nodes:
            check_keys(node, _TREE_KEYS)
            first_children.append(len(nodes))
            nodes += [node["left"], node["right"]] if "split" in node else []
        blank = np.zeros_like(np.ravel(nodes[-1]["value"]), float)
        values = np.array([np.ravel(node.get("value", blank)) for node in nodes], float)
        splits = [self._split(node["split"]) if "split" in node else _LEAF for node in nodes]
        covers = [node.get("weight", np.nan) for node in nodes]
        for place, first in reversed([*enumerate(first_children)]):
            if "split" in nodes[place]:
                covers[place] = covers[first] + covers[first + 1]
        return _with_covers(
            _tree(splits, np.array(first_children), values), np.array(covers, float)
        )


_LEAF = (-1, 0.0, False, False)


def _tree(splits: list[_Split], first_children: Any, values: Any) -> Tree:
    """The second child is for values above the border, and for those that equal the category."""
    feature, threshold, missing_left, coded = map(np.array, zip(*splits, strict=True))
    categories = {node: [int(threshold[node])] for node in np.flatnonzero(coded).tolist()}
    left, right = first_children + coded, first_children + ~coded
    return Tree(feature, threshold, left, right, missing_left, values, 0, categories)


def _with_covers(tree: Tree, covers: Array) -> Tree:
    """A model may have lost its leaves' weights, such as a sum of models."""
    return tree._replace(covers=covers) if covers[0] > 0 and (covers >= 0).all() else tree


def _one_hot(number: int, column: HashedColumn, hashes: list[int]) -> Combination:
    """The categories that the trees test count from 1, and any other is 0."""
    codes = np.array([[column.code_of(each)] for each in hashes])
    values = np.append(np.arange(len(hashes)) + 1, 0)[:, None]
    return Combination((Among(number, len(column.hashes) + 1),), codes, values)
