"""Spark DataFrames, through mapInArrow."""

import importlib
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from onnxtransform._core.errors import SchemaError
from onnxtransform._tables.lazy.chunks import SMALL_CHUNKS, ChunkSize, arrow_chunks, chunk_size
from onnxtransform._tables.lazy.spark_types import for_spark, spark_type
from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable, Worker

_broadcasts: "weakref.WeakValueDictionary[tuple[str, str], Any]" = weakref.WeakValueDictionary()


def _spark(module: str) -> Any:
    return importlib.import_module(f"pyspark.{module}")


class SparkFrame(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self.names = data, data.columns

    def _select(self, places: list[int]) -> Any:
        """Rename the columns to numbers, since Spark ignores case and reads a dot as a path.

        MLlib's vectors become arrays, which Arrow has a type for.
        """
        numbered = self.data.toDF(*(f"c{place}" for place in range(len(self.names))))
        selected = []
        for field in (numbered.schema[place] for place in places):
            column = numbered[field.name]
            if type(field.dataType).__name__ == "VectorUDT":
                column = _spark("ml.functions").vector_to_array(column).alias(field.name)
            selected.append(column)
        return numbered.select(selected)

    def _no_rows(self, places: list[int]) -> Any:
        """Build it from the schema alone, since a streaming frame cannot be collected."""
        frame = self.data.sparkSession.createDataFrame([], self._select(places).schema)
        return frame.limit(0).toArrow().rename_columns([self.names[place] for place in places])

    def _not_for_arrow(self, places: list[int]) -> list[int]:
        """The columns of a type that Spark cannot hand over, such as an interval of months."""
        try:
            self._no_rows(places)
        except _spark("errors").PySparkException:
            if len(places) == 1:
                return places
            half = len(places) // 2
            return self._not_for_arrow(places[:half]) + self._not_for_arrow(places[half:])
        return []

    def head(self, rows: int) -> Any:
        if self.data.isStreaming:
            raise SchemaError(
                "X is a streaming DataFrame, from which fit cannot take rows.",
                "fit on a table with the same columns, and then transform the stream.",
            )
        places = self.places(self.names)
        sample = self._select(places)
        for place in self._not_for_arrow(places):
            sample = sample.withColumn(f"c{place}", _spark("sql.functions").lit(None))
        return sample.limit(rows).toArrow().rename_columns(self.names)

    def empty(self, columns: list[Any]) -> Any:
        for place in self._not_for_arrow(self.places(columns)):
            raise SchemaError(
                f"Column {self.names[place]!r} is of type {self.data.dtypes[place][1]}, which "
                "Spark cannot hand to Python.",
                "cast it to a number or a string, or leave it out.",
                column=self.names[place],
            )
        return self._no_rows(self.places(columns))

    def chunks(self, columns: list[Any]) -> Iterator[pa.Table]:
        """Spark hands over rows, so each chunk travels as one cell of bytes."""
        self.empty(columns)  # which refuses the types that Arrow lacks
        packed = self._select(self.places(columns)).mapInArrow(_packed, "chunk binary")
        for (cell,) in packed.toLocalIterator():
            yield pa.ipc.open_stream(bytes(cell)).read_all().rename_columns(columns)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        places, types, result = self.places(columns), _spark("sql.types"), empty_result.schema
        selected = self._select(places)
        own = dict(zip(self._no_rows(places).schema, selected.schema, strict=True))
        fields = [
            types.StructField(field.name, kept.dataType, kept.nullable, kept.metadata)
            if (kept := own.get(field))
            else types.StructField(field.name, _from_arrow(spark_type(field.type)))
            for field in result
        ]
        task = _PartitionScorer(
            self._shipped(scorer),
            columns,
            [field not in own for field in result],
            chunk_size(result, scorer.model_bytes),
        )
        return selected.mapInArrow(task, types.StructType(fields))

    def cells_of(self, result: Any) -> Iterable[Any]:
        return (row[0] for row in result.collect())

    def _shipped(self, scorer: ChunkScorer) -> Any:
        if "connect" in type(self.data).__module__:  # Spark Connect has no broadcast variables
            return scorer
        context = self.data.sparkSession.sparkContext
        key = context.applicationId, scorer.token
        return _broadcasts.get(key) or _broadcasts.setdefault(key, context.broadcast(scorer))


def _packed(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for chunk in arrow_chunks(batches, SMALL_CHUNKS):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), chunk.schema) as writer:
            writer.write_table(chunk)
        yield pa.record_batch({"chunk": [sink.getvalue().to_pybytes()]})


def _from_arrow(kind: pa.DataType) -> Any:
    return _spark("sql.pandas.types").from_arrow_type(kind)


@dataclass
class _PartitionScorer:
    shipped: Any
    names: list[str]
    is_new: list[bool]
    most: ChunkSize

    def __call__(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        context = importlib.import_module("pyspark").TaskContext.get()
        worker = Worker(f"partition {context.partitionId()}", context.cpus())
        chunks = (each.rename_columns(self.names) for each in arrow_chunks(batches, self.most))
        for table in getattr(self.shipped, "value", self.shipped)(chunks, worker):
            for batch in table.to_batches():
                pairs = zip(batch.columns, self.is_new, strict=True)
                columns = [for_spark(values) if new else values for values, new in pairs]
                # Spark may check that a kept column is no more nullable than it was.
                fields = (f.with_type(c.type) for f, c in zip(batch.schema, columns, strict=True))
                yield pa.record_batch(columns, pa.schema(fields))
