"""Dask DataFrames and Series."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from onnxtransform._tables.lazy.table import ChunkScorer, LazyTable, Worker


class DaskFrame(LazyTable):
    def __init__(self, data: Any) -> None:
        self.data = data if data.ndim == 2 else data.to_frame()
        self.names = self.data.columns.tolist()

    def head(self, rows: int) -> Any:
        for part in self.data.partitions:
            found = part.map_partitions(_start, rows, meta=part._meta).compute()
            if len(found):
                break
        return found

    def empty(self, columns: list[Any]) -> Any:
        return self.data._meta[columns]

    def chunks(self, columns: list[Any]) -> Iterator[Any]:
        return (part.compute() for part in self.data[columns].partitions)

    def map(self, scorer: ChunkScorer, columns: list[Any], empty_result: Any) -> Any:
        # A key of its own reaches each worker once, and is made again if a worker dies.
        shipped = sys.modules["dask"].delayed(scorer, name=f"onnx-{scorer.token}", traverse=False)
        return self.data[columns].map_partitions(
            _score, shipped, meta=empty_result, enforce_metadata=False
        )

    def cells_of(self, result: Any) -> Iterable[Any]:
        return list(result.compute().iloc[:, 0])


def _start(frame: Any, rows: int) -> Any:
    return frame.iloc[:rows]


def _score(frame: Any, scorer: ChunkScorer, partition_info: Any = None) -> Any:
    part = f"partition {partition_info['number']}" if partition_info else "its partition"
    worker = Worker(part, threads=1)  # the 'processes' scheduler starts one for each processor
    if distributed := sys.modules.get("distributed"):
        with contextlib.suppress(ValueError):  # on a local scheduler, there is no worker
            own = distributed.get_worker()
            worker = Worker(part, own.state.nthreads, own.memory_manager.memory_limit)
    (result,) = scorer([frame], worker)
    return result
