"""The predictors' ``contributions``: values, targets, kinds of table, and errors."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
import skl2onnx
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import (
    CastError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformError,
    SchemaError,
    to_onnx,
)
from tests.export.explained import assert_explains, exported, of_lightgbm, of_linear
from tests.helpers import assert_close, columns, mlp
from tests.tasks.contributions.cases import (
    AMOUNT,
    NAMES,
    NUMBERS,
    PEOPLE,
    THREE,
    TWO,
    boosted,
    of_tree,
)


def fitted(classes=2, **options):
    return OnnxClassifier(boosted(classes)[0], **options).fit(PEOPLE)


def tree(X=NUMBERS, y=AMOUNT):
    return DecisionTreeRegressor(max_depth=4, random_state=0).fit(X, y)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("backend", ["auto", "ort", "stream"])
def test_the_values_are_lightgbms_summed_by_column(classes, backend):
    assert_explains(fitted(classes, backend=backend), PEOPLE, boosted(classes)[2])


def test_a_forest_follows_the_definition():
    source = RandomForestClassifier(4, max_depth=5, random_state=0).fit(NUMBERS, THREE)
    expected = np.mean([of_tree(each, NUMBERS) for each in source.estimators_], axis=0)
    assert_explains(exported(source, NUMBERS), NUMBERS, expected)


def test_the_first_of_two_classes_gets_the_opposite():
    assert_close(fitted().contributions(PEOPLE, target="no"), -boosted()[2], 1e-5)
    source = RandomForestClassifier(2, max_depth=3, random_state=0).fit(NUMBERS, TWO)
    values = exported(source, NUMBERS).contributions(NUMBERS, target="no")
    assert_close(values.sum(axis=1), source.predict_proba(NUMBERS)[:, 0], 1e-6)


def test_among_more_classes_a_row_is_explained_for_its_predicted_one():
    _, source, values = boosted(3)
    predicted = source.predict_proba(PEOPLE).argmax(axis=1)
    assert len(set(predicted)) == 3
    expected, model = values[np.arange(200), predicted], fitted(3)
    assert_close(model.contributions(PEOPLE), expected, 1e-5)
    assert_close(model.contributions(PEOPLE[:9].to_dict("records")), expected[:9], 1e-5)


def test_a_target_is_a_class_as_y_coded_it():
    model = OnnxClassifier(boosted(3)[0]).fit(PEOPLE, np.unique(THREE, return_inverse=True)[1])
    assert_close(model.contributions(PEOPLE, target=2), boosted(3)[2][:, 2], 1e-5)


@pytest.mark.parametrize("target", ["maybe", 1, ["yes"], np.array(["yes", "no"])])
def test_an_unknown_class_is_refused(target):
    with pytest.raises(SchemaError, match=r"(?s)is not a class.*'no'.*'yes'"):
        fitted().contributions(PEOPLE, target=target)


def test_one_of_several_targets_must_be_chosen():
    source = tree(y=np.c_[AMOUNT, NUMBERS.b])
    model = exported(source, NUMBERS)
    assert_explains(model, NUMBERS, of_tree(source, NUMBERS))
    with pytest.raises(SchemaError, match=r"(?s)has 2 targets.*target=0"):
        model.contributions(NUMBERS)
    for target in (2, -1, 0.5, True, "a"):
        with pytest.raises(SchemaError, match="from 0 to 1"):
            model.contributions(NUMBERS, target=target)


def test_the_result_is_of_the_tables_kind_with_the_read_columns_in_the_order_of_fit(table):
    data = table({"id": range(200), **PEOPLE[["spend", "age", "city"]].to_dict("list")})
    result = OnnxClassifier(boosted()[0]).contributions(data)
    assert type(result) is type(data)
    assert list(columns(result)) == ["spend", "age", "city", "base"]
    assert_close(pd.DataFrame(columns(result))[NAMES], boosted()[2], 1e-5)


def test_the_index_stays_and_names_follow_their_columns():
    rows = PEOPLE[["spend", "city", "age"]].iloc[[7, 3, 3]]
    result = fitted().contributions(rows)
    assert result.index.tolist() == [7, 3, 3]
    assert_close(result[NAMES], boosted()[2][[7, 3, 3]], 1e-5)


def test_no_rows_give_no_rows():
    result = fitted().contributions(PEOPLE[:0])
    assert (len(result), list(result)) == (0, NAMES)


def test_an_array_gives_an_array_and_a_frame_its_own_names():
    X = NUMBERS.to_numpy()
    model, expected = exported(source := tree(X), X), of_tree(source, X)[:, 0]
    for rows in (X, X[:2], X[:2].tolist()):
        result = model.contributions(rows)
        assert type(result) is np.ndarray
        assert_close(result, expected[: len(rows)], 1e-5)
    named = model.contributions(NUMBERS.set_axis(["u", "base", "w"], axis=1))
    assert list(named) == ["u", "base", "w", "base_"]
    assert_close(named, expected, 1e-5)


def test_a_column_called_base_loses_nothing():
    X = NUMBERS.set_axis(["base", "base_", "c"], axis=1)
    result = exported(source := tree(X), X).contributions(X)
    assert list(result) == ["base", "base_", "c", "base__"]
    assert_close(result, of_tree(source, X), 1e-5)


def test_a_column_that_no_tree_tests_gets_zeros():
    X = NUMBERS.assign(flat=1.0)
    result = exported(tree(X), X).contributions(X)
    assert list(result) == [*X, "base"]
    assert not result.flat.any()


def test_features_of_several_columns_keep_their_own_names():
    source = make_pipeline(PCA(2), DecisionTreeRegressor(max_depth=3)).fit(NUMBERS, AMOUNT)
    result = exported(source, NUMBERS).contributions(NUMBERS)
    assert list(result)[-3:] == ["pca0", "pca1", "base"]
    assert_close(result.iloc[:, -3:], of_tree(source[-1], source[0].transform(NUMBERS)), 1e-5)


def test_a_linear_model_behind_a_scaler_knows_its_means():
    X = NUMBERS.to_numpy(float) + 3
    source = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, THREE)
    assert_explains(exported(source, X), X, of_linear(source.decision_function, X, X))


def test_a_null_that_the_trees_take_is_explained():
    _, source, _ = boosted()
    rows = PEOPLE[:5].assign(age=[None, 1.0, None, 0.0, 2.0])
    expected = of_lightgbm(source[-1], source[0].transform(rows))[:, 0, 3]
    assert_close(fitted().contributions(rows).age, expected, 1e-5)


def test_a_row_without_a_score_has_no_values(table):
    X = NUMBERS.astype(float)
    source = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, TWO)
    rows = table({"a": [1.0, 2.0], "b": [0.0, None], "c": [1.0, 1.0]})
    first, second = zip(*columns(exported(source, X).contributions(rows)).values(), strict=True)
    assert second == (None,) * 4
    margins = source.decision_function(pd.DataFrame([[1.0, 0, 1]], columns=[*X]))
    assert_close(sum(first), margins)


def test_a_null_that_cannot_be_fed_is_an_error_or_a_row_of_nulls(table):
    X = (NUMBERS * 9).astype(int)
    model = OnnxRegressor(skl2onnx.to_onnx(source := tree(X), X.to_numpy())).fit(X)
    rows = table({"a": [1, 2], "b": [0, None], "c": [1, 1]})
    with pytest.raises(CastError) as caught:
        model.contributions(rows, background=X)
    assert (caught.value.column, caught.value.row) == ("b", 1)
    found = model.set_params(handle_missing="propagate").contributions(rows, background=X)
    first, second = zip(*columns(found).values(), strict=True)
    assert second == (None,) * 4
    assert_close(first, of_tree(source, [[1, 0, 1]]), 1e-5)


@pytest.mark.parametrize("backend", ["auto", "ort"])
@pytest.mark.parametrize(("column", "value"), [("city", "Rome"), ("age", "old")])
def test_a_row_that_cannot_be_predicted_cannot_be_explained(backend, column, value):
    rows, model = PEOPLE[:4].to_dict("records"), fitted(backend=backend)
    rows[2][column] = value
    for data in (rows, pd.DataFrame(rows)):
        with pytest.raises(OnnxTransformError) as caught:
            model.contributions(data)
        assert (caught.value.column, caught.value.row) == (column, 2)


@pytest.mark.parametrize("kind", ["trees", "classes", "linear"])
def test_the_bits_do_not_depend_on_the_batch_or_the_threads(kind):
    proto, X = boosted(2 if kind == "trees" else 3)[0], pd.concat([PEOPLE] * 8)
    options = {}
    if kind == "linear":
        source = make_pipeline(boosted()[1][0], LogisticRegression()).fit(PEOPLE, THREE)
        proto, options = to_onnx(source, PEOPLE), {"background": X}
    model = OnnxClassifier(proto, threads=1).fit(X)
    expected = model.contributions(X, **options).to_numpy()
    assert (expected[:200] == expected[-200:]).all()
    assert (model.contributions(X.iloc[5].to_dict(), **options) == expected[5]).all()
    for settings in ({"threads": 3}, {"batch_size": 37}, {"backend": "stream"}):
        assert (model.set_params(**settings).contributions(X, **options) == expected).all(axis=None)


@pytest.mark.parametrize("limit", [None, "128MiB"])
def test_threads_share_an_estimator_for_predictions_and_any_target(limit):
    model, (_, source, values) = fitted(3, memory_limit=limit), boosted(3)

    def work(number):
        row, target = PEOPLE.iloc[number].to_dict(), source.classes_[number % 3]
        assert_close(model.contributions(row, target=target), values[number, number % 3], 1e-5)
        return model.predict(row)[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(24))) == source.predict(PEOPLE[:24]).tolist()


def test_explaining_leaves_no_trace_in_the_estimator():
    model = fitted()
    before = pickle.dumps(model)
    model.contributions(PEOPLE, background=PEOPLE[:50])
    assert len(pickle.dumps(model)) == len(before)
    assert_explains(pickle.loads(pickle.dumps(model)), PEOPLE, boosted()[2])


def test_a_network_is_refused_with_the_reason():
    with pytest.raises(ModelError, match=r"no exact contributions.*Tanh"):
        OnnxRegressor(mlp(3, 4, 1)).contributions(NUMBERS, background=NUMBERS)


def test_a_lazy_table_is_sent_to_the_output():
    with pytest.raises(SchemaError, match=r"outputs=Contributions\(\)"):
        fitted().contributions(pl.from_pandas(PEOPLE).lazy())


def test_without_fit_the_order_of_a_dicts_keys_does_not_matter():
    row = PEOPLE[:1].to_dict("records")[0]
    backwards = dict(reversed(row.items()))
    expected = fitted().contributions(PEOPLE[:1]).to_numpy()
    unfitted = OnnxClassifier(boosted(2)[0])
    np.testing.assert_array_equal(unfitted.contributions(backwards), expected)
    np.testing.assert_array_equal(unfitted.contributions([backwards, row])[1:], expected)


def test_a_path_is_no_background():
    with pytest.raises(SchemaError, match=r"The background is 'rows\.csv'"):
        fitted().contributions(PEOPLE, background="rows.csv")
