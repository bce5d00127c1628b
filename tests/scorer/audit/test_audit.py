"""Each expected count is that of the cells that the test itself has spoilt."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from onnx.parser import parse_model
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import (
    ExecutionError,
    Input,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    to_onnx,
)
from tests import helpers
from tests.scorer.audit.tables import CITIES, SEEN, SPOILT, TRAIN, Y, counts

slow = pytest.mark.slow


def exported(encoder, *before, model=None, X=TRAIN):
    columns = make_column_transformer((encoder, ["city", "size"]), ("passthrough", ["age"]))
    source = make_pipeline(*before, columns, model or LogisticRegression())
    return to_onnx(source.fit(X, Y), X)


@pytest.fixture(scope="module")
def model():
    return exported(OneHotEncoder(handle_unknown="ignore"))


def test_it_counts_nulls_and_unknown_values_apart(model):
    found = OnnxClassifier(model).fit(TRAIN).audit(SPOILT)
    assert counts(found) == SEEN
    assert list(found.index) == ["city", "size", "age"]
    assert found.dtypes.astype(str).tolist() == ["int64", "Int64", "object"]


def test_every_table_library_gives_the_same_counts(model, table):
    assert counts(OnnxClassifier(model).audit(table(SPOILT))) == SEEN


@pytest.mark.parametrize(
    "X",
    [
        SPOILT.astype(object),
        SPOILT.astype({"city": "category", "size": "category"}),
        SPOILT.convert_dtypes(),
        SPOILT.to_dict("records"),
        SPOILT.to_numpy(),
        pa.table(SPOILT).to_reader(2),
    ],
    ids=["objects", "categorical", "nullable", "dicts", "array", "reader"],
)
def test_the_type_of_a_column_changes_no_count(model, X):
    assert counts(OnnxClassifier(model).fit(TRAIN).audit(X)) == SEEN


def test_a_table_without_rows_has_counts_of_zero(model):
    assert counts(OnnxClassifier(model).audit(SPOILT[:0])) == dict.fromkeys(SEEN, (0, 0, []))


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(drop="first", handle_unknown="ignore"),
        OneHotEncoder(max_categories=2, handle_unknown="infrequent_if_exist"),
        pytest.param(
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), marks=slow
        ),
        pytest.param(OrdinalEncoder(), marks=slow),
        pytest.param(TargetEncoder(), marks=slow),
    ],
    ids=str,
)
def test_a_category_that_is_coded_like_an_unknown_one_is_known(encoder):
    step = OnnxClassifier(exported(encoder))
    assert step.audit(TRAIN)["unknown"].tolist() == [0, 0, 0]
    assert counts(step.audit(SPOILT)) == SEEN


def test_a_category_that_no_tree_tests_is_known():
    tree = DecisionTreeClassifier(max_depth=1)
    step = OnnxClassifier(exported(OneHotEncoder(handle_unknown="ignore"), model=tree))
    assert counts(step.audit(TRAIN))["city"] == (0, 0, [])
    assert counts(step.audit(SPOILT))["city"] == SEEN["city"]


def test_it_counts_the_values_that_the_model_refuses():
    step, X = OnnxClassifier(exported(OneHotEncoder())), SPOILT.dropna()[1:]
    with pytest.raises(ExecutionError):
        step.predict(X)
    for each in (X, X.to_dict("records"), pa.table(X).to_reader()):
        assert counts(step.audit(each))["city"] == (0, 3, ["oslo", "Bergen "])
    assert not hasattr(step, "n_features_in_")


def test_a_cell_of_the_wrong_type_has_no_category(model):
    X = TRAIN[:6].astype(object)
    X["city"] = [7, "Oslo", ["Oslo"], 7, "\ud800", None]
    X["size"] = [10, "10", 10.5, 10.0, 2**70, "10"]
    found = counts(OnnxClassifier(model).fit(TRAIN).audit(X))
    assert found["city"] == (1, 4, [7, "['Oslo']", "\ud800"])
    assert found["size"] == (0, 4, ["10", 10.5, 2**70])


def cleaned(X):
    return X.assign(city=X["city"].str.strip().str.lower())


def test_a_value_is_judged_after_the_code_that_cleans_it():
    model = exported(OneHotEncoder(handle_unknown="ignore"), FunctionTransformer(cleaned))
    X = TRAIN[:6].assign(city=["OSLO", " bergen ", "Olso", None, "Olso", "olso "])
    assert counts(OnnxClassifier(model).audit(X))["city"] == (1, 3, ["Olso", "olso "])


def test_a_value_that_an_imputer_replaces_is_known():
    steps = SimpleImputer(missing_values="?", strategy="most_frequent"), OneHotEncoder()
    model = to_onnx(make_pipeline(*steps).fit(TRAIN[["city"]]), TRAIN[["city"]])
    found = OnnxTransformer(model).audit(pd.DataFrame({"city": ["?", "Oslo", "??"]}))
    assert counts(found) == {"city": (0, 1, ["??"])}


def by_dict(X):
    return X.assign(city=X["city"].map(dict(zip(CITIES, range(9), strict=False))).fillna(-1))


def by_categories(X):
    return X.assign(city=X["city"].astype(pd.CategoricalDtype(CITIES)).cat.codes)


def by_dummies(X):
    names = ["size", "age", *(f"city_{each}" for each in CITIES)]
    return pd.get_dummies(X).reindex(columns=names, fill_value=0)


def by_some_dummies(X):
    return pd.get_dummies(X).reindex(columns=["age", "city_Oslo"], fill_value=0)


def by_comparing(X):
    return X.assign(city=X["city"] == "Oslo")


@slow
@pytest.mark.parametrize(
    "code, expected",
    [
        (by_dict, SEEN["city"]),
        (by_categories, SEEN["city"]),
        (by_dummies, SEEN["city"]),
        (by_some_dummies, (1, None, None)),
        (by_comparing, (1, None, None)),
    ],
)
def test_code_that_lists_all_the_categories_is_an_encoder(code, expected):
    source = make_pipeline(FunctionTransformer(code), LogisticRegression()).fit(TRAIN, Y)
    assert counts(OnnxClassifier(to_onnx(source, TRAIN)).audit(SPOILT))["city"] == expected


def respelt(X):
    return X.assign(city=X["city"].map({"Kristiania": "Oslo"}).fillna(X["city"]))


@slow
def test_a_dict_of_corrections_is_no_list_of_categories():
    model = exported(OneHotEncoder(handle_unknown="ignore"), FunctionTransformer(respelt))
    X = TRAIN[:3].assign(city=["Kristiania", "Bergen", "oslo"])
    assert counts(OnnxClassifier(model).audit(X))["city"] == (0, 1, ["oslo"])


def joined(X):
    return pd.DataFrame({"route": X["from"] + ">" + X["to"], "month": X["day"].dt.month})


@slow
def test_a_value_that_is_computed_counts_in_the_columns_that_it_comes_from():
    days = pd.to_datetime(["2024-01-05", "2024-02-05", "2025-03-01", "2031-01-09"])
    X = pd.DataFrame({"from": [*"abab"], "to": ["b", "a", "a", None], "day": days})
    source = make_pipeline(FunctionTransformer(joined), OneHotEncoder(handle_unknown="ignore"))
    assert counts(OnnxTransformer(to_onnx(source.fit(X[:2]), X[:2])).audit(X)) == {
        "from": (0, 1, ["a"]),
        "to": (1, 1, ["a"]),
        "day": (0, 1, [days[2]]),
    }


def test_the_categories_of_a_matrix_are_numbers():
    X = np.array([[0.5, 1, 3.0], [0.25, 2, 4.0]] * 20)
    source = HistGradientBoostingClassifier(
        max_iter=2, min_samples_leaf=2, categorical_features=[1]
    )
    step = OnnxClassifier(to_onnx(source.fit(X, [0, 1] * 20), X))
    found = step.audit(
        np.array([[9, 1, np.nan], [9, 2.5, 1], [9, np.nan, 1], [9, 3, 1], [9, 3, 1]])
    )
    assert counts(found) == {0: (0, 0, []), 1: (1, 3, [3.0, 2.5]), 2: (1, 0, [])}


@slow
def test_free_text_has_no_count():
    X = pd.DataFrame({"note": ["good tea", "bad tea"]})
    source = make_column_transformer((CountVectorizer(), "note")).fit(X)
    assert counts(OnnxTransformer(to_onnx(source, X)).audit(X)) == {"note": (0, None, None)}


def test_an_export_without_the_record_says_that_it_cannot_know(model):
    older = pickle.loads(pickle.dumps(model))
    kept = [each for each in older.metadata_props if each.key == "onnxtransform"]
    older.ClearField("metadata_props")
    older.metadata_props.extend(kept)
    found = counts(OnnxClassifier(older).audit(SPOILT))
    assert found == {"city": (1, None, None), "size": (1, None, None), "age": SEEN["age"]}


@pytest.mark.parametrize(
    "lookups",
    [
        "7",
        '[[[["city",-1]],[]]]',
        '[[[["city",0]],[[]]]]',
        '[[[["city",0]],{"keys_of":"nowhere","count":1}]]',
        '[[[["city",0]],[],true,"nowhere"]]',
    ],
)
def test_a_damaged_record_is_refused(model, lookups):
    damaged = pickle.loads(pickle.dumps(model))
    entry = next(each for each in damaged.metadata_props if each.key.endswith("categories"))
    entry.value = '{"lookups":' + lookups + ',"cleaning":""}'
    with pytest.raises(ModelError, match="export the model again"):
        OnnxClassifier(damaged).audit(SPOILT)


@slow
def test_a_long_list_of_categories_is_not_written_twice():
    X = pd.DataFrame({"code": [f"code {n}" for n in range(500)]})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = to_onnx(encoder.fit(X), X)
    assert model.SerializeToString().count(b"code 499") == 1
    found = OnnxTransformer(model).audit(pd.DataFrame({"code": ["code 499", "code 500"]}))
    assert counts(found) == {"code": (0, 1, ["code 500"])}


def graph(text):
    return parse_model('<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>' + text)


@pytest.mark.parametrize(
    "node",
    [
        'OneHotEncoder<cats_strings = ["a", "b"], zeros = 0>',
        'LabelEncoder<keys_strings = ["a", "b"], values_int64s = [0, -1]>',
        'CategoryMapper<cats_strings = ["a", "b"], cats_int64s = [0, 1]>',
    ],
)
def test_the_encoders_of_any_file_show_their_categories(node):
    model = graph(f"""g (string[N, 2] x) => (float[N] y) <int64[1] second = {{1}}> {{
        picked = Gather<axis = 1>(x, second)
        codes = ai.onnx.ml.{node}(picked)
        y = Cast<to = 1>(codes)
    }}""")
    X = pd.DataFrame({"note": ["c", "c", "c"], "kind": ["c", "b", None]})
    found = counts(OnnxTransformer(model).audit(X))
    assert found == {"note": (0, None, None), "kind": (1, 1, ["c"])}


def test_an_index_into_a_table_has_no_count_unless_its_categories_are_given():
    model = graph("""g (int64[N] item) => (float[N] y) <float[2] prices = {9.5, 4.0}> {
        y = Gather(prices, item)
    }""")
    assert counts(OnnxTransformer(model).audit(pd.DataFrame({"item": [1]}))) == {
        "item": (0, None, None)
    }
    inputs = {"item": Input("item", categories={"item": ["tea", "jam"]})}
    X = pd.DataFrame({"item": ["Tea", "jam", None]})
    assert counts(OnnxTransformer(model, inputs=inputs).audit(X)) == {"item": (1, 1, ["Tea"])}


@slow
def test_a_pipeline_from_skl2onnx_is_judged_behind_its_imputer():
    skl2onnx = pytest.importorskip("skl2onnx")
    imputer = SimpleImputer(missing_values="?", strategy="most_frequent")
    X = TRAIN.assign(kind=TRAIN["city"]).astype({"age": "float32", "city": object, "kind": object})
    columns = make_column_transformer(
        (make_pipeline(imputer, OneHotEncoder(drop="first")), ["city", "kind"]),
        (OrdinalEncoder(), ["size"]),
        ("passthrough", ["age"]),
    )
    source = make_pipeline(columns, DecisionTreeClassifier()).fit(X, Y)
    found = OnnxClassifier(skl2onnx.to_onnx(source, X)).audit(SPOILT.assign(kind="?"))
    assert counts(found) == {**SEEN, "kind": (0, 0, [])}


@slow
def test_the_keys_that_a_dict_vectorizer_lacks_are_counted():
    skl2onnx = pytest.importorskip("skl2onnx")
    types = skl2onnx.common.data_types
    source = DictVectorizer().fit(TRAIN[["city", "age"]].to_dict("records"))
    kind = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    model = skl2onnx.convert_sklearn(source, initial_types=[("x", kind)])
    found = counts(OnnxTransformer(model).audit(SPOILT[["city", "age"]]))
    assert found == {"city": SEEN["city"], "age": SEEN["age"]}
    cells = [{"city": "oslo", "age": 1}, None, {"city": "Oslo", "aeg": 2}, {"city": "oslo"}]
    found = counts(OnnxTransformer(model).audit(pd.DataFrame({"x": cells})))
    assert found == {"x": (1, 3, ["city=oslo", "aeg"])}


def test_the_commonest_values_stand_out_among_many_distinct_ones(model):
    cities = np.array([f"city {n}" for n in range(100_000)], object)
    cities[50_000::500], cities[1::2500] = "oslo", "Bergen "
    X = pd.DataFrame({"city": cities, "size": 10, "age": 1.0})
    _, unknown, commonest = counts(OnnxClassifier(model).fit(TRAIN).audit(X))["city"]
    assert (unknown, commonest[:2]) == (100_000, ["oslo", "Bergen "])


@pytest.mark.parametrize(
    "nodes, expected",
    [
        ("a, b, k = Split<axis = 1, num_outputs = 3>(x)", [0, 0, 1]),
        ("k = Transpose(x) j = Transpose(k)", [None] * 3),
        ("a, b, c = Split<axis = 1, num_outputs = 3>(x) k = Add(a, c)", [None, 0, None]),
        ("k = ArgMax<axis = 1>(x)", [0, 0, 0]),
    ],
    ids=["split", "transposed", "crossed", "label"],
)
def test_a_number_that_reaches_an_encoder_is_never_taken_for_a_plain_one(nodes, expected):
    read = "j" if "j =" in nodes else "k"
    encoder = f"y = ai.onnx.ml.OneHotEncoder<cats_int64s = [1, 2]>({read})"
    step = OnnxTransformer(helpers.model(f"(int64[N, 3] x) => (y) {{ {nodes} {encoder} }}"))
    counts = step.audit(pd.DataFrame({"a": [1, 1], "b": [1, 1], "c": [1, 9]}))
    assert [None if pd.isna(each) else each for each in counts["unknown"]] == expected
