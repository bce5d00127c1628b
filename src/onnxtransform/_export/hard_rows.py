"""The rows that converters get wrong, made from the fitted steps. X gives only a start."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells.cells import is_null
from onnxtransform._core.errors import short
from onnxtransform._core.types import FLOAT64, Array
from onnxtransform._export.dates.hard_dates import hard_times
from onnxtransform._export.dates.inputs import is_input
from onnxtransform._export.fields import Field
from onnxtransform._export.limits import ANY_NUMBER, takes
from onnxtransform._export.operations import Cast, Replace
from onnxtransform._export.samples import EditableSample, cells_of
from onnxtransform._export.step import Export, PipelineStep
from onnxtransform._tables import Edit

UNSEEN = "a category that was not seen in fit"
_LARGEST_EDGE = 1e30  # beyond this, a threshold only sets the missing values apart
_MOST_COLUMNS, _MOST_STRIPES, _MOST_STORED = 1024, 64, 64
_MOST_SHARED_ROWS = 256
_STORED = """mean_ center_ data_min_ data_max_ max_abs_ statistics_ means_ theta_ cluster_centers_
    support_vectors_ X_train_ X_fit_ _fit_X missing_values binarize threshold""".split()  # noqa: SIM905


class HardRows(NamedTuple):
    table: Any
    """The rows, in the form of ``EditableSample.table``."""
    reasons: list[str]
    """What is hard about each row."""
    far_out: bool = False
    """Whether the rows lie so far from the data that the source's own result may be noise."""


def note_stored_values(step: PipelineStep) -> None:
    """Keep the rows and statistics that a step holds, for the inputs that it reads unchanged."""
    width, rows = len(step.inputs), []
    for name in _STORED:
        stored: Any = vars(step.estimator).get(name)
        if isinstance(stored, int | float):
            stored = np.full(width, stored)
        if getattr(stored, "shape", ())[-1:] == (width,) and stored.dtype.kind in "iuf":
            some = stored if stored.ndim == 1 else stored[:_MOST_STORED]
            rows += list(np.atleast_2d(some.toarray() if hasattr(some, "toarray") else some))
    for feature, values in zip(step.inputs, np.transpose(rows), strict=False):
        unchanged = all(isinstance(each, Cast | Replace) for each in feature.operations)
        if unchanged and feature.field.tensor in step.export.inputs and feature.dtype.kind != "O":
            step.export.values.setdefault(feature.field, []).extend(values.tolist())


def positions_of(fields: Sequence[Field], kinds: str) -> list[int]:
    """The positions of the columns of single values whose type is of one of these kinds."""
    return [
        position
        for position, field in enumerate(fields)
        if field.place is not None and field.dtype is not None and field.dtype.kind in kinds
    ]


def with_value(
    sample: EditableSample,
    positions: Sequence[int],
    value: Any,
    copies: int = 4,
    unchanged: int = 1,
) -> Any:
    """Rows of X, each with the value in one of the columns, and last the ``unchanged`` ones.

    Those keep a column from being all null, which some libraries cannot read. In a wide table,
    several columns share a row.
    """
    places = np.arange(copies * len(positions)).reshape(-1, copies) % _MOST_SHARED_ROWS
    edits = {p: Edit(own, [value] * copies) for p, own in zip(positions, places, strict=True)}
    return sample.edited(np.arange(places.max() + 1 + unchanged) % sample.rows, edits)


class _Draft:
    """Rows of X, to which changes are added block by block."""

    def __init__(self, maker: "Maker") -> None:
        self._maker, self.reasons = maker, list[str]()
        self._edits: dict[int, dict[int, Any]] = {}

    def block(self, count: int, reason: str) -> Array:
        self.reasons += [reason] * count
        return np.arange(len(self.reasons) - count, len(self.reasons))

    def put(self, position: int, rows: Array, values: Any) -> None:
        """A value that the column cannot hold, or that the source refuses, is left out."""
        kept, cells = self._maker.fitting(position, values)
        self._edits.setdefault(position, {}).update(zip(rows[kept].tolist(), cells, strict=True))

    def one_column_at_a_time(self, values: dict[int, Sequence[Any]]) -> None:
        """In a wide table, columns that lie far apart share a row."""
        positions = list(values)
        for stripe in range(min(len(positions), _MOST_STRIPES)):
            own = positions[stripe::_MOST_STRIPES]
            name = self._maker.fields[own[0]].name
            where = f"in column {name!r}" + " and others" * (len(own) > 1)
            shown = (each if each is UNSEEN else short(each) for each in values[own[0]])
            rows = np.array([self.block(1, f"{each} {where}")[0] for each in shown], int)
            for position in own:
                self.put(position, rows[: len(values[position])], values[position][: len(rows)])

    def finished(self, far_out: bool = False) -> HardRows:
        sample = self._maker.sample
        edits = {p: Edit(np.array([*e], int), [*e.values()]) for p, e in self._edits.items() if e}
        table = sample.edited(np.arange(len(self.reasons)) % sample.rows, edits)
        return HardRows(table, self.reasons, far_out)


class Maker:
    """Makes the hard rows. It is seeded, so that an export has the same outcome each time."""

    def __init__(
        self, export: Export, sample: EditableSample, fields: Sequence[Field], most: int
    ) -> None:
        """``most`` is the largest number of rows of one kind."""
        self.sample, self.fields, self._export = sample, fields, export
        self._most, self._count = most, min(most, 256)
        self._random = np.random.default_rng(0)
        self._cells = cells_of(sample.table)
        self._single = positions_of(fields, "biufO")
        if len(self._single) > _MOST_COLUMNS:  # first those that a step singles out
            ranks = self._random.random(len(fields)) - [
                (field in export.categories) + (field in export.edges) for field in fields
            ]
            self._single = sorted(sorted(self._single, key=ranks.__getitem__)[:_MOST_COLUMNS])
        self._coded = [p for p in self._single if fields[p] in export.categories]
        self._numbers = sorted({*positions_of(fields, "biuf")} & {*self._single} - {*self._coded})
        self._usual = {position: self._usual_values(position) for position in self._single}

    def all(self) -> Iterator[HardRows]:
        """The first rows are like those of training."""
        if self._single:
            made = self._like_training(), self._far_out(), self._not_finite(), self._unseen()
            yield from (rows for rows in made if rows.reasons)
        if times := [p for p, f in enumerate(self.fields) if f.time and is_input(self._export, f)]:
            yield from self._with_dates(times)

    def nudged(self, table: Any, size: float) -> Any:
        """The rows with each measured number changed by up to this share, as rounding might."""
        cells, edits = cells_of(table), {}
        for position in self._numbers:
            values = np.array([np.nan if is_null(v) else v for v in cells[position]], FLOAT64)
            values *= 1 + size * self._random.uniform(-1, 1, len(values))
            edits[position] = Edit(np.arange(len(values)), values.tolist())
        return EditableSample(table).widened().edited(np.arange(len(cells[0])), edits)

    def fitting(self, position: int, values: Any) -> tuple[Array, list[Any]]:
        """Give a mask of the values that the column can hold, and those values in its type."""
        field = self.fields[position]
        if field.dtype is None:  # dates
            return np.ones(len(values), bool), list(values)
        if field.dtype.kind == "O" or any(each is None for each in values):
            allowed = set(self.sample.can_hold(position, values))
            kept = np.array([each in allowed for each in values], bool)
            return kept, [each for each in values if each in allowed]
        if field.dtype.kind == "f":
            cells, kept = np.array(values, FLOAT64).astype(field.dtype), np.ones(len(values), bool)
        else:  # through Python's integers, since a double cannot hold all of them
            ends = np.iinfo(np.uint8 if field.dtype.kind == "b" else field.dtype)
            kept = np.array([ends.min <= each <= ends.max for each in values], bool)
            whole = [int(each) if fits else 0 for each, fits in zip(values, kept, strict=True)]
            cells = np.array(whole, field.dtype)
        kept &= takes(self._export.limits.get(field, ANY_NUMBER), cells)
        return kept, cells[kept].tolist()

    def _usual_values(self, position: int) -> Array:
        field, export = self.fields[position], self._export
        known = export.categories.get(field) or export.values.get(field, [])
        own = [] if field in export.categories else self._cells[position][: self._count].tolist()
        values = [each for each in [*known, *own] if not is_null(each)]
        if position not in self._numbers:
            return np.array(values or [""] * (field.dtype == object) or [0], object)
        numbers = np.array(values, FLOAT64)
        numbers = numbers[np.isfinite(numbers)]
        size = np.abs(numbers).max(initial=0) or 1
        return np.append(numbers, size * self._random.random(max(len(numbers) // 4, 8)))

    def _mixed(self, draft: _Draft, rows: Array, share: float = 0.5) -> None:
        """Usual values in a share of the cells, so that even one row of X gives varied ones."""
        for position, usual in self._usual.items():
            own = rows[self._random.random(len(rows)) < share]
            draft.put(position, own, self._random.choice(usual, len(own)))

    def _like_training(self) -> HardRows:
        draft, export = _Draft(self), self._export
        self._mixed(draft, draft.block(self._count, "values like those of training"), 0.8)
        known = {
            position: export.categories.get(field, []) + export.values.get(field, [])
            for position in self._single
            for field in [self.fields[position]]
        }
        count = min(max(map(len, known.values())), self._most)
        rows = draft.block(count, "the categories, words or statistics that its steps hold")
        for position, values in known.items():
            if values := values if position not in self._coded else self._usual[position].tolist():
                draft.put(position, rows, np.resize(np.array(values, object), count))
        if split := [
            position for position in self._single if self.fields[position] in export.edges
        ]:
            rows = draft.block(2 * self._count, "values that lie on the thresholds of its trees")
            self._mixed(draft, rows)
            for position in split:
                edges = _beside(self.fields[position], export.edges[self.fields[position]])
                own = rows[self._random.random(len(rows)) < 0.5 * bool(len(edges))]
                draft.put(position, own, self._random.choice(edges, len(own)))
        return draft.finished()

    def _far_out(self) -> HardRows:
        draft, random = _Draft(self), self._random
        if not self._numbers:
            return draft.finished()
        flipped = draft.block(self._count // 4, "flipped signs")
        zeros = draft.block(self._count // 8, "zeros")
        self._mixed(draft, np.append(flipped, zeros))
        same = np.array([0, 1, -1, 1e-30])
        equal = np.array([draft.block(1, f"{each:g} in all columns")[0] for each in same])
        extremes: dict[int, Sequence[Any]] = {}
        for position in self._numbers:
            usual = self._usual[position]
            rows = flipped[random.random(len(flipped)) < np.linspace(0.2, 1.2, len(flipped))]
            draft.put(position, rows, -random.choice(usual, len(rows)))
            rows = zeros[random.random(len(zeros)) < 0.5]
            draft.put(position, rows, np.zeros(len(rows)))
            draft.put(position, equal, same)
            size = float(np.abs(usual).max())
            extremes[position] = [0, -8 * size, 1e4 * size, -1e4 * size, 2**24 + 1, 1e12]
        draft.one_column_at_a_time(extremes)
        return draft.finished(far_out=True)

    def _with_dates(self, positions: Sequence[int]) -> Iterator[HardRows]:
        draft = _Draft(self)
        dates = {
            position: hard_times(self._export, self.fields[position]) for position in positions
        }
        count = max(map(len, dates.values()))
        rows = draft.block(2 * count, "a date or a duration at an edge of the calendar")
        self._mixed(draft, rows)
        for position, values in dates.items():  # first alike in all columns, and then mixed
            own = np.resize(values, count)
            draft.put(position, rows, np.append(own, self._random.permutation(own)))
        yield draft.finished()
        draft = _Draft(self)
        draft.one_column_at_a_time({position: [None] * 4 for position in positions})
        draft.block(1, "the values of X")  # which keeps a column from being all null
        yield draft.finished()

    def _not_finite(self) -> HardRows:
        draft, values = _Draft(self), dict[int, Sequence[Any]]()
        floats = sorted({*positions_of(self.fields, "f")} & {*self._single})
        for position in floats:
            infinities = [np.inf, -np.inf] * (position not in self._coded)
            values[position] = self.fitting(position, [np.nan] * 4 + infinities)[1]
        draft.one_column_at_a_time({p: own for p, own in values.items() if own})
        objects = [position for position in floats if self.sample.holds_objects(position)]
        draft.one_column_at_a_time({position: [None] * 4 for position in objects})
        return draft.finished()

    def _unseen(self) -> HardRows:
        draft, values = _Draft(self), dict[int, Sequence[Any]]()
        for position in self._single:
            first = self._usual[position][0]
            if isinstance(first, str):
                values[position] = [UNSEEN, UNSEEN, "", first.swapcase(), f"{first} "]
            elif position in self._coded:
                values[position] = [max(self._usual[position]) + 1, -1, 0, -0.0, first + 0.5]
        draft.one_column_at_a_time(values)
        return draft.finished()


def _beside(field: Field, noted: Sequence[Array]) -> Array:
    """The last value before each threshold, and the next one."""
    assert field.dtype is not None
    edges = np.concatenate(noted)
    edges = edges[np.abs(edges) < _LARGEST_EDGE]
    if field.dtype.kind == "f":
        edges = edges.astype(field.dtype)
        return np.append(edges, np.nextafter(edges, np.inf))
    return np.append(np.floor(edges), np.floor(edges) + 1)
