"""A segment's session, which in a streamed plan writes its results straight into the pool."""

import contextlib
from typing import Any

import numpy as np

from onnxtransform._core.errors import ExecutionError
from onnxtransform._execution.ort.session import RunControl, Session
from onnxtransform._execution.scheduler.memory import SMALLEST_POOLED_BYTES, Memory

_MOST_SHAPES = 16
_SHAPE_ELEMENTS = 8  # an integer input this small may be a shape, so its values count too


class SegmentSession:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._seen: dict[object, list[tuple[tuple[int, ...], Any]]] = {}
        self._predictable = True

    def run_pooled(
        self, feeds: dict[str, Any], memory: Memory, control: RunControl | None
    ) -> list[Any]:
        """The shapes of the results are taken from an earlier run on inputs like these."""
        feeds = {n: memory.contiguous(x) if _is_numeric(x) else x for n, x in feeds.items()}
        if not self._predictable or not all(map(_is_numeric, feeds.values())):
            return self.session.run(feeds, control)
        like = tuple(
            (x.shape, x.dtype.kind == "i" and x.size <= _SHAPE_ELEMENTS and x.tobytes())
            for x in feeds.values()
        )
        if expected := self._seen.get(like):
            results = [memory.empty(*each) for each in expected]
            with contextlib.suppress(ExecutionError):  # the plain run tells if that was a real one
                self.session.run_into(feeds, results, control)
                return results
            del results
        results = self.session.run(feeds, control)
        if expected or not all(map(_is_numeric, results)):
            self._predictable = False
        elif any(each.nbytes >= SMALLEST_POOLED_BYTES for each in results):
            if len(self._seen) >= _MOST_SHAPES:
                self._seen = {}
            self._seen[like] = [(each.shape, each.dtype) for each in results]
        return results


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
