"""Combine a table's feeders, to find the shapes of its rows and make the feeds for a batch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.columns import Rows, part_of, positions, row_count
from onnxtransform._core.feed_forms import FeedForm
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import Array
from onnxtransform._core.value_bytes import joined
from onnxtransform._engine.binding import Binding, ShapedBinding, Slot, fixed_rows, padded
from onnxtransform._engine.columns import ColumnIndex
from onnxtransform._engine.feeder import Feeder
from onnxtransform._engine.prepared import Prepared
from onnxtransform._engine.room import category_reserve
from onnxtransform._engine.string_budget import StringBudget
from onnxtransform._execution.settings import Settings
from onnxtransform._tables import Table

WINDOW_ROWS = 16_384
"""Ragged rows are sorted, and nulls looked for, this many rows at a time."""
_INSPECTED_ELEMENTS = 2**18
_STRING_WINDOW_ROWS = 2**16  # each window makes the workers wait, and its lengths take memory
_DECODING_SHARE = 4
_KEY_BYTES = 400  # a DictVectorizer's key is a new Python string, in a list and in a dict


class Batch(NamedTuple):
    rows: Rows
    shape: tuple[int, ...] = ()
    """The row shapes of all ragged inputs, concatenated. This is called a joined shape."""


class Window(NamedTuple):
    rows: Rows
    shapes: Array | None
    """A joined shape per row, if any input is ragged."""


class InputLayout:
    """The facts about a model's feeds that hold for any table. Calls share them."""

    def __init__(
        self,
        prepared: Prepared,
        bindings: Sequence[Binding],
        settings: Settings,
        make_room: Callable[[Reserve], None],
        least_rows: int = 1,
    ) -> None:
        """``make_room`` is called before reading a cell takes much memory, and may raise."""
        self.standing = standing = _standing_reserve(prepared, bindings)
        """The memory that feeding takes, whatever the rows are."""
        # Capturing self would make a cycle, which keeps the weights until a garbage collection.
        self.make_room = lambda extra: make_room(Reserve.total(standing, extra))
        self.bindings, self.fixed_rows = bindings, fixed_rows(bindings)
        self.analysis, self.settings, self.least_rows = prepared.analysis, settings, least_rows
        self.inputs: list[tuple[Binding, tuple[Slot, Slot], bool, slice]] = []
        """An entry has a binding, its slots for tables with one and with two kinds of null,
        whether it only casts to numbers, and its part of a joined shape."""
        self.padded: list[int] = []
        """The axes of a joined shape that may be padded."""
        sizes: list[int | None] = []
        blank: list[int] = []
        pads = padded(bindings)
        for binding in bindings:
            shape = binding.shape if isinstance(binding, ShapedBinding) and binding.ragged else ()
            if shape and binding in pads and shape[0] is None:
                self.padded.append(len(sizes))
            slots = prepared.slot(binding, False), prepared.slot(binding, True)
            part = slice(len(sizes), len(sizes) + len(shape))
            self.inputs.append((binding, slots, binding.casts_to_numbers(slots[0]), part))
            sizes += shape
            blank += [size or binding.blank_length for size in shape]
        self.free = [axis for axis, size in enumerate(sizes) if size is None]
        """The axes of a joined shape whose sizes may differ between rows."""
        self.blank_shape = tuple(blank)
        """The joined shape of a made-up row."""


class Feeds:
    """The feeders of one table."""

    def __init__(
        self,
        layout: InputLayout,
        table: Table,
        index: ColumnIndex,
        propagate: bool,
        notices: Notices,
    ) -> None:
        self.bindings, self.fixed_rows = layout.bindings, layout.fixed_rows
        self.padded, self.free, self.blank_shape = layout.padded, layout.free, layout.blank_shape
        self._layout, self.settings = layout, layout.settings
        self.dropped: list[int] = []
        """The rows that were found unreadable only as they were fed."""
        self._parts: list[tuple[Feeder[Any], slice]] = []
        self._ragged: list[Feeder[Any]] = []
        for binding, slots, as_numbers, part in layout.inputs:
            slot = slots[table.has_two_nulls]
            select = table.select_numbers if as_numbers else table.select
            feeder = binding.feeder(slot, select(index.positions(binding.columns)), notices)
            self._parts.append((feeder, part))
            if binding.ragged:
                self._ragged.append(feeder)
            if propagate:
                feeder.dropped = self.dropped
            feeder.memory_limit, feeder.make_room = layout.settings.memory_limit, layout.make_room
        # Without a limit, batches that are sized by their shapes hold few enough strings.
        counted = layout.settings.limit_given
        self._strings = [
            each for feeder, _ in self._parts if counted for each in feeder.string_columns()
        ]

    def rows_in_run(self, count: int) -> int:
        """Count the rows that the model sees for such a batch, which copies may fill up."""
        return self.fixed_rows or max(count, self._layout.least_rows)

    def make(self, batch: Batch, forms: Mapping[str, FeedForm] | None = None) -> dict[str, Any]:
        rows, count = batch.rows, row_count(batch.rows)
        if (copies := self.rows_in_run(count) - count) > 0:
            rows = np.pad(positions(rows), (0, copies), "edge")
        feeds = {}
        for feeder, part in self._parts:
            form, shape = forms.get(feeder.binding.input) if forms else None, batch.shape[part]
            feeds.update(
                feeder.feed(rows, shape) if form is None else feeder.feed_as(form, rows, shape)
            )
        return feeds

    def blank(self, batch: Batch) -> dict[str, Any]:
        feeds = {}
        for feeder, part in self._parts:
            feeds.update(feeder.blank(self.rows_in_run(row_count(batch.rows)), batch.shape[part]))
        return feeds

    def lengths(self, rows: Rows) -> Array:
        """Give the rows' lengths in the first padded input, before they are padded."""
        return next(each for each in self._ragged if padded([each.binding])).lengths(rows)

    def batch_shape(self, shape: tuple[int, ...], alone: bool) -> BatchShape:
        inputs = (each for feeder, part in self._parts for each in feeder.input_shapes(shape[part]))
        return BatchShape(tuple(inputs), self.rows_in_run(1) if alone else self.fixed_rows)

    def missing(self, rows: Rows) -> Array:
        found = np.zeros(row_count(rows), bool)
        for feeder, _ in self._parts:
            parts: list[Any] = [
                feeder.missing(part) for part in _in_small_parts(rows, feeder.row_elements())
            ]
            if parts[0] is not None:
                found |= np.concatenate(parts)
        return found

    def window(self, rows: Rows) -> Window:
        for feeder in self._ragged:
            feeder.start_window(rows)
        shapes = [
            np.concatenate([*map(each.shapes, _in_small_parts(rows, each.row_elements()))])
            for each in self._ragged
        ]
        return Window(rows, np.hstack(shapes) if shapes else None)

    def identities(self, rows: Rows) -> list[Array] | None:
        """Number the rows for each input from columns, so that rows fed alike get one number."""
        fed = [feeder.identities(rows) for feeder, _ in self._parts if feeder.binding.columns]
        known = [each for each in fed if each is not None]
        return known if len(known) == len(fed) else None

    @property
    def from_columns(self) -> list[Feeder[Any]]:
        return [feeder for feeder, _ in self._parts if feeder.binding.columns]

    @property
    def reads_files(self) -> bool:
        return any(feeder.reads_files for feeder in self.from_columns)

    @property
    def row_elements(self) -> int:
        return sum(feeder.row_elements() for feeder in self.from_columns)

    def contents(self, rows: Rows) -> Iterator[list[bytes]]:
        """Yield bytes that are equal only for rows that are fed alike, a few rows at a time."""
        feeders = self.from_columns
        for part in _in_small_parts(rows, self.row_elements):
            each = [feeder.contents(part) for feeder in feeders] or [[b""] * row_count(part)]
            yield [*map(joined, zip(*each, strict=True))] if each[1:] else each[0]

    def truncated(self, rows: Rows) -> Array:
        """Give each row a byte, whose bits say which of the first 8 ragged inputs truncated it."""
        flags = np.zeros(row_count(rows), np.uint8)
        for bit, feeder in enumerate(self._ragged[:8]):
            if (cut := feeder.truncated(rows)) is not None:
                flags |= cut.astype(np.uint8) << bit
        return flags

    def count_truncated(self, flags: Array) -> None:
        """Count the truncated ones among rows that were not fed, as their results were known."""
        for bit, feeder in enumerate(self._ragged[:8]):
            feeder.count_truncated(int(np.count_nonzero(flags >> bit & 1)))

    def string_budget(self, rows: Rows) -> StringBudget | None:
        if not self._strings:
            return None
        inputs = self.batch_shape(self.blank_shape, alone=False)
        budget = StringBudget(self._strings, rows, self._layout.analysis, inputs, self.settings)
        return budget if budget.reserve.nbytes else None

    def reserve(self, strings: StringBudget | None) -> Reserve:
        """Give the memory that feeding the current window takes, besides the feeds themselves."""
        threads, share = self.settings.threads, self.settings.memory_limit // _DECODING_SHARE
        parts = [self._layout.standing, *(each.reserve(threads, share) for each in self._ragged)]
        return Reserve.total(*parts, *([strings.reserve] if strings else []))

    def first_strings(self, total: int) -> StringBudget | None:
        return self.string_budget(slice(0, min(total, _STRING_WINDOW_ROWS))) if total else None

    def heaviest_rows(self, total: int) -> list[int]:
        return sorted({r for each in self._ragged if (r := each.heaviest_row(total)) is not None})

    def bound_on_shape(self, total: int) -> tuple[int, ...]:
        """Give a shape that no row exceeds where the feeders can tell, and else a made-up one."""
        shape = list(self.blank_shape)
        for feeder, part in self._parts:
            shape[part] = (total and feeder.bound_on_shape(total)) or shape[part]
        return tuple(shape)

    def windows(self, total: int, missing: Array | None, size: int = WINDOW_ROWS) -> Iterator[Rows]:
        """Yield all rows in windows. With ``missing``, rows with nulls are marked and left out."""
        if not self._ragged and missing is None:
            size = _STRING_WINDOW_ROWS if self._strings else max(total, 1)
        stop = 0
        while (start := stop) < total:
            stop = min(start + size, total)
            for feeder in self._ragged:
                stop = feeder.window_end(start, stop)
            rows = slice(start, stop)
            if missing is not None:
                missing[rows] = self.missing(rows)
            if missing is None or not missing[rows].any():
                yield rows
            elif not missing[rows].all():
                yield positions(rows)[~missing[rows]]

    def largest(self, window: Window) -> tuple[int, ...]:
        if window.shapes is None:
            return ()
        sizes = sum(window.shapes[:, part].prod(axis=1) for _, part in self._parts)
        return tuple(window.shapes[np.argmax(sizes)].tolist())


def _standing_reserve(prepared: Prepared, bindings: Sequence[Binding]) -> Reserve:
    classes = dict.fromkeys(type(each) for each in bindings)
    parts = [
        own.standing_reserve([each for each in bindings if type(each) is own], prepared.shared)
        for own in classes
    ]
    keys = sum(len(each.vocabulary or ()) for each in prepared.dense_maps.values())
    return Reserve.total(*parts, category_reserve(keys, _KEY_BYTES))


def _in_small_parts(rows: Rows, row_elements: int) -> list[Rows]:
    """Looking at cells may copy them, and a whole window of large ones would break the limit."""
    size = max(_INSPECTED_ELEMENTS // max(row_elements, 1), 1)
    return [part_of(rows, start, start + size) for start in range(0, row_count(rows), size)]
