"""A table with each kind of column that skrub tells apart, and the comparison with an export."""

import json
import warnings

import numpy as np
import onnx
import pandas as pd
import polars as pl

from onnxtransform import OnnxClassifier, OnnxRegressor, OnnxTransformer, to_onnx
from tests.export.sources import assert_near
from tests.helpers import plain_ort

NULL_STRINGS = ["N/A", "", " ", "?", "none", "\t \n", "\N{EM SPACE}", "   "]
ODD_STRINGS = ["unseen", " N/A", "\x1c", "oslo", "Oslo ", "İSTANBUL ΟΔΟΣ", "a b  c"]
_RANKS = ["Senior", "junior", "Chief", "Émigré", "Lead", "IT", "night", "Field"]
_JOBS = ["engineer", "Clerk II", "nurse", "bus  driver", "Aide", "cook", "officer", "x"]


def staff(rows=150, seed=0, later=False, text="str"):
    """A table and a signal. ``later`` rows have nulls in each column, and strings of all kinds."""
    random = np.random.default_rng(seed)
    times = pd.Timestamp("1965-03-01") + pd.to_timedelta(random.integers(0, 2e9, rows), "s")
    frame = pd.DataFrame(
        {
            "income": random.lognormal(10, 1, rows),
            "age": random.integers(18, 80, rows),
            "remote": random.random(rows) < 0.3,
            "city": random.choice(["Oslo", "Lima", "Köln", "Pune"], rows),
            "shift": random.choice(["day", "night"], rows),
            "team": random.choice(["red", "N/A", "blue", " "], rows),
            "title": np.char.add(random.choice(_RANKS, rows), " ") + random.choice(_JOBS, rows),
            "bonus": (random.gamma(1, 300, rows) - 50).round(2).astype(str),
            "hired": times,
            "born": (times - pd.Timedelta(days=9000)).strftime("%Y-%m-%d"),
            "away": pd.to_timedelta(random.integers(-1e5, 1e8, rows), "s"),
            "empty": np.nan,
        }
    )
    signal = np.log(frame.income) - frame.age / 30 + frame.remote + (frame.city == "Lima")
    signal += frame.title.str.len() / 5 + frame.hired.dt.month / 6 + frame.bonus.astype(float) / 300
    signal += (frame.team == "N/A") + (frame["shift"] == "day") + random.normal(size=rows)
    texts = ["city", "title", "bonus", "born", *["shift", "team"] * later]
    for name in texts:
        odd = NULL_STRINGS + ODD_STRINGS * (later and name != "born")
        chosen = random.random(rows) < (0.3 if later else 0.1)
        frame.loc[chosen, name] = random.choice(odd, chosen.sum())
        signal += chosen
    for name in [*texts, "income", "hired", *["away"] * later]:
        frame[name] = frame[name].mask(random.random(rows) < 0.08)
    frame["team"] = frame.team.astype("category")
    if text == "polars":
        return pl.from_pandas(frame), signal.to_numpy()
    for name in ["city", "shift", "title", "bonus", "born"]:
        frame[name] = frame[name].astype(text)
        if text == "object":
            frame.loc[frame[name].isna() & (random.random(rows) < 0.5), name] = None
    return frame, signal.to_numpy()


def plain_feeds(proto, X):
    """Strings have the marker for their nulls, and dates and durations are int64."""
    frame = X if hasattr(X, "iloc") else X.to_pandas()
    missing, feeds = json.loads(proto.metadata_props[0].value)["missing"], {}
    for value in proto.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        column = frame[value.name]
        if column.dtype.kind in "mM":
            cells = column.array.asi8
        else:
            markers, cells = missing.get(value.name, {}), column.to_numpy(object, copy=True)
            nones = np.array([cell is None for cell in cells])
            cells[column.isna()] = markers.get("nan" if frame is X else "null", np.nan)
            cells[nones] = markers.get("none", np.nan)
        feeds[value.name] = cells.astype(dtype)[:, None]
    return feeds


def results(source, X, *tables):
    """Export on X. For each table, give the results of the source, of us and of plain ORT."""
    proto = to_onnx(source, X)
    onnx.checker.check_model(proto, full_check=True)
    kinds = {"predict_proba": OnnxClassifier, "predict": OnnxRegressor}
    method = next((name for name in kinds if hasattr(source, name)), "transform")
    ours = kinds.get(method, OnnxTransformer)(proto).fit(X)
    for table in tables or [X]:
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(getattr(source, method)(table), float)
        plain = plain_ort(proto, plain_feeds(proto, table), 1)[-1]
        found = np.asarray(getattr(ours, method)(table), float)
        yield expected, found.reshape(expected.shape), plain.reshape(expected.shape)


def assert_same_bits(source, X, *tables):
    for expected, *found in results(source, X, *tables):
        for each in found:
            np.testing.assert_array_equal(each.astype(np.float32), expected.astype(np.float32))


def assert_agrees(source, X, *tables):
    for expected, *found in results(source, X, *tables):
        for each in found:
            assert_near(each, expected)
