"""Match a fitted model's lookups to its bound columns, and count the cells of tables."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._core.batch_shape import BatchShape
from onnxtransform._core.byte_sizes import MIB
from onnxtransform._core.columns import Block, Piece, single_columns
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array, TensorType, passed_as
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.schema import Schema
from onnxtransform._graph.category_lookups import GraphCategories, find_categories
from onnxtransform._graph.graph import Graph
from onnxtransform._graph.rewrites.any_category import accepting_any_category
from onnxtransform._graph.rewrites.locale import use_builtin_locale
from onnxtransform._graph.rewrites.select import select_outputs
from onnxtransform._graph.rewrites.wider_inputs import widen_inputs
from onnxtransform._inputs.tabular.casters.categories import CategoryCodes
from onnxtransform._inputs.tabular.casting import shared_casting
from onnxtransform._inputs.tabular.maps import MapBinding
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._model.categories import (
    Cell,
    KnownCategories,
    Lookup,
    read_categories,
    unreadable_record,
)
from onnxtransform._model.files import ModelFiles
from onnxtransform._model.model import open_model
from onnxtransform._scorer.audit.judges import UNKNOWN, UNSURE, Judge, Source
from onnxtransform._scorer.audit.tally import Tally, distinct
from onnxtransform._tables import Table

Tallies = dict[Hashable, Tally]
_SLICE_ROWS, _SLICE_BYTES, _BLOCK_ELEMENTS = 2**15, MIB, 2**19


class Auditor:
    """It holds nothing of any table, so one serves all the chunks of a lazy one."""

    def __init__(
        self, prepared: Prepared, schema: Schema, record: KnownCategories | None = None
    ) -> None:
        """``record`` takes the place of the model's own."""
        self._prepared, self._schema = prepared, schema
        self._record = record or read_categories(prepared.graph.model.proto)
        bound = {column for binding in schema.bindings for column in binding.columns}
        self.columns = [column for column in schema.columns_in if column in bound]
        self._tensors = [each for each in schema.bindings if isinstance(each, TensorBinding)]
        self._maps = [
            each
            for each in schema.bindings
            if isinstance(each, MapBinding) and prepared.slot(each).vocabulary
        ]
        self._judges: list[tuple[list[Hashable], Callable[[list[Any]], Array]]] = [
            ([column], functools.partial(_outside_list, CategoryCodes(listed, -1)))
            for binding in self._tensors
            for column, listed in (binding.categories or {}).items()
        ]
        lookups, doubtful = self._lookups()
        for cells, own in _by_cells(lookups).items():
            if len(sources := dict(self._sources(cells))) == len(cells):
                judge = Judge(own, sources, self._cleaning)
                self._judges.append((judge.columns, judge))
            else:
                doubtful.update(cells)
        self._unknowable = bound - self._knowable(doubtful)

    def no_rows(self) -> Tallies:
        return {name: Tally(0, None if name in self._unknowable else 0) for name in self.columns}

    def count_unknown(self, table: Table, index: ColumnIndex, tallies: Tallies) -> None:
        """Judges that share a column count a cell once, and so go through the rows together."""
        for group in self._groups:
            names = [*dict.fromkeys(name for columns, _ in group for name in columns)]
            if all(tallies[name].unknown is None for name in names):
                continue
            selected = single_columns(table.select(index.positions(names)))
            for rows in _slices(selected, table.rows):
                cells = {n: c.take(e.values, rows) for n, e in zip(names, selected, strict=True)}
                verdicts: dict[Hashable, Any] = dict.fromkeys(names, 0)
                for columns, judge in group:
                    found = judge([cells[name] for name in columns])
                    for name in columns if found.any() else ():
                        own = found * ~c.nulls(cells[name]) if columns[1:] else found
                        verdicts[name] = np.maximum(verdicts[name], own)
                for name, own in verdicts.items():
                    if np.any(own == UNSURE):
                        tallies[name].give_up()
                    elif np.any(own):
                        tallies[name].add_unknown(c.take(cells[name], np.flatnonzero(own)))
        for binding in self._maps:
            for column in single_columns(table.select(index.positions(binding.columns))):
                feeder = binding.feeder(self._prepared.slot(binding), [column], Notices())
                for rows in _slices([column], table.rows, _SLICE_ROWS // 16):
                    tallies[column.name].add_unknown(feeder.unknown_entries(rows))

    @functools.cached_property
    def _groups(self) -> list[list[tuple[list[Hashable], Callable[[list[Any]], Array]]]]:
        groups: dict[Hashable, list[Any]] = {}
        for judge in self._judges:
            linked = {id(groups[name]): groups[name] for name in judge[0] if name in groups}
            group = [*itertools.chain(*linked.values()), judge]
            groups.update((name, group) for columns, _ in group for name in columns)
        return list({id(group): group for group in groups.values()}.values())

    def _lookups(self) -> GraphCategories:
        record, prepared = self._record, self._prepared
        if record and record.closed:
            return GraphCategories(record.lookups, set())
        shapes = BatchShape.from_plain(self._schema.sample[0]).at(1)
        lookups, doubtful = find_categories(prepared.analysis, shapes, not prepared.metadata)
        if record:
            return GraphCategories(record.lookups, doubtful)
        if self._schema.batching.alone_because or any(e.fixed_rows for e in self._tensors):
            # The nodes before such a lookup may not take several rows.
            doubtful.update(cell for each in lookups if each.tensor for cell in each.cells)
            lookups = [each for each in lookups if not each.tensor]
        return GraphCategories(lookups, doubtful)

    @functools.cached_property
    def _owners(self) -> dict[Cell, tuple[TensorBinding, Hashable, bool]]:
        """Each cell's binding and column, and whether that is a column of scalars."""
        found = {}
        for binding in self._tensors:
            own = zip(binding.columns, binding.widths, strict=True)
            owners = [(binding, name, not width) for name, width in own for _ in range(width or 1)]
            order = binding.element_order()
            for place, element in enumerate(range(len(owners)) if order is None else order):
                found[binding.input, place] = owners[element]
        return found

    def _sources(self, cells: Iterable[Cell]) -> Iterator[tuple[Cell, Source]]:
        """A column that ``Input(categories=)`` codes is judged by that list alone."""
        for cell in filter(self._owners.__contains__, cells):
            binding, column, is_scalar = self._owners[cell]
            if is_scalar and column not in (binding.categories or ()):
                casting = shared_casting(binding, self._prepared.slot(binding))
                cast = casting.times.cast if casting.times else casting.caster.cast
                yield cell, Source(column, cast, passed_as(casting.type.dtype))

    def _knowable(self, doubtful: set[Cell]) -> set[Hashable]:
        """These are the columns that are judged, and those whose numbers are plain numbers."""
        plain = {
            column
            for binding in self._tensors
            if self._prepared.slot(binding).dtype(binding.input) != STRING
            for column in binding.columns
        }
        plain -= {self._owners[cell][1] for cell in doubtful if cell in self._owners}
        judged = (name for columns, _ in self._judges for name in columns)
        return {*plain, *judged, *(column for each in self._maps for column in each.columns)}

    @functools.cached_property
    def _cleaning_graph(self) -> Graph:
        if not self._record:
            return self._prepared.graph
        graph = Graph.of(open_model(ModelFiles("", None, {"": self._record.cleaning})))
        fed = self._prepared.input_types
        as_doubles = [
            n for n, t in fed.items() if isinstance(t, TensorType) and t.dtype.kind == "f"
        ]
        marked = self._prepared.metadata.missing if self._prepared.metadata else ()
        return use_builtin_locale(widen_inputs(graph, [*as_doubles, *marked]))

    def _cleaning(self, tensors: list[str]) -> tuple[Graph, dict[str, tuple[int, ...]]]:
        graph = self._cleaning_graph
        if not all(name in graph.producers for name in tensors):
            raise unreadable_record("names a tensor that it does not compute")
        graph = accepting_any_category(select_outputs(graph, tensors, ()))
        shapes = {
            name: tuple(axis.dim_value or 1 for axis in kind.tensor_type.shape.dim[1:])
            for name, kind in graph.inputs.items()
        }
        for binding in (each for each in self._tensors if each.input in shapes):
            shapes[binding.input] = tuple(size or 0 for size in binding.shape)
        return graph, shapes


def _by_cells(lookups: Iterable[Lookup]) -> dict[tuple[Cell, ...], list[Lookup]]:
    found: dict[tuple[Cell, ...], list[Lookup]] = {}
    for each in lookups:
        found.setdefault(each.cells, []).append(each)
    return found


def _outside_list(codes: CategoryCodes, columns: list[Any]) -> Array:
    values, places = distinct(columns[0])
    try:
        outside = codes.encode(values) == -1
    except c.Refusal:  # among the numbers of a CSV file stands a word
        outside = np.array([_is_outside(codes, values[i : i + 1]) for i in range(len(values))])
    return np.append(outside, False).take(places) * np.uint8(UNKNOWN)  # type: ignore[no-any-return]


def _is_outside(codes: CategoryCodes, cell: Any) -> bool:
    try:
        return bool(codes.encode(cell)[0] == -1)
    except c.Refusal:
        return True


def count_nulls(table: Table, index: ColumnIndex, tallies: Tallies) -> None:
    names = iter(tallies)
    for piece in table.select(index.positions(tallies)):
        if not isinstance(piece, Block):
            parts = (c.take(piece.values, rows) for rows in _slices([piece], table.rows))
            tallies[next(names)].nulls += sum(map(_null_count, parts))
            continue
        counts = np.zeros(len(piece.names), np.int64)
        step = max(_BLOCK_ELEMENTS // len(counts), 1)
        if not isinstance(piece.values, np.ndarray):
            counts += np.bincount(
                piece.values.indices[np.isnan(piece.values.data)], None, len(counts)
            )
        elif piece.values.dtype.kind == "f":
            for start in range(0, table.rows, step):
                counts += np.isnan(piece.values[start : start + step]).sum(axis=0)
        for count in counts.tolist():
            tallies[next(names)].nulls += count


def _null_count(cells: Any) -> int:
    if isinstance(cells, np.ndarray) and cells.ndim == 1 and cells.dtype.kind in "mM":
        return int(np.isnat(cells).sum())
    return int(np.count_nonzero(c.nulls(cells)))


def _slices(columns: Iterable[Piece], rows: int, most: int = _SLICE_ROWS) -> Iterator[slice]:
    """Looking at cells may copy them, so long texts are taken a few at a time."""
    nbytes = sum(each.values.nbytes for each in columns)
    step = max(min(most, _SLICE_BYTES * rows // max(nbytes, 1)), 1)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
