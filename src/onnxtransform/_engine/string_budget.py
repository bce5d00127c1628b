"""Keep the strings of a batch within the memory limit. No shape tells how long they are."""

from collections.abc import Iterator

import numpy as np
import onnx

from onnxtransform._cells.string_sizes import string_bytes
from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.byte_sizes import MIB, format_bytes, rounded_up
from onnxtransform._core.columns import Column, Rows, part_of, positions
from onnxtransform._core.message import Message, row_named
from onnxtransform._execution.settings import Settings
from onnxtransform._graph.analysis import Analysis

_SHARE_OF_LIMIT = 16
_MOST_ROUNDING = 1.25  # that of rounded_up
_FREE_BYTES = 16  # the planner allows each string this much already
# A string is gathered, encoded as a dictionary, decoded for Python and copied into ONNX Runtime.
_FEEDING_COPIES, _MOST_COPIES_IN_GRAPH = 4, 4
# A vectorizer holds vectors with an element for each token, which may be a single character, and
# more of them for each length of its terms. The planner allows for a short text already.
_TOKEN_BYTES, _FREE_TEXT_BYTES = 36, 256


class StringBudget:
    """The memory that the strings of one window take, row by row."""

    def __init__(
        self,
        columns: list[Column],
        rows: Rows,
        analysis: Analysis,
        inputs: BatchShape,
        settings: Settings,
    ) -> None:
        self._rows, sizes = positions(rows), analysis.sizes(inputs)
        computed = (sizes[name].element_type for name in analysis.graph.producers)
        copies = _FEEDING_COPIES + min(
            sum(e == onnx.TensorProto.STRING for e in computed), _MOST_COPIES_IN_GRAPH
        )
        self._bytes, longest, name = np.zeros(len(self._rows), np.int64), 0, columns[0].name
        for_terms = _bytes_for_terms(analysis)
        for column in columns:
            lengths = string_bytes(column.values, rows)
            if (most := lengths.max()) > _FREE_BYTES:
                self._bytes += copies * np.maximum(lengths - _FREE_BYTES, 0)
            if for_terms and most > _FREE_TEXT_BYTES:
                self._bytes += for_terms * np.maximum(lengths - _FREE_TEXT_BYTES, 0).astype(
                    np.int64
                )
            if most > longest:
                longest, name = most, column.name
        self.reserve = Reserve()
        if longest <= _FREE_BYTES:
            return
        self._per_batch = max(settings.memory_limit // _SHARE_OF_LIMIT // settings.threads, 1)
        # Each worker holds one batch, or one row that is larger than a batch may be.
        largest = np.sort(self._bytes)[-settings.threads :]
        needed = min(np.maximum(largest, self._per_batch).sum(), self._bytes.sum())
        heaviest = int(self._bytes.argmax())
        reason = Message(
            " The strings in " + row_named(self._rows[heaviest]),
            f" take {format_bytes(self._bytes[heaviest])} with their copies, and the longest cell "
            f"is in column {name!r}.",
        )
        share = _MOST_ROUNDING / _SHARE_OF_LIMIT if needed < self._bytes.sum() else 0
        self.reserve = Reserve(rounded_up(int(needed), MIB // 4), reason, share, name)

    def split(self, batch: Rows) -> Iterator[Rows]:
        """Split a batch into parts that each fit the budget, or are a single row."""
        ends = np.cumsum(self._bytes[np.searchsorted(self._rows, positions(batch))])
        start = 0
        while start < len(ends):
            before = ends[start - 1] if start else 0
            stop = max(int(np.searchsorted(ends, before + self._per_batch, "right")), start + 1)
            yield part_of(batch, start, stop)
            start = stop


def _bytes_for_terms(analysis: Analysis) -> int:
    """What a byte of text takes in a vectorizer's loop, which compresses once for each length."""
    loops = (
        [n.proto.op_type for n in node.nested()] for node in analysis.graph.nodes if node.bodies
    )
    counts = [operators.count("Compress") for operators in loops if "Tokenizer" in operators]
    return _TOKEN_BYTES * max(counts, default=0)
