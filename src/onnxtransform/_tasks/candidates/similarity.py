"""Score a candidate by how similar its wording's embedding is to the row's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onnxtransform._core.batch_shape import Reserve
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.columns import Rows
from onnxtransform._core.errors import OnnxTransformError, renumber
from onnxtransform._core.types import Array
from onnxtransform._engine.call import Call
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.engine import Engine
from onnxtransform._engine.schema import Schema
from onnxtransform._execution.runtime import Runtime
from onnxtransform._graph.graph import Graph
from onnxtransform._tables.parts import in_parts
from onnxtransform._tasks.candidates.task import AfterModel, Scores
from onnxtransform._tasks.task import Task

FUNCTIONS = ("cosine", "dot", "euclidean", "manhattan")
_WINDOW_SHARE, _MOST_WINDOW_BYTES = 32, 16 * MIB
_COMPARED_AT_ONCE = 2**15  # values of embeddings or of scores
_LEAST_NORM = 1e-12  # as in sentence-transformers, a vector of zeros has a cosine of 0


@dataclass(frozen=True, kw_only=True)
class Similarity(AfterModel):
    name = "similarity"

    function: str
    embeddings: bytes
    """Each candidate's embedding, in float32."""

    def reserve(self, engine: Engine) -> Reserve:
        return Reserve(_window_bytes(engine) + 3 * len(self.embeddings))

    def scores(
        self, engine: Engine, schema: Schema, graphs: Mapping[str, Graph], runtime: Runtime
    ) -> Scores:
        embed = Task.scoring(self, engine, schema, graphs, runtime)
        own = np.frombuffer(self.embeddings, "<f4").reshape(len(self.classes), -1)
        vectors, width = self._comparable(own), own.shape[1]
        window = max(_window_bytes(engine) // (own.itemsize * width), 1)
        step = max(_COMPARED_AT_ONCE // max(own.shape), 1)
        columns = [*dict.fromkeys(name for each in schema.bindings for name in each.columns)]
        index, reserve = ColumnIndex(columns), self.reserve(engine)

        def scores(call: Call, missing: Array | None) -> Iterator[tuple[Rows, Array]]:
            """A table's embeddings may be far larger than its scores, so few are held at once."""
            beside = Reserve.total(call.beside, reserve)
            for start, part in in_parts(call.table, call.columns.positions(columns), window):
                try:
                    (piece,) = embed(call._replace(table=part, columns=index, beside=beside))
                except OnnxTransformError as error:
                    renumber(error, start)
                    raise
                if missing is not None:
                    missing[start : start + part.rows] = np.ma.getmaskarray(piece.values[:, 0])
                for first in range(0, part.rows, step):
                    found = self._compared(np.ma.getdata(piece.values)[first:][:step], vectors)
                    yield slice(start + first, start + first + len(found)), found
                del piece

        return scores

    def _comparable(self, embeddings: Array) -> Array:
        wide = embeddings.astype(np.float64, order="C")
        if self.function == "cosine":
            wide /= np.maximum(np.linalg.norm(wide, axis=1, keepdims=True), _LEAST_NORM)
        return wide

    def _compared(self, embeddings: Array, vectors: Array) -> Array:
        rows = self._comparable(embeddings)
        if self.function in ("cosine", "dot"):
            # A matrix product would start BLAS's threads, whatever ``threads`` says.
            return np.einsum("rw,cw->rc", rows, vectors)  # type: ignore[no-any-return]
        order = 2 if self.function == "euclidean" else 1
        return -np.transpose([np.linalg.norm(rows - each, order, axis=1) for each in vectors])


def _window_bytes(engine: Engine) -> int:
    return min(engine.settings.memory_limit // _WINDOW_SHARE, _MOST_WINDOW_BYTES)


TASK = Similarity
