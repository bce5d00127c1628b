import os
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException
from pyspark.ml.linalg import Vectors

from onnxtransform import Contributions, OnnxTransformer, SchemaError
from tests.helpers import assert_close, columns, identity, mlp, plain_ort, rows_of, save
from tests.scorer.audit.tables import SEEN, SPOILT, counts, encoder_model
from tests.spark import connected_to, start_spark
from tests.tables.lazy.cases import DOUBLE, RESULT, ROWS, awkward, loaded_here, numbers
from tests.tables.lazy.generated import RECORD, REVIEWS, records, texts, writer
from tests.tasks.contributions.cases import NAMES, PEOPLE, boosted, without_record

needs_java = pytest.mark.skipif(
    not shutil.which("java") and not os.environ.get("CI"),
    reason="Spark needs Java 17, and there is no java on the PATH",
)
pytestmark = [
    needs_java,
    pytest.mark.slow,
    pytest.mark.xdist_group("spark"),
]  # one worker starts it


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    cluster = start_spark(tmp_path_factory.mktemp("spark"), connect=True)
    yield cluster
    cluster.stop()


@pytest.fixture(params=["classic", "connect"])
def session(request, spark):
    if request.param == "classic":
        yield spark
    else:
        with connected_to(spark) as client:
            yield client


def report_worker(batches):
    for _ in batches:
        yield pa.record_batch({"held": [repr((os.getppid(), *each)) for each in loaded_here()]})


def test_each_executor_loads_the_model_once_and_keeps_to_its_share(spark):
    data = spark.range(800, numPartitions=16).selectExpr(
        "id", "float(id) x", "raise_error('read') unused"
    )
    result = OnnxTransformer(DOUBLE, keep=["id"]).fit(numbers(1)).transform(data)
    assert result.schema.simpleString() == "struct<id:bigint,y:float>"
    assert columns(result.toArrow()) == {"id": list(range(800)), "y": list(range(0, 1600, 2))}
    asked = spark.range(16, numPartitions=16).mapInArrow(report_worker, "held string").collect()
    held = {eval(row.held) for row in asked}
    assert len(held) == len({parent for parent, *_ in held}) == 2
    assert {threads for *_, threads, _ in held} == {1}


def test_tensors_maps_and_nulls_survive(spark, backend):
    assert (
        columns(awkward(backend=backend).fit_transform(spark.createDataFrame(ROWS)).toArrow())
        == RESULT
    )


def test_mllib_vectors_and_kept_types(session):
    data = session.createDataFrame([(Vectors.sparse(2, {1: 3.0}),)], ["v"])
    data = data.selectExpr(
        "v", "timestamp'2020-01-02 03:04:05' t", "1.50 d", "named_struct('a', array(1)) s"
    )
    result = OnnxTransformer(identity("float[N,2]"), keep=["t", "d", "s"]).fit_transform(data)
    assert result.schema[:3] == data.schema[1:]
    assert tuple(result.first()) == (*data.first()[1:], 0, 3)


def test_an_error_names_its_partition(spark):
    data = spark.range(200, numPartitions=2).selectExpr("nullif(id, 107) x")
    with pytest.raises(PythonException, match="a null in row 7 of partition 1,"):
        OnnxTransformer(identity("int64[N]")).fit_transform(data).collect()


def test_a_model_on_a_shared_path_is_checked(spark, tmp_path):
    path, rows = save(mlp(40, 40), tmp_path / "m.onnx"), rows_of(4, 40)
    data = spark.createDataFrame(pa.table({"v": rows.tolist()}))
    shutil.copy(path, copy := tmp_path / "copy.onnx")
    good, stale = (
        OnnxTransformer(each, embed_model=False).transform(data) for each in (path, copy)
    )
    save(mlp(40, 40, seed=1), copy)
    assert_close(good.collect(), plain_ort(mlp(40, 40), {"x0": rows})[0])
    with pytest.raises(PythonException, match="not the one that this estimator was fitted with"):
        stale.collect()


def test_columns_that_spark_cannot_tell_apart_or_hand_over(session):
    data = session.range(2).selectExpr(
        "float(id) x", "id + 5 X", "1 twice", "2 twice", "interval 1 month gap"
    )
    result = OnnxTransformer(DOUBLE, keep=["X"]).fit_transform(data)
    assert columns(result.toArrow()) == {"X": [5, 6], "y": [0, 2]}
    with pytest.raises(SchemaError, match="Column 'gap' is of type interval month"):
        OnnxTransformer(DOUBLE, keep=["gap"]).fit_transform(data)
    with pytest.raises(SchemaError, match="several columns named 'twice'"):
        OnnxTransformer(DOUBLE, keep=["twice"]).fit_transform(data)


@pytest.mark.parametrize("setting", ["useLargeVarTypes", "pyspark.validateSchema.enabled"])
def test_sparks_own_arrow_settings(spark, setting):
    name = f"spark.sql.execution.arrow.{setting}"
    spark.conf.set(name, True)
    try:
        assert columns(awkward().fit_transform(spark.createDataFrame(ROWS)).toArrow()) == RESULT
        data = spark.range(2).selectExpr("id", "string(id) s", "array(id) a", "float(id) x")
        result = OnnxTransformer(DOUBLE, keep=["id", "s", "a"]).fit_transform(data)
        assert result.collect() == [(0, "0", [0], 0), (1, "1", [1], 2)]
    finally:
        spark.conf.unset(name)


def test_a_fitted_step_scores_a_streaming_frame(spark, tmp_path):
    (folder := tmp_path / "incoming").mkdir()
    pq.write_table(numbers(3), folder / "0.parquet")
    stream = spark.readStream.schema("id long, x float").parquet(str(folder))
    step = OnnxTransformer(DOUBLE, keep=["id"])
    with pytest.raises(SchemaError, match="streaming DataFrame"):
        step.fit(stream)
    writer = step.fit(numbers(1)).transform(stream).writeStream.trigger(availableNow=True)
    writer.format("memory").queryName("scored").start().awaitTermination()
    assert columns(spark.table("scored").toArrow()) == {"id": [0, 1, 2], "y": [0, 2, 4]}


def test_audit_adds_up_the_partitions(session):
    frame = session.createDataFrame(pa.table(SPOILT[["city"]])).repartition(3)
    assert counts(OnnxTransformer(encoder_model()).audit(frame)) == {"city": SEEN["city"]}


def test_contributions_with_a_frame_as_their_background(session):
    frame = session.createDataFrame(pa.table(PEOPLE.assign(id=range(200)))).repartition(3)
    outputs, (proto, _, expected) = Contributions(background=frame), boosted()
    result = OnnxTransformer(without_record(proto), outputs=outputs, keep=["id"]).fit_transform(
        frame
    )
    assert_close(result.toPandas().sort_values("id")[NAMES], expected, 1e-5)


def test_texts_and_records_are_generated(spark, tmp_path):
    data = spark.createDataFrame(REVIEWS)
    assert columns(writer(tmp_path).fit_transform(data).toArrow()) == texts()
    expected = records(step := writer(tmp_path, RECORD))
    assert columns(step.transform(data).toArrow()) == expected
