"""A cell counts for what it means, however its library stores it."""

import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from skl2onnx import to_onnx
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.feature_extraction import DictVectorizer

from onnxtransform import CastError, OnnxTransformer, SchemaError
from onnxtransform._cli.main import main
from tests.helpers import columns, identity, model, save

ID = uuid.UUID("12345678-1234-5678-1234-567812345678")


def through(kind, data):
    return columns(
        OnnxTransformer(identity(kind), inputs="x", layout="nested").fit_transform(data)
    )["y"]


def lossless(expression):
    connection = duckdb.connect(config={"arrow_lossless_conversion": True})
    return pa.table(connection.sql(f"SELECT {expression} AS x"))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_write_into_a_kept_column_never_reaches_x(library):
    X = np.asfortranarray(np.ones((3, 2)))
    step = OnnxTransformer(identity("double[N]"), inputs=[1], keep=[0]).set_output(
        transform=library
    )
    result = step.fit_transform(X)
    assert not np.shares_memory(result[result.columns[0]].to_numpy(), X)


def test_kept_tensors_and_times_are_untouched():
    cells = np.arange(12.0).reshape(2, 2, 3).transpose(0, 2, 1)
    data = pa.table({"x": [1.0, 2], "t": pa.FixedShapeTensorArray.from_numpy_ndarray(cells)})
    for library in ("pandas", "polars"):
        step = OnnxTransformer(identity("double[N]"), inputs="x", keep=["t"])
        assert (
            columns(step.set_output(transform=library).fit_transform(data))["t"] == cells.tolist()
        )
    records = np.array([(1.0, "2020-01-02T03:04:05.000000006")], [("x", "f8"), ("t", "M8[ns]")])
    step = OnnxTransformer(identity("double[N]"), inputs="x", keep=["t"])
    kept = step.fit_transform(records)[0, 0]
    assert isinstance(kept, np.datetime64) and kept == records["t"][0]


def test_extension_types_give_their_logical_values():
    flags = pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 5, -1], pa.int8()))
    assert through("float[N]", pa.table({"x": flags})) == [0, 1, 1]
    assert through("string[N]", lossless(f"'{ID}'::UUID")) == [str(ID)]
    assert through("string[N]", pd.DataFrame({"x": [ID]})) == [str(ID)]
    assert through("int64[N]", lossless("(-5)::HUGEINT")) == [-5]
    assert through("int64[N,2]", lossless("[1, 2]::UHUGEINT[]")) == [[1, 2]]
    for kind, expression in (("int64[N]", f"{2**70}::HUGEINT"), ("string[N]", "'1'::BIT")):
        with pytest.raises(CastError, match="row 0"):
            through(kind, lossless(expression))


def test_wide_integers_in_polars_are_cast_by_value():
    assert through("int64[N]", pl.DataFrame({"x": pl.Series([3], dtype=pl.Int128)})) == [3]
    nested = pl.Series([[3, 4]], dtype=pl.List(pl.Int128))
    assert through("int64[N,2]", pl.DataFrame({"x": nested})) == [[3, 4]]


@pytest.mark.parametrize(
    "values", [pa.array(["a", "b"], pa.string_view()), pa.array(["a", "b"]).dictionary_encode()]
)
def test_run_end_encoding_over_any_values(values):
    runs = pa.RunEndEncodedArray.from_arrays([2, 5], values)
    assert through("string[N]", pa.table({"x": runs})[1:]) == ["a", "b", "b", "b"]
    assert through("string[N]", pa.table({"x": pa.chunked_array([runs[1:3], runs[:1]])})) == [
        "a",
        "b",
        "a",
    ]


@pytest.mark.parametrize(
    "cell",
    [
        pd.Series([0, 1, 2], index=[9, 8, 7]),
        pl.Series([0, 1, 2]),
        range(3),
        sparse.csr_matrix([[0, 1, 2]]),
        sparse.coo_array([0, 1, 2]),
    ],
    ids=lambda cell: type(cell).__name__,
)
@pytest.mark.parametrize("kind", ["float[N,3]", "float[N,T]"])
def test_other_sequences_are_read_as_lists(cell, kind):
    cells = np.empty(2, object)
    cells[0], cells[1] = cell, [3, 4, 5]
    assert through(kind, pd.DataFrame({"x": cells})) == [[0, 1, 2], [3, 4, 5]]


def vectorizer(separator, rows):
    source = DictVectorizer(separator=separator, sparse=False).fit(rows)
    kind = DictionaryType(StringTensorType([1]), FloatTensorType([1]))
    return source, OnnxTransformer(to_onnx(source, initial_types=[("x", kind)]))


@pytest.mark.parametrize("separator", ["=", ":", "__", " = "])
def test_a_dict_vectorizer_may_have_any_separator(separator):
    seen = [{"city": "x", "city size": 2}, {"city": "new y"}, {"city": "a=b"}, {"city": "-z"}]
    source, step = vectorizer(separator, seen)
    rows = [*seen, {"city": "y"}, {"city": "z"}, {"other": "x"}]
    assert (
        step.fit_transform(pd.DataFrame({"x": rows})).values.tolist()
        == source.transform(rows).tolist()
    )


def test_a_separator_of_letters_is_not_guessed():
    _, step = vectorizer("_is_", [{"city": "x"}, {"city": "y", "size": 1}])
    with pytest.raises(CastError, match=r"(?s)row 1.*city_is_x"):
        step.fit_transform(pd.DataFrame({"x": [{"city_is_y": 1}, {"city": "x"}]}))


@pytest.mark.parametrize("stored", [7, 8])
def test_a_partition_key_that_is_also_a_column(tmp_path, stored, capsys):
    (folder := tmp_path / "in" / "x=7").mkdir(parents=True)
    pq.write_table(pa.table({"x": pa.array([7, stored], pa.int32())}), folder / "0.parquet")
    path = save(identity("float[N]"), tmp_path / "m.onnx")
    failed = main(["run", str(path), str(folder.parent), str(tmp_path / "out.parquet")])
    dataset = ds.dataset(folder.parent, partitioning="hive")
    if stored == 7:
        assert columns(pq.read_table(tmp_path / "out.parquet")) == {"y": [7, 7]}
        assert columns(OnnxTransformer(path).transform(dataset).read_all()) == {"y": [7, 7]}
        return
    assert failed and "is 8 in the file" in capsys.readouterr().err
    with pytest.raises(SchemaError, match="but 7 in the name of its folder"):
        OnnxTransformer(path).transform(dataset).read_all()


@pytest.mark.parametrize(
    ("name", "column"), [("label1", "label"), ("age:0", "age"), ("serving_default_age:0", "age")]
)
def test_a_converters_suffix_does_not_hide_a_column(name, column):
    net = model("(float[N] x, float[N] other) => (y) { y = Sub(x, other) }")
    net.graph.input[0].name = net.graph.node[0].input[0] = name
    assert OnnxTransformer(net).fit_transform(pd.DataFrame({"other": [1], column: [5]})).y[0] == 4


def test_a_numbered_input_does_not_take_its_neighbours_column():
    net = model("(float[N] x1, float[N] x2) => (y) { y = Sub(x1, x2) }")
    with pytest.raises(SchemaError, match="x1"):
        OnnxTransformer(net).fit(pd.DataFrame({"x": [1], "x2": [5]}))


def test_an_input_that_feeds_only_its_echo_is_not_demanded():
    net = model("(float[N] x, float[N] Target) => (echo, y) { echo = Identity(Target) y = Neg(x) }")
    data = pd.DataFrame({"x": [1.0], "Target": [7.0]})
    assert columns(OnnxTransformer(net).fit_transform(data[["x"]])) == {"y": [-1]}
    assert columns(OnnxTransformer(net).fit_transform(data)) == {"echo": [7], "y": [-1]}


def dictionary(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), pa.array(values))


@pytest.mark.parametrize(
    ("kind", "chunks"),
    [
        ("string[N]", [dictionary([0, 1], ["a", None]), dictionary([0, 1, None], [None, "b"])]),
        ("int64[N]", [dictionary([0, 1], [7, None]), dictionary([0, 1], [None, 8])]),
        ("string[N]", [dictionary(range(99), [f"{s}{i}" for i in range(99)]) for s in "ab"]),
        (
            "string[N,T]",
            [pa.ListArray.from_arrays([0, 1], dictionary([0], [each, None])) for each in "ab"],
        ),
    ],
)
@pytest.mark.parametrize("library", ["default", "pandas", "polars"])
def test_chunks_whose_dictionaries_arrow_cannot_unify(kind, chunks, library):
    data, nested = pa.table({"x": pa.chunked_array(chunks)}), "T" in kind
    step = OnnxTransformer(identity(kind), keep=[] if nested else ["x"], handle_missing="propagate")
    result = columns(step.set_output(transform=library).fit_transform(data))
    assert list(result.values()) == [data["x"].to_pylist()] * len(result)


def test_a_period_is_no_number_in_a_process_that_has_not_registered_its_type():
    period = pa.field("x", pa.int64(), metadata={"ARROW:extension:name": "pandas.period"})
    lists = pa.field("x", pa.list_(period))
    for kind, field, cells in [("int64[N]", period, [600]), ("int64[N,1]", lists, [[600]])]:
        schema = pa.schema([field])
        for data in (pa.table([cells], schema=schema), pa.Table.from_batches([], schema)):
            with pytest.raises(SchemaError, match="periods") as caught:
                through(kind, data)
            assert caught.value.column == "x"
