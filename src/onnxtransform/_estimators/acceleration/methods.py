"""Which methods a source has, and which of them follow from the others."""

from typing import Any

from onnxtransform._export.parts import step_at

_PREDICTIONS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
)

_PLAIN_LOGARITHMS = frozenset(
    """AdaBoostClassifier BaggingClassifier BaseSVC DecisionTreeClassifier DummyClassifier
    ForestClassifier GradientBoostingClassifier LogisticRegression MLPClassifier SGDClassifier
    OneVsRestClassifier _BaseChain ClassifierChain""".split()  # noqa: SIM905
)
"""The classes whose ``predict_log_proba`` is the logarithm of their ``predict_proba``."""
_DELEGATING = frozenset(["RFE", "SelfTrainingClassifier", "BaseThresholdClassifier"])
"""The classes whose ``predict_log_proba`` is that of their ``estimator_``."""
_USUAL_SCORES = frozenset(
    """CatBoostClassifier CatBoostRegressor ClassifierMixin DummyClassifier DummyRegressor
    KNeighborsClassifier RadiusNeighborsClassifier RegressorMixin""".split()  # noqa: SIM905
)
"""The classes whose ``score`` is the accuracy or R squared."""


def method_groups(estimator: Any) -> list[list[str]]:
    """The source's methods, in groups that one graph can give. The main group comes first."""
    predictions = [method for method in _PREDICTIONS if hasattr(estimator, method)]
    transforms = ["transform"] * hasattr(estimator, "transform")
    if hasattr(step_at(estimator, -1), "named_estimators_"):  # it gives its members' answers
        return [predictions + transforms]
    groups = [predictions, transforms] if "predict" in predictions else [transforms, predictions]
    return [each for each in groups if each]


def is_plain_logarithm(estimator: Any) -> bool:
    last = step_at(estimator, -1)
    if (owner := _owner(last, "predict_log_proba")) in _DELEGATING:
        return is_plain_logarithm(getattr(last, "estimator_", None))
    return owner in _PLAIN_LOGARITHMS


def scoring_of(estimator: Any) -> Any:
    """How the source scores: "usual", a search's own scorer, or None if it is neither."""
    owner = _owner(estimator, "score")
    if owner == "Pipeline":
        return scoring_of(estimator.steps[-1][1])
    if owner is None and type(estimator).__name__ == "FrozenEstimator":
        return scoring_of(estimator.estimator)
    if owner != "BaseSearchCV":
        return "usual" if owner in _USUAL_SCORES else None
    if estimator.scoring is None:
        return scoring_of(getattr(estimator, "best_estimator_", None))
    scorer = estimator.scorer_
    own = scorer.get(estimator.refit) if isinstance(scorer, dict) else scorer
    # A function of the user's own may look into the estimator that it is given.
    return (
        own if type(own).__module__.startswith("sklearn.") and hasattr(own, "_score_func") else None
    )


def _owner(estimator: Any, method: str) -> str | None:
    """The name of the class that defines a method."""
    return next((k.__name__ for k in type(estimator).__mro__ if method in vars(k)), None)
