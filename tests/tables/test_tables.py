import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from onnxtransform import Input, OnnxTransformer, SchemaError
from onnxtransform._tables import pandas_blocks
from tests.helpers import columns, identity, model, run_python

NEGATE = model("(float[N] x) => (float[N] y) { y = Neg(x) }")


def test_each_table_comes_back_in_kind_with_kept_columns_untouched(table):
    data = table({"id": ["00123", None], "x": [1.0, 2.0], "n": [2**60, None], "tags": [["a"], []]})
    before = columns(data)
    result = OnnxTransformer(NEGATE, keep="all").fit_transform(data)
    assert type(result) is type(data)
    assert list(columns(result).items()) == [*before.items(), ("y", [-1, -2])]
    assert columns(data) == before


def test_keep_all_does_not_lose_a_new_column(table):
    step = OnnxTransformer(NEGATE, keep="all").fit(table({"x": [1.0]}))
    with pytest.raises(SchemaError, match="would lose 'new'"):
        step.transform(table({"x": [1.0], "new": [2]}))


def test_pandas_keeps_its_index_and_dtypes():
    index = pd.MultiIndex.from_tuples([("b", 1), ("b", 1), ("a", 0)], names=["k", "n"])
    frame = pd.DataFrame(
        {"c": pd.Categorical(list("uvu")), "x": [1, 2, 3], "other": [object()] * 3}, index
    )
    result = OnnxTransformer(NEGATE, keep=["c"]).transform(frame)
    pd.testing.assert_frame_equal(result, frame[["c"]].assign(y=np.float32([-1, -2, -3])))


@pytest.mark.parametrize(
    "view",
    [
        lambda f: f[["c", "a", "b"]],
        lambda f: f.iloc[::-2, ::-1],
        lambda f: f.sort_index(axis=1, ascending=False),
    ],
)
def test_views_of_a_one_block_frame(view):
    frame = view(pd.DataFrame(np.arange(30.0).reshape(10, 3), columns=list("abc")))
    np.testing.assert_array_equal(OnnxTransformer(identity("float[N,3]")).transform(frame), frame)


def test_results_can_be_edited_without_touching_later_ones():
    frame = pd.DataFrame({"x": [1.0]})
    step = OnnxTransformer(NEGATE).fit(frame)
    result = step.transform(frame)
    result.iloc[0, 0], result.columns.name, result.index.name = 5, "changed", "changed"
    pd.testing.assert_frame_equal(step.transform(frame), pd.DataFrame({"y": np.float32([-1])}))


def test_series_are_one_column_frames():
    for series in (pd.Series([1.0]), pd.Series([1.0], name="v"), pl.Series([1.0]), pa.array([1.0])):
        assert columns(OnnxTransformer(NEGATE).transform(series)) == {"y": [-1]}


def test_a_record_batch_stays_one_and_keeps_field_metadata():
    schema = pa.schema([pa.field("x", pa.float64(), nullable=False, metadata={"unit": "m"})])
    result = OnnxTransformer(NEGATE, keep="all").transform(pa.record_batch([[1.0]], schema=schema))
    assert isinstance(result, pa.RecordBatch)
    assert result.schema.field("x").equals(schema.field("x"), check_metadata=True)


def test_lists_of_dicts_and_structured_arrays_bind_by_name():
    assert OnnxTransformer(NEGATE, keep=["id"]).transform([{"id": "k", "x": 1}]).tolist() == [
        ["k", -1]
    ]
    assert OnnxTransformer(NEGATE).transform(
        np.array([(7, 1.0)], [("id", "i1"), ("x", "f8")])
    ).tolist() == [[-1]]


@pytest.mark.parametrize(("label", "dtype"), [(3, np.float64), (2**53 + 1, object)])
def test_arrays_get_a_lossless_common_dtype(label, dtype):
    both = model("(int64[N] i, float[N] f) => (a, b) { a = Identity(i) b = Identity(f) }")
    result = OnnxTransformer(both).transform([[label, 0.5]])
    assert (result.dtype, result.tolist()) == (dtype, [[label, 0.5]])


@pytest.mark.parametrize("data", ["data.csv", 3, {"x": [1]}, np.ones(3), None])
def test_what_is_no_table_is_refused(data):
    with pytest.raises(SchemaError, match="Hint"):
        OnnxTransformer(NEGATE).transform(data)


def test_optional_libraries_are_not_imported():
    code = "import sys, onnxtransform; print({'polars', 'skl2onnx', 'tokenizers', 'PIL', 'huggingface_hub'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_two_levels_of_column_names():
    frame = pd.DataFrame({"g": [1, 1], "v": [1.0, 2]}).groupby("g").agg({"v": ["min", "max"]})
    assert OnnxTransformer(identity("float[N,2]")).transform(frame).to_numpy().tolist() == [[1, 2]]


def test_kept_columns_stay_exact_in_another_library():
    step = OnnxTransformer(NEGATE, keep="k")
    lists, mixed = [[2**53 + 1], [None]], [1, "a"]
    result = step.set_output(transform="pandas").transform(pl.DataFrame({"x": [1, 2], "k": lists}))
    assert columns(result)["k"] == lists
    result = step.set_output(transform="polars").transform(pd.DataFrame({"x": [1, 2], "k": mixed}))
    assert columns(result)["k"] == mixed


@pytest.mark.parametrize("private", [True, False])
def test_pandas_columns_come_the_same_without_its_block_manager(monkeypatch, private):
    assert pandas_blocks.READABLE
    if not private:
        monkeypatch.setattr(pandas_blocks, "column", lambda *_: [][0])
        monkeypatch.setattr(pandas_blocks, "READABLE", pandas_blocks.behaves_as_expected())
    frame = pd.DataFrame(
        {
            "f": [0.5, None],
            "i": pd.array([2**40, None]),
            "b": [True, False],
            "c": pd.Categorical(["v", "u"]),
            "t": pd.to_datetime(["2020-01-01", "2021-01-01"]),
        }
    )
    source = Input(list(frame), fill=-1, categories={"c": ["u", "v"], "t": list(frame.t)})
    step = OnnxTransformer(identity("double[N,5]"), inputs=source)
    expected = [[0.5, 2**40, 1, 1, 0], [-1, -1, 0, 0, 1]]
    assert step.transform(frame).to_numpy().tolist() == expected
