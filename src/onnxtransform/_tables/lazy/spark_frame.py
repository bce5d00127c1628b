"""Spark DataFrames, through mapInArrow."""

import importlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from onnxtransform._tables.lazy.chunks import ChunkSize, arrow_chunks, chunk_size
from onnxtransform._tables.lazy.spark_types import for_spark, spark_type
from onnxtransform._tables.lazy.table import LazyTable, Scorer, Worker

_broadcasts: "weakref.WeakValueDictionary[tuple[str, str], Any]" = weakref.WeakValueDictionary()


def _spark(module: str) -> Any:
    return importlib.import_module(f"pyspark.{module}")


class SparkFrame(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data, self.names = data, data.columns

    def _select(self, columns: list[Any]) -> Any:
        """MLlib's vectors become arrays, which Arrow has a type for."""
        selected = []
        for name in columns:
            column = self.data["`" + name.replace("`", "``") + "`"]
            if type(self.data.schema[name].dataType).__name__ == "VectorUDT":
                column = _spark("ml.functions").vector_to_array(column)
            selected.append(column.alias(name))
        return self.data.select(selected)

    def head(self, rows: int) -> Any:
        return self._select(self.names).limit(rows).toArrow()

    def empty(self, columns: list[Any]) -> Any:
        return self._select(columns).limit(0).toArrow()

    def map(self, scorer: Scorer, columns: list[Any], empty_result: Any) -> Any:
        selected, types, result = self._select(columns), _spark("sql.types"), empty_result.schema
        own = dict(zip(self.empty(columns).schema, selected.schema, strict=True))
        fields = [
            own.get(field) or types.StructField(field.name, _from_arrow(spark_type(field.type)))
            for field in result
        ]
        task = _Task(
            self._shipped(scorer),
            columns,
            [f not in own for f in result],
            chunk_size(result, scorer.model_bytes),
        )
        # mapInArrow reads a dot in a column's name as a path.
        numbered = selected.toDF(*(f"c{place}" for place in range(len(columns))))
        return numbered.mapInArrow(task, types.StructType(fields))

    def _shipped(self, scorer: Scorer) -> Any:
        if "connect" in type(self.data).__module__:  # Spark Connect has no broadcast variables
            return scorer
        context = self.data.sparkSession.sparkContext
        key = context.applicationId, scorer.token
        return _broadcasts.get(key) or _broadcasts.setdefault(key, context.broadcast(scorer))


def _from_arrow(kind: pa.DataType) -> Any:
    return _spark("sql.pandas.types").from_arrow_type(kind)


@dataclass
class _Task:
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
                yield pa.record_batch(
                    [for_spark(c) if new else c for c, new in pairs], batch.schema.names
                )
