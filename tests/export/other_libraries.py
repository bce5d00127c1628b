"""Small tables for the steps of other libraries, and a comparison that takes text and refusals."""

import warnings

import numpy as np
import pandas as pd

from onnxtransform import CastError, ExecutionError, OnnxTransformer, to_onnx
from onnxtransform._model.metadata import MISSING_INTEGER, MISSING_TEXT, NONE_TEXT
from tests.export import sources as s
from tests.helpers import plain_ort

MARKERS = [MISSING_TEXT, NONE_TEXT, MISSING_INTEGER]
CITIES = ["Oslo", "Lima", "Köln", "", "nan", "Pune"]


def shoppers(rows=120, seed=0, text="str", nulls=False, unseen=False):
    """``text`` is a type of pandas, or "None" for objects whose nulls are None and NaN in turn."""
    random = np.random.default_rng(seed)
    shares = 0.55 ** np.arange(len(CITIES))
    frame = pd.DataFrame(
        {
            "city": random.choice(CITIES, rows, p=shares / shares.sum()).astype(object),
            "income": random.lognormal(3, 1, rows),
            "plan": random.choice(["basic", "plus", "pro"], rows).astype(object),
            "floor": random.choice([1, 2, 3, 40], rows, p=[0.5, 0.3, 0.17, 0.03]),
            "rate": random.choice([0.1, 0.25, 0.7], rows),
            "share": random.uniform(0.05, 1, rows).astype(np.float32),
        }
    )
    if unseen:
        frame.loc[1::5, ["city", "plan", "floor", "rate"]] = "Nice", "free", 7, 0.0
    if nulls:
        for number, name in enumerate(frame):
            frame[name] = frame[name].mask(np.arange(rows) % 7 == number)
    for name in ("city", "plan"):
        frame[name] = frame[name].astype(object if text == "None" else text)
        if text == "None":
            frame.loc[frame.index[frame[name].isna()][::2], name] = None
    return frame


def bought(frame):
    noise = np.random.default_rng(1).normal(size=len(frame))
    return (noise + (frame.city == "Oslo").fillna(False) + (frame.income > 20) > 1).astype(int)


def assert_same_cells(found, expected):
    found, expected = (np.asarray(each, object) for each in (found, expected))
    assert found.shape == expected.shape
    for own, right in zip(found.T, expected.T, strict=True):
        own, right = (np.where(pd.isna(each), np.nan, each) for each in (own, right))
        if any(isinstance(cell, str) for cell in right):
            assert [*map(str, own)] == [*map(str, right)]
        else:
            np.testing.assert_allclose(own.astype(float), right.astype(float), 1e-6, 1e-6)


def assert_no_answer(ours, row):
    """A null may also show as NaN in the result."""
    try:
        cells = np.asarray(ours.transform(row), object)
    except (CastError, ExecutionError):
        return
    assert pd.isna(np.asarray(row, object)).any(), row
    assert pd.isna(cells).any(), row


def in_plain_ort(proto, table):
    outputs = plain_ort(proto, s.plain_feeds(proto, table))
    cells = pd.DataFrame(np.hstack([each.astype(object) for each in outputs]), dtype=object)
    return cells.mask(cells.isin(MARKERS))


def check_rows(source, X, *others, plain=True):
    """Each table gives the source's cells, or else each row does, or is refused as it is there."""
    proto = to_onnx(source, X)
    ours, answered = OnnxTransformer(proto).fit(X), 0
    pending = [X, *others]
    while pending:
        table = pending.pop()
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = source.transform(table)
        except (ValueError, TypeError):
            if len(table) > 1:
                pending += [table[row : row + 1] for row in range(min(len(table), 8))]
            else:
                assert_no_answer(ours, table)
            continue
        assert_same_cells(ours.transform(table), expected)
        if plain:
            assert_same_cells(in_plain_ort(proto, table), expected)
        answered += len(table)
    assert answered >= len(X)
    return ours
