"""Which column a feature comes from, against what changes in the source when one column changes."""

import numpy as np
import pytest
from sklearn import cluster, decomposition, impute
from sklearn import preprocessing as p
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingRegressor
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import FeatureUnion, make_pipeline, make_union

from onnxtransform._export.conversion import Conversion, quietly
from onnxtransform._export.lineage import lineage_of
from onnxtransform._export.means import training_means
from tests.export import sources as s
from tests.export.everyday import DENSE, FUNCTION, NUMBERS, PIPELINES, customers, mixed
from tests.export.shuffling import everyday_pipeline, features, moved_by

FRAME, SIGNAL = customers(120, 0)
X = FRAME[DENSE[:3]]
GAPS = FRAME[["income", "spend", "m0"]]


def model_step(source, table):
    with quietly():
        export = Conversion(source, table, False).root.export
    return next(step for step, _ in export.converted if step.estimator is source[-1])


def with_ridge(steps, table):
    return s.fitted(make_pipeline(*steps, Ridge()), table, SIGNAL)


def names(source, table):
    """For each feature of the model, the name that it adds up under."""
    origins, places = lineage_of(model_step(source, table))
    return [origins[place].name for place in places]


def assert_true_lineage(source, table, exact=True):
    """Unless ``exact``, a feature of one column may have a name of its own."""
    step = model_step(source, table)
    origins, places = lineage_of(step)
    columns = step.export.columns
    for place, moved in zip(places, moved_by(source, table), strict=True):
        name, field = origins[place]
        if field is not None:
            assert moved <= {columns.index(field)}, name
        else:
            assert name not in [each.name for each in columns]
            assert len(moved) != 1 or not exact, name
    assert len({each.name for each in origins}) == len(origins)
    positions = [columns.index(each.field) for each in origins if each.field]
    assert positions == sorted(positions)
    assert all(each.field for each in origins[: len(positions)])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, each in PIPELINES.items() if each.whole])
def test_in_everyday_pipelines_a_feature_moves_with_just_its_column(name):
    assert_true_lineage(*everyday_pipeline(name), exact="imputer" not in name)


def ratio(table):
    return table.assign(ratio=table.m0 / table.m1, square=table.m2**2, one=1.0)


ONE_BY_ONE = {
    "bins": lambda: [p.StandardScaler(), p.KBinsDiscretizer(3, strategy="uniform")],
    "numbered bins": lambda: [p.KBinsDiscretizer(3, encode="ordinal", strategy="uniform")],
    "splines": lambda: [p.MinMaxScaler(), p.SplineTransformer(include_bias=False)],
    "polynomials": lambda: [p.StandardScaler(), p.PolynomialFeatures(3), p.MaxAbsScaler()],
    "groups": lambda: [cluster.FeatureAgglomeration(2)],
    "weights": lambda: [FUNCTION(np.abs), TfidfTransformer(norm=None)],
    "selection": lambda: [p.PowerTransformer(), SelectKBest(k=2), p.SplineTransformer()],
    "union": lambda: [make_union(decomposition.PCA(1), p.Normalizer(), p.Binarizer())],
    "array code": lambda: [p.RobustScaler(), FUNCTION(lambda a: np.c_[a[:, 0] * a[:, 1], a[:, 2] > 0])],
}  # fmt: skip


@pytest.mark.parametrize("table", [X, X.to_numpy()], ids=["frame", "array"])
@pytest.mark.parametrize("name", ONE_BY_ONE)
def test_a_matrix_keeps_its_columns_apart(name, table):
    assert_true_lineage(with_ridge(ONE_BY_ONE[name](), table), table)


@pytest.mark.parametrize("imputer", [impute.KNNImputer, impute.IterativeImputer])
def test_an_imputer_that_reads_other_columns_mixes_all_but_its_indicators(imputer):
    source = with_ridge([imputer(add_indicator=True)], GAPS)
    after = f" (after {imputer.__name__.lower()})"
    assert names(source, GAPS) == [*(name + after for name in GAPS), "income", "spend"]
    assert_true_lineage(source, GAPS, exact=False)


def test_integer_code_on_one_matrix_input_keeps_its_columns_apart():
    table = FRAME[["age", "calls"]].to_numpy().astype(object)
    table[::7, 0] = np.nan
    source = with_ridge([impute.SimpleImputer(add_indicator=True)], table)
    assert names(source, table) == ["x0", "x1", "x0"]


def test_a_projection_of_one_column_adds_up_under_it():
    table = FRAME[["m0", "review", "job"]]
    texts = make_pipeline(TfidfVectorizer(max_features=9), decomposition.TruncatedSVD(2))
    jobs = make_pipeline(p.OneHotEncoder(), decomposition.PCA(1))
    columns = make_column_transformer((jobs, ["job"]), (texts, "review"), remainder="passthrough")
    source = with_ridge([columns], table)
    assert names(source, table) == ["job", "review", "review", "m0"]
    assert [each.name for each in lineage_of(model_step(source, table)).origins] == [*table]


@pytest.mark.parametrize(
    ("steps", "table", "expected"),
    [
        ([FUNCTION(ratio), p.MinMaxScaler()], X, ["m0", "m1", "m2", "ratio", "m2", "one"]),
        ([p.PolynomialFeatures()], X[["m0", "m1"]], ["1", "m0", "m1", "m0", "m0 m1", "m1"]),
        ([p.Normalizer(), p.StandardScaler()], X[["m0", "m1"]], ["m0 (after normalizer)", "m1 (after normalizer)"]),
        ([p.Normalizer()], X.to_numpy()[:, :2], ["x0 (after normalizer)", "x1 (after normalizer)"]),
        ([FUNCTION(lambda t: t.assign(m0=t.m0 + t.m1))], X, ["m0 (after functiontransformer)", "m1", "m2"]),
        ([decomposition.PCA(2)], X.rename(columns={"m1": "pca1"}), ["pca0", "pca1 (after pca)"]),
        ([make_column_transformer((decomposition.PCA(1), ["m0", "m1"]), (FUNCTION(ratio), [*X]))], X, ["pca__pca0", "m0", "m1", "m2", "functiontransformer__ratio", "m2", "functiontransformer__one"]),
        ([p.MinMaxScaler(), FUNCTION(lambda a: a[:, :1] * a[:, 1:2]), p.StandardScaler()], X, ["functiontransformer0"]),
        ([make_union(decomposition.PCA(1), decomposition.PCA(1), verbose_feature_names_out=False)], X, ["pca0", "pca0 (2)"]),
    ],
)  # fmt: skip
def test_a_feature_of_several_columns_has_its_own_name_and_never_a_columns(steps, table, expected):
    assert names(with_ridge(steps, table), table) == expected


def test_the_members_of_a_stack_have_the_names_that_it_gives_them():
    source = StackingRegressor([("a", Ridge()), ("b", Ridge(9))], cv=2, passthrough=True)
    with quietly():
        export = Conversion(source.fit(X, SIGNAL), X, False).root.export
    step = next(each for each, _ in export.converted if each.estimator is source.final_estimator_)
    assert [each.name for each in lineage_of(step).origins] == [*X, *source.get_feature_names_out()[:2]]  # fmt: skip


def test_feature_engine_keeps_the_columns_apart_that_it_does_not_combine():
    from feature_engine import creation, datetime, discretisation, encoding, imputation, wrappers

    table = FRAME[[*NUMBERS, "plan", "joined"]]
    steps = [
        datetime.DatetimeFeatures(["joined"], ["month", "year"]),
        imputation.AddMissingIndicator(),
        imputation.MeanMedianImputer(),
        creation.RelativeFeatures(["spend"], ["income"], ["div"]),
        creation.CyclicalFeatures(["joined_month"]),
        discretisation.EqualWidthDiscretiser(["age"]),
        encoding.OneHotEncoder(variables=["plan"]),
        wrappers.SklearnTransformerWrapper(p.StandardScaler()),
    ]
    assert_true_lineage(source := with_ridge(steps, table), table)
    assert {*names(source, table)} == {*table, "spend_div_income"}


@pytest.mark.parametrize(
    ("steps", "table", "known"),
    [
        ([p.StandardScaler()], X, 3),
        ([p.StandardScaler(with_mean=False), p.MinMaxScaler(), SelectKBest(k=2)], X, 2),
        ([p.StandardScaler(with_mean=False, with_std=False)], X, 0),
        ([p.MinMaxScaler()], X, 0),
        ([decomposition.PCA(2, whiten=True), p.RobustScaler()], X, 2),
        ([make_union(decomposition.FactorAnalysis(1), decomposition.FastICA(1), decomposition.KernelPCA(1, kernel="rbf"), decomposition.IncrementalPCA(1), decomposition.TruncatedSVD(1))], X, 4),
        ([FeatureUnion([("a", p.StandardScaler(with_mean=False))], transformer_weights={"a": 3})], X, 3),
        ([p.PowerTransformer()], X, 3),
        ([impute.SimpleImputer(add_indicator=True)], GAPS, 3),
        ([impute.SimpleImputer(strategy="median")], GAPS, 0),
        ([p.StandardScaler(), impute.SimpleImputer(strategy="median")], GAPS, 0),
        ([p.StandardScaler(), p.MinMaxScaler(clip=True)], X, 0),
        ([p.StandardScaler(), FUNCTION(np.abs)], X, 0),
        ([p.StandardScaler(), p.Normalizer()], X, 0),
        ([p.PolynomialFeatures()], X, 1),
        ([mixed()], FRAME, 4),
        ([FrozenEstimator(p.StandardScaler().fit(X[:9]))], X, 0),
    ],
)  # fmt: skip
def test_a_mean_is_given_only_where_it_is_that_of_the_training_rows(steps, table, known):
    source = with_ridge(steps, table)
    means = training_means(model_step(source, table[:20]))
    given = ~np.isnan(means)
    assert given.sum() == known
    expected = features(source, table).astype(float).mean().to_numpy()
    np.testing.assert_allclose(means[given], expected[given], 1e-12, 1e-12)


def test_no_mean_is_given_where_the_model_was_trained_on_resampled_rows():
    from imblearn import pipeline, under_sampling

    steps = p.StandardScaler(), under_sampling.RandomUnderSampler(random_state=0), Ridge()
    source = pipeline.make_pipeline(*steps).fit(X, SIGNAL > 2)
    assert np.isnan(training_means(model_step(source, X))).all()
