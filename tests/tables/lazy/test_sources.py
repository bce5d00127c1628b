"""Sources that change, end early or are damaged give all their rows, or an error."""

import pickle

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from onnxtransform import ExecutionError, MemoryLimitError, OnnxTransformer, SchemaError
from onnxtransform._scorer import shipping
from onnxtransform._tables import Worker
from onnxtransform._tables.lazy import duckdb_relation
from tests.helpers import identity, model
from tests.tables.lazy.cases import DOUBLE, loaded_here, numbers


class Wrapper:
    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__(requested_schema)


def in_batches(values):
    return pa.Table.from_batches(pa.table({"x": values}).to_batches(max(len(values) // 20, 1)))


VALUES = {
    "few": np.arange(5.0),
    "many": np.arange(200_000.0),
    "constant": np.ones(200_000),
    "nan": np.where(np.arange(200_000) % 7, np.arange(200_000), np.nan),
}


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_an_object_that_changes_after_fit_gives_its_new_rows(values):
    data = Wrapper(in_batches(values))
    step = OnnxTransformer(DOUBLE).fit(data).fit(data)
    data.source = in_batches(-values[1:])
    for _ in range(2):
        np.testing.assert_array_equal(step.transform(data).read_all()["y"], -2 * values[1:])


@pytest.mark.parametrize("values", VALUES.values(), ids=VALUES)
def test_an_object_that_can_be_read_only_once_loses_no_row(values):
    data = Wrapper(in_batches(values).to_reader())
    step = OnnxTransformer(DOUBLE).fit(data).fit(data)
    np.testing.assert_array_equal(step.transform(data).read_all()["y"], 2 * values)


def test_a_stream_that_is_swapped_or_only_seemed_to_restart_is_an_error():
    swapped = Wrapper(numbers(9).to_reader())
    period = numbers(80_000).to_batches(10_000)
    periodic = Wrapper(pa.Table.from_batches(period * 3).to_reader())
    steps = [OnnxTransformer(DOUBLE, inputs="x").fit(data) for data in (swapped, periodic)]
    swapped.source = numbers(5).to_reader()
    for step, data in zip(steps, (swapped, periodic), strict=True):
        with pytest.raises(SchemaError, match="may lack or repeat"):
            step.transform(data).read_all()


def test_another_query_on_a_relations_connection_never_shortens_the_result():
    connection = duckdb.connect()
    relation = connection.sql("SELECT range::FLOAT AS x FROM range(400000)")
    result = OnnxTransformer(DOUBLE).fit_transform(relation)
    rows = len(result.read_next_batch())
    try:
        connection.sql("SELECT 1").fetchall()
        assert rows + len(result.read_all()) == 400_000
    except (ExecutionError, duckdb.Error, OSError) as error:  # from DuckDB 2.0, it raises its own
        assert duckdb.__version__ >= "2" or "connection.cursor()" in str(error)


def test_a_relation_may_end_on_a_full_batch():
    rows = 2 * duckdb_relation._BATCH_ROWS
    relation = duckdb.connect().sql(f"SELECT range::FLOAT AS x FROM range({rows})")
    assert len(OnnxTransformer(DOUBLE).fit_transform(relation).read_all()) == rows


def test_a_datasets_checksums_are_verified_if_it_asks(tmp_path):
    path, options = tmp_path / "t.parquet", {"compression": None, "use_dictionary": False}
    pq.write_table(numbers(1000).select(["x"]), path, write_page_checksum=True, **options)
    data = bytearray(path.read_bytes())
    data[2000] ^= 1
    path.write_bytes(data)
    dataset = ds.dataset(path, format=ds.ParquetFileFormat(page_checksum_verification=True))
    with pytest.raises(OSError, match="CRC"):
        OnnxTransformer(DOUBLE).fit_transform(dataset).read_all()


def test_a_datasets_other_options_count_too(tmp_path):
    pq.write_table(numbers(2).append_column("s", [["a", "b"]]), path := tmp_path / "t.parquet")
    dataset = ds.dataset(path, format=ds.ParquetFileFormat(dictionary_columns=["s"]))
    result = OnnxTransformer(DOUBLE, inputs="x", keep=["s"]).fit_transform(dataset).read_all()
    assert result["s"].equals(dataset.to_table()["s"])


def test_a_row_that_is_too_large_is_named_in_the_whole_table():
    table = pa.table({"x": ["a"] * 70_000 + ["b" * 11_000_000]})
    step = OnnxTransformer(identity("string[N]"), memory_limit="48MiB")
    with pytest.raises(MemoryLimitError, match="row 70000") as caught:
        step.fit_transform(table.to_reader(9_000)).read_all()
    assert caught.value.row == 70_000


@pytest.fixture
def on_worker(monkeypatch):
    """Scores a row with a model that adds ``k``, as a worker with this share would."""
    monkeypatch.setattr(shipping, "_kept", shipping.PerProcess())

    def score(k, share):
        monkeypatch.setattr(shipping, "share_of_memory", lambda *_: share)
        graph = model("(float[N] x) => (y) { y = Add(x, k) }", k=np.float32(k))
        step = OnnxTransformer(graph, inputs="x").fit(numbers(1))
        shipped = pickle.loads(pickle.dumps(shipping.Shipment(step)))
        (result,) = shipped([numbers(1)], Worker("partition 0", 1))
        assert result["y"].to_pylist() == [k]
        return [limit for *_, limit in loaded_here()]

    return score


def test_the_estimators_of_one_worker_divide_its_share(on_worker):
    share = 1200 * 2**20
    for k, kept in enumerate([1, 2, 3, 4, 4]):
        assert on_worker(k, share) == [share // kept] * kept


def test_an_estimator_whose_part_is_too_small_gets_the_whole_share(on_worker):
    for k in range(3):
        assert on_worker(k, 48 * 2**20) == [48 * 2**20]
    shipping._kept.value._share = 2**20
    with pytest.raises(MemoryLimitError):
        on_worker(9, 2**20)
