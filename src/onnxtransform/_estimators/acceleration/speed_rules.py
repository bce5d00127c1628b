"""The steps that are slower as ONNX than as they are.

These are rules about a fitted step, and never timings, so that a plan is the same on any machine.
``benchmarks/accelerate.py`` measures both sides of each.
"""

from collections.abc import Callable

from onnxtransform._export.kept_branches import WIDEST_SPARSE
from onnxtransform._export.step import PipelineStep, is_sparse
from onnxtransform._scorer.scorer import Scorer


def _searches(step: PipelineStep) -> str:
    return "its own search for neighbours is faster than a graph's"


_RULES: dict[str, Callable[[PipelineStep], str | None]] = {
    "NeighborsBase": _searches,
    "KNNImputer": _searches,
}
"""Each rule is for a class and its subclasses."""


def why_slower(step: PipelineStep) -> str | None:
    if isinstance(step.estimator, Scorer):
        return "it runs a model of its own, with its own settings"
    X = step.export.X
    if len(step.path) == 1 and is_sparse(X) and X.shape[1] > WIDEST_SPARSE:
        return "it reads a wide sparse matrix, which a graph takes only as a dense one"
    rules = (_RULES.get(kind.__name__) for kind in type(step.estimator).__mro__)
    return next((reason for rule in rules if rule and (reason := rule(step))), None)
