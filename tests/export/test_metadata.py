"""What an exported model records, and how our estimators use it."""

import pickle

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from onnxtransform import (
    CastError,
    Input,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    compress,
    to_onnx,
)
from tests.export import sources as s
from tests.helpers import mlp, skip_up_to

(FRAME, SIGNAL), (LATER, _) = s.churn(), s.churn(300, 1, True)


def pipeline(last, X=FRAME, kind="words"):
    texts = make_pipeline(
        SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
    )
    columns = make_column_transformer((SimpleImputer(), s.NUMBERS), (texts, s.TEXTS))
    return s.fitted(make_pipeline(columns, last), X, s.target(SIGNAL, kind))


@pytest.fixture(scope="module")
def exported():
    source = pipeline(s.lgbm())
    return source, to_onnx(source, FRAME)


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame,
        lambda frame: frame.assign(**frame[s.NUMBERS].convert_dtypes()),
        lambda frame: frame.astype(dict.fromkeys(s.TEXTS, object)),
        lambda frame: frame.astype(dict.fromkeys([*s.TEXTS, "age"], "category")),
        pa.Table.from_pandas,
        pl.from_pandas,
        lambda frame: pa.Table.from_pandas(frame).to_pylist(),
    ],
    ids=["pandas", "nullable", "objects", "categories", "arrow", "polars", "dicts"],
)
@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize("rows", [20, 300])
def test_nulls_of_any_table_reach_the_imputers(exported, convert, backend, rows):
    source, proto = exported
    ours = OnnxClassifier(proto, backend=backend).fit(FRAME)
    s.assert_near(ours.predict_proba(convert(LATER[:rows])), source.predict_proba(LATER[:rows]))


def test_an_integer_input_keeps_its_type_and_takes_fractions(exported):
    source, proto = exported
    types = {each.name: onnx.helper.printable_type(each.type) for each in proto.graph.input}
    assert (types["age"], types["calls"]) == ("INT64, Nx1", "INT32, Nx1")
    ours, rows = OnnxClassifier(proto).fit(FRAME), FRAME[:50].astype({"age": float})
    result, expected = (
        partial_dependence(each, rows, ["age"], grid_resolution=7)["average"]
        for each in (ours, source)
    )
    s.assert_near(result, expected)


def test_a_null_that_the_source_refuses_is_refused():
    frame = FRAME[["age", "plan"]]
    columns = make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["plan"]))
    source = make_pipeline(columns, LogisticRegression()).fit(frame, SIGNAL > 1)
    ours = OnnxClassifier(to_onnx(source, frame)).fit(frame)
    for column in frame:
        with pytest.raises(CastError, match=f"Column '{column}' has a null in row 1"):
            ours.predict(frame[:2].assign(**{column: [frame[column][0], np.nan]}))


def test_a_marker_never_comes_out_as_a_value():
    frame = FRAME[["plan", "age"]]
    source = make_column_transformer(("passthrough", ["plan", "age"])).fit(frame)
    ours = OnnxTransformer(to_onnx(source, frame)).fit(frame)
    assert ours.transform(frame[:1].assign(plan=np.nan)).isna().values.tolist() == [[True, False]]
    with pytest.raises(CastError, match="Column 'age' has a null"):
        ours.transform(frame[:1].assign(age=np.nan))


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize("layout", ["flat", "nested"])
def test_a_none_that_an_imputer_lets_through_comes_out_as_a_null(copies, layout, tmp_path):
    frame = pd.DataFrame({"a": ["x", np.nan, "x", "y"], "b": ["u", "v", "v", np.nan]})
    source = SimpleImputer(strategy="most_frequent").fit(frame)
    later = pd.DataFrame([["y", None], [None, np.nan]] * copies, columns=["a", "b"], dtype=object)
    ours = OnnxTransformer(to_onnx(source, frame), layout=layout).set_output(transform="polars")
    for cache in None, tmp_path, tmp_path:
        rows = ours.set_params(cache=cache).fit(frame).transform(later).rows()
        found = [list(row if layout == "flat" else row[0]) for row in rows]
        assert found == source.transform(later).tolist() == [["y", None], [None, "v"]] * copies


def test_none_and_nan_stay_apart_as_in_scikit_learn():
    frame = pd.DataFrame({"a": np.array(["x", None, np.nan], object)}, dtype=object)
    source = OrdinalEncoder(encoded_missing_value=7).fit(frame)
    assert OnnxTransformer(to_onnx(source, frame)).transform(frame).iloc[:, 0].tolist() == [0, 1, 7]


def test_a_pipeline_fitted_on_none_reads_other_tables_nulls_as_none():
    frame = pd.DataFrame({"a": np.array(["x", None], object)}, dtype=object)
    ours = OnnxTransformer(to_onnx(OrdinalEncoder().fit(frame), frame))
    assert ours.transform([{"a": None}, {"a": "x"}]).tolist() == [[1], [0]]
    assert ours.transform(pl.DataFrame({"a": [None, "x"]})).to_numpy().tolist() == [[1], [0]]


def test_a_pipeline_fitted_on_polars():
    skip_up_to("scikit-learn", "1.6", "cannot find the columns of a frame of Polars 2")
    frame, later = pl.from_pandas(FRAME), pl.from_pandas(LATER)
    source = pipeline(s.xgb(), frame, "two")
    ours = OnnxClassifier(to_onnx(source, frame))
    s.assert_near(ours.predict_proba(later), source.predict_proba(later))


def test_a_column_is_typed_by_its_first_values():
    frame = FRAME.astype({"city": object})
    frame.loc[:250, "city"] = np.nan
    s.check(pipeline(s.lgbm(), frame), frame)


def test_a_fill_of_ones_own_comes_first(exported):
    source, proto = exported
    ours = OnnxClassifier(proto, inputs={"city": Input("city", fill="Pune")}).fit(FRAME)
    s.assert_near(ours.predict_proba(FRAME), source.predict_proba(FRAME.fillna({"city": "Pune"})))


@pytest.mark.parametrize("last", [s.lgbm(), LogisticRegression(max_iter=9)])
@pytest.mark.parametrize("y", [SIGNAL > 1, (SIGNAL > 1) * 2.0 - 1, np.where(SIGNAL > 1, "a", "Ä")])
def test_classes_keep_their_names_and_types(last, y):
    source = s.fitted(last, FRAME[["age"]], y)
    ours = OnnxClassifier(to_onnx(source, FRAME[["age"]])).fit(FRAME)
    assert [*map(repr, ours.classes_.tolist())] == [*map(repr, source.classes_.tolist())]
    assert ours.predict(FRAME).tolist() == source.predict(FRAME[["age"]]).tolist()


def test_an_export_predicts_without_fit(exported):
    source, proto = exported
    row = LATER.iloc[3].to_dict()
    s.assert_near(OnnxClassifier(proto).predict_proba(row), source.predict_proba(LATER[3:4]))
    regression = pipeline(s.xgb("Regressor"), kind="number")
    s.assert_near(
        OnnxRegressor(to_onnx(regression, FRAME)).predict(LATER), regression.predict(LATER)
    )
    other = OnnxRegressor(mlp(2, 1))
    assert other.predict(np.ones((1, 2))).shape == (1,)
    assert not hasattr(other, "n_features_in_")


def test_metadata_survives_pickles_files_and_a_second_export(exported, tmp_path):
    source, proto = exported
    ours = OnnxClassifier(proto).fit(FRAME)
    onnx.save(proto, tmp_path / "a.onnx")
    compress(tmp_path / "a.onnx", tmp_path / "b.onnx", weights="float16")
    for each in (
        pickle.loads(pickle.dumps(ours)),
        OnnxClassifier(tmp_path / "b.onnx"),
        OnnxClassifier(to_onnx(ours, FRAME)),
    ):
        assert each.predict(LATER).tolist() == source.predict(LATER).tolist()


def test_metadata_that_cannot_be_read_is_an_error(exported):
    proto = onnx.ModelProto.FromString(exported[1].SerializeToString())
    proto.metadata_props[0].value = '{"missing": {}, "from the future": 1}'
    with pytest.raises(ModelError, match=r"metadata 'onnxtransform'.*\nHint: upgrade"):
        OnnxClassifier(proto).fit(FRAME)
