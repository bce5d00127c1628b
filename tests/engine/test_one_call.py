"""A few rows of Python's go through one native call, and get just what the general path gives."""

import gc
import os
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pandas as pd
import pytest
import sklearn

from onnxtransform import (
    CastError,
    Input,
    ModelError,
    OnnxClassifier,
    OnnxTransformer,
    SchemaError,
    _native,
)
from onnxtransform._execution.scheduler.step import Step
from tests.engine.holding import TIMEOUT, hold_batches
from tests.engine.rows import (
    bits,
    check_like_a_batch,
    check_like_the_general_path,
    fitted_export,
    general,
    is_native,
    methods_of,
    outcome,
    program_of,
)
from tests.export import sources as s
from tests.export.everyday import PIPELINES
from tests.helpers import identity, model, save

QUICK = ["columns, XGBoost", "columns, logistic"]
WITHOUT_SESSION = {
    *QUICK,
    *("scaler, logistic", "scaler, logistic of three classes", "scaler, ridge", "scaler, MLP"),
    *("columns, forest", "columns, histogram boosting", "target encoder, gradient boosting"),
    *("category_encoders, LightGBM", "oversampling, forest", "search", "columns alone"),
}
WITH_DATES = {name for name, each in PIPELINES.items() if "joined" in each.columns}
EXPORTS = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name, each in PIPELINES.items()
    if each.whole and isinstance(each.columns, list) and name not in WITH_DATES
]
ROW = {"a": 1.0, "b": 2.0}


def doubling(**options):
    proto = model("(float[N,2] x) => (float[N,2] y) { y = Add(x, x) }")
    return OnnxTransformer(proto, **options).fit([ROW])


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_the_bits_and_the_errors_of_the_general_path(name):
    kind, proto, X = fitted_export(name)
    for each in {kind, OnnxTransformer} if name in QUICK else [kind]:
        estimator, row = each(proto).fit(X), X.dropna().to_dict("records")[0]
        assert all(is_native(estimator, method, row) for method in methods_of(estimator))
        check_like_the_general_path(estimator, X, Random(name), 40)
        if name in WITHOUT_SESSION:
            assert not program_of(estimator).uses_ort
            check_like_a_batch(estimator, X, 20)


@pytest.mark.parametrize("fill", [None, 1])
@pytest.mark.parametrize("kind", ["float", "double", "int64", "uint8", "bool"])
def test_cells_are_cast_as_in_the_general_path(kind, fill):
    X = pd.DataFrame({"a": [1, 0], "b": [0, 1]})
    step = OnnxTransformer(identity(f"{kind}[N,2]"), inputs=Input(["a", "b"], fill=fill)).fit(X)
    assert all(is_native(step, "transform", t) for t in ({"a": 1, "b": 0}, [[1, 0]], X.to_numpy()))
    check_like_the_general_path(step, X, Random(f"{kind}{fill}"), 100)


@pytest.mark.parametrize(
    "inputs",
    [
        {"n": "a", "s": "b"},
        {"n": Input("a", allow_rounding=True), "s": Input("b", fill="?")},
        {"n": Input("b", categories={"b": ["Köln", "Oslo", 3]}), "s": "b"},
        {"n": Input("a", categories={"a": [3, None, 0.5]}, unknown=-1), "s": "b"},
    ],
)
def test_strings_and_categories_are_read_as_in_the_general_path(inputs):
    proto = model("(float[N] n, string[N,1] s) => (y, t) { y = Neg(n) t = Identity(s) }")
    X = pd.DataFrame({"a": [3, 0.5], "unused": [1, 2], "b": ["Oslo", "Köln"]})
    step = OnnxTransformer(proto, inputs=inputs).fit(X)
    assert is_native(step, "transform", {"a": 3, "b": "Köln"})
    check_like_the_general_path(step, X, Random(0), 150)


@pytest.mark.parametrize(
    ("width", "body", "options"),
    [
        (3, "p = Softmax(x)", {"proba": "p", "classes": ["c", "a", "b"]}),
        (3, "p = Identity(x)", {"proba": "p"}),
        (1, "p = Sigmoid(x)", {"proba": "p", "classes": ["yes", "no"]}),
        (3, "p = Identity(x)", {"logits": "p"}),
        (3, "p = Softmax(x) label = ArgMax<axis=1, keepdims=0>(p)", {}),
        (3, "p = Softmax(x) a = Abs(x) label = ArgMax<axis=1, keepdims=0>(a)", {}),
        (3, "p = Softmax(x) label = ArgMin<axis=1, keepdims=0>(p)", {"label": "label"}),
    ],
)
def test_a_classifier_checks_its_scores_as_in_the_general_path(width, body, options):
    outputs = "int64[N] label, " * ("label" in body) + f"float[N,{width}] p"
    X = pd.DataFrame([[0.2, 0.3, 0.5], [0.4, 0.4, 0.2]], columns=[*"abc"]).iloc[:, :width]
    classifier = OnnxClassifier(
        model(f"(float[N,{width}] x) => ({outputs}) {{ {body} }}"), **options
    )
    assert is_native(classifier.fit(X), "predict", X.to_numpy())
    check_like_the_general_path(classifier, X, Random(body), 80)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["two", "words"])
@pytest.mark.parametrize("name", ["LogisticRegression", "RidgeClassifier", "forest"])
def test_a_model_from_skl2onnx_gives_what_the_general_path_does(name, target):
    from skl2onnx import to_onnx as convert
    from sklearn import linear_model, pipeline, preprocessing

    from tests.export.everyday import DENSE, customers, forest

    frame, signal = customers(100, 0)
    last = forest() if name == "forest" else getattr(linear_model, name)()
    X = frame[DENSE]
    source = pipeline.make_pipeline(preprocessing.StandardScaler(), last)
    source.fit(X.to_numpy(), s.target(signal, target))
    classifier = OnnxClassifier(convert(source, X.to_numpy(np.float32)[:1])).fit(X)
    assert all(is_native(classifier, m, X.to_numpy()[:1]) for m in methods_of(classifier))
    check_like_the_general_path(classifier, X, Random(name), 80)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["two", "three"])
@pytest.mark.parametrize("library", ["lgbm", "xgb"])
@pytest.mark.parametrize("named", [True, False])
def test_a_saved_booster_needs_no_session(library, target, named, tmp_path):
    frame, signal = s.churn(150)
    frame["city"] = frame.city.str.replace("[^ -~]", "_", regex=True)  # XGBoost's file needs ASCII
    X = (
        frame[["income", "age", "city"]].astype({"city": "category"})
        if named
        else frame[["income", "age"]]
    )
    source = s.fitted(getattr(s, library)(), X if named else X.to_numpy(), s.target(signal, target))
    path = tmp_path / ("model.txt" if library == "lgbm" else "model.json")
    getattr(source, "booster_", source).save_model(path)
    classifier = OnnxClassifier(path).fit(X)
    assert is_native(classifier, "predict", X[:1].to_dict("records"))
    assert not program_of(classifier).uses_ort
    check_like_the_general_path(classifier, X, Random(library), 80)
    check_like_a_batch(classifier, X, 20)


def test_a_step_without_a_native_form_is_called_back(monkeypatch):
    kind, proto, X = fitted_export("columns, XGBoost")
    rows, expected = X[:5].to_dict("records"), kind(proto).fit(X).predict_proba(X)[:5]
    classifier = kind(proto).fit(X)
    for step in program_of(classifier).steps:
        monkeypatch.setattr(type(step), "add_to_rows", Step.add_to_rows)
    assert is_native(classifier, "predict_proba", rows)
    assert bits(classifier.predict_proba(rows)) == bits(expected)


def test_a_program_that_cannot_be_built_leaves_its_rows_to_the_general_path(monkeypatch):
    monkeypatch.setattr(_native, "MOST_FEW_ROWS", _native.MOST_FEW_ROWS + 1)  # it refuses so many
    step = doubling()
    assert step.transform(ROW).tolist() == [[2, 4]] and not is_native(step, "transform", ROW)


def test_a_fit_without_names_reads_a_dict_by_the_names_of_the_model():
    proto = model("(float[N,1] a, float[N,1] b) => (float[N,1] y) { y = Sub(a, b) }")
    step = OnnxTransformer(proto).fit(np.ones((1, 2)))
    assert is_native(step, "transform", {"b": 1, "a": 5})
    assert step.transform({"b": 1, "a": 5}).tolist() == [[4]]
    check_like_the_general_path(step, pd.DataFrame([ROW]), Random(0), 60)


def test_a_model_for_one_row_at_a_time_never_gets_two():
    proto = model("(float[N,2] x) => (y) { m = ReduceMax<keepdims=0>(x) y = Div(x, m) }")
    step = OnnxTransformer(proto).fit([[1.0, 2.0], [4.0, 1.0]])
    assert step.transform([[1.0, 2.0], [4.0, 1.0]]).tolist() == [[0.5, 1], [1, 0.25]]


def test_a_label_that_a_float_cannot_hold_makes_the_result_objects():
    step = OnnxTransformer(model("(int64[N,1] x) => (z, y) { z = Mul(x, x) y = Cast<to=1>(x) }"))
    assert step.fit([[1]]).transform([[3]]).dtype == np.float64
    assert step.transform([[2**30 + 1]])[0, 0] == (2**30 + 1) ** 2


def test_each_result_is_new_and_no_reference_is_kept():
    step, row = doubling(), {"a": float("1.5"), "b": 2}
    first = step.transform(row)
    counts = [*map(sys.getrefcount, (row, row["a"], first))]
    second = step.transform(row)
    second[:] = 0
    assert step.transform(row).tolist() == first.tolist() == [[3, 4]]
    assert second.flags.owndata and counts == [*map(sys.getrefcount, (row, row["a"], first))]


@pytest.mark.parametrize(
    "change",
    [
        {"threads": 0},
        {"memory_limit": "1KiB"},
        {"backend": "none"},
        {"handle_missing": "none"},
        {"handle_missing": ["error"]},
        {"cache": 3},
        {"model": identity("float[N,2]")},
    ],
)
def test_a_parameter_that_is_assigned_takes_effect_with_the_next_row(change):
    step = doubling()
    assert is_native(step, "transform", ROW)
    vars(step).update(change)
    (kind, *_), _ = found = outcome(step, "transform", ROW)
    assert issubclass(kind, Exception) and found == outcome(general(step), "transform", ROW)


def test_a_parameter_that_is_changed_in_place_takes_effect():
    step = doubling(session_options={})
    assert is_native(step, "transform", ROW)
    step.session_options["graph_optimization_level"] = "nonsense"
    with pytest.raises(ValueError, match="nonsense"):
        step.transform(ROW)


def test_what_the_call_cannot_do_is_left_to_the_general_path(tmp_path, capsys):
    step = doubling()
    with sklearn.config_context(transform_output="pandas"):
        assert isinstance(step.transform(ROW), pd.DataFrame)
    assert isinstance(doubling().set_output(transform="pandas").transform(ROW), pd.DataFrame)
    assert doubling(inputs=["a", "b"], keep=["b"]).transform(ROW).tolist() == [[2, 2, 4]]
    step.set_params(verbose=True).transform(ROW)
    assert "rows" in capsys.readouterr().err
    step.set_params(verbose=False, cache=tmp_path).transform(ROW)
    assert any(tmp_path.iterdir())
    step.set_params(cache=None, threads=1).transform(ROW)
    assert is_native(step, "transform", ROW)


def test_under_propagate_only_a_row_with_a_null_takes_the_general_path():
    step = OnnxTransformer(identity("int64[N,2]"), handle_missing="propagate").fit([ROW])
    assert is_native(step, "transform", ROW)
    assert step.transform({"a": None, "b": 1}).tolist() == [[None, None]]
    check_like_the_general_path(step, pd.DataFrame([ROW]), Random(0), 60)


@pytest.mark.parametrize("fitted_with", ["error", "propagate"])
@pytest.mark.parametrize("kind", ["float", "bool"])
def test_handle_missing_may_change_after_the_call_was_compiled(kind, fitted_with):
    X = pd.DataFrame({"a": [1, 0], "b": [0, 1]})
    step = OnnxTransformer(identity(f"{kind}[N,2]"), handle_missing=fitted_with).fit(X)
    for choice in ("error", "propagate"):
        assert is_native(step.set_params(handle_missing=choice), "transform", {"a": 1, "b": 0})
        for row in ({"a": None, "b": 1}, {"a": np.nan, "b": 1}, np.array([[np.nan, 1]])):
            assert outcome(step, "transform", row) == outcome(general(step), "transform", row)


def test_a_bad_field_is_named():
    kind, proto, X = fitted_export("columns, logistic")
    classifier, row = kind(proto).fit(X), X.dropna().to_dict("records")[0]
    with pytest.raises(CastError, match="Column 'age' has 'old' in row 1"):
        classifier.predict([row, {**row, "age": "old"}])
    with pytest.raises(SchemaError, match="lacks 'plan'"):
        classifier.predict({key: cell for key, cell in row.items() if key != "plan"})


def test_classes_that_are_assigned_later_are_used():
    classifier = OnnxClassifier(identity("float[N,2]"), proba="y").fit([[0.2, 0.8]])
    assert classifier.predict([[0.2, 0.8]]).tolist() == [1]
    classifier.classes_ = np.array(["no", "yes"])
    assert classifier.predict([[0.2, 0.8]]).tolist() == ["yes"]


def test_a_file_that_changed_before_its_weights_were_loaded_is_an_error(tmp_path):
    def saved(value):
        weights = np.full((2, 600), value, np.float32)
        return save(
            model("(float[N,2] x) => (y) { y = MatMul(x, w) }", w=weights), tmp_path / "m.onnx"
        )

    step = OnnxTransformer(saved(1)).fit([ROW])
    assert step.transform(ROW)[0, 0] == 3
    step._ready().runtime.release()
    os.utime(saved(2), (0, 0))
    with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
        step.transform(ROW)


def test_unloading_or_dropping_the_estimator_frees_the_session_at_once():
    def session_of(step):
        assert is_native(step, "transform", ROW)
        engine = step._engine()
        return weakref.ref(
            engine.executor.loaded(engine.usual_plan(engine.usual_reserve))[0].session
        )

    gc.disable()
    try:
        session = session_of(step := doubling())
        step._ready().runtime.release()
        assert session() is None
        session = session_of(step)
        del step
        assert session() is None
    finally:
        gc.enable()


def test_a_pickle_takes_the_call_from_its_second_row_on():
    step = pickle.loads(pickle.dumps(doubling()))
    assert step.transform(ROW).tolist() == [[2, 4]] and is_native(step, "transform", ROW)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_makes_a_call_of_its_own():
    step = doubling()
    assert is_native(step, "transform", ROW)
    engine = step._engine()
    if not (child := os.fork()):
        try:
            is_right = step.transform(ROW).tolist() == [[2, 4]] and step._engine() is not engine
            os._exit(0 if is_right and is_native(step, "transform", ROW) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("limit", [None, "64MiB"])
@pytest.mark.parametrize("one_at_a_time", [False, True])
def test_one_row_does_not_wait_for_a_large_table(limit, one_at_a_time, monkeypatch):
    kind, proto, X = fitted_export("columns, XGBoost")
    options = {"session_options": {"intra_op_num_threads": 2}} if one_at_a_time else {"threads": 2}
    classifier = kind(proto, memory_limit=limit, **options).fit(X)
    row, expected = X[:1].to_dict("records")[0], classifier.predict_proba(X)[:1]
    started, may_end = hold_batches(monkeypatch)
    with ThreadPoolExecutor(2) as pool:
        large = pool.submit(classifier.predict_proba, pd.concat([X] * 100))
        try:
            assert started.wait(TIMEOUT) and classifier._engine().executor._runner._turn.locked()
            result = pool.submit(classifier.predict_proba, row).result(TIMEOUT / 2)
        finally:
            may_end.set()
        assert bits(result) == bits(expected) == bits(large.result()[:1])


@pytest.mark.parametrize("limit", [None, "64MiB"])
def test_threads_are_inside_the_call_at_the_same_time(limit, monkeypatch):
    from onnxtransform._execution.ort.session import Session

    step = doubling(memory_limit=limit, session_options={"intra_op_num_threads": 2})
    everyone, run = threading.Barrier(3, timeout=TIMEOUT), Session.run
    monkeypatch.setattr(Session, "run", lambda *a: (everyone.wait(), run(*a))[1])
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(step.transform, ({"a": n, "b": 0} for n in range(3)))
        assert [each[0, 0] for each in results] == [0, 2, 4]


def test_threads_get_their_own_rows_while_the_model_is_unloaded_and_loaded():
    kind, proto, X = fitted_export("columns, XGBoost")
    classifier, rows = kind(proto).fit(X), X.to_dict("records")
    expected = classifier.predict_proba(X)

    def score(start):
        if start % 20 == 0:
            classifier._ready().runtime.release()
        some = slice(start, start + (1, 60)[start % 2])  # so many rows release the GIL
        return bits(classifier.predict_proba(rows[some])) == bits(expected[some])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(score, range(len(rows))))
