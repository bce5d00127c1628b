"""What accelerate promises beside the answers: its plan, its surface, and what it holds."""

import copy
import ctypes
import pickle
import threading

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import preprocessing as p
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import (
    CastError,
    ModelError,
    OnnxTransformer,
    OnnxTransformError,
    SchemaError,
    accelerate,
    configure,
    to_onnx,
)
from onnxtransform._export.parts import our_steps, parts_of
from tests.estimators.acceleration.answers import assert_same, assert_same_answers, places
from tests.export import sources as s

FRAME, SIGNAL = s.churn(60)
X, Y = FRAME[["score", "age", "plan"]], s.target(SIGNAL, "words").astype(object)
LATER = s.churn(30, seed=1)[0][X.columns].set_axis(list("abcdefghijklmnopqrstuvwxyzABCD"))
NUMBERS = X[["score", "age"]].astype(float)


def running_total(X):
    return X.cumsum()


class Opaque(TransformerMixin, BaseEstimator):
    """No trace gets through it, and its result shows the last bit of its input."""

    def fit(self, X, y=None):
        self.shift_ = len(X)
        return self

    def transform(self, X):
        digits = np.vectorize(lambda each: sum(map(ord, repr(each))) % 97, otypes=[float])
        return digits(np.array(X, float)) + self.shift_


def columns(numbers=None):
    return make_column_transformer(
        (numbers or p.StandardScaler(), ["score", "age"]), (p.OneHotEncoder(), ["plan"])
    )


def codes():
    return p.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def tree():
    return DecisionTreeClassifier(max_depth=4, random_state=0)


@pytest.fixture(scope="module")
def whole():
    source = make_pipeline(columns(), LogisticRegression()).fit(X, Y)
    return source, accelerate(source, X)


@pytest.fixture(scope="module")
def branched():
    branch = make_pipeline(codes(), Opaque())
    source = make_pipeline(columns(branch), tree()).fit(X, Y)
    return source, accelerate(source, X)


def test_it_has_the_methods_and_attributes_of_its_source(whole):
    source, fast = whole
    assert_same_answers(fast, source, LATER, LATER[:1])
    assert is_classifier(fast) and not hasattr(fast, "get_feature_names_out")
    for name in ("classes_", "feature_names_in_"):
        assert_same(getattr(fast, name), getattr(source, name))
    assert (fast.n_features_in_, fast.score(X, Y)) == (3, source.score(X, Y))


def test_a_pipeline_that_exports_whole_holds_none_of_its_steps(whole):
    assert places(whole[1]) == {"columntransformer": "ONNX", "logisticregression": "ONNX"}
    assert b"sklearn" not in pickle.dumps(whole[1])


def test_the_methods_share_one_model_in_a_pickle(whole):
    (model,) = {step.model for step in our_steps(whole[1])}
    assert pickle.dumps(whole[1]).count(model) == 1


def test_a_branch_stays_in_python_beside_the_graph(branched):
    source, fast = branched
    assert places(fast) == {
        "columntransformer": "ONNX",
        "columntransformer__pipeline__ordinalencoder": "ONNX",
        "columntransformer__pipeline__opaque": "Python",
        "decisiontreeclassifier": "ONNX",
    }
    assert_same_answers(fast, source, LATER, LATER[LATER.columns[::-1]])
    held = {type(each).__name__ for each in parts_of(pickle.loads(pickle.dumps(fast)))}
    assert held == {"Accelerated", "OnnxTransformer", "Opaque"}


def test_the_plan_says_why(branched):
    (line,) = (each for each in repr(branched[1].plan_).splitlines() if "Python" in each)
    assert "Opaque" in line and "test_accelerate.py" in line


@pytest.mark.parametrize("fixture", ["whole", "branched"])
def test_any_table_and_a_dict_give_the_same_answers(request, fixture):
    source, fast = request.getfixturevalue(fixture)
    expected, rows = source.predict_proba(LATER), LATER.to_dict("records")
    for table in (rows, pl.from_pandas(LATER), pa.Table.from_pandas(LATER, preserve_index=False)):
        assert_same(fast.predict_proba(table), expected)
    for row in (rows[0], LATER.iloc[0]):
        assert_same(fast.predict_proba(row), expected[:1])


@pytest.mark.parametrize("fixture", ["whole", "branched"])
def test_a_missing_column_is_named(request, fixture):
    with pytest.raises(SchemaError, match="lacks 'age'"):
        request.getfixturevalue(fixture)[1].predict(LATER.drop(columns="age"))


def test_a_value_that_the_source_refuses_names_its_column_and_row(whole):
    table = LATER.assign(score=LATER.score.mask(LATER.index == "c"))
    with pytest.raises(ValueError, match="NaN"):
        whole[0].predict(table)
    with pytest.raises(CastError, match="Hint: correct or fill") as raised:
        whole[1].predict(table)
    assert (raised.value.column, raised.value.row) == ("score", 2)


def test_a_step_in_the_middle_gets_the_frame_that_it_had():
    first = codes().set_output(transform="pandas")
    source = make_pipeline(first, p.FunctionTransformer(running_total), Ridge()).fit(
        NUMBERS, SIGNAL
    )
    fast = accelerate(source, NUMBERS)
    assert [*places(fast).values()] == ["ONNX", "Python", "ONNX"]
    assert is_regressor(fast)
    assert_same_answers(fast, source, LATER[["score", "age"]].astype(float))


def test_a_step_that_rounds_otherwise_stays_in_front_of_python():
    steps = codes(), PCA(), Opaque(), tree()
    source = make_pipeline(*steps).fit(NUMBERS.to_numpy(), Y)
    fast = accelerate(source, NUMBERS.to_numpy())
    assert [*places(fast).values()] == ["ONNX", "Python", "Python", "ONNX"]
    assert_same_answers(fast, source, np.random.default_rng(0).permuted(NUMBERS.to_numpy(), axis=0))


def test_a_branch_of_a_union_stays_for_an_array():
    array = NUMBERS.to_numpy()
    source = make_pipeline(make_union(p.MaxAbsScaler(), Opaque()), tree()).fit(array, Y)
    fast = accelerate(source, array)
    assert [*places(fast).values()] == ["ONNX", "Python", "ONNX"]
    assert_same_answers(fast, source, array[::-1] * 1.1)


def test_a_step_that_is_faster_as_it_is_stays():
    source = make_pipeline(p.StandardScaler(), KNeighborsClassifier()).fit(NUMBERS, Y)
    fast = accelerate(source, NUMBERS)
    assert fast.plan_.steps[-1].runs_in == "Python" and "faster" in fast.plan_.steps[-1].reason
    assert_same_answers(fast, source, NUMBERS * 1.1)


@pytest.mark.parametrize(
    ("steps", "runs_in"),
    [
        ([p.StandardScaler()], ["Python"]),
        ([p.StandardScaler(), GaussianNB()], ["Python", "Python"]),
        ([codes(), GaussianNB()], ["ONNX", "ONNX"]),
        ([p.PowerTransformer(), LogisticRegression()], ["Python", "ONNX"]),
    ],
)
def test_a_step_that_gains_nothing_stays_unless_its_graph_has_one_that_does(steps, runs_in):
    assert [*places(accelerate(make_pipeline(*steps).fit(NUMBERS, Y), NUMBERS)).values()] == runs_in


def test_training_the_source_again_changes_nothing():
    source = make_pipeline(Opaque(), tree()).fit(NUMBERS, Y)
    expected, fast = source.predict(NUMBERS), accelerate(source, NUMBERS)
    source.fit(NUMBERS[:20], Y[:20])
    assert_same(fast.predict(NUMBERS), expected)
    assert_same(fast.fit(NUMBERS[:20], Y[:20]).predict(NUMBERS), expected)
    assert_same(clone(fast).predict(NUMBERS), expected)


def test_a_step_that_cannot_be_copied_stays_all_the_same():
    source = make_pipeline(Opaque(), tree()).fit(NUMBERS, Y)
    source[0].lock_, source[0].pointer_ = threading.Lock(), ctypes.pointer(ctypes.c_int())
    assert_same_answers(accelerate(source, NUMBERS), source, NUMBERS)


def test_an_object_without_scikit_learns_base_class_is_taken():
    class Rule:
        def predict(self, X):
            return [each > 40 for each in X.age]

    fast = accelerate(Rule(), X)
    assert fast.predict(X) == Rule().predict(X) and places(fast) == {"rule": "Python"}


@pytest.mark.parametrize("library", ["default", "pandas", "polars"])
def test_a_transformer_keeps_its_kind_of_result_and_its_names(library):
    encoder = p.OneHotEncoder(sparse_output=False, dtype=int)
    parts = (p.StandardScaler(), ["score"]), (encoder, ["plan"])
    source = make_column_transformer(*parts, remainder="passthrough").set_output(transform=library)
    fast = accelerate(source.fit(X), X)
    assert places(fast) == {"columntransformer": "Python" if library == "polars" else "ONNX"}
    assert_same_answers(fast, source, LATER)
    assert_same(fast.get_feature_names_out(), source.get_feature_names_out())


def test_it_is_a_step_of_a_pipeline_with_frames_as_output():
    source = PCA().fit(NUMBERS)
    outer = make_pipeline(accelerate(source, NUMBERS), p.Binarizer()).set_output(transform="pandas")
    later = LATER[["score", "age"]].astype(float)
    expected = pd.DataFrame(
        source.transform(later) > 0, later.index, source.get_feature_names_out(), float
    )
    assert_same(outer.fit(NUMBERS[:9]).transform(later), expected)


@pytest.mark.slow
def test_it_works_with_scikit_learns_tools(whole):
    source, fast = whole
    assert get_scorer("neg_log_loss")(fast, X, Y) == pytest.approx(get_scorer("neg_log_loss")(source, X, Y))  # fmt: skip
    ours, theirs = (permutation_importance(each, X, Y, random_state=0) for each in (fast, source))
    assert_same(ours.importances, theirs.importances)
    assert CalibratedClassifierCV(fast, cv=2).fit(X, Y).predict_proba(X).shape == (60, 3)
    results = joblib.Parallel(2)(joblib.delayed(fast.predict)(X) for _ in range(2))
    assert_same(results[1], source.predict(X))


def test_score_is_the_sources_own_or_absent():
    search = GridSearchCV(Ridge(), {"alpha": [1]}, cv=2, scoring="neg_mean_absolute_error")
    fast = accelerate(search.fit(NUMBERS, SIGNAL), NUMBERS)
    assert fast.score(NUMBERS, SIGNAL) == pytest.approx(search.score(NUMBERS, SIGNAL))
    behind = make_pipeline(p.MaxAbsScaler(), search).fit(NUMBERS, SIGNAL)
    assert accelerate(behind, NUMBERS).score(NUMBERS, SIGNAL) == pytest.approx(
        behind.score(NUMBERS, SIGNAL)
    )
    assert not hasattr(accelerate(PoissonRegressor().fit(NUMBERS, X.age), NUMBERS), "score")


def test_settings_reach_each_graph_and_the_methods_take_turns_under_a_limit(branched):
    source, fast = branched[0], configure(copy.deepcopy(branched[1]), memory_limit="64MiB")
    assert {step.memory_limit for step in our_steps(fast)} == {"64MiB"}
    assert_same_answers(fast, source, LATER)
    many = pd.concat([LATER] * 10)
    fast.predict(many), fast.predict_proba(many)
    runtimes = (step._ready().runtime for step in our_steps(fast))
    loaded = [a.runner._loader._entries for each in runtimes for a in each._accounts.values()]
    assert sum(map(bool, loaded)) == 1
    assert {step.threads for step in our_steps(accelerate(tree().fit(NUMBERS, Y), NUMBERS, threads=1))} == {1}  # fmt: skip


def test_a_step_of_ours_is_left_as_it_is():
    step = OnnxTransformer(to_onnx(p.StandardScaler().fit(NUMBERS), NUMBERS), threads=1)
    source = make_pipeline(step, tree()).fit(NUMBERS, Y)
    fast = accelerate(source, NUMBERS, memory_limit="1GiB")
    assert_same_answers(fast, source, NUMBERS)
    assert step.memory_limit is None and {each.memory_limit for each in our_steps(fast)} == {"1GiB"}


def test_misuse_is_named():
    source = tree().fit(NUMBERS, Y)
    with pytest.raises(NotFittedError):
        accelerate(tree(), NUMBERS)
    with pytest.raises(OnnxTransformError, match="did you mean 'threads'"):
        accelerate(source, NUMBERS, thread=1)
    with pytest.raises(SchemaError, match="no rows"):
        accelerate(source, NUMBERS[:0])
    with pytest.raises(ModelError, match="str has neither predict nor transform"):
        accelerate("model.onnx", NUMBERS)
    with pytest.raises(ValueError, match="feature names should match"):
        accelerate(source, X)
