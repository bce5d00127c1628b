"""A NaN, or a whole number that must be rounded, is refused where the result would be wrong."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import skl2onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from onnxtransform import CastError, Input, OnnxClassifier, OnnxRegressor, OnnxTransformer, _native
from tests.helpers import assert_close, columns, identity, skip_up_to

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(300, 3)).astype("f"), columns=["a", "b", "c"])
Y = (X.a + X.b + X.c > 0).astype(int)
FOREST = RandomForestClassifier(5, max_depth=4, random_state=0)


def converted(source, data=X):
    sample = data.to_numpy("f")
    return skl2onnx.to_onnx(source.fit(data.to_numpy(), Y), sample[:1], target_opset=18)


def with_nan(column, row=270):
    return X.assign(**{column: X[column].mask(X.index == row)})


@pytest.mark.parametrize(
    "source", [FOREST, make_pipeline(StandardScaler(), FOREST), LogisticRegression()], ids=repr
)
def test_a_nan_that_would_pick_an_arbitrary_label_is_refused(source, backend):
    proto, holed = converted(source), with_nan("b")
    step = OnnxTransformer(proto, outputs="output_label", backend=backend).fit(X)
    lists = OnnxTransformer(proto, outputs="output_label", inputs="cell")
    for each, data, column, row in (
        (step, holed, "b", 270),
        (step, holed.astype(float)[269:272], "b", 1),
        (step, np.ascontiguousarray(holed), "b", 270),
        (step, pa.table(holed), "b", 270),
        (lists, pd.DataFrame({"cell": list(holed.to_numpy())}), "cell", 270),
    ):
        with pytest.raises(CastError, match=r"(?s)no rule for a missing.*fill=.*to_onnx") as raised:
            each.transform(data)
        assert (raised.value.column, raised.value.row) == (column, row)
    expected = source.predict(X.to_numpy()).tolist()
    labels = OnnxClassifier(proto, handle_missing="propagate").predict(holed)
    assert labels.tolist() == [*expected[:270], None, *expected[271:]]
    labels = OnnxClassifier(proto, inputs=Input(list(X), fill=9)).predict(holed)
    assert labels.tolist() == source.predict(holed.fillna(9).to_numpy()).tolist()


def test_a_nan_has_no_nearest_neighbours():
    with pytest.raises(CastError, match="'a' has a null in row 270"):
        OnnxRegressor(converted(KNeighborsRegressor())).predict(with_nan("a"))


def test_a_nan_passes_only_in_the_columns_that_are_imputed_or_dropped():
    steps = make_column_transformer((SimpleImputer(), [2]), ("passthrough", [0]))
    fast = OnnxClassifier(converted(source := make_pipeline(steps, FOREST))).fit(X)
    for column in "bc":
        holed = with_nan(column)
        assert_close(fast.predict_proba(holed), source.predict_proba(holed.to_numpy()))
    with pytest.raises(CastError, match="'a' has a null"):
        fast.predict(with_nan("a"))


def test_a_nan_passes_into_trees_that_have_a_side_for_it_and_on_to_a_score():
    skip_up_to("onnx", "1.20", "refuses the booleans that skl2onnx gives for these trees")
    source, holed = HistGradientBoostingClassifier(max_iter=5), with_nan("a")
    fast = OnnxClassifier(converted(source))
    assert fast.predict(holed).tolist() == source.predict(holed.to_numpy()).tolist()
    scores = OnnxRegressor(converted(LinearRegression())).predict(holed)
    assert np.flatnonzero(np.isnan(scores)).tolist() == [270]


def test_a_nan_in_a_dict_is_refused_too():
    source = make_pipeline(DictVectorizer(sparse=False), FOREST).fit(X.to_dict("records"), Y)
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    proto = skl2onnx.convert_sklearn(source, initial_types=[("x", kind)], target_opset=18)
    rows = with_nan("b", 2)[:3].to_dict("records")
    with pytest.raises(CastError, match="null in row 2"):
        OnnxClassifier(proto).predict(rows)
    labels = OnnxClassifier(proto, handle_missing="propagate").predict(rows)
    assert labels.tolist() == [*source.predict(rows[:2]), None]


LARGE = pd.DataFrame(
    {
        "time": 1_700_000_001 + 2 * RANDOM.integers(0, 5000, 300),
        "price": 17_000_001 + 2 * RANDOM.integers(0, 10**7, 300),
    }
)


def test_whole_numbers_are_rounded_for_trees_that_round_them_too():
    fast = OnnxClassifier(converted(FOREST, LARGE))
    assert_close(fast.predict_proba(LARGE), FOREST.predict_proba(LARGE.to_numpy()))


def test_whole_numbers_are_rounded_before_a_scaler_unless_it_magnifies_the_last_digits():
    source = make_pipeline(StandardScaler(), LogisticRegression())
    fast = OnnxClassifier(converted(source, LARGE))
    with pytest.raises(CastError, match=r"'time' has 17\d+ in row 0.*drop its last digits"):
        fast.predict(LARGE)
    exact = LARGE.assign(time=LARGE.time // 128 * 128)
    assert_close(fast.predict_proba(exact), source.predict_proba(exact.to_numpy()), 1e-3)


@pytest.mark.parametrize(
    ("kind", "cells"),
    [("float[N]", [1, 2**24 + 1]), ("float[N,T]", [[1], [2**24 + 1]]), ("float16[N]", [1, 2049])],
)
def test_any_other_rounding_of_a_whole_number_has_to_be_allowed(table, kind, cells):
    proto, data = identity(kind), table({"x": cells})
    with pytest.raises(CastError, match=r"(?s)in row 1.*allow_rounding=True"):
        OnnxTransformer(proto).transform(data)
    rounded = (np.array(cells) - np.reshape([0, 1], np.shape(cells))).tolist()
    allowed = OnnxTransformer(proto, inputs=Input("x", allow_rounding=True))
    assert columns(allowed.transform(data)) == {"y": rounded}
    proto.producer_name = "pytorch"
    assert columns(OnnxTransformer(proto).transform(data)) == {"y": rounded}


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["f", "d", "q", "B"])
def test_bounds_find_what_numpy_finds(dtype, order):
    least, greatest, takes_nan = [0.1, -np.inf, -1e300], [250.0, 99.9, 1e300], [True, False, True]
    bounds = _native.Bounds(least, greatest, takes_nan, [0.0])
    values = [0, 1, 100, 251, *([0.1, 99.9, np.nan, np.inf, -np.inf] if dtype in "fd" else [])]
    random = np.random.default_rng(0)
    for _ in range(200):
        matrix = np.ones((37, 3), dtype, order)
        matrix[random.integers(0, 37, 2), random.integers(0, 3, 2)] = random.choice(values, 2)
        wide = matrix.astype(float)
        outside = (wide < least) | (wide > greatest) | (np.isnan(wide) & ~np.array(takes_nan))
        found = np.argwhere(outside & (wide != 0)).tolist()
        assert bounds.first_outside(matrix) == (tuple(found[0]) if found else None)
