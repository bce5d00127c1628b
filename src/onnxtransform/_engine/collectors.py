"""Gather a model output, batch by batch and in any order, into result columns."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from onnxtransform._core.columns import Block, Column, Piece, Rows, positions
from onnxtransform._core.outputs import OutputColumn
from onnxtransform._core.types import STRING, Array, TensorType, passed_as
from onnxtransform._engine import arrow_values

_COPIED = 2**16  # elements at a time


def column_names(output: OutputColumn, layout: str) -> list[str]:
    width = output.width
    if layout == "nested" or not width:
        return [output.name]
    if suffixes := output.keys or output.suffixes:
        return [suffix if output.bare else f"{output.name}_{suffix}" for suffix in suffixes]
    return [output.name] if width == 1 else [f"{output.name}_{i}" for i in range(width)]


def flat_columns(names: list[str], values: Array) -> list[Piece]:
    """Make the result columns from a matrix that has a row for each row of the table."""
    if values.dtype != STRING:
        return [Block(names, values)]
    return list(map(Column, names, (pa.array(column, pa.large_string()) for column in values.T)))


class DenseCollector:
    """Collects cells of one fixed shape, which are written straight into the final array."""

    def __init__(
        self, output: OutputColumn, names: list[str], nested: bool, rows: int, row_major: bool
    ) -> None:
        assert isinstance(output.type, TensorType) and output.fixed_shape is not None
        self._output, self._names, self._type = output, names, output.type
        self._shape = output.fixed_shape
        self._nested = nested and bool(output.keys or self._shape not in ((), (1,)))
        dtype, shape = passed_as(output.type.dtype), (rows, output.width)
        order: Any = "C" if row_major or self._nested else "F"
        self._values = np.empty(shape, dtype, order)

    @property
    def values(self) -> Array:
        """A step may write rows of this itself, which then need not be added."""
        return self._values

    def holds(self, cells: Any) -> bool:
        return getattr(cells, "base", None) is self._values

    def add(self, rows: Rows, cells: Any) -> Array:
        """Store the cells of these rows, and return them in the form that ``as_bytes`` takes."""
        self._values[rows] = flat = cells.reshape(len(cells), self._values.shape[1])
        return flat  # type: ignore[no-any-return]

    def as_bytes(self, cells: Array) -> list[bytes]:
        if cells.dtype == STRING:
            return [json.dumps(cell).encode() for cell in cells.tolist()]
        return [cell.tobytes() for cell in cells.astype(self._values.dtype, copy=False)]

    def add_bytes(self, rows: Rows, cells: Sequence[bytes]) -> None:
        if self._values.dtype == STRING:
            self.add(rows, np.array([*map(json.loads, cells)], object))
        else:
            self.add(
                rows, np.frombuffer(b"".join(cells), self._values.dtype).reshape(len(cells), -1)
            )

    def copy(self, rows: Array, originals: Array) -> None:
        """Give each of the rows the result of its original, which was added before."""
        step = max(_COPIED // self._values.shape[1], 1)
        for start in range(0, len(rows), step):
            self._values[rows[start : start + step]] = self._values[originals[start : start + step]]

    def finish(self, missing: Array | None) -> list[Piece]:
        values = self._values
        if missing is not None:
            values[missing] = None if values.dtype == STRING else 0
        if self._nested:
            keys = self._output.keys
            batch = values.reshape(len(values), *self._shape)
            cells = (
                arrow_values.keyed(batch, keys)
                if keys
                else arrow_values.from_batch(batch, self._type)
            )
            if missing is not None and missing.any():
                cells = cells.take(pa.array(np.arange(len(missing)), mask=missing))
            return [Column(self._names[0], cells)]
        if missing is not None and values.dtype != STRING:
            values = np.ma.MaskedArray(values, np.broadcast_to(missing[:, None], values.shape))
        return flat_columns(self._names, values)


class CellCollector:
    """Collects all other cells: tensors with free axes, sequences, maps and optionals."""

    def __init__(self, output: OutputColumn, rows: int) -> None:
        self._output, self._rows = output, rows
        self._parts: list[tuple[Array, Any]] = []
        self._copies: list[tuple[Array, Array]] = []

    def add(self, rows: Rows, cells: Any) -> Any:
        """Store the cells of these rows, and return them in the form that ``as_bytes`` takes."""
        kind = self._output.type
        if isinstance(cells, np.ndarray) and isinstance(kind, TensorType):
            # A copy, since an array from ONNX Runtime keeps its whole arena alive.
            values = arrow_values.from_batch(cells.copy(), kind)
        else:
            values = arrow_values.from_values(cells, kind)
        self._parts.append((positions(rows), values))
        return values

    def as_bytes(self, cells: Any) -> list[bytes]:
        """Serialize each cell as an Arrow IPC message."""
        batch = pa.record_batch([cells], ["cell"])
        return [batch.take([row]).serialize().to_pybytes() for row in range(len(cells))]

    def add_bytes(self, rows: Rows, cells: Sequence[bytes]) -> None:
        schema = pa.schema({"cell": arrow_values.from_values([], self._output.type).type})
        arrays = [pa.ipc.read_record_batch(pa.py_buffer(cell), schema)[0] for cell in cells]
        self._parts.append((positions(rows), pa.concat_arrays(arrays)))

    def copy(self, rows: Array, originals: Array) -> None:
        """Give each of the rows the result of its original, which was added before."""
        self._copies.append((rows, originals))

    def finish(self, missing: Array | None) -> list[Piece]:
        parts = [(np.zeros(0, np.intp), arrow_values.from_values([], self._output.type))]
        parts += sorted(self._parts, key=lambda part: part[0][0])
        self._parts = []
        rows = np.concatenate([part[0] for part in parts])
        cells = pa.chunked_array([part[1] for part in parts])
        source = np.full(self._rows, -1)
        source[rows] = np.arange(len(rows))
        for copies, firsts in self._copies:
            source[copies] = source[firsts]
        if missing is not None:
            source[missing] = -1
        if not np.array_equal(source, np.arange(self._rows)):
            cells = cells.take(pa.array(source, mask=source < 0))
        return [Column(self._output.name, cells)]


Collector: TypeAlias = DenseCollector | CellCollector


def make_collector(
    output: OutputColumn, names: list[str], layout: str, rows: int, row_major: bool
) -> Collector:
    if not output.width:
        return CellCollector(output, rows)
    return DenseCollector(output, names, layout == "nested", rows, row_major)
