"""Tell for each row whether the model has a category for the cells of one column, or of a few."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.errors import ExecutionError
from onnxtransform._core.feed_forms import Vocabulary
from onnxtransform._core.types import FLOAT64, STRING, Array, DType
from onnxtransform._execution.ort.session import OrtSettings, Session
from onnxtransform._graph.graph import Graph
from onnxtransform._model.categories import NULL_MARKERS, Cell, Lookup, unreadable_record
from onnxtransform._scorer.audit.tally import distinct

KNOWN, UNSURE, UNKNOWN = range(3)
"""The verdicts on a row. Of those of several lookups, the greatest holds. A null is KNOWN."""
_RUN_ROWS, _RUN_ELEMENTS = 4096, 2**17


@dataclass(frozen=True)
class Source:
    """A column of scalars, and how it is fed."""

    column: Hashable
    cast: Callable[[Any], Array]
    dtype: DType


class Categories:
    """The categories of one lookup, ready to be searched."""

    def __init__(self, lookup: Lookup) -> None:
        self._other = UNKNOWN if lookup.complete else UNSURE
        self._as_codes = lookup.as_codes
        texts = [*dict.fromkeys(each for each in lookup.known if isinstance(each, str))]
        self._texts = Vocabulary(texts) if texts else None
        numbers = [each for each in lookup.known if not isinstance(each, str)]
        whole = (int(each) for each in numbers if -(2**63) <= each < 2**63 and each % 1 == 0)
        self._integers = np.unique(np.fromiter(whole, np.int64))
        self._floats = np.unique(
            np.array([e for e in numbers if not 1e308 < abs(e) < math.inf], FLOAT64)
        )

    def of_texts(self, cells: Any) -> Array | None:
        """Judge text and nulls without an object for each. Other cells give None."""
        if not self._texts:
            return None
        codes = np.empty(len(cells), np.int32)
        if not StringCaster(self._texts.values[0]).encode(cells, self._texts, codes):
            return None
        return self._verdicts(codes == len(self._texts.values))

    def of_values(self, values: Array) -> Array:
        """Judge values as a graph has them, in which a null is NaN or a marker."""
        if values.dtype == STRING:
            found = self.of_texts(values)
            outside = np.ones(len(values), bool) if found is None else found != KNOWN
        elif values.dtype.kind in "biu":
            values = values.astype(np.int64)
            outside = ~_among(values, self._integers)
        else:
            values = np.trunc(values) if self._as_codes else values
            values = values.astype(FLOAT64)
            outside = ~_among(values, self._floats) & (values == values)
        for marker in NULL_MARKERS:
            if isinstance(marker, str) == (values.dtype == STRING):
                outside &= values != marker
        return self._verdicts(
            outside & (values >= 0) if self._as_codes and values.dtype != STRING else outside
        )

    def _verdicts(self, outside: Array) -> Array:
        return outside.view(np.uint8) * np.uint8(self._other)


def _among(values: Array, known: Array) -> Array:
    if not len(known):
        return np.zeros(len(values), bool)
    return np.asarray(known.take(np.searchsorted(known, values), mode="clip") == values)


class Judge:
    """All the lookups whose values come from the same cells."""

    def __init__(
        self,
        lookups: Sequence[Lookup],
        sources: dict[Cell, Source],
        cleaning: Callable[[list[str]], tuple[Graph, dict[str, tuple[int, ...]]]],
    ) -> None:
        """``cleaning`` gives the graph for some tensors, and the shape of a row of each input."""
        self._sources, self._cleaning = sources, cleaning
        self.columns = [source.column for source in sources.values()]
        self._direct = [Categories(each) for each in lookups if each.tensor is None]
        self._cleaned = [(e.tensor, e.place, Categories(e)) for e in lookups if e.tensor]

    def __call__(self, columns: list[Any]) -> Array:
        """Give each row's verdict. Each distinct value of a single column is judged once."""
        if len(columns) > 1:
            return self._judged(columns)
        (cells,), (source,) = columns, self._sources.values()
        if source.dtype == STRING and not self._cleaned:
            found: list[Any] = [each.of_texts(cells) for each in self._direct]
            if not any(each is None for each in found):
                return np.asarray(functools.reduce(np.maximum, found))
        values, places = distinct(cells)
        verdicts = np.zeros(len(values) + 1, np.uint8)
        if len(present := np.flatnonzero(~c.nulls(values))):
            verdicts[present] = self._judged([c.take(values, present)])
        return verdicts.take(places) if verdicts.any() else np.zeros(len(cells), np.uint8)

    def _judged(self, columns: list[Any]) -> Array:
        """A cell that its input cannot hold, such as a number in place of text, has no category."""
        rows = len(columns[0])
        verdicts, is_cast, fed = np.zeros(rows, np.uint8), np.ones(rows, bool), []
        for source, cells in zip(self._sources.values(), columns, strict=True):
            values = np.zeros(rows, source.dtype)
            for part, refusal in _cast_in_parts(source.cast, cells, values):
                is_cast[part] = False
                verdicts[part] |= KNOWN if refusal.is_null or "pd.NA" in refusal.found else UNKNOWN
            fed.append(values)
        if is_cast.any():
            fed = [each[is_cast] for each in fed]
            found = [each.of_values(fed[0]) for each in self._direct]
            found += [self._after_cleaning(fed)] if self._cleaned else []
            verdicts[is_cast] = functools.reduce(np.maximum, found)
        return verdicts

    @functools.cached_property
    def _program(self) -> tuple[Graph, dict[str, tuple[int, ...]], Session]:
        graph, shapes = self._cleaning([*dict.fromkeys(each[0] for each in self._cleaned)])
        options = {"intra_op_num_threads": 1, "enable_cpu_mem_arena": False}
        return graph, shapes, Session(graph, OrtSettings(), options)

    def _after_cleaning(self, fed: list[Array]) -> Array:
        graph, shapes, session = self._program
        rows, width = len(fed[0]), sum(map(math.prod, shapes.values()))
        if rows <= max(min(_RUN_ROWS, _RUN_ELEMENTS // max(width, 1)), 1):
            try:
                results = dict(zip(graph.outputs, session.run(self._feeds(fed)), strict=True))
            except ExecutionError:
                if rows == 1:  # the model fails on this row in the same way
                    return np.full(1, UNKNOWN, np.uint8)
            else:
                found = (
                    categories.of_values(_column_of(results[tensor], rows, place))
                    for tensor, place, categories in self._cleaned
                )
                return np.asarray(functools.reduce(np.maximum, found))
        halves = slice(rows // 2), slice(rows // 2, rows)
        return np.concatenate([self._after_cleaning([e[half] for e in fed]) for half in halves])

    def _feeds(self, fed: list[Array]) -> dict[str, Array]:
        """The other cells of a row are blank, since the lookups' values do not depend on them."""
        (graph, shapes, _), rows, feeds = self._program, len(fed[0]), {}
        for name, shape in shapes.items():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(graph.inputs[name].tensor_type.elem_type)
            feeds[name] = np.full((rows, *shape), "" if dtype == STRING else 0, dtype)
        with np.errstate(all="ignore"):
            for (name, place), values in zip(self._sources, fed, strict=True):
                if name in feeds:
                    feeds[name].reshape(rows, -1)[:, place] = values
        return feeds


def _column_of(result: Any, rows: int, place: int) -> Array:
    if not isinstance(result, np.ndarray) or result.size % rows or result.size <= place * rows:
        raise unreadable_record("names a tensor that has no value for each row")
    return np.ascontiguousarray(result.reshape(rows, -1)[:, place])


def _cast_in_parts(
    cast: Callable[[Any], Array], cells: Any, out: Array
) -> list[tuple[int, c.Refusal]]:
    """Cast into ``out``, and list the cells that are refused. The work is linear in the cells."""
    refused, start, size = [], 0, len(cells)
    while start < len(cells):
        part = slice(start, start + size)
        try:
            out[part] = cast(cells[part])
            start, size = part.stop, 2 * size
        except c.Refusal as refusal:
            if size == 1:
                refused.append((start, refusal.with_traceback(None)))
                start += 1
            else:
                size = max(min(refusal.position, size // 2), 1)
    return refused
