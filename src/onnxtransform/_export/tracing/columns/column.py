"""A feature together with the type that it has in the source."""

import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._core.types import BOOL, FLOAT32, FLOAT64, INT64, STRING, Array, DType
from onnxtransform._export.features import Feature, as_matrix, note_sources
from onnxtransform._export.fields import Field
from onnxtransform._export.limits import require
from onnxtransform._export.operations import Operation, Span, apply_all
from onnxtransform._export.step import Declined, PipelineStep
from onnxtransform._model.metadata import MISSING_TEXT, NONE_TEXT, Limits

UNBOUNDED = (-math.inf, math.inf)


class Grid(NamedTuple):
    """All values of a column that is a function of a few whole numbers."""

    root: Feature
    """Doubles, which hold the whole numbers from ``first`` on, or NaN."""
    first: int
    values: Array
    """The column's value for each of those, and last for NaN."""
    is_open: bool = False
    """Whether the root is an input, which may also hold other numbers."""
    may_outgrow: bool = False
    """Whether that input may be a count that keeps growing, and not an hour or a month."""


@dataclass(frozen=True, eq=False)
class Column:
    """Integers are computed as doubles, with NaN for a null, and ``bounds`` keep them exact."""

    space: "Workspace"
    feature: Feature
    dtype: DType
    """Its type in a table without nulls. That of text is ``STRING``."""
    bounds: tuple[float, float] = UNBOUNDED
    """The least and the greatest value of integers."""
    nullable: bool = True
    grid: Grid | None = None
    categories: tuple[Any, ...] | None = None
    """The categories of a pandas column, if the code names them and no row can change them."""

    @property
    def name(self) -> str:
        return self.feature.field.name

    @property
    def is_text(self) -> bool:
        return bool(self.dtype == STRING)

    @property
    def is_time(self) -> bool:
        return self.dtype.kind in "mM"

    @property
    def is_input(self) -> bool:
        return self.feature.field.tensor in self.space.step.export.inputs

    @property
    def may_hold_fractions(self) -> bool:
        """Our estimators feed fractions to an integer input with a marker that is only cast."""
        fed = bool(self.feature.marked) and self.is_input
        return self.dtype.kind in "iu" and (fed or self.feature.field.tensor in self.space.unsure)

    @property
    def is_rounded(self) -> bool:
        """Whether its last bits may be other than in the source."""
        inexact = not all(each.exact for each in self.feature.operations)
        return inexact or self.feature.field.tensor in self.space.step.export.rounded

    @property
    def key(self) -> Hashable:
        """Columns with equal keys hold equal values."""
        return self.feature.field[1:], self.feature.operations

    def held_as(self, dtype: DType) -> "Column":
        """The same numbers in a tensor of this float type."""
        if self.dtype.kind not in "biuf":
            raise Declined(f"column {self.name!r} holds no numbers")
        grid = self.grid and self.grid._replace(values=self.grid.values.astype(dtype))
        return replace(self, feature=self.feature.cast(dtype), grid=grid)

    def then(self, *operations: Operation, dtype: DType | None = None) -> "Column":
        """``dtype`` is the result's type in the source, if that is not the type of its tensor."""
        feature = self.feature.then(*operations)
        grid = self.grid and self.grid._replace(values=apply_all(operations, self.grid.values))
        column = Column(self.space, feature, feature.dtype if dtype is None else dtype, grid=grid)
        return column.never_null() if column.dtype == BOOL else column

    def never_null(self) -> "Column":
        return replace(self, nullable=False, bounds=(0, 1) if self.dtype == BOOL else self.bounds)

    def tensor(self, dtype: DType | None = None) -> str:
        """A matrix of one column. Booleans and text have their own type unless one is given."""
        dtype = self.dtype if dtype is None else dtype
        feature = self.held_as(dtype).feature if dtype.kind == "f" else self.feature
        return self.space.tensor(feature, dtype)

    def limit(self, least: float, greatest: float, reason: str) -> None:
        """A row with a number outside these gets no answer. On an input, that costs no node."""
        space, feature = self.space, self.held_as(FLOAT64).feature
        unmarks = [Span.of(each) for each in feature.marked]
        rises = (e.increasing or getattr(e, "span", None) in unmarks for e in feature.operations)
        if self.is_input and all(rises):
            require(space.step, [feature], Limits(least, greatest, True))
            return
        values = self.tensor(FLOAT64)
        below = space.node("Less", values, space.constant(least))
        above = space.node("Greater", values, space.constant(greatest))
        space.guard(space.node("Or", below, above), reason)

    def note(self, values: Sequence[Any]) -> None:
        """Have the check try these values, if the column is an input."""
        if self.is_input:
            self.space.step.export.values.setdefault(self.feature.field, []).extend(values)

    @contextlib.contextmanager
    def looking_for(self, keys: Sequence[Any]) -> Iterator[None]:
        """Keys that code looks up are hard values for the check, but not all of the categories."""
        noted, field = self.space.step.export.categories, self.feature.field
        before = list(noted.get(field, ()))
        yield
        noted.pop(field, None)
        if before:
            noted[field] = before
        self.note([key for key in keys if key == key and key not in (MISSING_TEXT, NONE_TEXT)])


class Workspace:
    """The nodes of one step. Equal ones are added only once."""

    def __init__(self, step: PipelineStep) -> None:
        self.step = step
        self.unsure = {each.field.tensor for each in step.inputs} - step.export.inputs
        """The tensors whose integers may come from an input that takes fractions."""
        self._made: dict[Hashable, str] = {}

    def column(self, feature: Feature, dtype: Any = None) -> Column:
        """``dtype`` is the source's type for the feature, which may be wider than its tensor's."""
        field = feature.field
        if field.time is not None:
            return Column(self, feature, np.dtype("M8" if field.time.kind == "timestamp" else "m8"))
        if field.dtype is None:
            return Column(self, feature, np.dtype("V"))
        is_number = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        column = Column(self, feature, dtype if is_number else feature.dtype)
        if column.dtype == BOOL:
            return column.never_null()
        if column.dtype.kind not in "iu":
            return column
        ends = np.iinfo(column.dtype)
        nullable = bool(feature.marked) or feature.dtype.kind == "f"
        return replace(column, bounds=(ends.min, ends.max), nullable=nullable)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        key = operator, inputs, repr(attributes)
        if key not in self._made:
            self._made[key] = self.step.add(operator, *inputs, **attributes)
        return self._made[key]

    def constant(self, value: Any, dtype: DType = FLOAT64) -> str:
        array = np.asarray(value, dtype)
        key = dtype, array.shape, repr(array.tolist())
        if key not in self._made:
            self._made[key] = self.step.add.constant(array)
        return self._made[key]

    def cast(self, tensor: str, dtype: DType) -> str:
        if (tensor, dtype) not in self._made:
            self._made[tensor, dtype] = self.step.add.cast(tensor, dtype)
        return self._made[tensor, dtype]

    def tensor(self, feature: Feature, dtype: DType) -> str:
        key = feature.field[1:], feature.operations, dtype
        if key not in self._made:
            self._made[key] = as_matrix(self.step.add, [feature], dtype)
        return self._made[key]

    def result(self, tensor: str, held: DType, sources: Sequence[Any], **facts: Any) -> Column:
        """The column in a new tensor, whose values were computed from those of ``sources``."""
        columns = [each for each in sources if isinstance(each, Column)]
        if any(each.may_hold_fractions for each in columns):
            self.unsure.add(tensor)
        if held.kind == "f":
            self.step.export.with_nan.add(tensor)
            if rounded := [each.dtype for each in columns if each.is_rounded]:
                self.step.rounds(tensor, FLOAT32 if FLOAT32 in (held, *rounded) else held)
        feature = Feature(Field(columns[0].name if columns else "variable", tensor, held))
        column = Column(self, feature, **{"dtype": held, **facts})
        return column.never_null() if column.dtype == BOOL else column

    def computed(self, column: Column) -> Column:
        """The column with its operations appended, so that no later step looks behind them."""
        held = column.feature.dtype
        made = self.result(self.tensor(column.feature, held), held, [column])
        return replace(column, feature=made.feature)

    def filled_with(self, value: Any, dtype: DType) -> Column:
        """A column that holds one value in all rows."""
        fields = (each.field for each in self.step.inputs)
        some = next((each for each in fields if each.tensor and each.dtype is not None), None)
        if some is None:
            raise Declined("it makes a constant column, and has none of numbers or text beside it")
        rows = self.node("Shape", some.tensor, end=1)
        shape = self.node("Concat", rows, self.constant([1], INT64), axis=0)
        held = FLOAT64 if dtype.kind in "iu" else dtype
        tensor = self.node("Expand", self.constant(value, held), shape)
        note_sources(self.step.add, tensor, [()])  # it takes only its height from another column
        bounds = (int(value), int(value)) if dtype.kind in "iu" and value == value else UNBOUNDED
        return self.result(tensor, held, [], dtype=dtype, bounds=bounds)

    def guard(self, refused: str, reason: str, is_usual: bool = False) -> None:
        """A row ``is_usual`` if real tables have such rows, and the source answers them."""
        if is_usual:
            self.step.may_fail(reason)
        if ("guard", refused) not in self._made:
            self._made["guard", refused] = reason
            self.step.guard(refused, reason)


def space_of(*operands: Any) -> Workspace:
    return next(each.space for each in operands if isinstance(each, Column))


def common_type(*operands: Any) -> DType:
    """NumPy's type for these columns and numbers, among which Python's own have no width."""
    return np.result_type(*(each.dtype if isinstance(each, Column) else each for each in operands))
