"""The estimator that ``accelerate`` returns."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Self

import sklearn
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import ClassifierTags, RegressorTags, TransformerTags
from sklearn.utils.metaestimators import available_if

from onnxtransform._core.errors import ModelError, SchemaError, check_choice
from onnxtransform._core.public import public
from onnxtransform._core.types import Array
from onnxtransform._estimators.acceleration.audits import tallies_of
from onnxtransform._estimators.acceleration.explainer import Explainer
from onnxtransform._estimators.acceleration.links import (
    Link,
    estimators_in,
    from_plain,
    graphs_in,
    run,
    starts_in_python,
    to_plain,
)
from onnxtransform._estimators.acceleration.report import Placement, StepReport
from onnxtransform._estimators.acceleration.turns import Turns
from onnxtransform._scorer.audit.tables import audit_frame
from onnxtransform._scorer.migrations import FORMAT_VERSION
from onnxtransform._scorer.scorer import Scorer
from onnxtransform._tables import OUTPUT_LIBRARIES, check_in_memory
from onnxtransform._tables.for_steps import FrameTypes, as_fitted_frame, as_named_frame


def _method(name: str) -> Any:
    def method(self: "Accelerated", X: Any) -> Any:
        return self._call(name, X)

    method.__name__, method.__doc__ = name, f"Give what the source's ``{name}`` gives."
    return _if_it_has(name)(method)


def _if_it_has(method: str) -> Callable[[Any], Any]:
    return available_if(lambda self: method in self._links)  # type: ignore[no-any-return]


def _predicts(fast: "Accelerated") -> bool:
    return fast._source_type in ("classifier", "regressor") and "predict" in fast._links


@public
class Accelerated(BaseEstimator):  # type: ignore[misc]
    """A fitted estimator that gives the answers of its source. ``accelerate`` describes it."""

    _links: dict[str, list[Link]]
    """The links of each of the source's methods."""
    _source_name: str
    _source_type: str | None
    _scoring: Any
    _names_out: Array | None
    _frame_types: FrameTypes | None
    """The column types of X, if that was a frame and a step in Python reads it."""
    _library: str | None = None
    _explainer: Explainer | None = None
    """Only a classifier or a regressor has one, and none from before format 7."""
    plan_: StepReport

    predict = _method("predict")
    predict_proba = _method("predict_proba")
    predict_log_proba = _method("predict_log_proba")
    decision_function = _method("decision_function")
    score_samples = _method("score_samples")

    def _call(self, method: str, X: Any) -> Any:
        links = self._links[method]
        return run(links, self._adapted(links, X), self._turns)

    def _adapted(self, links: list[Link], X: Any) -> Any:
        is_for_python = self._frame_types and starts_in_python(links)
        return as_fitted_frame(X, self._frame_types) if is_for_python else X

    @available_if(_predicts)  # type: ignore[untyped-decorator]
    def contributions(self, X: Any, *, target: Any = None, background: Any = None) -> Any:
        """Give each column's exact SHAP value, as :meth:`OnnxClassifier.contributions` does.

        See :ref:`Contributions <accelerate#contributions>` for the steps that stay in Python.
        """
        if self._explainer is None:
            raise ModelError(
                "This estimator was saved by an earlier release, which did not record what "
                "contributions need.",
                "call accelerate again on its source.",
            )
        check_in_memory(X)
        links = self._links["predict"]
        adapt = functools.partial(self._adapted, links)
        return self._explainer.contributions(links, X, target, background, adapt, self._turns)

    def audit(self, X: Any) -> Any:
        """Count each column's nulls and unknown values, as :meth:`OnnxClassifier.audit` does.

        The count of unknown values is a null for a column that a step in Python reads.
        """
        links = next(iter(self._links.values()))
        if starts_in_python(links):
            check_in_memory(X)
        return audit_frame(tallies_of(links, self._adapted(links, X), self._turns))

    @functools.cached_property
    def _turns(self) -> Turns:
        chains = self._chains()
        return Turns(each.scorer for links in chains for each in graphs_in(links))

    def _chains(self) -> list[list[Link]]:
        graph = self._explainer.graph if self._explainer else None
        return [*self._links.values(), [graph] if graph else []]

    def fit(self, X: Any = None, y: Any = None, **params: Any) -> Self:
        """Do nothing, since the source was trained already."""
        return self

    @_if_it_has("transform")
    def transform(self, X: Any) -> Any:
        """Give what the source's ``transform`` gives, unless ``set_output`` chose a library."""
        result = self._call("transform", X)
        library = self._library or sklearn.get_config()["transform_output"]
        if library == "default" or (self._library is None and self._names_out is None):
            return result
        return as_named_frame(result, self._names_out, library, X)

    @_if_it_has("transform")
    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Transform X. Nothing is trained."""
        return self.transform(X)

    @_if_it_has("transform")
    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose "pandas" or "polars" for the result of ``transform``, or "default"."""
        if transform is not None:
            check_choice("transform", transform, ("default", *OUTPUT_LIBRARIES))
            self._library = transform
        return self

    @available_if(lambda self: self._names_out is not None)  # type: ignore[untyped-decorator]
    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """List the names that the source gives to the columns of its result."""
        known = getattr(self, "feature_names_in_", None)
        if known is None:
            known = [f"x{place}" for place in range(getattr(self, "n_features_in_", 0))]
        if input_features is not None and list(input_features) != list(known):
            raise SchemaError("input_features is not equal to feature_names_in_.", "leave it out.")
        assert self._names_out is not None
        return self._names_out.copy()

    @available_if(lambda self: self._scoring is not None)  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Give what the source's ``score`` gives."""
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if callable(self._scoring):
            return self._scoring(self, X, y, **weights)
        mixin = ClassifierMixin if self._source_type == "classifier" else RegressorMixin
        return mixin.score(self, X, y, **weights)

    def _held_estimators(self) -> list[Any]:
        return [each for links in self._chains() for each in estimators_in(links)]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        """The clone has scorers of its own, and so settings of its own."""
        steps = [each for each in self._held_estimators() if not isinstance(each, Scorer)]
        return copy.deepcopy(self, {id(each): each for each in steps})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.input_tags.allow_nan = self._source_type, True
        tags.classifier_tags = ClassifierTags() if self._source_type == "classifier" else None
        tags.regressor_tags = RegressorTags() if self._source_type == "regressor" else None
        tags.transformer_tags = TransformerTags() if "transform" in self._links else None
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"accelerate({self._source_name})"

    def __getstate__(self) -> dict[str, Any]:
        links = {method: [*map(to_plain, own)] for method, own in self._links.items()}
        plain = {"_links": links, "plan_": [*map(tuple, self.plan_.steps)]}
        explainer = {"_explainer": self._explainer and self._explainer.to_plain()}
        attributes = vars(self) | plain | explainer
        attributes.pop("_turns", None)
        return {"format": FORMAT_VERSION, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT_VERSION:
            raise ModelError(
                "This estimator was saved by a later release.", "upgrade onnxtransform."
            )
        self.__dict__.update(plain := state["attributes"])
        self._links = {name: [*map(from_plain, own)] for name, own in plain["_links"].items()}
        if explainer := plain.get("_explainer"):
            self._explainer = Explainer.from_plain(explainer)
        self.plan_ = StepReport([Placement(*each) for each in plain["plan_"]])
