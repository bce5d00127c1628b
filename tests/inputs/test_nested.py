import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from onnxtransform import CastError, Constant, Input, ModelError, OnnxTransformer, SchemaError
from tests.helpers import columns, identity, model

MEAN = model("(float[N,T] x) => (float[N] y) { y = ReduceMean<keepdims=0>(x, axes) }", axes=[1])
MASKED = model(
    """(float[N,T] x, float[N,T] mask) => (float[N] mean, float[N,T] double) {
        sum = ReduceSum<keepdims=0>(x, axes) count = ReduceSum<keepdims=0>(mask, axes)
        mean = Div(sum, count) double = Add(x, x) }""",
    axes=[1],
)


def nested(kind, data, **options):
    return OnnxTransformer(identity(kind), layout="nested", **options).transform(data)


def vectorizer(kind="map(string, float)", vocabulary='string_vocabulary=["a", "b", "city=x"]'):
    return model(f"({kind} x) => (y) {{ y = ai.onnx.ml.DictVectorizer<{vocabulary}>(x) }}")


def test_cells_and_scalars_side_by_side(table):
    data = table(
        {"a": [1, 2], "b": [[3, 4], [5, 6]], "c": pa.array([[7], [8]], pa.list_(pa.int8(), 1))}
    )
    assert columns(nested("int32[N,4]", data))["y"] == [[1, 3, 4, 7], [2, 5, 6, 8]]


def test_nested_columns_have_the_documented_arrow_types():
    data = pa.table({"x": [[1.0] * 6]})
    kinds = {k: nested(f"float[{k}]", data)["y"].type for k in ("N,6", "N,2,3", "N,T")}
    assert kinds == {
        "N,6": pa.list_(pa.float32(), 6),
        "N,2,3": pa.fixed_shape_tensor(pa.float32(), (2, 3)),
        "N,T": pa.large_list(pa.float32()),
    }
    assert nested("float[N,1]", pa.table({"x": [1.0]}))["y"].type == pa.float32()
    assert nested("float[N,2,3]", pl.from_arrow(data))["y"].dtype == pl.Array(pl.Float32, (2, 3))
    assert nested("float[N,2,3]", data.to_pandas()).y[0].shape == (2, 3)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        np.asfortranarray,
        list,
        lambda x: x.tolist(),
        lambda x: pd.DataFrame({"x": list(x)}),
        lambda x: pl.DataFrame({"x": x}),
        lambda x: pa.table(
            {"x": pa.FixedShapeTensorArray.from_numpy_ndarray(np.concatenate([x, x]))[5:]}
        ),
        lambda x: pa.table(
            {
                "x": pa.FixedShapeTensorArray.from_numpy_ndarray(
                    x.transpose(0, 2, 1).copy().transpose(0, 2, 1)
                )
            }
        ),
        lambda x: pa.table({"x": pa.array([[[0]], *x.tolist()])[1:]}),
    ],
)
def test_every_form_of_tensor_cells_keeps_its_element_order(wrap):
    values = np.arange(30).reshape(5, 2, 3)
    result = OnnxTransformer(identity("int64[N,2,3]"), batch_size=2).transform(wrap(values))
    np.testing.assert_array_equal(np.asarray(result), values.reshape(5, 6))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([[1, 2], [3, 4], [5, 6]], r"shape \(3, 2\) in row 9"),
        ([[1, 2, 3], [4]], "unequal length in row 9"),
        ([[1, 2, 3], [4, 5, None]], "null in row 9"),
        (None, "null in row 9"),
    ],
)
def test_a_bad_cell_names_its_row(table, cell, message):
    with pytest.raises(CastError, match=message):
        nested("int64[N,2,3]", table({"x": [[[1, 2, 3], [4, 5, 6]]] * 9 + [cell]}))


def test_null_cells_are_nan_or_propagate(table):
    data = table({"x": [None, [1, 2], [3, None]]})
    assert columns(nested("float[N,2]", data))["y"] == [[None, None], [1, 2], [3, None]]
    for kind in ("int64[N,2]", "int64[N,T]"):
        assert columns(nested(kind, data, handle_missing="propagate"))["y"] == [None, [1, 2], None]


@pytest.mark.parametrize("source", ["x", Input("x", pad=0)])
def test_ragged_rows_are_scored_as_if_alone(table, backend, source):
    step = OnnxTransformer(MEAN, inputs=source, backend=backend)
    assert columns(step.transform(table({"x": [[2, 6], [4], [1, 2, 3], [8, 0]]})))["y"] == [
        4,
        4,
        2,
        4,
    ]


def test_padding_never_wins_a_maximum():
    top = model("(int64[N,T] x) => (int64[N] y) { y = ReduceMax<keepdims=0>(x, axes) }", axes=[1])
    step = OnnxTransformer(top, inputs=Input("x", pad=0)).fit(pa.table({"x": [[1, 2]]}))
    assert columns(step.transform(pa.table({"x": [[-3], [-1, -2]] * 4})))["y"] == [-3, -1] * 4


def test_a_mask_lets_rows_share_a_batch_and_outputs_lose_the_padding(table, backend):
    data = table({"x": [[2, 6], [4], [1, 2, 3]] * 10})
    step = OnnxTransformer(
        MASKED, inputs={"x": Input("x", pad=0, mask="mask")}, backend=backend, threads=1
    ).fit(data)
    assert columns(step.transform(data)) == {
        "mean": [4, 4, 2] * 10,
        "double": [[4, 12], [8], [2, 4, 6]] * 10,
    }
    assert step.profile(data).set_index("operator").calls["Div"] == 1


def test_padding_to_a_fixed_length(table):
    source = Input("x", pad=-1)
    assert columns(nested("int64[N,3]", table({"x": [[1], []]}), inputs=source))["y"] == [
        [1, -1, -1],
        [-1] * 3,
    ]
    with pytest.raises(CastError, match=r"4 items in row 1.*at most 3"):
        nested("int64[N,3]", table({"x": [[1], [1, 2, 3, 4]]}), inputs=source)


def test_the_schema_does_not_depend_on_the_lengths_that_fit_saw(table):
    step = OnnxTransformer(identity("string[N,T]")).fit(table({"x": [["a", "b"]] * 3}))
    assert columns(step.transform(table({"x": [["c"], [], ["d", "e", "f"]]}))) == {
        "y": [["c"], [], ["d", "e", "f"]]
    }


def test_sequences_in_and_out(table, backend):
    cells = [[[1, 2], [3]], [], [[4]]]
    assert columns(nested("seq(int64[T])", table({"x": cells}), backend=backend))["y"] == cells
    with pytest.raises(CastError, match="row 1"):
        nested("seq(uint8[T])", table({"x": [[[1]], [[2], [3, -4]]]}))


@pytest.mark.parametrize(
    ("kind", "cells"),
    [
        ("optional(int64[N])", [None, 1, None, 2]),
        ("optional(float[N,2])", [[1, 2], None]),
        ("optional(float[N,T])", [None, [1, 2], [3]]),
        ("optional(string)", ["a", None]),
        ("optional(seq(float[2]))", [None, [[1, 2]], []]),
    ],
)
def test_optionals_keep_their_nulls(table, backend, kind, cells):
    assert columns(nested(kind, table({"x": cells}), backend=backend))["y"] == cells


def test_an_optional_input_can_be_left_out():
    has = model(
        "(float[N] x, optional(float) o) => (y) { b = OptionalHasElement(o) f = Cast<to=1>(b) y = Add(x, f) }"
    )
    data = pd.DataFrame({"x": [1.0]})
    with pytest.raises(SchemaError, match=r"Constant\(None\)"):
        OnnxTransformer(has).fit(data)
    assert OnnxTransformer(has, inputs={"o": Constant(None)}).transform(data).y.tolist() == [1]


DICTS = [{"a": 1, "unseen": 5}, {}, {"city": "x", "b": 2.5}, {"city": "y"}]
DENSE = [[1, 0, 0], [0, 0, 0], [0, 2.5, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    "data",
    [
        DICTS,
        pd.DataFrame({"x": DICTS}),
        pd.Series(
            [{k: np.float32(v) if k == "b" else v for k, v in cell.items()} for cell in DICTS]
        ),
        pd.DataFrame(
            {"a": [1, 0, 0, 0], "b": [0, 0, 2.5, 0], "city": pd.Categorical([None, None, "x", "y"])}
        ),
        pa.table({"x": DICTS}),
        pl.from_arrow(pa.table({"x": DICTS})),
        pd.DataFrame({"a": [1, 0, 0, 0], "b": [0, 0, 2.5, 0], "city": [None, None, "x", "y"]}),
    ],
)
def test_dicts_structs_and_named_columns_feed_a_vectorizer(data):
    assert np.asarray(OnnxTransformer(vectorizer()).transform(data)).tolist() == DENSE


def test_map_cells_with_integer_keys_and_exact_values(table):
    cells = pa.array([[(9, 1.0)], [(2, 0.1), (1, 3.0)], []], pa.map_(pa.int64(), pa.float64()))[1:]
    step = OnnxTransformer(
        vectorizer("map(int64, double)", "int64_vocabulary=[1, 2]"), layout="nested"
    )
    assert columns(step.transform(table({"x": cells})))["y"] == [[3, 0.1], [0, 0]]


def test_dict_values_follow_scikit_learn():
    result = OnnxTransformer(vectorizer()).transform(
        [{"a": None, "b": np.nan}, {"city": ["x", "y"], "a": True}]
    )
    np.testing.assert_array_equal(result, [[np.nan, np.nan, 0], [1, 0, 1]])


@pytest.mark.parametrize("cell", [{"a": 1e300}, {1: 2.0}, {"a": {}}, None, 3])
def test_a_bad_dict_names_its_row(cell):
    with pytest.raises(CastError, match="row 8"):
        OnnxTransformer(vectorizer()).transform(pd.DataFrame({"x": DICTS * 2 + [cell]}))


@pytest.mark.parametrize(
    ("form", "expected"),
    [('map_form="DENSE"', [[3, 1], []]), ('map_form="SPARSE", max_map=3', [[0, 3, 1], [0, 0, 0]])],
)
def test_cast_map_scores_empty_maps_too(form, expected):
    cast = model(f"(map(int64, float) x) => (y) {{ y = ai.onnx.ml.CastMap<{form}>(x) }}")
    result = OnnxTransformer(cast, layout="nested").transform(pd.Series([{2: 1.0, 1: 3.0}, {}]))
    assert columns(result)["y"] == expected


def test_zipmap_keeps_class_order(table):
    zipped = model(
        '(float[N,2] x) => (p) { z = ai.onnx.ml.ZipMap<classlabels_strings=["b", "a"]>(x) p = Identity(z) }'
    )
    data = table({"u": [1.0], "v": [2.0]})
    assert list(columns(OnnxTransformer(zipped).transform(data)).items()) == [
        ("p_b", [1]),
        ("p_a", [2]),
    ]
    (cell,) = columns(OnnxTransformer(zipped, layout="nested").transform(data))["p"]
    assert list(cell.items()) == [("b", 1), ("a", 2)]


def test_an_unsupported_type_is_named():
    with pytest.raises(ModelError, match="complex64"):
        nested("complex64[N]", [[1]])


def test_ragged_rows_from_many_chunks():
    cells = [[row] * (row % 5 + 1) for row in range(60)]
    chunks = pa.chunked_array([cells[:7], [], cells[7:8], cells[8:]], pa.list_(pa.int64()))
    assert columns(nested("int64[N,T]", pa.table({"x": chunks})[3:]))["y"] == cells[3:]
