import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, estimator_html_repr

from onnxtransform import OnnxTransformer
from tests.helpers import assert_close, columns, mlp, model, plain_ort, rows_of, save

ANY_WIDTH = model("(double[N,W] X) => (double[N,W] y) { y = Neg(X) }").SerializeToString()


@estimator_checks.parametrize_with_checks(
    [OnnxTransformer(ANY_WIDTH), OnnxTransformer(ANY_WIDTH, backend="stream")]
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_get_feature_names_out_error",
        pytest.param(
            "check_dataframe_column_names_consistency",
            marks=pytest.mark.xfail(
                strict=True, reason="it demands an error for reordered columns, which bind by name"
            ),
        ),
    ],
)
def test_output_and_feature_name_checks(check):
    getattr(estimator_checks, check)("OnnxTransformer", OnnxTransformer(ANY_WIDTH))


@pytest.mark.parametrize(("library", "kind"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_keeps_each_columns_type(table, library, kind):
    data = table({"id": [2**60 + 1], "name": ["a"], "v": [1.0]})
    step = OnnxTransformer(ANY_WIDTH, keep=["id", "name"])
    with sklearn.config_context(transform_output=library):
        results = [step.transform(data)]
    results.append(sklearn.clone(step.set_output(transform=library)).fit_transform(data))
    for result in results:
        assert isinstance(result, kind)
        assert columns(result) == {"id": [2**60 + 1], "name": ["a"], "y": [-1]}


def test_in_a_column_transformer():
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "c": ["u", "v"]}, index=[9, 3])
    both = make_column_transformer(
        (OnnxTransformer(ANY_WIDTH), ["b", "a"]),
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    expected = pd.DataFrame({"y_0": -frame.b, "y_1": -frame.a, "c": frame.c})
    pd.testing.assert_frame_equal(
        both.set_output(transform="pandas").fit_transform(frame), expected
    )


@pytest.mark.slow
def test_a_pipeline_takes_arrow_and_a_grid_search_takes_workers(tmp_path):
    net, x = mlp(4, 8, 3), rows_of(200, 4)
    frame, labels = (
        pd.DataFrame(x, columns=list("abcd")),
        plain_ort(net, {"x0": x})[0].argmax(axis=1),
    )
    pipeline = make_pipeline(
        OnnxTransformer(save(net, tmp_path / "m.onnx")), LogisticRegression(C=100)
    )
    grid = {"onnxtransformer__outputs": ["y", "x1"], "onnxtransformer__backend": ["ort", "stream"]}
    search = GridSearchCV(pipeline, grid, n_jobs=2, cv=2, error_score="raise").fit(frame, labels)
    assert search.cv_results_["mean_test_score"].min() > 0.85
    assert_close(search.predict_proba(pa.table(frame)), search.predict_proba(frame))


def test_an_unfitted_transform_leaves_no_state():
    step = OnnxTransformer(ANY_WIDTH)
    before = dict(vars(step))
    assert step.transform(np.ones((1, 2))).tolist() == [[-1, -1]]
    assert vars(step) == before
    assert not hasattr(step, "plan_")


@pytest.mark.parametrize("serialize", [True, False])
def test_a_model_in_memory_is_not_spelt_out_in_a_repr(serialize):
    net = mlp(500, 500)
    step = OnnxTransformer(net.SerializeToString() if serialize else net, threads=1)
    assert len(repr(step)) < 80
    assert len(estimator_html_repr(step.fit(rows_of(1, 500)))) < 300_000
