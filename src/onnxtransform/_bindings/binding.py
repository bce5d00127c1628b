"""What every kind of binding offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from onnxtransform._bindings.limits import InputLimits
from onnxtransform._core.columns import Piece
from onnxtransform._core.errors import SchemaError, listing
from onnxtransform._core.notices import Notices
from onnxtransform._core.types import DType, Shape, TensorType, ValueType, passed_as, required
from onnxtransform._graph.missing import MissingMarker
from onnxtransform._model.builder import Builder
from onnxtransform._model.fields import Field

if TYPE_CHECKING:
    from onnxtransform._bindings.feeder import Feeder


class Slot(NamedTuple):
    """The model's side of a binding, in one process."""

    type: ValueType
    types: dict[str, ValueType]
    """Those of all the inputs that the binding feeds."""
    shared: dict[Any, Any]
    """For what a feeder builds once, and later calls use again."""
    missing_marker: Callable[[int, int], MissingMarker | None]
    """How the model marks a missing value, given the width of a row and a place in it."""
    limits: Callable[[DType, int | None], InputLimits]
    """What the input takes, given the type of its numbers and the width of a row, if it has one."""
    vocabulary: list[Any] | None = None
    """The keys of a map input that was made dense."""
    nulls: tuple[Any, Any] | None = None
    """What a model from ``to_onnx`` is fed for a null: for NaN, and for None."""
    takes_categories: bool = False
    """Whether the model is known to want the values of a categorical column, and not its codes."""
    stored_zero: float | str | None = None
    """As in the model's metadata."""

    def dtype(self, name: str) -> DType:
        """The type in which a tensor input is fed."""
        kind = required(self.types[name])
        assert isinstance(kind, TensorType)
        return passed_as(kind.dtype)


class Exported(NamedTuple):
    """A model input inside an exported graph, with the table's rows on its first axis."""

    tensor: str
    row_rank: int
    """The number of its other axes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Binding(ABC):
    """What ``fit`` settles about one model input."""

    kind: ClassVar[str]
    """Stands for the class in pickles, so it never changes."""
    ragged: ClassVar[bool] = False
    """Whether its feeder has to measure each row, since their shapes may differ."""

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
        """A feeder for one table, whose bound columns are ``pieces``."""

    def feed_all(
        self, slot: Slot, pieces: list[Piece], rows: int, notices: Notices
    ) -> dict[str, Any]:
        """The inputs for all rows of a small table, for a binding that is not ragged."""
        return self.feeder(slot, pieces, notices).feed(slice(0, rows), ())

    def check_exportable(self, slot: Slot) -> None:
        if not isinstance(slot.type, TensorType):
            raise SchemaError(
                f"Model input {self.input!r} is a {slot.type}, and only tensors can be exported.",
                "pickle the pipeline instead.",
            )

    def export(self, add: Builder, slot: Slot, columns: Sequence[Field]) -> dict[str, Exported]:
        """Add the nodes that do the feeder's work in a graph, if ``check_exportable`` passes."""
        raise NotImplementedError

    def sources(self) -> dict[str, str]:
        """What feeds each of its inputs, in the words of ``plan_``."""
        return {self.input: listing(self.columns, 12)}

    def for_trials(self) -> Self:
        """The binding with which ``fit`` tries the model."""
        return self

    def casts_to_numbers(self, slot: Slot) -> bool:
        """Whether all that its feeder does with each cell is to cast it to one number."""
        return False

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
    """None if they are not."""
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
    """The number of rows in every run, if an input fixes it. Those that do all agree."""
    return next(filter(None, (binding.fixed_rows for binding in bindings)), None)
