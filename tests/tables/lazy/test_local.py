"""Arrow readers and datasets, DuckDB and Polars."""

import pickle
import time

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from sklearn import clone
from sklearn.pipeline import make_pipeline

from onnxtransform import (
    CastError,
    OnnxClassifier,
    OnnxTransformer,
    OnnxTransformWarning,
    Output,
    SchemaError,
    Text,
)
from onnxtransform._engine.engine import Engine
from tests.helpers import columns, identity, save
from tests.tables.lazy.cases import DOUBLE, RESULT, ROWS, awkward, numbers
from tests.tables.lazy.generated import RECORD, REVIEWS, records, texts, writer
from tests.text_models import save_encoder


class Foreign:
    """Another library's one-shot stream, which cannot even be weakly referred to."""

    __slots__ = ("reader",)

    def __init__(self, reader):
        self.reader = reader

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


@pytest.fixture(params=["reader", "foreign", "dataset", "duckdb", "polars"])
def lazy(request, tmp_path):
    def make(table, rows=1):
        if request.param in ("reader", "foreign"):
            return (
                table.to_reader(rows)
                if request.param == "reader"
                else Foreign(table.to_reader(rows))
            )
        pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=rows)
        return {
            "dataset": ds.dataset,
            "duckdb": duckdb.connect().read_parquet,
            "polars": pl.scan_parquet,
        }[request.param](str(path))

    return make


def collect(result):
    assert isinstance(result, pl.LazyFrame | pa.RecordBatchReader)
    return columns(result.collect() if isinstance(result, pl.LazyFrame) else result.read_all())


@pytest.fixture
def calls(monkeypatch):
    """The columns and the number of rows of each table that gets scored."""
    seen, score = [], Engine.score

    def spy(self, call):
        seen.extend([(call.table.names, call.table.rows)] * bool(call.table.rows))
        return score(self, call)

    monkeypatch.setattr(Engine, "score", spy)
    return seen


def test_tensors_maps_and_nulls_survive(lazy, backend):
    result = collect(awkward(backend=backend).fit_transform(lazy(ROWS)))
    assert {
        **result,
        "grid": [each and np.reshape(each, (2, 2)).tolist() for each in result["grid"]],
    } == RESULT


@pytest.mark.parametrize("fits", [0, 1, 2])
def test_fit_loses_no_row(lazy, fits):
    data, step = lazy(numbers(300), 7), OnnxTransformer(DOUBLE, keep=["id"])
    for _ in range(fits):
        step = clone(step).fit(data)
    assert collect(step.transform(data)) == {"id": list(range(300)), "y": list(range(0, 600, 2))}


def test_the_schema_comes_before_the_work_and_small_batches_of_needed_columns_are_joined(
    lazy, calls
):
    step = OnnxTransformer(DOUBLE, inputs="x").fit(numbers(1))
    result = step.transform(lazy(numbers(70_000), 500))
    assert (
        result.collect_schema().names() if isinstance(result, pl.LazyFrame) else result.schema.names
    ) == ["y"]
    assert calls == []
    step.set_params(inputs="id").fit(numbers(1))  # which must not reach the result
    assert collect(result)["y"] == list(range(0, 140_000, 2))
    assert calls == [(["x"], 65_536), (["x"], 4464)]


def test_other_columns_are_not_even_decoded(tmp_path):
    pq.write_table(numbers(100), path := tmp_path / "t.parquet")
    start = pq.read_metadata(path).row_group(0).column(0).data_page_offset
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 40)
    with pytest.raises(OSError):
        pq.read_table(path)
    step = OnnxTransformer(DOUBLE).fit(numbers(1))
    for data in (ds.dataset(path), pl.scan_parquet(path), duckdb.connect().read_parquet(str(path))):
        assert collect(step.transform(data))["y"] == list(range(0, 200, 2))


def test_a_reader_is_read_only_as_far_as_its_result():
    made = []

    def endless():
        while True:
            made.append(10_000)
            yield numbers(10_000).to_batches()[0]

    result = OnnxTransformer(DOUBLE).fit_transform(
        pa.RecordBatchReader.from_batches(numbers(0).schema, endless())
    )
    assert sum(made) == 10_000
    assert len(result.read_next_batch()) and sum(made) == 70_000


def test_an_error_names_the_row_in_the_whole_table(lazy):
    data = lazy(pa.table({"x": [1] * 70_000 + [None]}), 9_000)
    with pytest.raises(CastError, match="a null in row 70000,"):
        collect(OnnxTransformer(identity("int64[N]")).fit_transform(data))


def test_a_missing_column_is_an_error_at_once(lazy):
    with pytest.raises(SchemaError, match=r"lacks 'x'.*\n.*did you mean 'xx'"):
        OnnxTransformer(DOUBLE).fit(numbers(1)).transform(lazy(pa.table({"xx": [1.0]})))


def test_no_rows(lazy):
    with pytest.raises(SchemaError, match="no rows"):
        OnnxTransformer(DOUBLE).fit(lazy(numbers(0)))
    assert collect(OnnxTransformer(DOUBLE).transform(lazy(numbers(0)))) == {"y": []}


def test_steps_chain(lazy):
    pipeline = make_pipeline(
        OnnxTransformer(DOUBLE, keep=["id"]), OnnxTransformer(DOUBLE, keep=["id"])
    )
    result = collect(pipeline.set_output(transform="pandas").fit_transform(lazy(numbers(200), 30)))
    assert result == {"id": list(range(200)), "y": list(range(0, 800, 4))}


def test_one_warning_counts_all_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxtransform._tables.lazy.chunks._MOST_ROWS", 2)
    step = OnnxTransformer(
        save_encoder(tmp_path),
        inputs=Text("t", max_length=3),
        outputs=Output("hidden", pool="mean"),
    )
    with pytest.warns(OnnxTransformWarning, match="5 texts") as caught:
        collect(step.fit_transform(pa.table({"t": ["a b"] * 5}).to_reader()))
    assert len(caught) == 1


def test_polars_queries_on_the_result():
    frame = pl.from_arrow(numbers(100)).with_columns(kind=pl.lit("a", pl.Enum(["a"]))).lazy()
    result = OnnxTransformer(DOUBLE, keep=["id", "kind"]).fit_transform(frame)
    for engine in ("in-memory", "streaming"):
        assert result.filter(pl.col("y") > 190).select("id").head(2).collect(engine=engine)[
            "id"
        ].to_list() == [96, 97]
        assert result.head(5).filter(pl.col("y") > 4).collect(engine=engine).rows() == [
            (3, "a", 6),
            (4, "a", 8),
        ]
        assert result.select(pl.len()).collect(engine=engine).item() == 100


def test_predictors_ask_for_rows_in_memory(lazy):
    with pytest.raises(SchemaError, match="lazy table"):
        OnnxClassifier(DOUBLE, logits="y").fit(numbers(1)).predict(lazy(numbers(3)))


@pytest.mark.parametrize("format", ["parquet", "ipc", "csv"])
def test_partitions_filters_and_files_of_other_types(tmp_path, format):
    data = numbers(4).append_column("part", [["a", "a", "b", None]])
    ds.write_dataset(
        data, tmp_path, format=format, partitioning=["part"], partitioning_flavor="hive"
    )
    schema = pa.schema(
        {"x": pa.float64(), "id": pa.int64(), "part": pa.string(), "absent": pa.int8()}
    )
    whole = ds.dataset(tmp_path, schema, format, partitioning="hive")
    for dataset in (whole, whole.filter(ds.field("id") > 0)):
        expected = dataset.to_table().to_pydict()
        result = collect(OnnxTransformer(DOUBLE, keep="all").fit_transform(dataset))
        assert result == {**expected, "y": [2 * x for x in expected["x"]]}


def test_a_parquet_file_is_not_read_ahead_of_its_result(tmp_path):
    pq.write_table(numbers(4_000_000), tmp_path / "t.parquet", use_dictionary=False)
    before = pa.total_allocated_bytes()
    result = OnnxTransformer(DOUBLE, keep=["id"]).fit_transform(ds.dataset(tmp_path))
    result.read_next_batch()
    time.sleep(0.5)
    assert pa.total_allocated_bytes() - before < 12e6  # of 48e6


def test_a_moved_model_scores_lazily_more_than_once(tmp_path):
    step = OnnxTransformer(save(DOUBLE, tmp_path / "m.onnx"), embed_model=False).fit(numbers(1))
    step = pickle.loads(pickle.dumps(step)).set_params(
        model=(tmp_path / "m.onnx").rename(tmp_path / "n.onnx")
    )
    for _ in range(2):
        assert collect(step.transform(numbers(2).to_reader())) == {"y": [0, 2]}


@pytest.mark.slow
def test_texts_and_records_are_generated(lazy, tmp_path):
    assert collect(writer(tmp_path / "m").fit_transform(lazy(REVIEWS))) == texts()
    expected = records(step := writer(tmp_path / "m", RECORD))
    assert collect(step.transform(lazy(REVIEWS))) == expected
