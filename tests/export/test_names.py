"""The columns that come from an export carry the names of its source."""

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import OnnxTransformer, Output, SchemaError, to_onnx
from onnxtransform._cli.main import main
from tests.export import sources as s

FRAME, SIGNAL = s.churn(60)
X, Y = FRAME[["score", "age"]], s.target(SIGNAL, "words")


@pytest.fixture(scope="module")
def scaler():
    return to_onnx(p.StandardScaler().fit(X), X)


def names(model, **options):
    return OnnxTransformer(model, **options).fit_transform(X).columns.tolist()


def test_probabilities_are_named_after_their_classes_in_python_and_in_the_shell(tmp_path):
    source = DecisionTreeClassifier(max_depth=2).fit(X, Y)
    (tmp_path / "m.onnx").write_bytes(to_onnx(source, X).SerializeToString())
    X.to_parquet(tmp_path / "in.parquet")
    main(["run", *(str(tmp_path / each) for each in ("m.onnx", "in.parquet", "out.parquet"))])
    wanted = [f"probabilities_{each}" for each in source.classes_]
    for result in (pd.read_parquet(tmp_path / "out.parquet"), OnnxTransformer(tmp_path / "m.onnx").transform(X)):  # fmt: skip
        s.assert_near(result[wanted], source.predict_proba(X))


def test_margins_for_pairs_of_classes_are_not_named_after_classes():
    source = SVC(decision_function_shape="ovo").fit(X, Y)
    assert names(to_onnx(source, X))[1:] == [f"probabilities_{number}" for number in range(3)]


def test_a_transformers_columns_have_its_feature_names():
    parts = (p.OneHotEncoder(), ["plan"]), (SimpleImputer(strategy="most_frequent"), ["city"])
    source = make_column_transformer(*parts, (p.StandardScaler(), ["age"])).fit(FRAME)
    step = OnnxTransformer(to_onnx(source, FRAME)).fit(FRAME)
    assert step.get_feature_names_out().tolist() == source.get_feature_names_out().tolist()
    result, expected = step.transform(FRAME), source.transform(FRAME)
    assert result["simpleimputer__city"].tolist() == expected[:, 3].tolist()
    s.assert_near(result["standardscaler__age"], expected[:, 4])


def test_the_outputs_name_goes_in_front_where_it_is_needed_or_given(scaler):
    assert names(scaler) == ["score", "age"]
    assert names(scaler, keep="age") == ["age", "variable_score", "variable_age"]
    assert names(scaler, outputs={"z": "variable"}) == ["z_score", "z_age"]


def test_a_result_that_is_not_the_sources_has_none_of_its_names(scaler):
    assert names(scaler, outputs=Output("variable", apply="softmax")) == [
        "variable_0",
        "variable_1",
    ]
    assert names(scaler, layout="nested") == ["variable"]


def test_a_step_without_names_gives_numbered_columns():
    model = to_onnx(p.FunctionTransformer(np.sqrt, validate=True).fit(X), X)
    assert names(model) == ["variable_0", "variable_1"]


def test_a_frame_with_none_of_the_recorded_names_is_not_read_by_position():
    table = X.astype(float)
    source = p.StandardScaler().fit(table)
    step = OnnxTransformer(to_onnx(source, table.to_numpy())).fit(table.to_numpy())
    s.assert_near(step.transform(pd.DataFrame(table.to_numpy())), source.transform(table))
    with pytest.raises(SchemaError, match=r"none of the columns .* 'score', 'age'"):
        step.transform(table[["age", "score"]].set_axis(["years", "rating"], axis=1))
