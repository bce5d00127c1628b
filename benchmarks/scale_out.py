"""Parquet to Parquet with the command line, and Spark, each against hand-written glue.

Usage: python -m benchmarks.scale_out [parquet] [spark]
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Child, alternate, check_close, report, session
from tests.systems import peak

NAMES = [f"f{i}" for i in range(50)]
GROUP_ROWS, BATCH_ROWS = 2**20, 2**16  # pyarrow's defaults for writing and for reading
RESULTS = ["id", "label", "probabilities_0", "probabilities_1"]


def write_model(path: Path) -> None:
    """A scaler and a logistic regression, without the ZipMap that would slow the glue down."""
    from skl2onnx import to_onnx
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    rows = np.random.default_rng(0).standard_normal((1000, len(NAMES)), np.float32)
    trained = make_pipeline(StandardScaler(), LogisticRegression()).fit(
        rows, rows[:, :9].sum(1) > 0
    )
    path.write_bytes(to_onnx(trained, rows[:1], options={"zipmap": False}).SerializeToString())


def write_table(path: Path, rows: int) -> None:
    random = np.random.default_rng(1)
    schema = pa.schema([("id", pa.int64()), *((name, pa.float64()) for name in NAMES)])
    with pq.ParquetWriter(path, schema) as writer:
        for start in range(0, rows, GROUP_ROWS):
            ids = np.arange(start, min(start + GROUP_ROWS, rows))
            writer.write_table(
                pa.table([ids, *random.standard_normal((len(NAMES), len(ids)))], schema=schema)
            )


def command(model: Path, source: Path, target: Path):
    from onnxtransform._cli.main import main

    def run() -> float:
        assert main(["run", str(model), str(source), str(target), "--keep", "id"]) == 0
        return peak()

    return lambda: run


def glue(model: Path, source: Path, target: Path):
    """It buffers its reads, without which it takes twice as long and four times the memory."""

    def run() -> float:
        resident, writer = session(model), None
        for batch in pq.ParquetFile(source, buffer_size=2**16, pre_buffer=False).iter_batches(
            BATCH_ROWS
        ):
            features = np.asarray(batch.select(NAMES).to_tensor(row_major=True), np.float32)
            labels, scores = resident.run(None, {"X": features})
            result = pa.table([batch["id"], labels, *scores.T], RESULTS)
            writer = writer or pq.ParquetWriter(target, result.schema, use_dictionary=["label"])
            writer.write_table(result)
        writer.close()
        return peak()

    return lambda: run


def parquet(folder: Path, model: Path) -> None:
    peaks = []
    for rows, rounds in ((2_000_000, 7), (20_000_000, 3)):
        write_table(source := folder / "input.parquet", rows)
        os.sync()
        targets = {make: folder / f"{make.__name__}.parquet" for make in (command, glue)}
        children = {
            make.__name__: Child(make, model, source, path) for make, path in targets.items()
        }
        seconds = alternate(children, rounds)
        for child in children.values():
            child.close()
        for name in RESULTS:
            check_close(*(pq.read_table(path, columns=[name])[name] for path in targets.values()))
        peaks.append(children["command"].result)
        print(
            f"{rows:,} rows: "
            + ", ".join(f"{n} {s:.2f} s, {children[n].result:.0f} MiB" for n, s in seconds.items())
        )
        report("against glue", seconds["glue"] / seconds["command"], 1.2)
        report("peak memory of the whole process", peaks[-1], 512, " MiB", at_most=True)
    report("peak memory, larger over smaller", max(peaks) / min(peaks), 1.2, at_most=True)


def spark(folder: Path, model: Path) -> None:
    from pyspark.ml.functions import predict_batch_udf
    from pyspark.sql import functions, types

    from onnxtransform import OnnxTransformer
    from tests.spark import start_spark

    def make_predictor():
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        resident = ort.InferenceSession(model, options)

        def predict(rows: np.ndarray) -> dict[str, np.ndarray]:
            labels, scores = resident.run(None, {"X": rows.astype(np.float32)})
            return dict(zip(RESULTS[1:], (labels, *scores.T), strict=True))

        return predict

    (source := folder / "parts").mkdir()
    for part in range(4):
        write_table(source / f"{part}.parquet", 500_000)
    cluster = start_spark(folder, unix_sockets=True)  # loopback TCP can stall under this load
    data = cluster.read.parquet(str(source))
    kind = types.StructType.fromDDL("label long, probabilities_0 float, probabilities_1 float")
    udf = predict_batch_udf(
        make_predictor, return_type=kind, batch_size=10_000, input_tensor_shapes=[[len(NAMES)]]
    )
    frames = {"ours": OnnxTransformer(model, keep=["id"]).fit_transform(data)}
    for pack in (functions.array, functions.struct):
        frames[pack.__name__] = data.select("id", udf(pack(*NAMES)).alias("r")).select("id", "r.*")
    for frame in frames.values():
        check_close(*(each.groupBy().avg(*RESULTS[1:]).first() for each in (frame, frames["ours"])))
    runs = {
        name: frame.write.format("noop").mode("overwrite").save for name, frame in frames.items()
    }
    seconds = alternate(runs, 5)
    cluster.stop()
    print(
        "Spark, 2,000,000 rows: "
        + ", ".join(f"{name} {each:.2f} s" for name, each in seconds.items())
    )
    report(
        "against predict_batch_udf, in its faster form",
        min(seconds["array"], seconds["struct"]) / seconds["ours"],
        1.5,
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["parquet", "spark"]:
        with tempfile.TemporaryDirectory() as scratch:
            write_model(Path(scratch, "model.onnx"))
            {"parquet": parquet, "spark": spark}[name](Path(scratch), Path(scratch, "model.onnx"))
