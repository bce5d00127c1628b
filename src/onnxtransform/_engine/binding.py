"""The base classes of bindings, each of which says how columns feed one model input."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from onnxtransform._core.batch_shape import BatchShape, Reserve
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import DType, Shape, TensorType, ValueType, passed_as, required
from onnxtransform._engine.input_limits import InputLimits
from onnxtransform._engine.row_fields import RowField
from onnxtransform._graph.missing import MissingMarker

if TYPE_CHECKING:
    from onnxtransform._engine.feeder import Feeder
    from onnxtransform._engine.prepared import Prepared


class Slot(NamedTuple):
    """The model's side of a binding, in one process."""

    type: ValueType
    types: dict[str, ValueType]
    """The types of all the inputs that the binding feeds."""
    shared: dict[Any, Any]
    """A cache of what feeders build once, and later calls use again."""
    missing_marker: Callable[[int, int], MissingMarker | None]
    """This finds the model's marker for a missing value, given a row's width and a position."""
    limits: Callable[[DType, int | None], InputLimits]
    """This gives the numbers that the input takes, given their dtype and any width of a row."""
    vocabulary: list[Any] | None = None
    """The keys of a map input that was made dense."""
    nulls: tuple[Any, Any] | None = None
    """The two values that a model from ``to_onnx`` is fed for NaN and for None."""
    takes_categories: bool = False
    """Whether the model is known to want the values of a categorical column, and not its codes."""
    stored_zero: float | str | None = None
    """The value that is fed for a zero that a sparse matrix stores, or "refused"."""

    def dtype(self, name: str) -> DType:
        """The type in which a tensor input is fed."""
        kind = required(self.types[name])
        assert isinstance(kind, TensorType)
        return passed_as(kind.dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Binding(ABC):
    """The plain data that ``fit`` settles about how one model input is fed."""

    kind: ClassVar[str]
    """This name stands for the class in pickles, so it never changes."""
    ragged: ClassVar[bool] = False
    """Whether its feeder has to measure each row, since their shapes may differ."""

    outside_onnx: ClassVar[tuple[str, str, str] | None] = None
    """If no graph can do its feeder's work, this names its source, that work and its result."""
    holds_window: ClassVar[bool] = False
    """Whether its feeder holds a whole window of rows, for which a limit has room only once."""
    free_of_cells: ClassVar[bool] = False
    """Whether ``fit`` settles the same for it, whatever its columns hold."""
    feeds_positions: ClassVar[bool] = False
    """Whether it feeds positions in a vocabulary. Trials then make no larger numbers of them, and
    an output with a vector for each of a fixed number of them is cut back to the row's own."""

    input: str
    columns: tuple[Hashable, ...] = ()
    row_axis: int | None = None
    """The input's axis that runs over rows, or None if it takes one row a run."""
    fixed_rows: int | None = None
    """The number of rows that every run must have."""
    allow_rounding: bool = False
    """Whether a whole number may be rounded even where that could change a result."""

    @abstractmethod
    def feeder(self, slot: Slot, pieces: list[Piece], notices: Notices) -> "Feeder[Any]":
        """Make a feeder for one table, whose bound columns are ``pieces``."""

    def feed_all(
        self, slot: Slot, pieces: list[Piece], rows: int, notices: Notices
    ) -> dict[str, Any]:
        """Make the feeds for all rows of a small table. The binding must not be ragged."""
        return self.feeder(slot, pieces, notices).feed(slice(0, rows), ())

    def sources(self) -> dict[str, str]:
        """Describe the source of each of its inputs, for ``plan_``."""
        return {self.input: listing(self.columns, 12)}

    def for_trials(self) -> Self:
        """Give the binding with which ``fit`` tries the model."""
        return self

    @classmethod
    def standing_reserve(cls, bindings: Sequence[Self], shared: dict[Any, Any]) -> Reserve:
        """Give the memory that feeding these bindings takes, whatever the rows are."""
        return Reserve()

    def reserve_once_loaded(self, shared: dict[Any, Any]) -> Reserve:
        """Build what its feeder needs, and give the part of the standing reserve that stays."""
        return self.standing_reserve([self], shared)

    def without_tables(self) -> Self:
        """Give a binding of the same shapes, whose feeder builds nothing large."""
        return self

    def settled(self, prepared: "Prepared", shape: BatchShape, overflow: str | None) -> Self:
        """Settle the options that depend on the outputs. ``overflow`` is the task's default."""
        return self

    @property
    def blank_length(self) -> int:
        """The size of a free axis in a made-up row."""
        return 8

    @property
    def refuses_long_rows(self) -> bool:
        return False

    @property
    def in_chunks(self) -> bool:
        """Whether a row that is too long for the model runs in several chunks."""
        return False

    def why_not_in_chunks(self, prepared: "Prepared", fed_from_columns: int) -> str | None:
        """Say why chunks cannot be pooled. ``fed_from_columns`` counts the bindings of columns."""
        return None

    @property
    def takes_best_chunk(self) -> bool:
        """Whether a single score is the highest of a row's chunks, and not their mean."""
        return False

    def for_chunks(self, counted: str, used: Collection[str | None]) -> Self:
        """Feed only the ``used`` masks. The one named ``counted`` marks the positions to pool."""
        return self

    def vocabulary(self, shared: dict[Any, Any]) -> Callable[[str], Sequence[int]] | None:
        """Give the function that finds a name's positions in its vocabulary, if it has one."""
        return None

    @property
    def channel_axis(self) -> int | None:
        """The axis of its input that holds channels, counted from the end, if it knows one."""
        return None

    @property
    def constant(self) -> Any:
        """The value that its input has in every run, if there is one."""
        return None

    def identity(self) -> dict[str, Any]:
        """Give all that decides how a cell is fed, for the keys of the row cache."""
        return self.to_plain()

    def casts_to_numbers(self, slot: Slot) -> bool:
        """Whether all that its feeder does with each cell is to cast it to one number."""
        return False

    def limits_in_place(self, slot: Slot) -> InputLimits | None:
        """Give its limits, if a column of numbers that its type holds is fed just as it is."""
        return None

    def row_field(self, slot: Slot) -> RowField | None:
        """Describe it to the native reader of rows, if that can do all that its feeder does."""
        return None

    @property
    def is_batched(self) -> bool:
        """Whether its input has an axis that runs over the table's rows."""
        return bool(self.columns) and self.row_axis is not None

    @property
    def takes_whole_cells(self) -> bool:
        """Whether its column holds lists, arrays or dicts, rather than scalars."""
        return bool(self.columns)

    @property
    def fed_inputs(self) -> list[str]:
        return [self.input]

    def to_plain(self) -> dict[str, Any]:
        return {"kind": self.kind, **{each.name: getattr(self, each.name) for each in fields(self)}}


@dataclass(frozen=True, eq=False, kw_only=True)
class ShapedBinding(Binding):
    """A binding of columns to a tensor."""

    ragged = True

    shape: Shape
    """The shape of one row. None is an axis whose length varies from row to row."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PaddableBinding(ShapedBinding):
    """Rows of different lengths may be padded at the end of their first axis."""

    pad: Any = None
    """The value to pad with, or None if rows are not padded."""
    mask: str | None = None
    """The input that gets 1 for real positions and 0 for padding."""

    @property
    def fed_inputs(self) -> list[str]:
        return [self.input, *filter(None, [self.mask])]

    def sources(self) -> dict[str, str]:
        masks = {self.mask: f"the padding of {self.input!r}"} if self.mask else {}
        return {**super().sources(), **masks}


def padded(bindings: Iterable[Binding]) -> list[PaddableBinding]:
    return [each for each in bindings if isinstance(each, PaddableBinding) and each.pad is not None]


def fixed_rows(bindings: Iterable[Binding]) -> int | None:
    """Give the number of rows in every run, if an input fixes it. All such inputs agree."""
    return next(filter(None, (binding.fixed_rows for binding in bindings)), None)
