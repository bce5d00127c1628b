import shutil
import time

import dask
import dask.dataframe as dd
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster

from onnxtransform import CastError, ModelError, OnnxTransformer
from tests.helpers import assert_close, columns, identity, mlp, plain_ort, rows_of, save
from tests.tables.lazy.cases import DOUBLE, RESULT, ROWS, awkward, loaded_here, numbers
from tests.tables.lazy.generated import RECORD, REVIEWS, records, texts, writer

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("dask")]  # one worker starts a cluster


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "2GiB"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    with dask.config.set(
        scheduler=request.getfixturevalue("client") if request.param == "cluster" else "threads"
    ):
        yield


def test_tensors_maps_nulls_and_the_index_survive(scheduler, backend):
    frame = ROWS.to_pandas().astype({"n": "Int64"}).set_axis([10, 20, 30])
    with dask.config.set({"dataframe.convert-string": False}):  # which turns lists into text
        data = dd.from_pandas(frame, npartitions=3)
    result = awkward(backend=backend).fit_transform(data)
    computed = result.compute()
    assert columns(computed) == RESULT
    assert computed.index.tolist() == [10, 20, 30]
    assert computed.dtypes.equals(result.dtypes)


def test_fit_looks_past_empty_partitions(scheduler):
    data = dd.from_pandas(numbers(30).to_pandas(), npartitions=3).query("id > 24")
    assert OnnxTransformer(DOUBLE).fit_transform(data).compute().y.tolist() == [50, 52, 54, 56, 58]


def test_an_error_names_its_partition(scheduler):
    data = dd.from_pandas(pd.DataFrame({"x": [1, 2, 3, 4.5]}), npartitions=2)
    with pytest.raises(CastError, match="4.5 in row 1 of partition 1,"):  # noqa: RUF043
        OnnxTransformer(identity("int64[N]")).fit_transform(data).compute()


def test_a_worker_loads_the_model_once_and_keeps_to_its_share(client):
    client.run(exec, "from onnxtransform._scorer import shipping; shipping._kept.value = None")
    data = dd.from_pandas(numbers(400).to_pandas(), npartitions=40)
    step, seen = OnnxTransformer(DOUBLE).fit(numbers(1)), []
    for _ in range(2):
        assert client.compute(step.transform(data).y.sum()).result() == 399 * 400
        seen += [each for held in client.run(loaded_here).values() for each in held]
    assert len(set(seen)) == len({pid for pid, *_ in seen}) > 0
    assert {(threads, limit) for *_, threads, limit in seen} == {(2, int(0.4 * 2**31))}


def test_a_model_on_a_shared_path_is_checked(client, tmp_path):
    path, rows = save(mlp(40, 40), tmp_path / "m.onnx"), rows_of(4, 40)
    data = dd.from_pandas(pd.DataFrame(rows).add_prefix("c"), npartitions=2)
    shutil.copy(path, copy := tmp_path / "copy.onnx")
    good, stale = (
        OnnxTransformer(each, embed_model=False).transform(data) for each in (path, copy)
    )
    save(mlp(40, 40, seed=1), copy)
    assert_close(client.compute(good).result(), plain_ort(mlp(40, 40), {"x0": rows})[0])
    with pytest.raises(ModelError, match="not the one that this estimator was fitted with"):
        client.compute(stale).result()


def die_once(frame, marker):
    time.sleep(0.02)
    if 500 in frame.index and not marker.exists():
        marker.touch()
        psutil.Process().kill()
    return frame


def test_a_killed_worker_loses_and_repeats_no_row(client, tmp_path):
    data = dd.from_pandas(numbers(1000).to_pandas(), npartitions=20)
    scored = OnnxTransformer(DOUBLE, keep=["id"]).fit(numbers(1)).transform(data)
    result = client.compute(
        scored.map_partitions(die_once, tmp_path / "died", meta=scored._meta)
    ).result()
    assert (tmp_path / "died").exists()
    assert columns(result) == {"id": list(range(1000)), "y": list(range(0, 2000, 2))}


def threads_here(frame):
    return frame.assign(y=loaded_here()[0][2])


def test_each_of_the_local_schedulers_processes_takes_one_thread():
    scored = (
        OnnxTransformer(DOUBLE).fit(numbers(1)).transform(dd.from_pandas(numbers(2).to_pandas()))
    )
    asked = scored.map_partitions(threads_here, meta=scored._meta)
    assert asked.compute(scheduler="processes", num_workers=1).y.tolist() == [1, 1]


def test_texts_and_records_are_generated(scheduler, tmp_path):
    data = dd.from_pandas(REVIEWS.to_pandas(date_as_object=False), npartitions=4)
    assert columns(writer(tmp_path).fit_transform(data).compute()) == texts()
    expected = records(step := writer(tmp_path, RECORD))
    computed = (result := step.transform(data)).compute()
    assert pa.Table.from_pandas(computed, preserve_index=False).to_pydict() == expected
    assert computed.dtypes.equals(result.dtypes)
