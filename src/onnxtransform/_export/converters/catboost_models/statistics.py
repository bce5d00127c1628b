"""CatBoost's target statistics, which it calls CTRs, as tables of the bins that they fall into."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from onnxtransform._core.types import FLOAT32, Array
from onnxtransform._export.converters.booster_parameters import check_keys
from onnxtransform._export.converters.catboost_models.categories import HashedColumn, digits_of
from onnxtransform._export.converters.catboost_models.combinations import (
    Above,
    Among,
    Combination,
    Digit,
    Equals,
)
from onnxtransform._export.step import Declined

_FREQUENCY, _MEAN = "Counter", "BinarizedTargetMeanValue"
_ONLY_ON_A_GPU = {"FeatureFreq", "FloatTargetMeanValue"}
_KEYS = """
    borders ctr_type elements identifier prior_denomerator prior_numerator scale shift
    target_border_idx
    border cat_feature_index combination_element float_feature_index value
    counter_denominator hash_map hash_stride
"""
_ELEMENTS = "cat_feature_value float_feature cat_feature_exact_value"
_IDENTITY = "identifier prior_denomerator prior_numerator scale shift target_border_idx"
_EMPTY_SLOT = 2**64 - 1
_SEVERAL_TARGETS = """
    MultiCrossEntropy MultiLogloss MultiRMSE MultiRMSEWithMissingValues
    PythonUserDefinedMultiTarget SurvivalAft
"""


def check_statistics(statistics: Sequence[dict[str, Any]], settings: dict[str, Any]) -> None:
    """CatBoost's JSON has room for one table of each type on a combination, and drops any other."""
    types = {each["ctr_type"] for each in statistics}
    if unproven := types & _ONLY_ON_A_GPU:
        raise Declined(
            f"it has target statistics of the type {min(unproven)}, which only a GPU trains",
            "train with task_type='CPU', or with only 'Borders' in simple_ctr and combinations_ctr",
        )
    check_keys(types, f"Borders Buckets {_FREQUENCY} {_MEAN}")
    types.discard(_FREQUENCY)
    if types and settings["loss_function"]["type"] in _SEVERAL_TARGETS.split():
        raise Declined(
            "it has target statistics of several targets, and saves only those of one",
            "train a model for each target, or with a one_hot_max_size that covers each column",
        )
    listed = settings["cat_feature_params"]
    lists = listed["simple_ctrs"], listed["combinations_ctrs"]
    kinds = [
        (place, each["ctr_type"])
        for place, own in enumerate([*lists, *(listed["per_feature_ctrs"] or {}).values()])
        for each in own
    ]
    # A model that was trained on with other settings has the same statistic from two tables.
    kinds += [(itemgetter(*_IDENTITY.split())(each), each["ctr_type"]) for each in statistics]
    if twice := [kind for (_, kind), n in Counter(kinds).items() if n > 1 and kind in types]:
        raise Declined(
            f"it has two kinds of target statistics of the type {twice[0]}, and saves only one",
            "train with that type once in each list, with all its priors",
        )


def combinations_of(
    statistics: Sequence[dict[str, Any]],
    tables: Mapping[str, dict[str, Any]],
    columns: Mapping[int, HashedColumn],
    floats: Mapping[int, tuple[Any, bool]],
) -> list[tuple[Combination, list[int]]]:
    """Give each combination, and the positions of the statistics that are its columns.

    ``floats`` has each numeric feature, and whether its NaN is below all borders.
    """
    groups: dict[tuple[Digit, ...], list[int]] = {}
    for position, each in enumerate(statistics):
        check_keys(each, _KEYS)
        digits = tuple(_digit(element, columns, floats) for element in each["elements"])
        groups.setdefault(digits, []).append(position)
    found = []
    # The simplest come first, since they name the one column in which X lacks a category.
    for digits in sorted(groups, key=len):
        own = [statistics[position] for position in groups[digits]]
        counts = {name: _counts(tables[name]) for name in {each["identifier"] for each in own}}
        keys = np.unique(np.concatenate([keys for keys, _ in counts.values()]))
        bins = np.empty((len(keys) + 1, len(own)), np.int32)
        for place, each in enumerate(own):
            known, rows = counts[each["identifier"]]
            values = _bins(each, rows, tables[each["identifier"]]["counter_denominator"])
            bins[:, place] = values[-1]
            bins[np.searchsorted(keys, known), place] = values[:-1]
        hashed = [columns[digit.column] for digit in digits if isinstance(digit, Among)]
        cells = digits_of(keys, hashed, len(digits) - len(hashed))
        found.append((Combination(digits, cells, bins), groups[digits]))
    return found


def _digit(
    saved: dict[str, Any],
    columns: Mapping[int, HashedColumn],
    floats: Mapping[int, tuple[Any, bool]],
) -> Digit:
    check_keys(saved, _KEYS)
    check_keys([kind := saved["combination_element"]], _ELEMENTS)
    if kind == "float_feature":
        feature, missing_left = floats[saved["float_feature_index"]]
        return Above(feature, float(FLOAT32.type(saved["border"])), not missing_left)
    column = columns[number := saved["cat_feature_index"]]
    if kind == "cat_feature_value":
        return Among(number, len(column.hashes) + 1)
    return Equals(number, column.code_of(saved["value"]))


def _counts(table: dict[str, Any]) -> tuple[Array, Array]:
    """Give the keys, a row of counts for each, and last a row of zeros for any other key."""
    check_keys(table, _KEYS)
    cells, stride = table["hash_map"], table["hash_stride"]
    keys = np.array([*map(int, cells[::stride])], np.uint64)
    rows = np.array([cells[start::stride] for start in range(1, stride)], float).T
    used = keys != _EMPTY_SLOT
    return keys[used], np.vstack([rows[used], np.zeros(stride - 1)])


def _bins(saved: dict[str, Any], rows: Array, denominator: int) -> Array:
    """Count the borders below the statistic of each row, which is computed in float32."""
    kind, target = saved["ctr_type"], saved["target_border_idx"]
    if kind == _FREQUENCY:
        part, whole = rows[:, 0], np.full(len(rows), denominator)
    elif kind == _MEAN:
        part, whole = rows.T
    else:
        part = rows[:, target] if kind == "Buckets" else rows[:, target + 1 :].sum(axis=1)
        whole = rows.sum(axis=1)
    names = "prior_numerator", "prior_denomerator", "shift", "scale"
    above, below, shift, scale = (FLOAT32.type(saved[name]) for name in names)
    values = ((part.astype(FLOAT32) + above) / (whole.astype(FLOAT32) + below) + shift) * scale
    return np.asarray((values[:, None] > np.array(saved["borders"], FLOAT32)).sum(axis=1))
