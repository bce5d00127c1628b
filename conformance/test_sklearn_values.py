"""Each listed value, and each option that is listed as harmless, against scikit-learn."""

import collections
import itertools

import numpy as np
import pytest

from conformance import sklearn_models as m
from conformance.sklearn_judge import ODD, ORDINARY, assert_equal_results
from onnxtransform import to_onnx
from onnxtransform._export.conversion import Conversion, quietly
from onnxtransform._export.parameters import ANY
from onnxtransform._export.steps import transforms

CASES = [
    pytest.param(role, name, listed, id=f"{name}-{role}")
    for role, name, listed in m.LISTED
    # Vectorizers have their own file, and a search that transforms would have no score.
    if not name.endswith("Vectorizer") and (role == "predict" or not name.endswith("SearchCV"))
]
UNTRIED = {
    "verbose",
    "n_jobs",
    "random_state",
    "memory",
    "refit",
    "prefit",
    "max_iter",
    "max_trials",
}
"""They print, start processes, write files, leave nothing to export, or keep the models tiny."""
MOST_TRIES = 3
SET_BY_START = {"estimator", "steps", "transformer_list"}
MAY_FAIL = {"IterativeImputer", "KNNImputer", "LocalOutlierFactor", "NearestCentroid", "RBFSampler"}
"""Like the neighbours, these fail on a row for which the source has no single answer."""
CANNOT_BE_FITTED = {
    "GradientBoostingClassifier": {"squared_error", "absolute_error", "huber", "quantile"},
    "GradientBoostingRegressor": {"log_loss", "exponential"},
}


def exported(source, role, X):
    """to_onnx gives a clusterer's distances, and only accelerate asks for its labels."""
    if role == "transform" or not transforms(source):
        return to_onnx(source, X)
    with quietly():
        return Conversion(source, X, transforms=False).checked_model()


def judge(source, role, name, rows, dtype=np.float64):
    training = m.training_rows(name, getattr(source, "missing_values", np.nan))
    # A strict encoder refuses most rows, and each of those is judged on its own.
    ordinary = ORDINARY[::15] if name.endswith("Encoder") or name == "CategoricalNB" else ORDINARY
    with np.errstate(over="ignore"):
        tables = [
            each.astype(dtype)
            for each in (training[: 40 if "Imputer" in name else 9], ordinary, ODD)
        ]
    if training.shape[1] == 1:  # the odd values are in the second column
        tables[1:] = [each[:, 1:2] for each in tables[1:]]
    assert_equal_results(
        source,
        exported(source, role, training[:rows].astype(dtype)),
        *tables,
        may_fail="Neighbors" in name or name in MAY_FAIL,
        role=role,
    )


@pytest.mark.parametrize(("role", "name", "listed"), CASES)
def test_the_defaults_with_one_row_and_with_many(role, name, listed):
    model = m.start(role, name)
    sources = [m.fit(role, model, {}, target) for target in m.targets_for(role, model)]
    sources = [each for each in sources if each is not None]
    assert sources
    for source, rows in zip(sources * 2, (1, 90), strict=False):
        judge(source, role, name, rows)


@pytest.mark.parametrize(("role", "name", "listed"), CASES)
def test_each_handled_value(role, name, listed):
    model, sizes = m.start(role, name), itertools.cycle([1, 90, 90, 1])
    own, members = (
        model.get_params(deep=False),
        ("estimator", "final_estimator", "remainder", "drop"),
    )
    for parameter in sorted(own.keys() & (listed.handled.keys() | {*members})):
        allowed = listed.handled.get(parameter, ())
        values = [each for each in allowed if not isinstance(each, type)]
        if len(values) < len(allowed) or parameter in members:
            values += m.examples(name, parameter)
            values += (
                m.allowed_values(name, parameter) if allowed is ANY and parameter == "loss" else []
            )
        assert values or parameter in SET_BY_START or parameter in members, parameter
        for value in values:
            if repr(value) == repr(own[parameter]) or str(value) in CANNOT_BE_FITTED.get(name, ()):
                continue
            options = {parameter: np.dtype(value).type if parameter == "dtype" and value else value}
            companions = m.COMPANIONS.get(f"{parameter}={value}", {})
            options |= {key: each for key, each in companions.items() if key in own}
            sources = [m.fit(role, model, options, target) for target in m.targets_for(role, model)]
            sources = [each for each in sources if each is not None]
            assert sources, options
            for source in sources[: 2 if role == "predict" else 1]:
                try:
                    judge(source, role, name, next(sizes))
                except Exception as error:
                    error.add_note(f"with {options}")
                    raise


@pytest.mark.parametrize(("role", "name", "listed"), CASES)
def test_each_harmless_option(role, name, listed):
    """Options share a model wherever scikit-learn takes them together, which saves exports."""
    model = m.start(role, name)
    own, targets = model.get_params(deep=False), m.targets_for(role, model)
    pending = [
        (parameter, value)
        for parameter in sorted(own.keys() & listed.harmless - listed.handled.keys() - UNTRIED)
        # One of the sixty scorers is enough.
        for value in m.allowed_values(name, parameter)[: 1 if parameter == "scoring" else None]
        if repr(value) != repr(own[parameter]) and not (value is None and parameter in m.SMALL)
    ]
    tries = collections.defaultdict(itertools.count)
    targets = [each for each in targets if m.fit(role, model, {}, each) is not None]
    for target, rows in zip(itertools.cycle(targets), itertools.cycle([1, 90, 90]), strict=False):
        options, source = {}, None
        for parameter, value in list(pending):
            if parameter not in options and next(tries[parameter, str(value)]) < MOST_TRIES:
                fitted = m.fit(role, model, options | {parameter: value}, target)
                if fitted is not None:
                    source, options[parameter] = fitted, value
                    pending.remove((parameter, value))
        if source is None:
            return
        try:
            judge(source, role, name, rows)
        except Exception as error:
            error.add_note(f"with {options} for the target {target!r}")
            raise
