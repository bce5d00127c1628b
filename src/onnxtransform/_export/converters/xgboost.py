"""XGBoost's estimators and its Booster, from the document in which they save a model."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier

from onnxtransform._core.columns import single_columns
from onnxtransform._core.types import FLOAT32
from onnxtransform._export.converters.booster_parameters import (
    XGBOOST,
    check_booster,
    check_parameters,
    declining,
)
from onnxtransform._export.converters.boosting import predictions
from onnxtransform._export.converters.sparse_cells import absent_as_missing
from onnxtransform._export.converters.xgboost_linear import LinearBooster
from onnxtransform._export.features import Feature
from onnxtransform._export.functions import FUNCTIONS
from onnxtransform._export.lookups import encoded, note_categories
from onnxtransform._export.operations import Replace, Span
from onnxtransform._export.step import Classes, Declined, Listing, PipelineStep, Result
from onnxtransform._export.trees import tree_writer
from onnxtransform._model.boosters.known_categories import xgboost_code_columns
from onnxtransform._model.boosters.saved import Reading
from onnxtransform._model.boosters.xgboost import XGBoostModel, read_xgboost
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees.writer import TreeWriter
from onnxtransform._tables import read_table


@declining()
def xgboost(step: PipelineStep) -> Result:
    check_parameters(step.estimator, XGBOOST)
    model, writer = _with_features(step, _read(step).until_best_iteration())
    if not is_classifier(step.estimator):
        return _convert(step, model, writer)
    if model.objective == "multi:softprob" and model.targets == 2 and not step.feeds_others:
        raise Declined(
            "with the objective 'multi:softprob' and two classes, it predicts two labels for a row",
            "train with objective='binary:logistic'",
        )
    if model.targets == 1 or model.objective.startswith("multi:"):
        return _convert(step, model, writer)
    if step.feeds_others or step.estimator.n_classes_ != 2:
        raise Declined("it has several targets", "train a model for each")
    add, (values, margins) = step.add, model.scores(writer)
    labels = add.cast(add("Greater", values, add.constant(0.5)), np.dtype(np.int64))
    return Classes(labels, values, margins, several=True)


@declining()
def bare_xgboost(step: PipelineStep) -> Result:
    """A Booster predicts from all its trees, even if its training stopped early."""
    check_booster(step.estimator.booster, "xgboost")
    return _convert(step, *_with_features(step, _read(step)))


def _read(step: PipelineStep) -> XGBoostModel:
    return read_xgboost(bytes(step.estimator.get_booster().save_raw("ubj")), may_be_linear=True)


def _with_features(step: PipelineStep, model: XGBoostModel) -> tuple[XGBoostModel, TreeWriter]:
    tested = {place % model.width for t in model.trees for place in t.feature[t.feature >= 0]}
    booster = None if model.is_linear else step.estimator.get_booster()
    categories = _categories(booster, step.data.sample)
    if model.is_linear and categories:
        raise Declined("it is a gblinear with categorical columns", "encode them before it")
    # Before XGBoost 3.1 the categories are those of X, which may lack some.
    for place in sorted({*categories, *xgboost_code_columns(model)}):
        listing: Listing = "all" if place in categories and "cats" in model.saved else "some"
        note_categories(step, step.features[place], categories.get(place, ()), listing)
    plain = _features(step, categories, tested, model.is_linear)
    floored = [feature.then(FUNCTIONS[np.floor]) for feature in plain]
    writer = tree_writer(step, plain * Reading.FLOORED + floored)  # it has no readings in between
    if model.is_linear:
        return LinearBooster(**vars(model), step=step, features=plain), writer
    return model.with_category_counts({p: len(each) for p, each in categories.items()}), writer


def _convert(step: PipelineStep, model: XGBoostModel, writer: TreeWriter) -> Result:
    if is_classifier(step.estimator):
        return Classes(*model.classify(writer))
    tensors = model.regress(writer)
    if model.has_quantiles and _sorts(step.estimator.get_booster(), model.targets):
        values = _ascending(step.add, tensors.predictions, model.targets)
        return step.doubles(values, model.targets, FLOAT32)
    return predictions(step, tensors, model.targets)


def _sorts(booster: Any, width: int) -> bool:
    """Newer releases sort a row's quantiles, and the saved model does not say so."""
    row, falling = np.zeros((1, booster.num_features())), -1e30 * np.arange(width)[None]
    found = booster.inplace_predict(row, base_margin=falling, validate_features=False)
    return bool(found[0, 0] < found[0, -1])


def _ascending(add: Builder, values: str, width: int) -> str:
    ordered = add("TopK", values, add.integers([width]), axis=1, largest=0)
    add.graph.node[-1].output.append(add.fresh("order"))
    return ordered


def _features(
    step: PipelineStep, named: dict[int, list[Any]], tested: set[int], is_linear: bool
) -> list[Feature]:
    """``tested`` has the places of the features on which a tree splits."""
    model, features = step.estimator, list(step.features)
    missing = math.nan if model.missing is None else float(model.missing)
    for place, categories in named.items():
        if place in tested and missing >= 0 and missing in range(len(categories)):
            raise Declined(
                f"with missing={model.missing}, the category at that position in column "
                f"{features[place].field.name!r} is missing, so its results depend on the order "
                "in which each table lists its categories",
                "train with missing=np.nan, and replace that number by NaN in the numeric columns",
            )
        known, codes = [*categories, None, np.nan], [*range(len(categories)), *[np.nan] * 3]
        (features[place],) = encoded(step, features[place], known, codes, strict=True)
    if missing != 0 and not is_linear and step.reads_sparse():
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
