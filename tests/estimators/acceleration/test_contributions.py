"""An accelerated estimator's contributions, against its source's own, wherever its steps run."""

import pickle
import warnings

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xgboost
from sklearn import clone, linear_model, naive_bayes
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.ensemble import VotingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVR

from onnxtransform import ModelError, OnnxRegressor, SchemaError, accelerate, to_onnx
from onnxtransform._export.parts import our_steps
from tests.estimators.acceleration.answers import places
from tests.estimators.saved import FOLDER
from tests.export import sources as s
from tests.export.everyday import FUNCTION, customers, split_at_vowels

FRAME, SIGNAL = customers(90, 0)
FRAME = FRAME.set_axis(FRAME.index[::-1] + 100)
X, TEXTS = FRAME[["m0", "plan", "m1", "m2"]], FRAME[["m0", "review", "plan"]]
NUMBERS = X[["m0", "m1", "m2"]]
Ridge = linear_model.Ridge


def untraceable(table):
    return table.apply(lambda row: row * 2 + row.sum(), axis=1)


def both(*steps, table=X, y=SIGNAL, **settings):
    source = s.fitted(make_pipeline(*steps), table, y)
    return source, accelerate(source, table, **settings)


def features(source, table):
    found = source[:-1].transform(table)
    return found.toarray() if hasattr(found, "toarray") else np.asarray(found, float)


def by_library(source, table):
    return source[-1].predict(features(source, table), pred_contrib=True)


def by_weights(source, table, background, weights=None, intercept=None):
    weights = np.ravel(source[-1].coef_) if weights is None else weights
    intercept = source[-1].intercept_ if intercept is None else intercept
    means = features(source, background).mean(axis=0)
    base = np.full(len(table), means @ weights + intercept)
    return np.column_stack([(features(source, table) - means) * weights, base])


def assert_groups(found, each_feature, groups, table=X):
    """``groups`` has the positions of the features that add up under each name."""
    each_feature = np.asarray(each_feature)
    sums = {name: each_feature[:, own].sum(axis=1) for name, own in groups.items()}
    expected = pd.DataFrame(sums | {"base": each_feature[:, -1]}, table.index)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5, atol=1e-5, check_dtype=False)


def columns(*branches):
    return make_column_transformer((p.OneHotEncoder(), ["plan"]), *branches)


@pytest.fixture(scope="module")
def branched():
    parts = columns((FUNCTION(untraceable), ["m2"]), (FUNCTION(untraceable), ["m0", "m1"]))
    return both(parts, s.lgbm("Regressor"))


BRANCHED = {"plan": [0, 1, 2], "m2": [3], "functiontransformer-2__m0": [4], "functiontransformer-2__m1": [5]}  # fmt: skip


def test_a_branch_in_python_adds_up_under_its_one_column_or_else_has_its_own_names(branched):
    source, fast = branched
    assert [*places(fast).values()].count("Python") == 2
    assert_groups(fast.contributions(X), by_library(source, X), BRANCHED)


def test_the_result_is_of_the_kind_of_x(branched):
    fast, expected = branched[1], branched[1].contributions(X)
    for table in (pa.table(X.reset_index(drop=True)), pl.from_pandas(X)):
        found = fast.contributions(table)
        assert type(found) is type(table)
        pd.testing.assert_frame_equal(found.to_pandas(), expected.reset_index(drop=True))
    assert fast.contributions(X.iloc[3].to_dict()).tolist() == expected[3:4].to_numpy().tolist()
    pd.testing.assert_frame_equal(fast.contributions(X.iloc[3]), expected[3:4])


def test_they_survive_pickles_and_clones(branched):
    for fast in (pickle.loads(pickle.dumps(branched[1])), clone(branched[1])):
        assert_groups(fast.contributions(X), by_library(branched[0], X), BRANCHED)
    assert b"lightgbm" not in pickle.dumps(branched[1])


def test_a_pickle_of_format_6_asks_to_be_accelerated_again():
    fast = pickle.loads((FOLDER / "format-6" / "accelerated.pickle").read_bytes())
    table = pd.DataFrame({"a": [1.0, np.nan], "b": [1.0, 0.0]})
    for each in (fast, pickle.loads(pickle.dumps(fast))):
        with pytest.raises(ModelError, match="call accelerate again"):
            each.contributions(table)
    assert fast.audit(table).nulls.to_dict() == {"a": 1, "b": 0}


def test_a_name_that_python_may_have_changed_never_passes_for_the_column():
    source, fast = both(FUNCTION(untraceable), p.StandardScaler(), Ridge(), table=NUMBERS)
    groups = {f"m{n} (after functiontransformer)": [n] for n in range(3)}
    assert_groups(fast.contributions(NUMBERS), by_weights(source, NUMBERS, NUMBERS), groups)


def test_a_listed_step_in_python_keeps_its_columns_and_its_means():
    source, fast = both(p.PowerTransformer(), Ridge(), table=NUMBERS)
    assert [*places(fast).values()] == ["Python", "ONNX"]
    groups = {"m0": [0], "m1": [1], "m2": [2]}
    assert_groups(fast.contributions(NUMBERS), by_weights(source, NUMBERS, NUMBERS), groups)


@pytest.mark.slow
def test_traced_code_that_stays_for_its_speed_keeps_its_columns():
    code = FUNCTION(lambda t: t.assign(plan=t.plan.str.upper(), m1=t.m1 / t.m2))
    parts = make_column_transformer((p.OneHotEncoder(), ["plan"]), remainder="passthrough", verbose_feature_names_out=False)  # fmt: skip
    source, fast = both(code, parts, s.lgbm("Regressor"))
    assert places(fast)["functiontransformer"] == "Python"
    groups = {"m0": [3], "plan": [0, 1, 2], "m2": [5], "m1 (after functiontransformer)": [4]}
    assert_groups(fast.contributions(X), by_library(source, X), groups)


@pytest.mark.slow
def test_a_trace_that_fails_the_check_says_nothing_of_the_columns():
    def swaps(table):
        is_real = type(table).__module__.startswith("pandas")
        return table.assign(m0=table.m1 * 2) if is_real else table.assign(m0=table.m0 * 2)

    fast = both(FUNCTION(swaps), s.lgbm("Regressor"), table=NUMBERS)[1]
    assert {*fast.contributions(NUMBERS)}.isdisjoint(NUMBERS)


@pytest.mark.slow
def test_a_graph_and_then_python_and_then_a_graph():
    table = FRAME[["income", "spend", "plan", "m0"]]
    first = make_column_transformer((p.OneHotEncoder(), ["plan"]), remainder="passthrough")
    second = make_column_transformer((KNNImputer(add_indicator=True), [3, 4]), (FUNCTION(np.cumsum, kw_args={"axis": 1}), [0, 1, 2]), ("passthrough", [5]))  # fmt: skip
    source, fast = both(first, second, s.lgbm("Regressor"), table=table)
    own = {f"knnimputer__remainder__{name}": [n] for n, name in enumerate(["income", "spend"])}
    groups = {"income": [2], "spend": [3], "plan": [4, 5, 6], "m0": [7]} | own
    assert_groups(fast.contributions(table), by_library(source, table), groups)


def test_features_of_several_columns_without_names_are_refused():
    fast = both(FUNCTION(lambda t: np.sort(t, axis=1)), s.lgbm("Regressor"), table=NUMBERS)[1]
    with pytest.raises(ModelError, match="gives them no names"):
        fast.contributions(NUMBERS)


@pytest.mark.slow
def test_the_background_goes_through_the_steps_in_python_and_may_be_lazy():
    source, fast = both(columns((FUNCTION(untraceable), ["m0"])), Ridge())
    with pytest.raises(SchemaError, match="background=X_train"):
        fast.contributions(X)
    expected = by_weights(source, X, X[:30])
    for background in (X[:30], pl.from_pandas(X[:30]).lazy()):
        found = fast.contributions(X, background=background)
        assert_groups(found, expected, {"m0": [3], "plan": [0, 1, 2]})


def with_words(model, y, vectorizer=None):
    words = vectorizer or HashingVectorizer(n_features=300)
    source, fast = both(columns((words, "review"), ("passthrough", ["m0"])), model, table=TEXTS.assign(m0=X.m0.abs()), y=y)  # fmt: skip
    assert {*places(fast).values()} == {"Python"}
    return source, fast


POSITIVE = TEXTS.assign(m0=X.m0.abs())
WORDS = {"m0": [303], "review": [*range(3, 303)], "plan": [0, 1, 2]}


@pytest.mark.slow
def test_a_linear_model_in_python_explains_each_class():
    source, fast = with_words(linear_model.LogisticRegression(), s.target(SIGNAL, "words"))
    model, rows = source[-1], POSITIVE
    each = [by_weights(source, rows, rows[:40], *own) for own in zip(model.coef_, model.intercept_, strict=True)]  # fmt: skip
    for name, expected in zip(model.classes_, each, strict=True):
        assert_groups(fast.contributions(rows, target=name, background=rows[:40]), expected, WORDS)
    predicted = np.array(each)[source.decision_function(rows).argmax(axis=1), np.arange(len(rows))]
    copy = pickle.loads(pickle.dumps(fast))
    assert_groups(copy.contributions(rows, background=rows[:40]), predicted, WORDS)
    with pytest.raises(SchemaError, match="background=X_train"):
        fast.contributions(rows)
    with pytest.raises(SchemaError, match="not a class"):
        fast.contributions(rows, target="other", background=rows)


def log_odds(source, rows):
    return np.diff(np.log(source.predict_proba(rows)))[:, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "kind", "target", "margin"),
    [
        (linear_model.SGDClassifier(), "two", None, lambda m, t: m.decision_function(t)),
        (linear_model.LogisticRegression(), "yes", False, lambda m, t: -m.decision_function(t)),
        (linear_model.PoissonRegressor(), "number", None, lambda m, t: np.log(m.predict(t))),
        (linear_model.Ridge(), "labels", 1, lambda m, t: m.predict(t)[:, 1]),
        (linear_model.RidgeClassifier(), "labels", 1, lambda m, t: m.decision_function(t)[:, 1]),
        (naive_bayes.MultinomialNB(), "three", 2, lambda m, t: m[-1].predict_joint_log_proba(features(m, t))[:, 2]),
        (naive_bayes.ComplementNB(), "two", None, lambda m, t: m[-1].predict_joint_log_proba(features(m, t))[:, 1]),
        (OneVsRestClassifier(linear_model.LogisticRegression()), "three", None, lambda m, t: m.decision_function(t).max(axis=1)),
        (OneVsRestClassifier(naive_bayes.MultinomialNB()), "two", None, log_odds),
        (VotingRegressor([("a", Ridge()), ("b", s.lgbm("Regressor"))]), "number", None, lambda m, t: m.predict(t)),
    ],
)  # fmt: skip
def test_a_row_of_a_model_in_python_sums_to_its_margin(model, kind, target, margin):
    y = np.c_[SIGNAL > 0, SIGNAL > 1].astype(int) if kind == "labels" else s.target(SIGNAL, kind)
    source, fast = with_words(model, y, HashingVectorizer(n_features=300, alternate_sign=False))
    found = fast.contributions(POSITIVE, target=target, background=POSITIVE)
    assert [*found] == [*WORDS, "base"]
    np.testing.assert_allclose(found.sum(axis=1), margin(source, POSITIVE), 1e-5, 1e-5)


@pytest.mark.slow
def test_trees_that_stay_in_python_for_their_speed_get_a_graph_for_contributions():
    source, fast = with_words(s.lgbm("Regressor"), SIGNAL)
    assert_groups(fast.contributions(POSITIVE), by_library(source, POSITIVE), WORDS)


@pytest.mark.slow
def test_all_that_comes_from_a_series_of_texts_adds_up_under_it():
    steps = CountVectorizer(tokenizer=split_at_vowels), TruncatedSVD(3), p.StandardScaler()
    source, fast = both(*steps, Ridge(), table=TEXTS.review)
    expected = by_weights(source, TEXTS.review, TEXTS.review)
    assert_groups(fast.contributions(TEXTS.review), expected, {"review": [0, 1, 2]})
    np.testing.assert_allclose(fast.contributions([*TEXTS.review])[:, 1], expected[:, -1])


def test_a_frozen_scaler_has_not_the_means_of_the_model():
    scaler = FrozenEstimator(p.StandardScaler().fit(NUMBERS[:5]))
    with pytest.raises(SchemaError, match="background"):
        both(scaler, Ridge(), table=NUMBERS)[1].contributions(NUMBERS)


@pytest.mark.slow
@pytest.mark.parametrize("table", [NUMBERS, NUMBERS.to_numpy()], ids=["frame", "array"])
def test_bare_boosters_give_what_their_libraries_give(table):
    y = s.target(SIGNAL, "three")
    settings = {"objective": "multiclass", "num_class": 3, "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(table, y), 4)
    found = accelerate(booster, table).contributions(table, target=1)
    np.testing.assert_allclose(found, booster.predict(table, pred_contrib=True)[:, 4:8], atol=1e-5)
    booster = xgboost.train({"nthread": 1}, xgboost.DMatrix(table, SIGNAL), 4)
    found = accelerate(booster, table).contributions(table)
    np.testing.assert_allclose(found, booster.predict(xgboost.DMatrix(table), pred_contribs=True), atol=1e-5)  # fmt: skip
    assert type(found) is type(table)


@pytest.mark.parametrize("labels", [[7, 3, 5], ["base", "base_", "pca0"]])
def test_a_column_keeps_its_label(labels):
    table = NUMBERS.set_axis(labels, axis=1)
    found = both(p.StandardScaler(), Ridge(), table=table)[1].contributions(table)
    assert [*found] == [*labels, "base__" if "base" in labels else "base"]


@pytest.mark.parametrize(
    ("model", "reason"), [(SVR(), "neither a sum"), (KNeighborsRegressor(), "stays in Python")]
)
def test_other_models_say_why_they_have_none(model, reason):
    with pytest.raises(ModelError, match=reason):
        both(model, table=NUMBERS)[1].contributions(NUMBERS)


def test_a_model_of_ours_points_to_its_own_method():
    export = to_onnx(Ridge().fit(NUMBERS, SIGNAL), NUMBERS)
    with pytest.raises(ModelError, match="that step's own contributions"):
        both(OnnxRegressor(export), table=NUMBERS)[1].contributions(NUMBERS)


def test_the_features_of_a_dict_vectorizer_add_up_under_their_keys():
    """The first rows have only one of the keys."""
    rows = [{"plan": each} for each in X.plan[:70]] + X[["plan", "m0"]][70:].to_dict("records")
    source, fast = both(DictVectorizer(), Ridge(), table=rows)
    m0, *plans, base = by_weights(source, rows, rows).T
    np.testing.assert_allclose(fast.contributions(rows, background=rows), np.c_[sum(plans), m0, base], atol=1e-9)  # fmt: skip


def test_a_transformer_has_none():
    assert not hasattr(both(PCA(), table=NUMBERS)[1], "contributions")


def test_a_model_without_names_takes_those_of_a_frame():
    table = NUMBERS.set_axis(["a", "base", "c"], axis=1)
    for first in (p.StandardScaler(), p.PowerTransformer()):
        source, fast = both(first, Ridge(), table=table.to_numpy())
        with warnings.catch_warnings(action="ignore"):
            found = fast.contributions(table)
        assert [*found] == ["a", "base", "c", "base_"] and found.index.equals(table.index)
        np.testing.assert_allclose(found, by_weights(source, *[table.to_numpy()] * 2), atol=1e-6)


@pytest.mark.slow
def test_code_in_python_that_reads_by_position_needs_the_columns_in_their_order():
    def by_position(t):
        return pd.DataFrame({"n": t.iloc[:, 0], "plan": t.plan.str.upper()})

    def by_name(t):
        return pd.DataFrame({"n": t.m0, "plan": t.plan.str.upper()})

    swapped, groups = X[["m1", "plan", "m0", "m2"]], {"m0": [3], "plan": [0, 1, 2]}
    for code in (by_name, by_position):
        source, fast = both(FUNCTION(code), columns(("passthrough", ["n"])), s.lgbm("Regressor"))
        assert places(fast)["functiontransformer"] == "Python"
        assert_groups(fast.contributions(X), by_library(source, X), groups)
        if code is by_name:
            assert_groups(fast.contributions(swapped), by_library(source, X), groups)
    with pytest.raises(SchemaError, match="their order"):
        fast.contributions(swapped)


@pytest.mark.slow
def test_all_graphs_take_turns_under_a_limit():
    inner = make_pipeline(p.OneHotEncoder(sparse_output=False), FUNCTION(np.cumsum, kw_args={"axis": 1}))  # fmt: skip
    parts = make_column_transformer((inner, ["plan"]), remainder="passthrough")
    source, fast = both(parts, s.lgbm(), y=SIGNAL > 0, memory_limit="64MiB")
    many = pd.concat([X] * 4)

    def loaded():
        runtimes = [step._ready().runtime for step in our_steps(fast)]
        assert len(runtimes) > 2
        runners = [[a.runner for a in r._accounts.values() if a.runner] for r in runtimes]
        return sum(any(each._loader._entries for each in own) for own in runners)

    for call in (fast.predict_proba, lambda t: fast.contributions(t, background=t), fast.predict):
        call(many)
        assert loaded() == 1
    groups = {"m0": [3], "plan": [0, 1, 2], "m1": [4], "m2": [5]}
    assert_groups(fast.contributions(many), by_library(source, many), groups, many)


def test_audit_counts_what_a_graph_looks_up_and_does_not_guess_for_python(branched):
    table = X.assign(plan=["pro ", *X.plan[1:]], m0=[np.nan, "text", *X.m0[2:]], more=1)
    found = branched[1].audit(table)
    assert found.nulls.to_dict() == {"m0": 1, "plan": 0, "m1": 0, "m2": 0}
    assert found.unknown.dropna().to_dict() == {"plan": 1}
    assert found.commonest["plan"] == ["pro "]


def test_audit_counts_only_nulls_where_no_step_is_a_graph():
    found = both(KNeighborsRegressor(), table=NUMBERS)[1].audit(NUMBERS.assign(m1=np.nan))
    assert found.nulls.to_dict() == {"m0": 0, "m1": len(X), "m2": 0}
    assert found.unknown.isna().all()


@pytest.mark.slow
def test_audit_follows_steps_in_python_to_the_graph_behind_them():
    clean = FUNCTION(lambda t: t.assign(plan=[each.strip() for each in t.plan]))
    fast = both(clean, columns(), Ridge())[1]
    found = fast.audit(X.assign(plan=["pro ", "Pro", *X.plan[2:]]))
    assert found.unknown[[*X]].isna().all()
    assert found.commonest["plan (after functiontransformer)"] == ["Pro"]


@pytest.mark.slow
def test_audit_reads_a_branch_that_starts_in_a_graph_and_a_lazy_table():
    inner = make_pipeline(p.OneHotEncoder(sparse_output=False), FUNCTION(np.sort))
    table = X.assign(plan=["free", *X.plan[1:]])
    fast = both(make_column_transformer((inner, ["plan"]), remainder="passthrough"), Ridge())[1]
    assert fast.audit(table).unknown.to_dict() == {"m0": 0, "plan": 1, "m1": 0, "m2": 0}
    assert both(columns(), Ridge())[1].audit(pl.from_pandas(table).lazy()).unknown["plan"] == 1


def test_audit_does_not_vouch_for_a_number_that_a_later_step_may_look_up():
    found = both(columns(("passthrough", ["m0"])), KNeighborsRegressor())[1].audit(X)
    assert found.unknown["plan"] == 0 and pd.isna(found.unknown["m0"])
