"""The categories that a CatBoost model was trained on, as far as its hashes show them."""

from typing import Any

import numpy as np

from onnxtransform._export.converters.catboost_models.categories import HashedColumn
from onnxtransform._export.converters.catboost_models.combinations import Among, Combination
from onnxtransform._export.features import Feature
from onnxtransform._export.lookups import note_categories
from onnxtransform._export.step import PipelineStep

_NO_LIMIT = 2**63


def note_known(
    step: PipelineStep,
    saved: dict[str, Any],
    feature: Feature,
    number: int,
    column: HashedColumn | None,
    tables: list[Combination],
) -> None:
    """A table of statistics has each category of training. A one-hot column has only those that
    the trees test, so X must show the others.

    ``column`` is None if no tree reads it.
    """
    if column is None:
        note_categories(step, feature, [], "some")
        return
    counted = [
        table.keys[:, place]
        for table in tables
        for place, digit in enumerate(table.digits)
        if isinstance(digit, Among) and digit.column == number
    ]
    if counted:
        settings = saved["model_info"]["params"]["cat_feature_params"]
        codes, is_all = np.concatenate(counted), settings["ctr_leaf_count_limit"] >= _NO_LIMIT
    elif is_all := _is_like_training(saved, column):
        codes = column.rows
    else:
        own = next(
            e
            for e in saved["features_info"]["categorical_features"]
            if e["feature_index"] == number
        )
        codes = np.array([*map(column.code_of, own.get("values") or ())], int)
    kept = np.isin(column.codes, codes)
    known = [each for each, is_kept in zip(column.categories, kept, strict=True) if is_kept]
    note_categories(step, feature, known, "all" if is_all else "some")


def _is_like_training(saved: dict[str, Any], column: HashedColumn) -> bool:
    """Whether X has as many rows as training had, which the leaves of any tree add up to."""
    pending, rows = (saved.get("oblivious_trees") or saved["trees"])[:1], 0.0
    for node in pending:
        rows += sum(node.get("leaf_weights", ())) + node.get("weight", 0) * ("left" not in node)
        pending += [node["left"], node["right"]] if "left" in node else []
    return rows == len(column.rows)
