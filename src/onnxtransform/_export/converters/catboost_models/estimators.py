"""CatBoost, from the JSON in which it saves a model. It compares in float32 and sums doubles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from onnxtransform._core.types import FLOAT64
from onnxtransform._export import scores
from onnxtransform._export.converters import boosting
from onnxtransform._export.converters.booster_parameters import (
    CATBOOST,
    check_keys,
    check_parameters,
)
from onnxtransform._export.converters.catboost_models.categories import saved_as_json
from onnxtransform._export.converters.catboost_models.trees import TreeReader
from onnxtransform._export.explained import link_classes
from onnxtransform._export.step import Classes, Declined, PipelineStep, Result
from onnxtransform._export.trees import Tree, constant_tree, tree_writer
from onnxtransform._model.builder import Builder
from onnxtransform._model.trees.writer import TreeWriter

_SEVERAL_LABELS = ("MultiLogloss", "MultiCrossEntropy")
_CLASSIFIERS: dict[str, Callable[..., Classes]] = {
    **dict.fromkeys(["Logloss", "CrossEntropy", "Focal"], boosting.binary),
    "PythonUserDefinedPerObject": boosting.binary,
    "MultiClass": boosting.multiclass,
    **dict.fromkeys(["MultiClassOneVsAll", *_SEVERAL_LABELS], boosting.one_versus_all),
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
_MODEL_KEYS = "ctr_data features_info model_info oblivious_trees scale_and_bias trees"


def catboost(step: PipelineStep) -> Result:
    model = step.estimator
    check_parameters(model, CATBOOST)
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise Declined("it has text_features or embedding_features", "train without them")
    loss = model.get_all_params()["loss_function"].partition(":")[0]
    if loss not in (_CLASSIFIERS if is_classifier(model) else _OTHER_LOSSES.split()):
        raise Declined(f"it has the loss_function {loss!r}", "train with another loss")
    saved = saved_as_json(model)
    check_keys(saved, _MODEL_KEYS)
    reader, (scale, bias) = TreeReader(step, saved), saved["scale_and_bias"]
    trees = [reader.symmetric(each) for each in saved.get("oblivious_trees", ())]
    trees += [reader.nested(each) for each in saved.get("trees", ())]
    trees = [tree._replace(values=tree.values * scale) for tree in trees]
    width, writer = trees[0].values.shape[1], tree_writer(step, reader.features, reader.players)
    trees.append(constant_tree(np.resize(bias or [0.0], width)))
    if not is_classifier(model):
        # A ranker has no such choice, and gives its sums whatever its loss.
        kind = getattr(model, "_get_default_prediction_type", lambda: "RawFormulaVal")()
        if kind not in _LINKS:
            raise Declined(f"its type of prediction is {kind!r}", "train with another loss")
        return boosting.regression(step, writer, trees, _LINKS[kind])
    if loss in _SEVERAL_LABELS and width > 1:
        return _several_labels(step, trees, writer)
    if loss.startswith("MultiClass"):
        return _multiclass(step, loss, trees, writer, saved["model_info"]["class_params"])
    if width > 1:
        raise Declined("it has several targets", "train a model for each")
    return _binary(step, trees, writer)


def _least_margin(step: PipelineStep) -> float:
    """The second class, or a label, needs a margin above this."""
    threshold = step.estimator.get_probability_threshold()
    with np.errstate(divide="ignore"):  # 0 and 1 give infinite margins
        return 0.0 if threshold == 0.5 else float(np.log(threshold) - np.log1p(-threshold))


def _log_sigmoid(add: Builder, margins: str) -> str:
    return add("Log", add.sigmoid(margins, FLOAT64))


def _offer_logarithms(step: PipelineStep, logarithms: str, width: int) -> None:
    step.offer("predict_log_proba", step.doubles(logarithms, width, FLOAT64))


def _binary(step: PipelineStep, trees: list[Tree], writer: TreeWriter) -> Classes:
    add, least = step.add, _least_margin(step)
    # Rounding to float32 keeps the sign of a margin, but not its side of any other threshold.
    classes = boosting.binary(writer._replace(feeds_others=True) if least else writer, trees)
    assert classes.margins
    both = add("Concat", add("Neg", classes.margins), classes.margins, axis=1)
    _offer_logarithms(step, _log_sigmoid(add, both), 2)
    if not least:
        return classes
    return classes._replace(
        positions=scores.second_class_if(add, "Greater", classes.margins, least)
    )


def _several_labels(step: PipelineStep, trees: list[Tree], writer: TreeWriter) -> Classes:
    add, least = step.add, _least_margin(step)
    margins = writer.sums(trees, precise=step.feeds_others or bool(least))
    _offer_logarithms(step, _log_sigmoid(add, margins), trees[0].values.shape[1])
    labels = add.cast(add("Greater", margins, add.constant(least)), np.dtype(np.int64))
    return Classes(labels, add.sigmoid(margins, FLOAT64), margins, several=True)


def _multiclass(
    step: PipelineStep, loss: str, trees: list[Tree], writer: TreeWriter, saved: dict[str, Any]
) -> Classes:
    """The trees score only the classes of training, and any other has the probability 0."""
    add, count = step.add, len(step.estimator.classes_)
    classes, places = (
        _CLASSIFIERS[loss](writer, trees),
        np.array(saved["class_to_label"], int),
    )
    assert classes.probabilities and classes.margins
    if loss == "MultiClass":
        logarithms = add("LogSoftmax", classes.margins, axis=1)
    else:
        logarithms = _log_sigmoid(add, classes.margins)
    if np.array_equal(places, range(count)):
        _offer_logarithms(step, logarithms, count)
        return classes
    spread = add("MatMul", classes.probabilities, add.constant(np.eye(count)[places]))
    _offer_logarithms(step, add("Log", spread), count)
    result = Classes(add("Gather", add.integers(places), classes.positions), spread)
    return link_classes(step, result, classes.margins, places=tuple(places.tolist()))
