"""Find our steps inside pipelines, searches and other composite estimators."""

from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from onnxtransform._scorer.scorer import Scorer


def our_steps(estimator: Any) -> Iterator[Any]:
    """Find our own steps inside ``estimator``, and their fitted copies too."""
    return (each for each in parts_of(estimator) if isinstance(each, Scorer))


def parts_of(estimator: Any) -> Iterator[Any]:
    """The estimator and all that it holds. Our own steps are not looked into."""
    pending, seen = [estimator], set()
    while pending:
        item = pending.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Scorer):
            yield item
        elif isinstance(item, list | tuple | dict):
            pending += item.values() if isinstance(item, dict) else item
        elif hasattr(type(item), "_held_estimators"):  # the result of accelerate
            yield item
            pending += item._held_estimators()
        elif isinstance(item, BaseEstimator) or type(item).__module__.startswith("sklearn."):
            yield item
            pending += getattr(item, "__dict__", {}).values()
        elif hasattr(type(item), "get_params"):  # another library's, such as CatBoost's
            yield item


def is_trained_on_same_rows(estimator: Any) -> bool:
    """Whether each step saw the rows that the last one saw: none is resampled or frozen apart."""
    return not any(
        hasattr(type(each), "fit_resample")
        or (type(each).__name__ == "FrozenEstimator" and each is not estimator)
        for each in parts_of(estimator)
    )


def step_at(estimator: Any, place: int) -> Any:
    """Find the first (0) or the last (-1) single step inside pipelines, searches and frozen
    ones.
    """
    if isinstance(estimator, Pipeline):
        # A sampler of imbalanced-learn does nothing at prediction.
        steps = [step for _, step in estimator.steps if not hasattr(step, "fit_resample")]
        return step_at((steps or [None])[place], place)
    if type(estimator).__name__ == "FrozenEstimator":
        return step_at(estimator.estimator, place)
    best = getattr(estimator, "best_estimator_", None)
    return estimator if best is None else step_at(best, place)
