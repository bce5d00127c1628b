"""Preprocessors and ensembles, each against scikit-learn."""

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble, linear_model, model_selection, svm
from sklearn import preprocessing as p
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline

from onnxtransform import ExecutionError, OnnxClassifier, OnnxTransformer, to_onnx
from onnxtransform._export.functions import FUNCTIONS
from tests.export import sources as s
from tests.export.sources import check, fitted, lgbm, target, xgb
from tests.helpers import plain_ort, skip_up_to

(FRAME, SIGNAL), (LATER, _) = s.churn(200), s.churn(100, 1, True)
ARRAY = np.random.default_rng(0).lognormal(size=(200, 3))
Y = ARRAY @ [1, 2, 0.5] + np.random.default_rng(1).random(200)
Logistic, Ridge = linear_model.LogisticRegression, linear_model.Ridge


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "scaler",
    [p.StandardScaler(), p.RobustScaler(), p.MinMaxScaler((-1, 2), clip=True), p.MaxAbsScaler()],
)
def test_scalers_give_the_same_bits(scaler, dtype):
    rows = ARRAY.astype(dtype)
    (result,) = plain_ort(to_onnx(scaler.fit(rows[:99]), rows), {"X": rows})
    np.testing.assert_array_equal(result, scaler.transform(rows), strict=True)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_functions_are_right_to_the_last_bits(function):
    sizes = np.array([0, 1e-300, 1e-17, 1e-9, 1e-3, 0.5, 1, 2.5, 30, 800, np.inf, np.nan])
    rows = np.append(sizes, -sizes)[:, None]
    proto = to_onnx(p.FunctionTransformer(function).fit(ARRAY[:, :1]), ARRAY[:, :1])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(plain_ort(proto, {"X": rows})[0], function(rows), 2e-15, 1e-307)


@pytest.mark.parametrize(
    ("step", "columns"),
    [
        (SimpleImputer(add_indicator=True), s.NUMBERS),
        (SimpleImputer(missing_values=0, strategy="median"), ["score"]),
        (MissingIndicator(features="all"), s.NUMBERS),
        (p.PowerTransformer(), s.NUMBERS),
        (p.PowerTransformer("box-cox", standardize=False), ["income", "age"]),
        (p.OneHotEncoder(handle_unknown="ignore"), [*s.TEXTS, "calls", "spend"]),
        (p.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=30), s.TEXTS),
        (p.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), ["city", "age"]),
        (p.TargetEncoder(), ["city", "calls"]),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_transformer_on_nulls_and_unseen_values(step, columns):
    later = LATER[columns].dropna() if columns == ["score"] else LATER[columns]
    check(fitted(step, FRAME[columns], target(SIGNAL, "three")), FRAME[columns], later)


def test_an_imputer_gives_strings_and_drops_an_empty_column():
    frame = pd.DataFrame({"a": ["x", np.nan, "x", "y"], "b": np.array([np.nan] * 4, object)})
    source = fitted(SimpleImputer(strategy="most_frequent"), frame)
    ours = OnnxTransformer(to_onnx(source, frame))
    assert ours.transform(frame).to_numpy().tolist() == [["x"], ["x"], ["x"], ["y"]]


@pytest.mark.parametrize("encoder", [p.OneHotEncoder(drop="first"), p.OrdinalEncoder()])
@pytest.mark.parametrize("backend", ["auto", "ort"])
def test_an_unseen_category_that_the_source_refuses_names_its_column(encoder, backend):
    frame = FRAME[s.TEXTS]
    source = fitted(make_pipeline(encoder, lgbm()), frame, target(SIGNAL, "two"))
    ours = OnnxClassifier(to_onnx(source, frame), backend=backend)
    with pytest.raises(ExecutionError, match=r"row 2: .*column 'plan'.*\nHint: .*handle_unknown"):
        ours.fit(frame).predict(frame[:4].assign(plan=["pro", "plus", "free", "pro"]))


def test_nan_gets_no_class_from_a_model_that_refuses_it():
    source = ensemble.GradientBoostingClassifier(n_estimators=5).fit(ARRAY, Y > 4)
    with pytest.raises(ExecutionError, match="scores for row 1 are NaN"):
        check(source, ARRAY).predict(np.array([[1, 1, 1], [1, np.nan, 1]]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"func": np.log, "inverse_func": np.exp},
        {"transformer": p.MinMaxScaler()},
        {"transformer": p.PowerTransformer()},
        {"transformer": p.PowerTransformer("box-cox")},
        {"transformer": p.QuantileTransformer(n_quantiles=50)},
        {"transformer": p.QuantileTransformer(n_quantiles=50, output_distribution="normal")},
        {"transformer": make_pipeline(p.FunctionTransformer(np.sqrt, np.square), p.RobustScaler())},
    ],
    ids=str,
)
def test_transformed_targets(options):
    check(fitted(TransformedTargetRegressor(lgbm("Regressor"), **options), ARRAY, Y), ARRAY)


def forest():
    return ensemble.RandomForestClassifier(4, random_state=0)


ENSEMBLES = {
    "hard votes": lambda: ensemble.VotingClassifier(
        [("a", forest()), ("x", "drop"), ("b", Logistic()), ("c", lgbm())], weights=[1, 9, 1, 2]
    ),
    "stacked margins": lambda: ensemble.StackingClassifier(
        [("a", svm.LinearSVC()), ("b", xgb())], lgbm(), passthrough=True, cv=2
    ),
    "stacked labels": lambda: ensemble.StackingClassifier(
        [("a", forest()), ("b", Logistic())], stack_method="predict", cv=2
    ),
    "isotonic": lambda: CalibratedClassifierCV(Logistic(), method="isotonic", cv=2),
    "one calibrator": lambda: CalibratedClassifierCV(lgbm(), ensemble=False, cv=2),
    "temperature": lambda: CalibratedClassifierCV(lgbm(), method="temperature", cv=2),
    "temperature of shares": lambda: CalibratedClassifierCV(forest(), method="temperature", cv=2),
    "search": lambda: model_selection.GridSearchCV(lgbm(), {"num_leaves": [2, 9]}, cv=2),
}


@pytest.mark.parametrize("kind", ["yes", "words"])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_classifiers_made_of_others(name, kind):
    if "temperature" in name:
        skip_up_to("scikit-learn", "1.7", "has no temperature scaling")
    source = fitted(ENSEMBLES[name](), ARRAY, target(Y, kind))
    if name == "hard votes":
        ours = OnnxClassifier(to_onnx(source, ARRAY))
        assert ours.predict(ARRAY).tolist() == source.predict(ARRAY).tolist()
    else:
        check(source, ARRAY, ARRAY * 1.1)


@pytest.mark.parametrize(
    "source",
    [
        model_selection.TunedThresholdClassifierCV(lgbm(), cv=2),
        model_selection.FixedThresholdClassifier(Logistic(), threshold=0.2, pos_label=False),
        model_selection.FixedThresholdClassifier(
            Logistic(), threshold=1, response_method="decision_function"
        ),
    ],
)
def test_a_threshold_decides_the_label(source):
    check(fitted(source, ARRAY, np.quantile(Y, 0.8) < Y), ARRAY)


def test_a_frozen_model_is_calibrated():
    frozen = FrozenEstimator(fitted(xgb(), ARRAY[:100], target(Y, "two")[:100]))
    check(fitted(CalibratedClassifierCV(frozen), ARRAY[100:], target(Y, "two")[100:]), ARRAY)


def test_a_regressor_for_each_target():
    check(fitted(MultiOutputRegressor(lgbm("Regressor")), ARRAY, np.c_[Y, -Y]), ARRAY)


def test_a_subclass_with_its_own_transform_is_not_taken_for_its_base():
    class Doubling(p.StandardScaler):
        def transform(self, X):
            return 2 * super().transform(X)

    class Renamed(p.StandardScaler):
        pass

    check(Renamed().fit(ARRAY), ARRAY)
    with pytest.raises(Exception, match="cannot convert the step Doubling"):
        to_onnx(Doubling().fit(ARRAY), ARRAY)


@pytest.mark.parametrize(
    ("steps", "outputs"),
    [
        ([p.StandardScaler()], ["DOUBLE, Nx3"]),
        ([SimpleImputer(), p.StandardScaler()], ["FLOAT, Nx3"]),
        ([p.OrdinalEncoder(dtype=np.int32)], ["INT64, Nx3"]),
        ([p.StandardScaler(), Logistic()], ["INT64, N", "DOUBLE, Nx?"]),
        ([SimpleImputer(), Logistic()], ["INT64, N", "FLOAT, Nx?"]),
        ([forest()], ["INT64, N", "FLOAT, Nx?"]),
        ([ensemble.StackingClassifier([("a", forest())], cv=2)], ["INT64, N", "DOUBLE, Nx?"]),
        ([ensemble.VotingRegressor([("a", Ridge())])], ["DOUBLE, Nx?"]),
        (
            [make_column_transformer((SimpleImputer(), [0]), remainder="passthrough")],
            ["DOUBLE, Nx3"],
        ),
    ],
)
def test_outputs_have_the_types_that_skl2onnx_gives_those_steps(steps, outputs):
    proto = to_onnx(make_pipeline(*steps).fit(ARRAY, Y > 4), ARRAY)
    assert [onnx.helper.printable_type(each.type) for each in proto.graph.output] == outputs


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_polynomial_terms_reach_the_same_leaves(dtype):
    source = make_pipeline(p.StandardScaler(), p.PolynomialFeatures(3), xgb())
    check(fitted(source, ARRAY.astype(dtype), Y > 4), ARRAY.astype(dtype))


@pytest.mark.parametrize("lowercase", [False, True])
def test_a_vectorizer_finds_the_same_words(lowercase):
    texts = pd.DataFrame({"t": ["good fine", "fine good", "bad", "Good bad"] * 25})
    words = make_column_transformer((TfidfVectorizer(lowercase=lowercase, ngram_range=(1, 2)), "t"))
    source = make_pipeline(words, Logistic()).fit(texts, [1, 0, 0, 0] * 25)
    check(source, texts, pd.DataFrame({"t": ["good a fine", "goodé fine", "GOOD, FINE!", "x"]}))


def test_a_model_that_saw_one_class():
    ours = OnnxClassifier(to_onnx(forest().fit(ARRAY, np.zeros(len(ARRAY), int)), ARRAY))
    assert ours.predict_proba(ARRAY[:2]).tolist() == [[1], [1]]


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas], ids=["pandas", "polars"])
def test_nullable_integers_in_front_of_trees(convert):
    columns = {"a": pd.array([1, 2, None, 4] * 25), "b": pd.array([True, None, False, True] * 25)}
    frame = convert(pd.DataFrame(columns))
    source = make_pipeline(SimpleImputer(), forest()).fit(frame, [0, 1, 0, 2] * 25)
    ours = OnnxClassifier(to_onnx(source, frame))
    s.assert_near(ours.predict_proba(frame), source.predict_proba(frame))
