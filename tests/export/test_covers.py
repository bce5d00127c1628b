"""What an export records for contributions: covers, players, weights, means, or a reason."""

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomTreesEmbedding, VotingRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from onnxtransform import ModelError, OnnxClassifier, OnnxRegressor, to_onnx
from onnxtransform._model.additive import KEY, read_additive
from tests.export import explained as e

_RANDOM = np.random.default_rng(0)
ARRAY = _RANDOM.normal(size=(300, 3)).round(1) + np.array([0, 0, 5])
CODES = _RANDOM.integers(100, size=300)
Y = ARRAY[:, 0] * (ARRAY[:, 1] == 0) + ARRAY[:, 1] + CODES % 5 % 2 * ARRAY[:, 2]
THREE = np.digitize(Y, [0, 4])
FRAME = pd.DataFrame({"a": ARRAY[:, 0], "kind": pd.Categorical(CODES % 5), "b": ARRAY[:, 1]})
TEXTS = pd.DataFrame(
    {
        "note": [f"w{code % 7} w{code % 11} w{code}" for code in CODES],
        "size": ARRAY[:, 2],
        "shop": [f"s{code}" for code in CODES],
    }
)


def boosted(kind=lightgbm.LGBMClassifier, **options):
    small = {"n_estimators": 3, "num_leaves": 6, "min_data_per_group": 5, "cat_smooth": 1}
    return kind(verbose=-1, n_jobs=1, **small | options)


def test_chains_of_categories_and_further_readings_keep_their_covers_and_players(tmp_path):
    source = boosted(zero_as_missing=True, max_cat_to_onehot=2).fit(FRAME, THREE)
    source.booster_.save_model(path := tmp_path / "model.txt")
    for model in (e.exported(source, FRAME), OnnxClassifier(path)):
        e.assert_explains(model.fit(FRAME), FRAME, e.of_lightgbm(source, FRAME))


def test_one_hot_columns_add_up_although_their_splits_are_swapped():
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), (StandardScaler(), ["b"]))
    negated = FunctionTransformer(np.negative)
    source = make_pipeline(encoder, negated, boosted(lightgbm.LGBMRegressor)).fit(FRAME, Y)
    values = e.of_lightgbm(source[-1], source[:-1].transform(FRAME))[:, 0]
    expected = np.c_[values[:, :5].sum(axis=1), values[:, 5:]]
    e.assert_explains(e.exported(source, FRAME), FRAME, expected)


def test_covers_beyond_float32_keep_their_shares():
    trees = [
        DecisionTreeRegressor(max_depth=2).fit(ARRAY, Y, sample_weight=np.full(300, weight))
        for weight in (1.0, 1e60)
    ]
    expected = e.exported(trees[0], ARRAY).contributions(ARRAY, background=ARRAY)
    e.assert_explains(e.exported(trees[1], ARRAY), ARRAY, expected)


def test_a_row_with_nan_gets_no_values_from_a_model_that_refuses_it():
    source = GradientBoostingRegressor(n_estimators=2).fit(ARRAY, Y)
    found = e.exported(source, ARRAY).contributions([ARRAY[0], [np.nan] * 3])
    assert found[0].sum() == pytest.approx(source.predict(ARRAY[:1])[0], rel=1e-5)
    assert np.isnan(found[1]).all()


def test_text_and_many_categories_are_explained_without_their_dense_matrix():
    parts = (TfidfVectorizer(), "note"), (StandardScaler(), ["size"]), (OneHotEncoder(), ["shop"])
    source = make_pipeline(make_column_transformer(*parts), LogisticRegression()).fit(TEXTS, THREE)
    features, weights = source[0].transform(TEXTS).toarray(), source[1].coef_
    terms = (features - features[:50].mean(axis=0))[:, None] * weights
    sums = [terms[..., own].sum(axis=2) for own in [*source[0].output_indices_.values()][:3]]
    base = np.tile(source.decision_function(TEXTS[:50]).mean(axis=0), (300, 1))
    model = e.exported(source, TEXTS)
    e.assert_explains(model, TEXTS, np.stack([*sums, base], axis=2), background=TEXTS[:50])
    assert sum(len(part.columns) for part in read_additive(model.model).parts) == 3 + 1 + 3


def test_the_record_does_not_grow_with_the_width_of_a_matrix():
    X = _RANDOM.normal(size=(4, 1000))
    proto = to_onnx(Ridge().fit(X, Y[:4]), X)
    assert len({each.key: each.value for each in proto.metadata_props}[KEY]) < 300


def test_a_scaler_that_does_not_centre_still_gives_the_means():
    source = make_pipeline(StandardScaler(with_mean=False), Ridge()).fit(ARRAY, Y)
    expected = e.of_linear(source.predict, ARRAY, ARRAY)
    e.assert_explains(e.exported(source, ARRAY[:1]), ARRAY, expected)


@pytest.mark.parametrize(
    "source",
    [
        IsotonicRegression(out_of_bounds="clip"),
        make_pipeline(
            RandomTreesEmbedding(2, max_depth=2, sparse_output=False), KNeighborsRegressor(300)
        ),
    ],
    ids=["search", "embedding"],
)
def test_trees_that_only_compute_a_feature_are_not_taken_for_the_model(source):
    model = e.exported(source.fit(ARRAY[:, :1], Y), ARRAY[:, :1])
    assert any(node.op_type == "TreeEnsembleRegressor" for node in model.model.graph.node)
    with pytest.raises(ModelError, match="is neither a sum of trees nor a linear model"):
        model.contributions(ARRAY[:, :1], background=ARRAY[:, :1])


def test_a_threshold_keeps_the_margin_and_isotonic_calibration_is_refused():
    source = boosted().fit(ARRAY, Y > 1)
    cut = FixedThresholdClassifier(FrozenEstimator(source), threshold=0.3).fit(ARRAY, Y > 1)
    e.assert_explains(e.exported(cut, ARRAY), ARRAY, e.of_lightgbm(source, ARRAY))
    bent = CalibratedClassifierCV(FrozenEstimator(source), method="isotonic").fit(ARRAY, Y > 1)
    with pytest.raises(ModelError, match=r"CalibratedClassifierCV is no weighted sum(?s:.*)inside"):
        e.exported(bent, ARRAY).contributions(ARRAY)


@pytest.mark.parametrize("classes", [["z", "y"], ["b", "c", "a"]])
def test_our_classifier_as_a_step_keeps_its_record_under_other_names_and_orders(classes):
    count = len(classes)
    inner = boosted().fit(ARRAY, THREE.clip(0, count - 1))
    X = pd.DataFrame(ARRAY[:, ::-1], columns=["p", "q", "r"])
    step = OnnxClassifier(to_onnx(inner, ARRAY), classes=classes)
    source = make_pipeline(make_column_transformer(("passthrough", ["r", "q", "p"])), step).fit(X)
    model, expected = e.exported(source, X), e.of_lightgbm(inner, ARRAY)[..., [2, 1, 0, 3]]
    found = model.contributions(X, target=classes[1])
    assert list(found.columns) == ["p", "q", "r", "base"]
    np.testing.assert_allclose(found, expected[:, min(1, count - 2)], atol=1e-5)


def test_a_vote_of_our_regressors_is_the_mean_of_their_values():
    members = [boosted(lightgbm.LGBMRegressor, num_leaves=n).fit(ARRAY, Y) for n in (3, 9)]
    steps = [(f"m{n}", OnnxRegressor(to_onnx(each, ARRAY))) for n, each in enumerate(members)]
    model = e.exported(VotingRegressor(steps).fit(ARRAY, Y), ARRAY)
    e.assert_explains(model, ARRAY, np.mean([e.of_lightgbm(each, ARRAY) for each in members], 0))
    onnx.checker.check_model(model.model, full_check=True)


def test_trees_that_came_ready_are_not_said_to_be_no_trees():
    inner = to_onnx(DecisionTreeRegressor(max_depth=2).fit(ARRAY, Y), ARRAY)
    del inner.metadata_props[:]
    source = make_pipeline(StandardScaler(), OnnxRegressor(inner)).fit(ARRAY, Y)
    with pytest.raises(
        ModelError, match=r"\(onnxregressor\) holds an ONNX model(?s:.*)step itself"
    ):
        e.exported(source, ARRAY).contributions(ARRAY, background=ARRAY)
    scaled = source[0].transform(ARRAY)
    found = source[1].contributions(scaled, background=scaled)
    np.testing.assert_allclose(found.sum(axis=1), source.predict(ARRAY), atol=1e-5)


@pytest.mark.slow
def test_a_linear_model_that_skl2onnx_converted_is_not_said_to_be_none():
    skl2onnx = pytest.importorskip("skl2onnx")
    from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes
    from skl2onnx.operator_converters.linear_regressor import convert_sklearn_linear_regressor

    class Own(Ridge):
        def predict(self, X):
            return super().predict(X)

    skl2onnx.update_registered_converter(
        Own, "OwnRidge", calculate_linear_regressor_output_shapes, convert_sklearn_linear_regressor
    )
    X = ARRAY.astype("f4")
    with pytest.raises(ModelError, match="Own was converted by skl2onnx"):
        e.exported(Own().fit(X, Y), X).contributions(X, background=X)
