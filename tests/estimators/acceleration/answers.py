"""Compare an accelerated estimator with its source, method by method."""

import warnings

import numpy as np
import pandas as pd

METHODS = ("predict", "predict_proba", "predict_log_proba", "decision_function", "score_samples", "transform")  # fmt: skip


def assert_same(found, expected, tolerance=1e-6):
    """The same kind of result, with the same types, names and values."""
    assert type(found) is type(expected)
    if isinstance(expected, list):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance)
    elif hasattr(expected, "toarray"):
        assert_same(found.toarray(), expected.toarray(), tolerance)
    elif hasattr(expected, "to_pandas"):
        assert_same(found.to_pandas(), expected.to_pandas(), tolerance)
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind != "f":
            assert found.tolist() == expected.tolist()
            return
        scale = max(np.median(np.abs(expected[np.isfinite(expected)])), 1)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * scale)


def assert_same_answers(fast, source, *tables, tolerance=1e-6):
    assert [m for m in METHODS if hasattr(fast, m)] == [m for m in METHODS if hasattr(source, m)]
    for table in tables:
        for method in filter(lambda each: hasattr(source, each), METHODS):
            with warnings.catch_warnings(action="ignore"):
                found, expected = (getattr(each, method)(table) for each in (fast, source))
            if method == "predict_log_proba":  # whose error is that of the probabilities
                found, expected = (np.exp(each) if not isinstance(each, list) else [*map(np.exp, each)] for each in (found, expected))  # fmt: skip
            assert_same(found, expected, tolerance)


def places(fast):
    return {step.path: step.runs_in for step in fast.plan_.steps}
