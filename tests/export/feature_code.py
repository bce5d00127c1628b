"""Tables for feature code, and the comparison of its export with the code itself."""

import json
import warnings

import numpy as np
import onnx
import pandas as pd
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import OnnxTransformer, to_onnx
from tests.helpers import plain_ort

ODD_NUMBERS = [0.0, -0.0, np.nan, np.inf, -np.inf, 0.1, -0.1, 0.5, 1.5, 2.5, -2.5, 1, -1, 10, 1e3]
START = pd.Timestamp("2020-01-01")
CITIES = ["Oslo", "lima", " Köln ", "New York", "", "a@b.org", "漢字 x", "OSLO", "x\ny"]


def orders(rows=60, seed=0, hard=False, text="str"):
    """``hard`` rows also have nulls, infinities, -0.0 and ties."""
    random = np.random.default_rng(seed)
    seconds = random.integers(-(10**9), 2 * 10**9, rows)
    frame = pd.DataFrame(
        {
            "a": random.normal(0, 5, rows).round(2),
            "b": random.gamma(2, 3, rows),
            "f": random.normal(0, 2, rows).round(1).astype(np.float32),
            "n": random.integers(-9, 24, rows),
            "k": random.integers(1, 6, rows).astype(np.int32),
            "flag": random.random(rows) < 0.5,
            "city": pd.Series(random.choice(CITIES, rows), dtype=text),
            "plan": pd.Series(random.choice(["basic", "plus", "pro"], rows), dtype=text),
            "when": pd.to_datetime(seconds, unit="s").as_unit("us"),
            "until": pd.to_datetime(seconds + random.integers(0, 10**8, rows), unit="s"),
        }
    )
    if hard:
        for name in "abf":
            odd = random.choice(ODD_NUMBERS, rows).astype(frame[name].dtype)
            frame[name] = np.where(random.random(rows) < 0.5, odd, frame[name])
        for name in ("city", "plan", "when"):
            frame[name] = frame[name].mask(random.random(rows) < 0.15)
    return frame


def feeds(proto, X):
    """What a user of plain ONNX Runtime feeds."""
    if isinstance(X, np.ndarray):
        return {"X": X}
    missing, found = json.loads(proto.metadata_props[0].value)["missing"], {}
    for value in proto.graph.input:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        cells = X[value.name]
        if cells.dtype.kind in "mM":
            cells = cells.array.asi8
        elif cells.hasnans and dtype.kind != "f":
            cells = cells.astype(object).where(cells.notna(), missing[value.name]["nan"])
        found[value.name] = np.asarray(cells, dtype)[:, None]
    return found


def _columns(result):
    if isinstance(result, list):
        return [column for block in result for column in _columns(block)]
    return [cells.to_numpy(object) for _, cells in pd.DataFrame(result).items()]


def assert_same(found, expected, rtol=0.0):
    found, expected = _columns(found), _columns(expected)
    assert len(found) == len(expected)
    for place, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if any(isinstance(each, str) for each in theirs):
            nulls = pd.isna(ours) | np.isin(ours.astype(str), ["<missing>", "<missing:None>"])
            assert nulls.tolist() == pd.isna(theirs).tolist(), f"column {place}"
            assert ours[~nulls].tolist() == theirs[~nulls].tolist(), f"column {place}"
        else:
            ours, theirs = (np.where(pd.isna(e), np.nan, e).astype(float) for e in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, rtol, rtol, err_msg=f"column {place}")


def exported(code, X):
    step = code if hasattr(code, "fit") else FunctionTransformer(code)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return step.fit(X.copy()), to_onnx(step, X)


def check_code(code, X, *others, rtol=0.0):
    """Export on X. By default each table must get the very bits of the code itself."""
    step, proto = exported(code, X)
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} <= {"", "ai.onnx.ml"}
    ours = OnnxTransformer(proto).fit(X)
    for table in (X, *others):
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            expected = step.transform(table.copy())
        assert_same(plain_ort(proto, feeds(proto, table), 1), expected, rtol)
        assert_same(ours.transform(table), expected, rtol)
    return ours


def side_by_side(*expressions):
    """One function that gives the columns of all these, so that they share an export."""
    return lambda X: pd.concat(
        [pd.DataFrame(each(X)).reset_index(drop=True) for each in expressions],
        axis=1,
        ignore_index=True,
    )
