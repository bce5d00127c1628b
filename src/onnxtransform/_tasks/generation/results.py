"""The results of a table's rows, in one buffer, since an object for each would take far more."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.types import Array
from onnxtransform._tasks.generation.job import Result

_ROWS_AT_ONCE = 1024
_NULL = -1


class Results(Sequence[bytes | None]):
    """A row that has no result, or that failed, reads as None."""

    def __init__(self, rows: int, keeps_errors: bool = True) -> None:
        """Unless it ``keeps_errors``, the first error stands for all, which saves their memory."""
        self._keeps_errors = keeps_errors
        self._buffer = bytearray()
        self._spans = np.full((rows, 2), _NULL, np.int64)
        """A row's start and stop in the buffer. A null's stop numbers its error, if it has one."""
        self._errors: list[ExecutionError] = []

    def put(self, row: int, result: Result) -> None:
        if isinstance(result, ExecutionError):
            if self._keeps_errors or not self._errors:
                self._errors.append(result)
            self._spans[row] = _NULL, len(self._errors) - 1
        elif result is not None:
            self._spans[row] = len(self._buffer), len(self._buffer) + len(result)
            self._buffer += result

    def add_bytes(self, rows: Array, cells: Sequence[bytes]) -> None:
        stops = len(self._buffer) + np.cumsum([0, *map(len, cells)])
        self._spans[rows] = np.stack([stops[:-1], stops[1:]], axis=1)
        self._buffer += b"".join(cells)

    def copy(self, rows: Array, originals: Array) -> None:
        self._spans[rows] = self._spans[originals]

    def failed_rows(self) -> Array:
        starts, stops = self._spans.T
        return np.flatnonzero((starts == _NULL) & (stops != _NULL))

    def failures(self) -> dict[int, ExecutionError]:
        return {row: self._errors[self._spans[row, 1]] for row in self.failed_rows().tolist()}

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, rows: int | slice) -> Any:
        with memoryview(self._buffer) as buffer:
            spans = self._spans[rows].reshape(-1, 2).tolist()
            cells = [None if start == _NULL else bytes(buffer[start:stop]) for start, stop in spans]
        return cells if isinstance(rows, slice) else cells[0]

    def __iter__(self) -> Iterator[bytes | None]:
        for start in range(0, len(self), _ROWS_AT_ONCE):
            yield from self[start : start + _ROWS_AT_ONCE]
