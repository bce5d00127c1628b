"""CatBoost's target statistics, whose categories the model keeps only as hashes."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from onnxtransform import CastError, ModelError, accelerate, to_onnx
from tests.export.sources import cat, check, fitted, target

CODED = ["shop", "region", "member"]


def orders(rows=400, seed=0, shops=6, regions=4):
    """The signal lies in combinations, so that CatBoost makes statistics of them."""
    random = np.random.default_rng(seed)
    shop, region, member = (random.integers(count, size=rows) for count in (shops, regions, 2))
    price = random.lognormal(size=rows)
    signal = (shop % 2 + 1.0) * (region % 2 - 0.4) * (member + 1) * np.where(price > 1, 1, -0.5)
    price[random.random(rows) < 0.1] = np.nan
    columns = {"shop": [f"shöp {n}" for n in shop], "region": region - 1, "member": member > 0}
    return pd.DataFrame({"price": price, **columns}), signal + shop % 2 + random.random(rows)


def statistics(task="Classifier", **options):
    """CatBoost makes no combinations by default in so few iterations."""
    settings = {"cat_features": CODED, "max_ctr_complexity": 4, "iterations": 30, "depth": 5}
    return cat(task, **settings | options)


X, SIGNAL = orders()
LATER = orders(seed=1, shops=8, regions=6)[0]
TWO = target(SIGNAL, "two")


@pytest.mark.parametrize(
    ("task", "kind"), [("Classifier", "two"), ("Classifier", "words"), ("Regressor", "number")]
)
def test_combinations_of_categories_borders_and_one_hot_values(task, kind):
    ours = check(fitted(statistics(task), X, target(SIGNAL, kind)), X, LATER)
    assert "Trees" in str(ours.plan_)


@pytest.mark.slow
def test_statistics_of_single_columns_need_no_matrix():
    ours = check(fitted(statistics(max_ctr_complexity=1), X, TWO), X, LATER)
    assert "Categories" not in str(ours.plan_)


def test_a_category_of_training_that_x_lacks_is_refused_and_does_not_pass_for_unseen():
    source = fitted(statistics(), X, TWO)
    with pytest.raises(ModelError, match=r"column 'shop' that X does not have.*\n.*training data"):
        to_onnx(source, X[X.shop != "shöp 3"])


@pytest.mark.slow
def test_x_needs_each_category_but_not_each_combination():
    few = pd.concat([X.drop_duplicates(name) for name in CODED])
    check(fitted(statistics(), X, TWO), few, X, LATER)


def test_one_row_is_enough_if_its_columns_list_their_categories():
    types = dict.fromkeys(CODED, "category")
    frame = X.astype(types)
    check(fitted(statistics(), frame, TWO), frame[:1], frame, LATER.astype(types))


@pytest.mark.slow
def test_a_null_category_gets_no_answer_as_in_catboost():
    ours = check(fitted(statistics(), X, TWO), X)
    with pytest.raises(CastError, match=r"'shop'.*row 0"):
        ours.predict(X.assign(shop=X.shop.shift()))


@pytest.mark.slow
def test_behind_an_imputer_and_a_logarithm():
    frame, later = (each.assign(shop=each.shop.mask(each.index % 7 == 0)) for each in (X, LATER))
    columns = make_column_transformer(
        (SimpleImputer(strategy="constant", fill_value="none"), ["shop"]),
        ("passthrough", ["region"]),
        (FunctionTransformer(np.log), ["price"]),
    )
    source = make_pipeline(columns, statistics(cat_features=[0, 1]))
    check(fitted(source, frame, TWO), frame, later)


@pytest.mark.slow
def test_columns_with_many_more_combinations_than_rows():
    pairs = orders(300, shops=150, regions=150)[0]
    frame = pairs.sample(3000, replace=True, random_state=0)
    later = pd.concat([orders(seed=1, shops=160, regions=160)[0], pairs.assign(price=0.5)])
    source = fitted(statistics(model_size_reg=0), frame, frame.index.to_numpy() % 2)
    check(source, frame, later)
    nodes = to_onnx(source, frame).graph.node
    assert sum(node.op_type == "LabelEncoder" for node in nodes) > len(CODED)


@pytest.mark.slow
def test_two_categories_with_one_hash_both_get_its_statistics():
    frame = X.assign(shop=X.shop.replace({"shöp 1": "shop 82856", "shöp 3": "shop 19077"}))
    source = fitted(statistics(), frame, TWO)
    first, second, unseen = (
        source.predict_proba(X.assign(shop=name)) for name in ("shop 82856", "shop 19077", "?")
    )
    assert np.array_equal(first, second)
    assert not np.array_equal(first, unseen)
    check(source, frame, LATER)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("Logloss", TWO),
        ("MultiClass", target(SIGNAL, "words")),
        ("MultiClassOneVsAll", target(SIGNAL, "words")),
        ("MultiLogloss", np.c_[TWO, SIGNAL > 2, X.member]),
    ],
    ids=["two", "three", "one against all", "several labels"],
)
def test_accelerate_gives_each_method_of_a_classifier(loss, y):
    options = {"one_hot_max_size": 9} if loss == "MultiLogloss" else {}
    source = fitted(statistics(loss_function=loss, **options), X, y)
    source.set_probability_threshold(0.3)
    fast = accelerate(source, X)
    np.testing.assert_array_equal(fast.predict(LATER), source.predict(LATER))
    for method in ("predict_proba", "predict_log_proba"):
        found, expected = (getattr(each, method)(LATER) for each in (fast, source))
        np.testing.assert_allclose(found, expected, 1e-6, 1e-6)
