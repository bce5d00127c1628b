"""The steps of category_encoders, feature-engine and imbalanced-learn, in whole pipelines."""

import category_encoders as ce
import numpy as np
import pandas as pd
import pytest
from feature_engine import creation, discretisation, encoding, imputation, outliers, transformation
from feature_engine import pipeline as feature_engine
from feature_engine.preprocessing import MatchCategories
from imblearn import FunctionSampler, ensemble
from imblearn import pipeline as imblearn
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from onnxtransform import CastError, ExecutionError, ModelError, OnnxClassifier, to_onnx
from tests.export import other_libraries as o
from tests.export import sources as s

pytestmark = pytest.mark.filterwarnings("ignore:Could not infer format")

X = o.shoppers()
Y = o.bought(X)
NUMBERS = X[["income", "rate", "floor"]]


def rare(**options):
    return encoding.RareLabelEncoder(tol=0.1, n_categories=2, **options)


def cleaning():
    return [imputation.CategoricalImputer(), imputation.MeanMedianImputer(), rare()]


def check_on_messy_rows(*steps, text="str"):
    table = o.shoppers(text=text, nulls=True)
    source = s.fitted(feature_engine.make_pipeline(*steps), table, o.bought(table))
    return s.check(source, table[:20], o.shoppers(60, 1, text, nulls=True, unseen=True))


def test_an_imputer_rare_labels_and_an_encoder_read_each_column_once():
    ours = check_on_messy_rows(*cleaning(), outliers.Winsorizer(), encoding.MeanEncoder(), s.lgbm())
    lookups = [node for node in ours.model.graph.node if node.op_type == "LabelEncoder"]
    assert sorted(node.input[0] for node in lookups) == ["city", "plan"]


@pytest.mark.slow
@pytest.mark.parametrize("text", ["str", "None", "category"])
@pytest.mark.parametrize("encoder", [ce.TargetEncoder(), ce.OneHotEncoder(), ce.CountEncoder()])
def test_category_encoders_before_a_booster(encoder, text):
    check_on_messy_rows(encoder, s.xgb() if text == "None" else s.lgbm(), text=text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        [encoding.OneHotEncoder(), StandardScaler(), LogisticRegression()],
        [MatchCategories(missing_values="ignore"), s.lgbm()],
        [
            transformation.YeoJohnsonTransformer(["income"]),
            discretisation.EqualFrequencyDiscretiser(["income", "share"], return_object=True),
            encoding.OrdinalEncoder(),
            s.xgb(),
        ],
        [
            ce.WOEEncoder(),
            creation.RelativeFeatures(["income"], ["rate"], ["div"], fill_value=0),
            creation.MathFeatures(["income", "share"], ["sum", "max"]),
            creation.CyclicalFeatures(["floor"], {"floor": 12}, drop_original=True),
            DecisionTreeClassifier(random_state=0),
        ],
    ],
)
def test_feature_engine_before_a_model(steps):
    check_on_messy_rows(*cleaning(), *steps)


@pytest.mark.slow
def test_an_encoder_that_gets_an_array_from_an_imputer():
    texts = make_pipeline(SimpleImputer(strategy="most_frequent"), ce.BinaryEncoder())
    columns = make_column_transformer((texts, ["city", "plan"]), remainder="passthrough")
    check_on_messy_rows(columns, s.lgbm())


@pytest.mark.slow
def test_numbers_that_become_text_on_their_way_to_an_encoder():
    def with_objects(table):
        return table.astype({"floor": object, "rate": object}).drop(columns=["income", "share"])

    table = with_objects(o.shoppers(nulls=True))
    source = make_pipeline(imputation.CategoricalImputer(), rare(), encoding.MeanEncoder())
    later = with_objects(o.shoppers(40, 1, nulls=True, unseen=True))
    o.check_rows(s.fitted(source, table, Y), table, later)
    with pytest.raises(ModelError, match="mixes text and numbers in column 'floor', and no enc"):
        to_onnx(source[:2], table)


def test_a_refused_row_fails_although_no_tree_reads_its_column():
    table = X[["income", "plan"]]
    source = make_pipeline(encoding.OrdinalEncoder(unseen="raise"), DecisionTreeClassifier())
    ours = OnnxClassifier(to_onnx(source.fit(table, table.income > 20), table))
    assert source[-1].feature_importances_[1] == 0
    with pytest.raises(ExecutionError, match="plan"):
        ours.predict_proba(table.assign(plan="free"))
    with pytest.raises(CastError, match="plan"):
        ours.predict_proba(table.assign(plan=table.plan.mask(table.index == 3)))


def test_a_category_fails_if_a_later_step_refuses_its_nan():
    steps = encoding.MeanEncoder(), outliers.Winsorizer(), s.lgbm()
    source = s.fitted(make_pipeline(*steps), X, Y)
    ours = s.check(source, X)
    with pytest.raises(ValueError, match="contain NaN"), pytest.warns(UserWarning, match="city"):
        source.predict(X.assign(city="Nice"))
    with pytest.raises(ExecutionError, match="city"):
        ours.predict(X.assign(city="Nice"))


def test_only_feature_engine_takes_columns_in_another_order():
    backwards = X[X.columns[::-1]]
    o.check_rows(make_pipeline(rare(), encoding.MeanEncoder()).fit(X, Y), backwards)
    with pytest.raises(ModelError, match="pass an X with the columns of fit, in their order"):
        to_onnx(ce.TargetEncoder().fit(X, Y), backwards)


@pytest.mark.slow
def test_xgboost_splits_as_in_the_source_behind_functions_of_float32():
    table, later = (o.shoppers(seed=n)[NUMBERS.columns].astype(np.float32) for n in (0, 1))
    steps = (
        outliers.Winsorizer(tail="both", fold=1),
        transformation.YeoJohnsonTransformer(["income"]),
        transformation.BoxCoxTransformer(["rate"]),
        transformation.LogTransformer(["floor"]),
    )
    s.check(s.fitted(make_pipeline(*steps, s.xgb()), table, Y), table, later)


def test_nulls_are_refused_only_in_the_columns_that_a_step_reads():
    table = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, 4)), columns=[*"abcd"])
    later = table.mask(np.eye(20, 4, dtype=bool))
    o.check_rows(transformation.LogTransformer(["a", "c"]).fit(table), table, later)


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (ce.HashingEncoder(max_process=1), "cannot compute its hash"),
        (ce.OrdinalEncoder(handle_unknown=lambda value, _: len(value)), "handle_unknown="),
        (ce.TargetEncoder(composite_cols=[("city", "plan")]), "composite_cols="),
        (
            ce.OrdinalEncoder(mapping=[{"col": "plan", "mapping": {"pro": 0.5}}], cols=["plan"]),
            "cuts its codes for 'plan' to integers",
        ),
        (outliers.OutlierTrimmer(fold=100), "it drops rows"),
        (imputation.RandomSampleImputer(), "it draws random values"),
        (creation.MathFeatures(["income", "rate"], "median"), "the function 'median'"),
        (
            outliers.ArbitraryOutlierCapper({"share": np.float64(0.7)}),
            "makes column 'share' float64",
        ),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_step_that_no_graph_can_hold_is_declined_by_name(source, reason):
    with pytest.raises(ModelError, match=f"{type(source).__name__}: .*{reason}"):
        to_onnx(s.fitted(source, X, Y), X[:5])


def test_an_encoder_that_tells_the_nulls_of_pandas_apart_is_declined():
    table = o.shoppers(text="None", nulls=True)
    with pytest.raises(ModelError, match=r"tells pd\.NA from NaN among the objects of 'city'"):
        to_onnx(rare(missing_values="ignore").fit(table), table)


def test_a_cycle_of_fractions_before_trees_is_declined():
    source = make_pipeline(creation.CyclicalFeatures(["rate"]), DecisionTreeClassifier())
    with pytest.raises(ModelError, match="the sine of 'rate'"):
        to_onnx(source.fit(NUMBERS, Y), NUMBERS)


@pytest.mark.parametrize(
    "steps",
    [
        [RandomUnderSampler(random_state=0), LogisticRegression()],
        [StandardScaler(), SMOTE(random_state=0), s.lgbm()],
        [FunctionSampler(func=lambda X, y: (X[::2], y[::2]), validate=False), s.lgbm()],
    ],
    ids=["first", "in the middle", "a function"],
)
def test_a_sampler_does_nothing_at_prediction(steps):
    source = s.fitted(imblearn.make_pipeline(*steps), NUMBERS, Y)
    s.check(source, NUMBERS, o.shoppers(seed=1)[NUMBERS.columns])


class SamplingScaler(StandardScaler):
    def fit_resample(self, X, y):
        return self.fit_transform(X), y


def test_a_sampler_transforms_only_in_a_pipeline_of_scikit_learn():
    for make in (make_pipeline, imblearn.make_pipeline):
        source = make(SimpleImputer(), SamplingScaler()).fit(NUMBERS, Y)
        o.check_rows(source, NUMBERS)


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "source",
    [
        ensemble.BalancedRandomForestClassifier(5),
        ensemble.BalancedBaggingClassifier(n_estimators=3, max_features=2, sampler=SMOTE()),
        ensemble.EasyEnsembleClassifier(2, ensemble.RUSBoostClassifier(n_estimators=3)),
        ensemble.RUSBoostClassifier(DecisionTreeClassifier(max_depth=2), n_estimators=4),
    ],
    ids=lambda each: type(each).__name__,
)
def test_an_ensemble_of_imbalanced_learn(source, classes):
    labels = Y + (X.floor > 2) * (classes - 2) * (2 - Y)
    source = s.fitted(source.set_params(random_state=0), NUMBERS, labels)
    s.check(source, NUMBERS, o.shoppers(seed=1)[NUMBERS.columns])
