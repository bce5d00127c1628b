import datetime
import decimal
import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

from onnxtransform import CastError, Input, OnnxTransformer, SchemaError
from tests.helpers import columns, identity


def through(kind, data, **options):
    return OnnxTransformer(identity(kind), **options).transform(data)


def late(value, filler, rows=5000):
    """A column whose last row is far beyond those that fit tries."""
    return [filler] * rows + [value]


@pytest.mark.parametrize("null", [None, np.nan, pd.NA])
def test_a_null_never_becomes_text(null):
    frame = pd.DataFrame({"x": pd.Series(["a", null], dtype=object)})
    with pytest.raises(
        CastError, match=r"Column 'x' has a null in row 1.*\nHint: .*fill=.* changes what it sees"
    ):
        through("string[N]", frame)


@pytest.mark.parametrize(
    ("kind", "value", "fill"), [("string", "a", "?"), ("int64", 7, -1), ("bool", True, False)]
)
def test_a_null_is_refused_filled_or_propagated(table, kind, value, fill):
    data = table({"x": late(None, value)})
    with pytest.raises(CastError, match="'x' has a null in row 5000"):
        through(f"{kind}[N]", data)
    assert columns(through(f"{kind}[N]", data, inputs=Input("x", fill=fill)))["y"] == late(
        fill, value
    )
    assert columns(through(f"{kind}[N]", data, handle_missing="propagate"))["y"] == late(
        None, value
    )


def test_propagation_works_when_every_row_is_null(table):
    data = table({"x": pa.array([None, None], pa.string())})
    assert columns(through("string[N]", data, handle_missing="propagate")) == {"y": [None, None]}


def test_propagation_gives_the_same_dtypes_with_and_without_nulls():
    step = OnnxTransformer(identity("int64[N]"), handle_missing="propagate")
    assert step.transform(pd.DataFrame({"x": [1]})).y.dtype == "Int64"
    assert step.transform(np.array([[1.0], [np.nan]])).tolist() == [[1], [None]]


def test_a_null_into_a_float_is_nan(table):
    result = through("float[N,2]", table({"a": [1.0, None], "b": [None, 2]}))
    np.testing.assert_array_equal(
        np.column_stack([result["y_0"], result["y_1"]]), [[1, np.nan], [np.nan, 2]]
    )


def test_fill_replaces_nan_as_it_does_null(table):
    data = table({"x": [1.0, None, np.nan]})
    assert columns(through("float[N]", data, inputs=Input("x", fill=9)))["y"] == [1, 9, 9]


@pytest.mark.parametrize("dtype", ["Int64", "int64[pyarrow]", object])
def test_large_nullable_integers_stay_exact(dtype):
    frame = pd.DataFrame({"x": pd.Series([2**53 + 1, None], dtype=dtype)})
    assert through("int64[N]", frame, inputs=Input("x", fill=0)).y.tolist() == [2**53 + 1, 0]


def test_a_list_of_mixed_rows_is_not_coerced():
    assert through("int64[N,2]", [[2**53 + 1, 2.0], [True, decimal.Decimal(3)]]).tolist() == [
        [2**53 + 1, 2],
        [1, 3],
    ]


def test_bytes_decode_as_utf8(table):
    assert columns(through("string[N]", table({"x": ["é".encode()]})))["y"] == ["é"]
    with pytest.raises(CastError, match=r"row 1.*UTF-8"):
        through("string[N]", table({"x": [b"a", b"\xff"]}))


def test_a_number_never_becomes_text(table):
    with pytest.raises(CastError, match=r"has 1\.0 in row 0.*only text"):
        through("string[N]", table({"x": [1.0]}))
    with pytest.raises(CastError, match=r"has 1\.0 in row 1"):
        through("string[N]", pd.DataFrame({"x": ["a", 1.0]}))


def test_strings_arrive_as_given(table):
    class Colour(str, enum.Enum):  # noqa: UP042
        RED = "red"

    assert through("string[N]", np.array(["ab", "cd"], "S2")).tolist() == [["ab"], ["cd"]]
    assert through("string[N]", [Colour.RED]).tolist() == [["red"]]
    assert columns(through("string[N]", table({"x": ["a\0b", "", "NA"]})))["y"] == [
        "a\0b",
        "",
        "NA",
    ]


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">i4", ">u2", "f2", np.longdouble])
def test_any_byte_order_and_float_width(dtype):
    assert through("float[N,2]", np.array([[1, 2]], dtype)).tolist() == [[1, 2]]


def test_masked_cells_are_nulls():
    masked = np.ma.array([[1, 2], [3, 4]], mask=[[0, 0], [0, 1]])
    np.testing.assert_array_equal(through("float[N,2]", masked), [[1, 2], [3, np.nan]])
    with pytest.raises(CastError, match="Column 1 has a null in row 1"):
        through("int64[N,2]", masked)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int32", 1.9),
        ("int32", 2**31),
        ("int64", 2.0**63),
        ("int64", np.inf),
        ("uint8", -1),
        ("bool", 2),
        ("float16", 70000.0),
        ("float", 1e300),
        ("bfloat16", 3.4e38),
        ("float8e4m3fn", 500.0),
        ("float8e4m3fn", np.inf),
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(table, kind, value):
    cells = late(value, type(value)(1))
    for data in (table({"x": cells}), [[cell] for cell in cells], np.array(cells)[:, None]):
        with pytest.raises(CastError, match=r"in row 5000, but model input 'x'.*\nHint"):
            through(f"{kind}[N]", data)


def test_the_first_bad_row_is_named_whichever_column_holds_it(table):
    a, b = np.ones(100_000), np.ones(100_000)
    a[[70_000, 99_000]] = b[69_999] = 0.5
    with pytest.raises(CastError, match=r"Column 'b' has 0\.5 in row 69999"):
        through("int32[N,2]", table({"a": a, "b": b}), batch_size=1000)


def test_values_at_the_edge_of_a_type_pass(table):
    assert columns(through("int32[N]", table({"x": [2.0, -(2.0**31)]})))["y"] == [2, -(2**31)]
    assert columns(through("float16[N]", table({"x": [65504.0, -np.inf]})))["y"] == [65504, -np.inf]
    assert columns(through("uint64[N]", table({"x": pa.array([2**64 - 1], pa.uint64())})))["y"] == [
        2**64 - 1
    ]


@pytest.mark.parametrize("first", [1700000001, 1700000001.0])
def test_rounding_a_whole_number_is_an_error_with_its_column_and_row(table, first):
    data = table({"small": np.arange(20_000), "when": np.where(np.arange(20_000) < 5555, 0, first)})
    with pytest.raises(CastError, match=r"Column 'when' has 1700000001.* in row 5555"):
        OnnxTransformer(identity("float[N,2]"), batch_size=1000).fit_transform(data)


def test_ordinary_rounding_is_no_error(table):
    assert columns(through("float[N]", table({"x": [0.1, 2.0**40, 1e20]})))["y"][1] == 2**40


@pytest.mark.parametrize(
    ("value", "hint"),
    [
        (datetime.datetime(2020, 1, 1), "Timedelta"),
        (datetime.timedelta(1), "unit"),
        ("1.5", "to_numeric"),
    ],
)
def test_times_and_text_are_no_numbers(table, value, hint):
    with pytest.raises(CastError, match=f"(?s)Column 'x'.*row 0.*Hint: .*{hint}"):
        through("float[N]", table({"x": [value]}))


def test_nanosecond_times_are_no_numbers():
    for dtype in ("M8[ns]", "m8[ns]"):
        with pytest.raises(CastError, match="unit"):
            through("int64[N]", np.array([[1]], dtype))


def test_categoricals_feed_their_values_or_are_refused(table):
    words = table({"x": pa.array(["b", "a", "b"]).dictionary_encode()})
    assert columns(through("string[N]", words))["y"] == ["b", "a", "b"]
    with pytest.raises(CastError, match=r"Input\(columns, categories="):
        through("float[N]", words)
    numbers = pd.DataFrame({"x": pd.Categorical([30, 10])})
    assert through("int64[N]", numbers).y.tolist() == [30, 10]
    with pytest.raises(CastError, match="categories="):
        through("float[N]", numbers)


@pytest.mark.parametrize("encode", [lambda a: a, lambda a: a.dictionary_encode()])
def test_categories_give_the_codes_of_training(table, encode):
    data = table({"n": [1, 2, 3, 4], "city": encode(pa.array(["b", "a", None, "new"]))})

    def run(**options):
        source = Input(["n", "city"], categories={"city": ["z", "a", "b"]}, **options)
        return columns(through("float[N,2]", data, inputs=source))["y_1"]

    assert run(unknown=-1) == [2, 1, None, -1]
    with pytest.raises(CastError, match=r"(?s)'city' has 'new' in row 3.*unknown="):
        run()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fill": 0.5}, CastError),
        ({"categories": {"other": [1]}}, SchemaError),
        ({"categories": {"x": [1, 1]}}, SchemaError),
        ({"categories": {"x": {1: 5}}}, SchemaError),
        ({"row_axis": 3}, SchemaError),
        ({"shape": (2, 2)}, SchemaError),
    ],
)
def test_bad_input_options_are_refused(options, error):
    with pytest.raises(error, match="Hint"):
        through("int64[N]", pd.DataFrame({"x": [1]}), inputs=Input("x", **options))


@pytest.mark.parametrize(
    "kind", ["bfloat16", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz"]
)
def test_narrow_floats_go_in_as_floats_and_come_out_as_float32(kind, backend):
    result = through(f"{kind}[N,2]", np.asfortranarray([[0.5, -2], [3, 1.001]]), backend=backend)
    assert result.dtype == np.float32
    assert result.tolist() == [[0.5, -2], [3, 1]]


@pytest.mark.parametrize(
    "form", [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array]
)
def test_sparse_matrices_are_densified(form):
    dense = np.eye(7)[np.arange(50) % 7] * np.arange(50)[:, None]
    np.testing.assert_array_equal(through("float[N,7]", form(dense), batch_size=8), dense)


def test_chunked_sliced_and_encoded_arrow_arrays():
    a = pa.chunked_array([[9, 1, None], [], [3, 4, None, 6]])[1:]
    b = pa.array([None] * 11 + [True, False, None, True, False, True])[11:]
    c = pa.compute.run_end_encode(pa.array([1.0, 1, 1, 2, 2, 2]))
    d = pa.array([decimal.Decimal("0.5")] * 6)
    result = columns(through("float[N,4]", pa.table([a, b, c, d], list("abcd")), batch_size=4))
    assert list(result.values()) == [
        [1, None, 3, 4, None, 6],
        [1, 0, None, 1, 0, 1],
        [1, 1, 1, 2, 2, 2],
        [0.5] * 6,
    ]


MONTHS = pd.period_range("2020", periods=2, freq="M")
DAYS = np.array(["2020-01-01", "2020-01-02"], "M8[ns]")


@pytest.mark.parametrize(
    ("values", "categories"),
    [
        (pd.cut([1, 5], [0, 2, 6]), [pd.Interval(0, 2), pd.Interval(2, 6)]),
        (MONTHS, MONTHS),
        (pd.Categorical(MONTHS), MONTHS),
        (DAYS, DAYS),
        (DAYS, pd.to_datetime(DAYS)),
        ([b"a", b"b"], ["a", "b"]),
    ],
)
def test_categories_of_any_type_match(values, categories):
    source = Input("x", categories={"x": categories[::-1]})
    assert through("float[N]", pd.DataFrame({"x": values}), inputs=source).y.tolist() == [1, 0]


@pytest.mark.parametrize("convert", [lambda frame: frame, pa.table])
def test_periods_are_no_numbers(convert):
    with pytest.raises(CastError, match="Period"):
        through("float[N]", convert(pd.DataFrame({"x": MONTHS})))
