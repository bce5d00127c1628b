"""A segment that reads one column of strings, and runs once for each distinct value."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.types import Array
from onnxtransform._execution.scheduler.step import Cost
from onnxtransform._execution.scheduler.workspace import Workspace
from onnxtransform._execution.steps.segment import Segment
from onnxtransform._execution.steps.segment_session import SegmentSession
from onnxtransform._graph.tensors import BatchSizes

_KEPT_BYTES, _ENTRY_BYTES = MIB, 160
_FEW_ROWS = 8
# Once so many rows have come, and most of them were new, the rest of the call runs as it is.
_TRIAL_ROWS, _MOST_NEW = 4096, 0.8


class _Results:
    """The outputs for the values that one worker has met lately."""

    def __init__(self) -> None:
        self.rows = self.new_rows = 0
        self.forget()

    def forget(self) -> None:
        self.places: dict[str, int] = {}
        self.tables: list[Array] = []
        self.nbytes = 0

    def add(self, values: list[str], outputs: list[Any]) -> bool:
        """Keep these outputs. Return False if they lack a row of the usual shape for each value."""
        if not all(isinstance(o, np.ndarray) and o.shape[:1] == (len(values),) for o in outputs):
            return False
        tables = self.tables or [each[:0] for each in outputs]
        if any(a.shape[1:] != b.shape[1:] for a, b in zip(tables, outputs, strict=True)):
            return False
        self.tables = [np.concatenate(pair) for pair in zip(tables, outputs, strict=True)]
        self.places.update(zip(values, itertools.count(len(self.places))))
        self.nbytes += sum(each.nbytes for each in outputs) + sum(map(len, values))
        self.nbytes += _ENTRY_BYTES * len(values)
        return True

    @property
    def pays(self) -> bool:
        return self.rows < _TRIAL_ROWS or self.new_rows < _MOST_NEW * self.rows


class PerValueSegment(Segment):
    def cost(self, sizes: BatchSizes) -> Cost:
        """The kept results grow by a batch, and are copied as they do."""
        cost = super().cost(sizes)
        return replace(
            cost,
            buffers=cost.buffers + sizes.total(*self.outputs) * 2,
            pool_scratch=2 * _KEPT_BYTES,
        )

    def split(self, most_bytes: float, sizes: BatchSizes) -> Sequence[Segment]:
        parts = super().split(most_bytes, sizes)
        return parts if len(parts) > 1 else (self,)

    def run(self, loaded: SegmentSession, inputs: list[Any], work: Workspace) -> list[Any]:
        (column,) = inputs
        if len(column) <= _FEW_ROWS or not (known := work.kept(self, _Results)).pays:
            return super().run(loaded, inputs, work)
        values = column.ravel().tolist()
        new = [*itertools.filterfalse(known.places.__contains__, dict.fromkeys(values))]
        known.rows += len(values)
        known.new_rows += len(new)
        if new:
            feed = np.array(new, object).reshape(-1, *column.shape[1:])
            if not known.add(new, super().run(loaded, [feed], work)):
                known.rows = known.new_rows = _TRIAL_ROWS
                return super().run(loaded, inputs, work)
        places = np.fromiter(map(known.places.__getitem__, values), np.intp, len(values))
        outputs = [table.take(places, axis=0) for table in known.tables]
        if known.nbytes > _KEPT_BYTES:
            known.forget()
        return outputs
