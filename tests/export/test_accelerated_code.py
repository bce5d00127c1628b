import importlib.util
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import SchemaError, accelerate
from tests.export.feature_code import check_code, orders
from tests.export.sources import assert_near

pytestmark = pytest.mark.slow
X = orders(20)[["a", "n", "k", "city"]].assign(day="2024-01-31", size="12")


def both(code, table):
    step = FunctionTransformer(lambda X: pd.DataFrame(code(X)).astype(float).fillna(0))
    source = make_pipeline(step, Ridge()).fit(table, table.a)
    return source, accelerate(source, table)


@pytest.mark.parametrize(
    ("code", "cells"),
    [
        (lambda X: X.city.str.strip().str.lower() == "örebro", {"city": "Örebro\n"}),
        (lambda X: pd.to_datetime(X.day, errors="coerce").dt.month, {"day": "unknown"}),
        (lambda X: pd.to_numeric(X["size"], errors="coerce"), {"size": "1e3"}),
        (lambda X: X.n % X.k, {"k": np.int32(0)}),
    ],
)
def test_a_row_that_real_tables_have_gets_the_answer_of_the_source(code, cells):
    source, fast = both(code, X)
    later = pd.concat([X, X[:1].assign(**cells)], ignore_index=True)
    assert_near(fast.predict(later), source.predict(later))


@pytest.mark.parametrize(
    "code", [lambda X: X.sum(axis=1), lambda X: X.copy().iloc[:, 0], lambda X: X[X.columns[0]]]
)
def test_code_that_reads_the_set_or_the_order_of_columns_takes_no_others(code):
    _, fast = both(code, X[["a", "n"]])
    with pytest.raises(SchemaError):
        fast.predict(X[["k", "a", "n"]])


def test_code_that_reads_columns_by_name_takes_further_ones():
    source, fast = both(lambda X: X.assign(c=X.a * 2).loc[:, ["c", "n"]], X[["a", "n"]])
    assert_near(fast.predict(X), source.predict(X))


def test_a_module_with_a_name_of_the_standard_library_is_traced(tmp_path, monkeypatch):
    (path := tmp_path / "wave.py").write_text("def double(X):\n    return X * 2\n")
    spec = importlib.util.spec_from_file_location("wave", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "wave", module)
    spec.loader.exec_module(module)
    check_code(module.double, X[["a"]])
