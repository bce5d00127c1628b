"""The native step for dense layers gives the results and the errors of ONNX Runtime."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import CastError, OnnxClassifier, OnnxTransformer, _native, to_onnx
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._inputs.tabular.tensor_feeder import TensorFeeder
from tests.helpers import model

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.standard_normal((5000, 9)), columns=[*"abcdefghi"])
Y = X.a + X.b > 0
PAIR = pd.DataFrame(RANDOM.standard_normal((300, 2)), columns=["a", "b"])


def pair(proto, table, kind=OnnxClassifier, **options):
    return [kind(proto, backend=name, **options).fit(table) for name in ("auto", "ort")]


def after_product(body, outputs="y"):
    random = np.random.default_rng(0)
    constants = {"w": random.standard_normal((2, 3)), "v": random.standard_normal((3, 3))}
    constants |= {"c": np.array([0.5, -2, 3]), "one": np.array(1.0), "flat": np.array([-1])}
    start = "x = Concat<axis=1>(a, b) p = MatMul(x, w)"
    text = f"(double[N,1] a, double[N,1] b) => ({outputs}) {{ {start} {body} }}"
    return model(text, **constants)


@pytest.mark.parametrize(
    ("body", "outputs", "in_ort"),
    [
        ("q = Sub(c, p) r = Div(q, c) s = Mul(c, r) y = Sub(s, one)", "y", False),
        ("q = Relu(p) r = Add(q, c) s = MatMul(r, v) y = Tanh(s)", "y", False),
        ("q = Exp(p) z = Neg(p) y = Concat<axis=-1>(q, p, q)", "y, z", False),
        ("z = Identity(p) q = Add(p, c) y = Relu(q)", "y, z", False),
        ("y = Softmax(p) z = ArgMax<axis=1, keepdims=0>(p)", "y, z", False),
        ("z = Greater(p, c) y = Cast<to=7>(z)", "y, z", False),
        ("q = Cast<to=1>(p) y = Cast<to=11>(q)", "y", False),
        ("z = Abs(p) q = Neg(p) y = Add(q, z)", "y, z", True),
        ("y = Div(c, p)", "y", True),
        ("y = Cast<to=7>(p)", "y", True),
        ("y = ArgMax<axis=1, select_last_index=1>(p)", "y", True),
        ("y = Mul(p, p)", "y", False),
        ("q = Neg(p) y = Mul(p, q)", "y", False),
    ],
)
def test_what_follows_a_product_is_native_or_left_to_a_session(body, outputs, in_ort):
    native, plain = pair(after_product(body, outputs), PAIR, OnnxTransformer)
    assert dict(native.plan_.native) == {"Dense": 1}
    assert bool(native.plan_.in_ort) == in_ort
    for table in (PAIR, PAIR[:1]):
        pd.testing.assert_frame_equal(native.transform(table), plain.transform(table), rtol=1e-9)


@pytest.fixture(scope="module")
def logistic():
    source = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(X, Y)
    return pair(to_onnx(source, X[:5]), X)


def in_chunks(table):
    columns = [np.split(table[name].to_numpy(), [7 * i, 300]) for i, name in enumerate(table)]
    return pa.table([*map(pa.chunked_array, columns)], list(table))


LAYOUTS = {
    "by column": lambda table: table,
    "by row": lambda t: pd.DataFrame(np.ascontiguousarray(t), columns=t.columns, copy=False),
    "a block each": lambda t: pd.DataFrame({n: t[n].to_numpy() for n in t}, copy=False),
    "reordered": lambda table: table.iloc[:, ::-1].assign(other="text"),
    "array": np.ascontiguousarray,
    "Arrow": in_chunks,
    "Polars": lambda table: pl.from_arrow(in_chunks(table), rechunk=False),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_columns_are_read_without_a_feeder_and_give_the_same_bits(logistic, layout, monkeypatch):
    native, plain = logistic
    expected = native.predict_proba(X)
    np.testing.assert_allclose(expected, plain.predict_proba(X), 1e-12, 1e-15)
    monkeypatch.setattr(TensorFeeder, "__init__", None)
    monkeypatch.setattr(TensorBinding, "feed_all", None)
    for rows in (len(X), 1):
        found = native.predict_proba(LAYOUTS[layout](X[:rows]))
        np.testing.assert_array_equal(found, expected[:rows])


def test_dicts_are_read_without_a_feeder(logistic, monkeypatch):
    expected = logistic[0].predict_proba(X[:3])
    monkeypatch.setattr(TensorFeeder, "__init__", None)
    monkeypatch.setattr(TensorBinding, "feed_all", None)
    np.testing.assert_array_equal(logistic[0].predict_proba(X[:3].to_dict("records")), expected)


def test_tiny_chunks_are_joined_batch_by_batch(logistic):
    table = pa.Table.from_batches(pa.table(X).to_batches(50))
    np.testing.assert_array_equal(logistic[0].predict_proba(table), logistic[0].predict_proba(X))


def test_columns_of_other_types_and_with_nulls_give_the_same_results(logistic):
    table = X.assign(a=X.a > 0, b=X.b.astype("f"), c=X.c.astype(np.int8), d=X.d.astype(object))
    table = table.assign(e=X.e.mask(X.e > 1), f=X.f.mask(X.f > 1).astype("Float64"))
    for rows in (table, table[:3], table[::-2]):
        found, expected = (each.predict_proba(rows) for each in logistic)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-15)


@pytest.mark.parametrize("layout", ["by column", "by row", "Arrow"])
@pytest.mark.parametrize("rows", [5, len(X)])
def test_a_number_that_the_source_refuses_is_named_as_on_onnx_runtime(logistic, layout, rows):
    table, errors = X[:rows].copy(), []
    table.iloc[-1, 0] = table.iloc[-2, 6] = np.inf
    for each in logistic:
        with pytest.raises(CastError) as caught:
            each.predict(LAYOUTS[layout](table))
        errors.append((str(caught.value), caught.value.column, caught.value.row))
    assert errors[0] == errors[1]
    assert errors[0][1:] == ("g", rows - 2)


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 7}, {"threads": 3}, {"backend": "stream"}, {"handle_missing": "propagate"}],
    ids=str,
)
def test_settings_do_not_change_a_bit(logistic, options):
    other = pickle.loads(pickle.dumps(logistic[0])).set_params(**options)
    np.testing.assert_array_equal(other.predict_proba(X), logistic[0].predict_proba(X))


@pytest.mark.slow
@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
@pytest.mark.parametrize(("dtype", "mean", "error"), [("f", 1e5, 1e-6), ("d", 1e13, 1e-12)])
def test_a_mean_that_is_huge_beside_the_spread_does_not_cancel(scaler, dtype, mean, error):
    table = (X + mean).astype(dtype)
    source = make_pipeline(scaler(), PCA(4), LogisticRegression()).fit(table, Y)
    ours = OnnxClassifier(to_onnx(source, table[:5])).fit(table)
    assert "Dense" in ours.plan_.native
    np.testing.assert_allclose(ours.predict_proba(table), source.predict_proba(table), 0, error)


@pytest.mark.slow
def test_trees_behind_a_projection_reach_the_leaves_of_the_source():
    source = make_pipeline(StandardScaler(), PCA(4), DecisionTreeClassifier(random_state=0))
    ours = OnnxClassifier(to_onnx(source.fit(X, X.c > X.d), X[:5])).fit(X)
    assert list(ours.plan_.native) == ["Dense", "Trees", "Tail"]
    np.testing.assert_array_equal(ours.predict_proba(X * 1.1), source.predict_proba(X * 1.1))


@pytest.mark.slow
def test_booleans_and_small_integers_are_read_natively():
    table = X.assign(a=X.a > 0, b=X.b.astype(np.int8), c=(X.c > 1).astype(np.uint8), d=7)
    source = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, Y)
    ours = OnnxClassifier(to_onnx(source, table[:5])).fit(table)
    assert not ours.plan_.in_ort
    np.testing.assert_allclose(ours.predict_proba(table), source.predict_proba(table), 0, 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "error"), [("f", 1e-5), ("d", 1e-12)])
@pytest.mark.parametrize("function", [np.log, np.log1p, np.log10])
def test_a_logarithm_in_front_is_part_of_the_step(function, dtype, error):
    table = np.exp(X * 5).astype(dtype)
    source = make_pipeline(FunctionTransformer(function), StandardScaler(), LogisticRegression())
    ours = OnnxClassifier(to_onnx(source.fit(table, Y), table[:5])).fit(table)
    assert not ours.plan_.in_ort
    np.testing.assert_allclose(ours.predict_proba(table), source.predict_proba(table), 0, error)
    table.loc[4000, "c"] = -2
    with pytest.raises(CastError, match=r"'c'.*row 4000"):
        ours.predict(table)


@pytest.mark.slow
def test_models_side_by_side_share_the_columns_in_place(monkeypatch):
    source = make_pipeline(StandardScaler(), OneVsRestClassifier(LogisticRegression()))
    ours = OnnxClassifier(to_onnx(source.fit(X, np.digitize(X.a, [-1, 1])), X[:5])).fit(X)
    ours.predict(X[:1])
    monkeypatch.setattr(TensorFeeder, "__init__", None)
    np.testing.assert_allclose(ours.predict_proba(X), source.predict_proba(X), 0, 1e-12)


@pytest.mark.parametrize("dtype", "fd")
def test_rows_are_divided_by_their_sums_unless_those_are_zero(dtype):
    scores = np.asfortranarray(np.random.default_rng(0).random((1100, 3)), dtype)
    scores[[5, 1099]] = [[0], [np.nan]]
    sums = scores.astype(float).sum(axis=1, keepdims=True)
    _native.normalize_rows(scores, found := np.empty(scores.shape, order="F"))
    np.testing.assert_array_equal(found, scores / np.where(sums == 0, 1, sums))
