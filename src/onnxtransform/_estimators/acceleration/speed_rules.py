"""The steps that are slower as ONNX than as they are.

These are rules about a fitted step, and never timings, so that a plan is the same on any machine.
They are for large tables, since a graph is faster on one row in nearly every case.
``benchmarks/steps.py`` measures both sides.
"""

from typing import Any

from sklearn.preprocessing import FunctionTransformer

from onnxtransform._core.types import STRING
from onnxtransform._export.kept_branches import WIDEST_SPARSE
from onnxtransform._export.parts import parts_of
from onnxtransform._export.step import Export, PipelineStep, is_sparse
from onnxtransform._export.tracing.steps import is_custom
from onnxtransform._scorer.scorer import Scorer

_SEARCHES = "NeighborsBase KNNImputer"
_TREE_ENSEMBLES = """BaseForest BaseGradientBoosting BaseHistGradientBoosting BareBooster CatBoost
    IsolationForest LGBMModel XGBModel"""
_GAINING_TRANSFORMERS = """_BaseEncoder _BaseKMeans _BasePCA BaseRandomProjection FactorAnalysis
    FastICA FeatureAgglomeration KernelPCA LinearDiscriminantAnalysis Nystroem QuantileTransformer
    RBFSampler SplineTransformer TruncatedSVD"""
"""Any other transformer of numbers is a pass or two in NumPy, which a graph alone cannot beat."""
_LEVEL_PREDICTORS = """AdaBoostClassifier CalibratedClassifierCV CategoricalNB DummyClassifier
    DummyRegressor GaussianNB GaussianProcessRegressor MeanShift RANSACRegressor"""
"""These take about as long in a graph, or a little longer, unless they hold tree ensembles."""


def why_slower(step: PipelineStep) -> str | None:
    """Give the reason if a step stays, whatever else its graph would have."""
    estimator, X = step.estimator, step.export.X
    if isinstance(estimator, Scorer):
        return "it runs a model of its own, with its own settings"
    if _is(estimator, _SEARCHES):
        return "its own search for neighbours is faster than a graph's"
    if (
        len(step.path) == 1
        and is_sparse(X)
        and not (X.shape[1] <= WIDEST_SPARSE and _has_trees(step))
    ):
        return "it reads a sparse matrix faster than a graph does, which needs a dense one"
    if _is(estimator, "PowerTransformer") and not _has_trees(step):  # which need no powers
        return "NumPy takes powers faster than ONNX Runtime does"
    return None


def why_no_gain(export: Export) -> str | None:
    """Give the reason if no step of a graph gains enough to pay for feeding it."""
    level = [step.path for step, _ in export.converted if _is(step.estimator, _LEVEL_PREDICTORS)]
    for step, _ in export.converted:
        estimator = step.estimator
        if not step.transforms:
            is_level = any(step.path[: len(path)] == path for path in level)
            gains = not is_level or _is(estimator, _TREE_ENSEMBLES)
        elif isinstance(estimator, FunctionTransformer) or is_custom(estimator):
            gains = False
        else:
            has_text = any(each.field.dtype == STRING for each in step.inputs)
            gains = has_text or _is(estimator, _GAINING_TRANSFORMERS)
        if gains:
            return None
    return "it is faster as it is, with no step beside it that gains from a graph"


def may_be_a_sum(model: Any) -> bool:
    """Whether it holds trees or weights, and so may be worth a graph for its contributions."""
    return any(
        _is(each, f"{_TREE_ENSEMBLES} BaseDecisionTree _BaseDiscreteNB") or hasattr(each, "coef_")
        for each in parts_of(model)
    )


def _has_trees(step: PipelineStep) -> bool:
    return any(_is(each, _TREE_ENSEMBLES) for each in parts_of(step.export.estimator))


def _is(estimator: Any, classes: str) -> bool:
    """The classes go by name, so that no library is imported for them."""
    return not {kind.__name__ for kind in type(estimator).__mro__}.isdisjoint(classes.split())
