"""scikit-learn as the judge of an export, on hard rows that owe nothing to the export's own check."""

import copy
import warnings

import numpy as np
from sklearn.base import is_classifier, is_regressor

from onnxtransform import OnnxClassifier, OnnxRegressor, OnnxTransformer, OnnxTransformError

_RANDOM = np.random.default_rng(7)
TRAINING = _RANDOM.lognormal(size=(90, 4)) * [1, 2, 0.5, 3]
SIGNAL = np.log(TRAINING) @ [1, -1, 0.5, 0] + _RANDOM.normal(0, 0.4, 90)
_QUARTILES = np.argsort(np.argsort(SIGNAL)) * 4 // 90
TARGETS = {
    "number": np.exp(SIGNAL / 2),
    "numbers": np.c_[np.exp(SIGNAL / 2), SIGNAL],
    "labels": (np.c_[SIGNAL, np.log(TRAINING[:, :2])] > 0).astype(int),
    "two": np.where(np.median(SIGNAL) < SIGNAL, "yes", "no"),
    "four": np.array([30, 10, 20, 40])[_QUARTILES],
    # scikit-learn fits a temperature with integer labels as indices, and reads past its array.
    "four indices": _QUARTILES,
}
ORDINARY = np.vstack(
    [
        TRAINING[::6],
        _RANDOM.lognormal(size=(30, 4)),
        _RANDOM.normal(size=(15, 4)) * 4,
        np.nextafter(TRAINING[:3], np.inf),
        [
            [0, 0, 0, 0],
            [1, 1, 1, 1],
            [-8, 1, 0, 0],
            [1e-20, 0, 0, 0],
            [2, 300, 1, 1],
            [-40, 1, 1, 1],
        ],
    ]
)
ODD = np.array([[1, v, 1, 1] for v in (np.nan, np.inf, -np.inf, 1e39, -1, 0)])


def methods_of(source, role=None):
    if is_classifier(source):
        scores = [name for name in ("predict_proba", "decision_function") if hasattr(source, name)]
        # OnnxClassifier gives margins only if there is one for each class.
        if scores == ["decision_function"] and len(source.classes_) > 3:
            scores *= getattr(source, "decision_function_shape", "ovr") == "ovr"
        return OnnxClassifier, ["predict", *scores[:1]]
    if is_regressor(source):
        return OnnxRegressor, ["predict"]
    return OnnxTransformer, [role or ("transform" if hasattr(source, "transform") else "predict")]


def as_array(result):
    if isinstance(result, list):  # a matrix for each target
        return np.hstack(result)
    return result.toarray() if hasattr(result, "toarray") else np.asarray(result)


def assert_equal_results(source, proto, *tables, tolerance=1e-6, may_fail=False, role=None):
    """Where the source refuses a table, each of its rows is judged on its own."""
    kind, methods = methods_of(source, role)
    ours, pending, compared = kind(proto), list(tables), 0
    if kind is OnnxTransformer:
        ours = ours.fit(tables[0][:1])
    while pending:
        table = pending.pop()
        expected, found = _outcome(source, methods, table, Exception), None
        own_methods = ["transform"] if kind is OnnxTransformer else methods
        found = _outcome(ours, own_methods, table, OnnxTransformError)
        rows = table.shape[0] if hasattr(table, "shape") else len(table)
        refused = isinstance(expected, Exception), isinstance(found, Exception)
        if any(refused) and rows > 1:
            pending += [table[: rows // 2], table[rows // 2 :]]
        elif refused == (True, False):
            assert np.isnan(found[-1].astype(float)).any(), f"{table} is refused: {expected}"
        elif refused == (False, True):
            gives_nan = expected[-1].dtype.kind == "f" and np.isnan(expected[-1]).any()
            assert may_fail or gives_nan, f"{table} is taken by the source: {found}"
        elif not any(refused):
            compared += rows
            for method, wanted, given in zip(methods, expected, found, strict=True):
                _assert_near(given.reshape(wanted.shape), wanted, method, kind, tolerance)
    assert compared


def _outcome(estimator, methods, table, errors):
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return [as_array(getattr(estimator, name)(copy.deepcopy(table))) for name in methods]
    except errors as error:
        return error


def _assert_near(given, wanted, method, kind, tolerance):
    if (kind is OnnxClassifier and method == "predict") or wanted.dtype.kind in "OU":
        assert given.tolist() == wanted.tolist()
        return
    wanted, given = wanted.astype(float), given.astype(float)
    # Many outputs are float32, which has no larger numbers.
    beyond = np.isinf(given) & (np.abs(wanted) > np.finfo(np.float32).max)
    wanted = np.where(beyond, np.sign(wanted) * np.inf, wanted)
    np.testing.assert_allclose(given, wanted, tolerance, tolerance)
