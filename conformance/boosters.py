"""Small tables to fit the boosters on, hard rows for them, and the comparison with a source.

The rows owe nothing to the export's own check. Training values lie on a coarse grid, so every
threshold is at one of them or halfway between two, and those are the values that the rows take.
"""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from sklearn.base import is_classifier

from onnxtransform import OnnxClassifier, OnnxRegressor, to_onnx
from tests.export.sources import assert_near

ROWS = 240
_RANDOM = np.random.default_rng(0)
GRID = np.array([-2.3, -1, -0.1, 0, 0.1, 0.7, 1, 5.5])
X = _RANDOM.choice(GRID, (ROWS, 3))
X[_RANDOM.random(ROWS) < 0.15, 0] = np.nan
SIGNAL = np.nan_to_num(X[:, 0], nan=3) + 2 * (X[:, 1] == 0) - X[:, 2] / 2 + _RANDOM.random(ROWS)
RANKS = SIGNAL.argsort().argsort()
TWO, THREE, SHARE = RANKS * 2 // ROWS, RANKS * 3 // ROWS, (RANKS + 1) / (ROWS + 1)
POSITIVE, GROUPS = np.exp(2 * SHARE), np.arange(ROWS) // 12


def _hard_rows():
    edges = np.append(GRID, (GRID[1:] + GRID[:-1]) / 2)
    beside = [np.nextafter(edges.astype(t), way) for t in ("f4", "f8") for way in (-9, 9)]
    extremes = np.outer(
        [1, -1], [0, 1e-320, 1e-40, 1e-35, np.float32(1e-35), 2e-35, 1e30, 1e39, np.inf]
    )
    values = np.concatenate([edges, edges.astype("f4"), *beside, extremes.ravel(), [np.nan] * 9])
    return _RANDOM.choice(values, (2000, 3))


HARD = _hard_rows()


def agrees(source, given, *tables, sizes=(1, None)):
    """Export on the first row of ``given`` and on all of it, and compare on each table."""
    for size in sizes:
        sample = given[:size] if size else given
        kind = OnnxClassifier if is_classifier(source) else OnnxRegressor
        ours = kind(to_onnx(source, sample)).fit(sample)
        for table in (given, *tables):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                expected = source.predict(table)
                shares = source.predict_proba(table) if is_classifier(source) else None
            if shares is None:
                assert_near(ours.predict(table), expected)
                continue
            assert ours.classes_.tolist() == np.asarray(source.classes_).tolist()
            assert_near(ours.predict_proba(table), shares)
            assert ours.predict(table).tolist() == np.ravel(expected).tolist()


def _nullable(columns):
    return pd.DataFrame(columns).convert_dtypes(convert_integer=columns["b"].dtype.kind in "iu")


TABLES = {
    "pandas": pd.DataFrame,
    "nullable pandas": _nullable,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "array": lambda columns: np.c_[columns["b"], columns["a"] > 0],
}
_STARTS = {"i1": -4, "u1": 200, "i2": 30_000, "i4": 2**24, "u4": 2**31, "i8": 1_700_000_000}
_STARTS |= {"u8": 2**53 - 4, "f4": 2**20, "f8": 1_700_000_000.5, "?": 0}
COLUMN_TYPES = list(_STARTS)


def typed_table(library, dtype):
    """A float32 column, and one whose neighbouring values float32 may not tell apart."""
    steps = RANKS * 300 // ROWS % (2 if dtype == "?" else 8 if dtype[1] == "1" else 300)
    values = (np.array(_STARTS[dtype], dtype) + steps.astype(dtype)).astype(dtype)
    return TABLES[library]({"a": X[:, 2].astype("f4"), "b": values}), steps // 7 % 3 + steps % 2


WORDS = ["red", "green", "blue", "", "nan", "grey"]
CODES = RANKS * 11 // ROWS % len(WORDS)


def categorical_table(library, values=WORDS, order=slice(None), nulls=True):
    """The same rows whatever the ``order`` in which the column lists its categories."""
    cells = [None if nulls and row % 9 == 8 else values[code] for row, code in enumerate(CODES)]
    frame = pd.DataFrame({"a": X[:, 2], "b": pd.Categorical(cells, values[order])})
    if library == "polars":
        return pl.DataFrame({"a": X[:, 2], "b": pl.Series(cells, dtype=pl.Enum(values[order]))})
    return pa.table(frame) if library == "arrow" else frame
