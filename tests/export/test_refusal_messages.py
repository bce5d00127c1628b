"""A row or a table that an export cannot answer gets an error with its place and a fix."""

import numpy as np
import onnx
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    Normalizer,
    OneHotEncoder,
    QuantileTransformer,
)

from onnxtransform import (
    CastError,
    ExecutionError,
    MemoryLimitError,
    OnnxRegressor,
    SchemaError,
    to_onnx,
)
from onnxtransform._model.metadata import read_metadata
from tests.export.sources import assert_near, xgb

RANDOM = np.random.default_rng(0)
DENSE = RANDOM.random((40, 3)) * (RANDOM.random((40, 3)) > 0.4)
SPARSE, Y = sp.csr_matrix(DENSE), DENSE @ [1.0, 2.0, 3.0]
TABLE = pd.DataFrame({"a": Y + 1, "b": Y + 2, "city_1": ["x", "y"] * 20, "c": Y})
DATED = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=40, freq="11D")})


def ratio(table):
    return (table["a"] / table["b"]).to_frame("ratio").assign(c=table["c"])


def month(table):
    return pd.to_datetime(table["day"]).dt.month.to_frame()


@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_an_unseen_category_names_its_row_and_column(backend):
    encoder = make_column_transformer((OneHotEncoder(), ["city_1"]), remainder="passthrough")
    model = to_onnx(make_pipeline(encoder, Ridge()).fit(TABLE, Y), TABLE)
    table = TABLE.copy()
    table.loc[17, "city_1"] = "new"
    with pytest.raises(ExecutionError, match=r"(?s)row 17.*'city_1'.*handle_unknown") as caught:
        OnnxRegressor(model, backend=backend).fit(TABLE).predict(table)
    assert (caught.value.row, caught.value.column) == (17, "city_1")
    assert "node" not in str(caught.value)


@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_a_guard_names_its_step_and_the_columns_that_reach_it(backend, row):
    own = make_column_transformer((FunctionTransformer(ratio), ["a", "b", "c"]))
    model = to_onnx(make_pipeline(own, Ridge()).fit(TABLE, Y), TABLE)
    table = TABLE.copy()
    table.loc[row, "b"] = 0.0
    said = rf"(?s)row {row}: the step Ridge \(ridge\) refuses a NaN.*'a'.*'b'.*Hint: correct"
    with pytest.raises(ExecutionError, match=said) as caught:
        OnnxRegressor(model, backend=backend).predict(table)
    assert caught.value.row == row
    assert "Gather" not in str(caught.value) and "city_1" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "X", "other"),
    [
        (xgb("Regressor"), DENSE, SPARSE),
        (xgb("Regressor"), SPARSE, DENSE),
        (make_pipeline(QuantileTransformer(n_quantiles=5), Ridge()), DENSE, SPARSE),
        (make_pipeline(Normalizer(), Ridge()), SPARSE, DENSE),
    ],
)
def test_a_source_that_tells_sparse_from_dense_takes_only_the_kind_of_x(source, X, other):
    step = OnnxRegressor(to_onnx(source.fit(X, Y), X)).fit(X)
    assert_near(step.predict(X), source.predict(X))
    for rows in (other, other[:1]):
        with pytest.raises(SchemaError, match=r"computes otherwise on a (sparse|dense)"):
            step.predict(rows)


@pytest.mark.parametrize(
    "source", [xgb("Regressor", missing=0), make_pipeline(MaxAbsScaler(), Ridge())]
)
def test_any_other_source_takes_both_kinds(source):
    step = OnnxRegressor(to_onnx(source.fit(DENSE, Y), DENSE))
    assert_near(step.predict(SPARSE), source.predict(SPARSE))


def test_a_sparse_export_that_does_not_record_its_kind_refuses_a_dense_table():
    model = to_onnx(xgb("Regressor").fit(SPARSE, Y), SPARSE)
    entry = model.metadata_props[0]
    onnx.helper.set_model_props(model, {entry.key: entry.value.replace(', "sparse": true', "")})
    assert read_metadata(model).sparse is None
    with pytest.raises(SchemaError, match="csr_array"):
        OnnxRegressor(model).predict(DENSE)


def test_rows_as_dicts_may_have_dates_as_text():
    source = make_pipeline(FunctionTransformer(month), Ridge()).fit(DATED, Y)
    step = OnnxRegressor(to_onnx(source, DATED)).fit(DATED)
    days = ["2021-03-04", pd.Timestamp("2021-07-01"), "2021-11-30T10:00:00"]
    expected = source.predict(pd.DataFrame({"day": [*map(pd.Timestamp, days)]}))
    assert_near(step.predict([{"day": day} for day in days]), expected)
    assert_near(step.predict({"day": days[0]}), expected[:1])
    with pytest.raises(CastError, match=r"(?s)row 2.*ISO 8601"):
        step.predict([{"day": day} for day in [*days[:2], "03/04/2021"]])
    with pytest.raises(CastError, match=r"(?s)is a date input.*to_datetime"):
        step.predict(DATED.astype(str))


def test_a_model_of_dates_as_text_says_so_for_parsed_dates():
    texts = DATED.astype(str)
    source = make_pipeline(FunctionTransformer(month), Ridge()).fit(texts, Y)
    with pytest.raises(CastError, match="these are parsed dates"):
        OnnxRegressor(to_onnx(source, texts)).predict(DATED)


def test_a_text_whose_terms_exceed_the_memory_limit_is_refused_by_its_row():
    texts = pd.Series(["ab ba", "abc a"] * 20, name="text")
    source = make_pipeline(CountVectorizer(analyzer="char", ngram_range=(1, 5)), Ridge())
    step = OnnxRegressor(to_onnx(source.fit(texts, Y), texts), memory_limit="64MB", threads=1)
    long = pd.Series(["ab", "abc " * 2_000, "abc " * 100_000], name="text")
    assert_near(step.fit(texts).predict(long[:2]), source.predict(long[:2]))
    with pytest.raises(MemoryLimitError, match="row 2"):
        step.predict(long)
