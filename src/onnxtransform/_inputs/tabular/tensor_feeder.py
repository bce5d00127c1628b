"""Cast some rows of a tensor binding's columns into one batch."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import StringCaster
from onnxtransform._core.batch_shape import InputShape
from onnxtransform._core.columns import (
    Block,
    Column,
    NaColumn,
    Piece,
    Rows,
    has_tiny_chunks,
    object_array,
    part_of,
    positions,
    row_count,
    single_columns,
)
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import CastError
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.message import Message, Words, row_named
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import STRING, Array
from onnxtransform._engine.binding import Slot
from onnxtransform._engine.feeder import Feeder, zeros
from onnxtransform._inputs.tabular.casters.csv_numbers import parse_numbers
from onnxtransform._inputs.tabular.casters.numbers import NumberCaster, is_packable, views
from onnxtransform._inputs.tabular.casters.tensors import ElementCaster, conform, measure
from onnxtransform._inputs.tabular.casting import shared_casting
from onnxtransform._inputs.tabular.hints import fill_hint
from onnxtransform._inputs.tabular.markers import refuse_markers, scalar_columns
from onnxtransform._inputs.tabular.widths import has_width, require_width

if TYPE_CHECKING:
    from onnxtransform._inputs.tabular.tensor import TensorBinding

_GATHERED_ELEMENTS = 2**16


class TensorFeeder(Feeder["TensorBinding"]):
    def __init__(
        self, binding: "TensorBinding", slot: Slot, pieces: list[Piece], notices: Notices
    ) -> None:
        super().__init__(binding, slot, notices)
        casting = shared_casting(binding, slot)
        self._type, self._caster, self._pieces = casting.type, casting.caster, pieces
        self._categories = casting.categories and {
            name: codes
            for name, fitted in self._fitted_names().items()
            if (codes := casting.categories.get(fitted))
        }
        self._shape, self._width, self._order = casting.shape, casting.width, casting.order
        self._limits, self._rounds = casting.limits, casting.rounds
        self._na_caster, self._markers = casting.na_caster, casting.markers
        self._other_widths: list[Piece] = []
        if (width := self._limits.float_width) and not binding.categories:
            self._other_widths = [each for each in pieces if not has_width(each, width)]
        if not casting.takes_blocks:
            pieces = [*single_columns(pieces)]

        # Each part is a piece, its first element in a row, and its cells' width (0 for scalars).
        self._parts: list[tuple[Piece, int, int]] = []
        column = first = 0
        for piece in pieces:
            count = len(piece.names) if isinstance(piece, Block) else 1
            self._parts.append((piece, first, binding.widths[column]))
            first += binding.widths[column] or count
            column += count

        # The packer is told once of all that it can read in place. The rest is cast batch by batch.
        self._packer = None
        self._unpacked = self._parts
        if isinstance(self._caster, NumberCaster):
            self._packer = self._caster.packer(self._width)
            self._unpacked = [part for part in self._parts if not self._add_to_packer(*part)]

    def _fitted_names(self) -> dict[Hashable, Hashable]:
        """Give the name that each column had in ``fit``. One that binds by position has another."""
        names = (n for p in self._pieces for n in (p.names if isinstance(p, Block) else [p.name]))
        return dict(zip(names, self.binding.columns, strict=True))

    def _add_to_packer(self, piece: Piece, first: int, width: int) -> bool:
        assert self._packer is not None
        if isinstance(piece, Block):
            readable = is_packable(piece.values)
            if readable:
                self._packer.add(first, len(piece.names), [(piece.values, None, 0)])
            return readable
        by_batch = width or piece.name in self._categories or has_tiny_chunks(piece.values)
        chunks = None if by_batch else views(piece.values)
        if chunks:
            self._packer.add(first, 1, chunks)
        return bool(chunks)

    def feed_as(self, form: FeedForm, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        if self.binding.row_axis != 0 or self._order is not None:
            return self.feed(rows, shape)
        if form.vocabularies:
            plain = not self._categories and not any(self.binding.widths)
            return (
                {self.binding.input: self._codes(form, rows)} if plain else self.feed(rows, shape)
            )
        first = self._parts[0][0]
        if len(self._shape) != 1 or not isinstance(rows, slice) or self._unpacked:
            return self.feed(rows, shape)
        if len(self._parts) == 1 and isinstance(first, Block):
            as_it_is = first.values.dtype == self._type.dtype and self.binding.fill is None
            if as_it_is and (self._limits.takes_all or first.values[rows].flags.forc):
                return {self.binding.input: self._checked(first.values[rows], rows)}
            if first.values.strides[1] <= first.values.strides[0]:
                return self.feed(rows, shape)
        elif len(self._parts) == 1 and isinstance(first.values, np.ndarray):
            as_it_is = first.values.dtype == self._type.dtype and self.binding.fill is None
            if as_it_is and first.values.ndim == 1 and first.values.flags.c_contiguous:
                return {self.binding.input: self._checked(first.values[rows, None], rows)}
        return self._feeds(rows, "F")

    def _codes(self, form: FeedForm, rows: Rows) -> Array:
        codes = np.empty((row_count(rows), self._width), np.int32, "F")
        for (column, _, _), vocabulary, out in zip(
            self._parts, form.vocabularies, codes.T, strict=True
        ):
            caster = self._caster_for(column)
            assert isinstance(column, Column) and isinstance(caster, StringCaster)
            with self.blaming(column.name, rows):
                cells = c.take(column.values, rows)
                if not caster.encode(cells, vocabulary, out):
                    vocabulary.encode(self._from_cells(caster, cells, 0, False)[:, 0], out)
        return codes

    def _caster_for(self, piece: Piece) -> ElementCaster:
        return self._na_caster if isinstance(piece, NaColumn) else self._caster

    def feed(self, rows: Rows, shape: tuple[int, ...]) -> dict[str, Any]:
        return self._feeds(rows, "C")

    def _feeds(self, rows: Rows, order: Literal["C", "F"]) -> dict[str, Any]:
        batch = self._checked(self._cast(rows, order), rows)
        if isinstance(self._caster, NumberCaster):
            batch = self._caster.finish(batch)
        return {self.binding.input: self.place(batch.reshape(len(batch), *self._shape))}

    def _checked(self, batch: Array, rows: Rows) -> Array:
        """Return the batch if the model takes all of its numbers, and raise otherwise."""
        if found := self._limits.first_outside(batch):
            position, place = found
            element = place if self._order is None else int(self._order[place])
            refusal = self._limits.refusal(position, place, batch[position, place].item())
            raise self.error(refusal, self._column_at(element), int(positions(rows)[position]))
        if self._markers and len(batch) and np.fmin.reduce(batch, None) <= self._markers[-1]:
            for name, cells in scalar_columns((part[0] for part in self._parts), rows):
                with self.blaming(name, rows):
                    refuse_markers(cells, self._markers)
        if self._other_widths and (width := self._limits.float_width):
            for name, cells in scalar_columns(self._other_widths, rows):
                with self.blaming(name, rows):
                    require_width(cells, width)
        return batch

    def _column_at(self, element: int) -> Hashable:
        ends = np.cumsum([width or 1 for width in self.binding.widths])
        return self.binding.columns[int(np.searchsorted(ends, element, "right"))]

    def _cast(self, rows: Rows, order: Literal["C", "F"]) -> Array:
        """Cast the rows to a matrix that has their values in the model's order."""
        caster = self._caster
        out = np.empty(
            (row_count(rows), self._width),
            caster.packed if isinstance(caster, NumberCaster) else object,
            order,
        )
        parts = self._parts
        if self._packer and isinstance(rows, slice):
            parts = self._unpacked
            for fault, row, element in self._packer.pack(rows.start, out):
                self._report(fault, row, element)
        for piece, first, width in parts:
            if isinstance(piece, Block):
                # Gathering rows copies them, which no plan counts, so a few are gathered at a time.
                count = len(piece.names)
                for start in range(0, len(out), step := max(_GATHERED_ELEMENTS // count, 1)):
                    part = self._from_block(piece, part_of(rows, start, start + step), first)
                    out[start : start + step, first : first + count] = part
                continue
            with self.blaming(piece.name, rows):
                cells, own = self._cells(piece, rows), slice(first, first + (width or 1))
                exact = not self._rounds[own].all()
                out[:, own] = self._from_cells(self._caster_for(piece), cells, width, exact)
        return out if self._order is None else out.take(self._order, axis=1)

    def _report(self, fault: str, row: int, element: int) -> None:
        assert isinstance(self._caster, NumberCaster)
        if fault == "rounded" and self._rounds[element]:
            return
        piece, first, _ = next(part for part in reversed(self._parts) if part[1] <= element)
        if isinstance(piece, Block):
            name, value = piece.names[element - first], piece.values[row, element - first]
        else:
            name, value = piece.name, c.cell(piece.values, row)
        raise self.error(self._caster.refusal(fault, row, value), name, row)

    def null_hint(self, column: Hashable) -> Words:
        binding, fitted = self.binding, self._fitted_names().get(column, column)
        place = sum(width or 1 for width in binding.widths[: binding.columns.index(fitted)])
        marker = (
            None if column in self._categories else self.slot.missing_marker(self._width, place)
        )
        return fill_hint(binding, self._type.dtype, marker)

    def _cells(self, column: Column, rows: Rows) -> Any:
        cells = c.take(column.values, rows)
        categories = self._categories.get(column.name)
        return categories.encode(cells) if categories else cells

    def _from_block(self, block: Block, rows: Rows, first: int) -> Array:
        assert isinstance(self._caster, NumberCaster)
        values = self._dense(block, rows)
        if not is_packable(values):
            values = values.astype(f"{values.dtype.kind}8")
        packer = self._caster.packer(len(block.names))
        packer.add(0, len(block.names), [(values, None, 0)])
        out = np.empty(values.shape, self._caster.packed)
        for fault, position, element in packer.pack(0, out):
            self._report(fault, int(positions(rows)[position]), first + element)
        return out

    def _dense(self, block: Block, rows: Rows) -> Array:
        values, marker = block.values[rows], self.slot.stored_zero
        if isinstance(values, np.ndarray):
            return np.asarray(values)
        if marker == "kept":
            cells, dense = values.tocoo(), np.full(values.shape, np.nan)
            dense[cells.row, cells.col] = cells.data
            return dense
        if marker is not None and not values.data.all():
            values = values.tocoo(copy=True)
            zeros = values.data == 0
            if marker == "refused":
                row, name = positions(rows)[values.row[zeros][0]], block.names[values.col[zeros][0]]
                raise CastError(
                    Message(
                        f"Column {name!r} stores a zero in " + row_named(row),
                        ", which XGBoost tells from an absent cell, and this model cannot.",
                    ),
                    "call X.eliminate_zeros() if it stands for a missing value. Otherwise export "
                    "the XGBoost step on its own, with a sparse X of floats.",
                    column=name,
                )
            values = values.astype(np.result_type(values.dtype, np.float32))
            values.data[zeros] = marker
        return np.asarray(values.toarray())

    def _from_cells(self, caster: ElementCaster, cells: Any, width: int, exact: bool) -> Array:
        # Where fit saw scalars, it is a list among scalars that is at fault.
        if not width and not c.holds_only_lists(cells):
            return caster.cast(cells, exact)[:, None]
        null = c.nulls(cells)
        if null.any():
            with c.within(null):
                filler = caster.cast(object_array([None]))
            out = np.tile(filler, (len(cells), width or 1))
            if not null.all():
                with c.within(~null):
                    out[~null] = self._from_cells(
                        caster, c.take(cells, np.flatnonzero(~null)), width, exact
                    )
            return out
        tensors = measure(cells)
        conform(tensors.shapes, self.binding.cell_shape(width))
        return tensors.cast(caster, exact).reshape(len(cells), -1)

    def string_columns(self) -> list[Column]:
        pieces = (piece for piece, _, _ in self._parts if isinstance(piece, Column))
        return [
            each for each in pieces if self._type.dtype == STRING or each.name in self._categories
        ]

    def row_elements(self) -> int:
        return self._width

    def missing(self, rows: Rows) -> Array | None:
        if self._caster.takes_nulls:
            takes_nan = self._limits.takes_nan
            if takes_nan.all():
                return None
            return np.asarray(np.isnan(self._cast(rows, "C")[:, ~takes_nan]).any(axis=1))
        found = np.zeros(row_count(rows), bool)
        for piece, _, _ in self._parts:
            if isinstance(piece, Column):
                with self.blaming(piece.name, rows):
                    cells = self._cells(piece, rows)
                    if self._packer and isinstance(getattr(cells, "type", None), CsvText):
                        cells = parse_numbers(cells, exact=False)
                    found |= c.nulls_inside(cells)
            elif piece.values.dtype.kind == "f":
                values = piece.values[rows]
                found |= np.asarray((values != values).sum(axis=1)).ravel() > 0
        return found

    def blank(self, count: int, shape: tuple[int, ...]) -> dict[str, Any]:
        return {self.binding.input: self.place(zeros((count, *self._shape), self._type))}

    def input_shapes(self, shape: tuple[int, ...]) -> list[InputShape]:
        return [InputShape(self.binding.input, self._shape, self.binding.row_axis)]
