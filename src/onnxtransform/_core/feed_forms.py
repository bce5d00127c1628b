"""Cheaper forms of a model input, which a native step takes in place of the plain tensor."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform import _native
from onnxtransform._core.types import Array


class Vocabulary:
    """The categories that a model tells apart in one column. All other values share one code."""

    def __init__(self, values: Sequence[str] | Sequence[int]) -> None:
        self.values, self.size = values, len(values) + 1
        self.native = _native.Vocabulary(
            [v.encode() if isinstance(v, str) else np.int64(v).tobytes() for v in values]
        )
        self._codes: dict[str, int] = {}

    def __eq__(self, other: object) -> bool:
        """Several models behind one encoder can then all be fed the same codes."""
        return self is other or (isinstance(other, Vocabulary) and self.values == other.values)

    def __hash__(self) -> int:
        return self.size

    def code_of(self, fill: str | None) -> int:
        """Give the code of a fill value, or -1 for None."""
        if fill is not None and fill not in self._codes:
            self.native.encode_objects([fill], code := np.empty(1, np.int32))
            self._codes[fill] = int(code[0])
        return -1 if fill is None else self._codes[fill]

    def encode(
        self, cells: Any, codes: Array, fill: str | None = None, for_none: str | None = None
    ) -> bool:
        """Fill ``codes``, from int64, from Arrow text, or from objects.

        None counts as the text ``for_none``, and Arrow's null and NaN as ``fill``. Returns False if
        a cell is something other than plain text.
        """
        if isinstance(cells, np.ndarray):
            if cells.dtype == object:
                nulls = self.code_of(fill), self.code_of(for_none)
                return self.native.encode_objects(cells.tolist(), codes, *nulls)
            self.native.encode_integers(cells, codes)
        elif len(cells):
            _, offsets, data = cells.buffers()
            kind = np.dtype(np.int64 if pa.types.is_large_string(cells.type) else np.int32)
            ends = np.frombuffer(offsets, kind, len(cells) + 1, cells.offset * kind.itemsize)
            self.native.encode_texts(ends, np.frombuffer(data or b"", np.uint8), codes)
            if cells.null_count:
                codes[cells.is_null().to_numpy(False)] = self.code_of(fill)
                return fill is not None
        return True


class FeedForm(NamedTuple):
    """A read-only matrix of any strides, with one row for each row of the table."""

    vocabularies: tuple[Vocabulary, ...] = ()
    """For a string input, each column holds the int32 codes of one of these vocabularies."""


class TableRows(NamedTuple):
    """This is fed for each input that a step reads in place."""

    columns: _native.Columns
    """The columns of all those inputs, for the whole table."""
    start: int
    rows: int
    results: Mapping[str, Array]
    """Matrices into which the step may write these outputs."""


class OutOfBounds(Exception):
    """A column that was read in place has a number that its input does not take."""
