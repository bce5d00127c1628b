"""accelerate: any fitted estimator, with as much of it as ONNX as is exact and faster."""

import contextlib
import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from onnxtransform._core.errors import ModelError, SchemaError
from onnxtransform._core.public import public
from onnxtransform._estimators.acceleration.copies import Copies
from onnxtransform._estimators.acceleration.estimator import Accelerated
from onnxtransform._estimators.acceleration.explaining import Explaining
from onnxtransform._estimators.acceleration.following import SAMPLE_ROWS
from onnxtransform._estimators.acceleration.links import starts_in_python
from onnxtransform._estimators.acceleration.methods import method_groups, scoring_of
from onnxtransform._estimators.acceleration.report import Placement, StepReport
from onnxtransform._estimators.acceleration.splitter import Splitter, head
from onnxtransform._estimators.configure import configure
from onnxtransform._export.bare_boosters import as_estimator
from onnxtransform._export.conversion import quietly
from onnxtransform._export.step import spare_copy
from onnxtransform._tables import check_in_memory
from onnxtransform._tables.for_steps import frame_types

_TRIED_ROWS = 8
_ATTRIBUTES = ("classes_", "feature_names_in_", "n_features_in_")


@public
def accelerate(estimator: Any, X: Any, **settings: Any) -> Any:
    """Make a fitted Pipeline, or any other estimator, give the same answers sooner.

    The steps that export exactly run as ONNX, and are checked as in :func:`to_onnx`. The others
    stay in Python, and so do those that are faster there. See
    :ref:`Accelerate a Pipeline <accelerate>`.

    Parameters
    ----------
    estimator : estimator
        A fitted estimator, or a ``Booster`` of LightGBM or XGBoost.
    X : table
        Rows like those that it will get, such as those of training. The result equals the source
        on any table with these column types.
    **settings : dict
        Any of ``threads``, ``providers``, ``session_options`` and ``memory_limit``, as for
        :func:`configure`.

    Returns
    -------
    estimator
        A fitted estimator with the source's ``predict``, ``predict_proba``, ``predict_log_proba``,
        ``decision_function``, ``score_samples``, ``transform``, ``classes_`` and feature names,
        as far as the source has them. It also has ``audit``, and a classifier or a regressor has
        ``contributions``. Its ``plan_`` says where each step runs, and why. It pickles, holds only
        the steps that stayed, and its ``fit`` does nothing.

    Raises
    ------
    SchemaError
        If X has no rows. If the source itself cannot score X, its own error is raised.

    See Also
    --------
    to_onnx : Export the whole estimator as one ONNX model, or raise.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import OrdinalEncoder
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from onnxtransform import accelerate
    >>> X = pd.DataFrame({"city": ["Oslo", "Lima"]})
    >>> pipeline = make_pipeline(OrdinalEncoder(), DecisionTreeClassifier())
    >>> fast = accelerate(pipeline.fit(X, ["cold", "warm"]), X)
    >>> fast.predict(X)
    array(['cold', 'warm'], dtype='<U4')
    >>> [step.runs_in for step in fast.plan_.steps]
    ['ONNX', 'ONNX']
    """
    configure([], **settings)  # which refuses an unknown one before the work is done
    source = as_estimator(estimator)
    groups = method_groups(source)
    _check_arguments(source, X, groups)

    fast, copies = Accelerated(), Copies(source)
    fast._links, placements = {}, list[Placement]()
    with quietly():
        explaining = None
        if _estimator_type(source) in ("classifier", "regressor") and hasattr(source, "predict"):
            explaining = Explaining(source, X, head(X, SAMPLE_ROWS))
        for methods in groups:
            getattr(source, methods[0])(spare_copy(head(X, _TRIED_ROWS)))
            splitter = Splitter(source, "", copies, explaining if "predict" in methods else None)
            fast._links |= splitter.links(X, methods, feeds_python=False)
            note = f"only for {' and '.join(methods)}: " if placements else ""
            placed = {(each.path, each.runs_in) for each in placements}
            own = (each for each in splitter.placements if (each.path, each.runs_in) not in placed)
            placements += [each._replace(reason=note + each.reason) for each in own]
        _describe(fast, source, X)
    fast._explainer = explaining.explainer if explaining else None
    fast.plan_, fast._source_name = StepReport(placements), type(estimator).__name__
    return configure(fast, **settings)


def _check_arguments(source: Any, X: Any, groups: list[list[str]]) -> None:
    if isinstance(source, BaseEstimator):
        check_is_fitted(source)
    if not groups:
        raise ModelError(
            f"A {type(source).__name__} has neither predict nor transform.",
            "pass a fitted estimator, and then a table.",
        )
    check_in_memory(X)
    if not (X.shape[0] if hasattr(X, "shape") else len(X)):
        raise SchemaError("X has no rows.", "pass a few, from which the columns get their types.")


def _estimator_type(source: Any) -> Any:
    with contextlib.suppress(AttributeError):  # a step of a Pipeline may have no tags
        if hasattr(source, "__sklearn_tags__"):
            return get_tags(source).estimator_type
    return getattr(source, "_estimator_type", None)


def _describe(fast: Accelerated, source: Any, X: Any) -> None:
    """Copy what the source says about itself."""
    for name in _ATTRIBUTES:
        if (value := getattr(source, name, None)) is not None:
            setattr(fast, name, copy.deepcopy(value))
    fast._source_type = _estimator_type(source)
    fast._scoring, fast._names_out = scoring_of(source), None
    fast._frame_types = frame_types(X) if any(map(starts_in_python, fast._links.values())) else None
    with contextlib.suppress(Exception):  # each step that has no names says so in its own way
        fast._names_out = np.array(source.get_feature_names_out(), object)
