"""What ``fit`` settles about each model input and output. Pickles hold these as plain dicts."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from onnxtransform._core.types import Shape, TensorType, ValueType


@dataclass(frozen=True)
class Binding:
    """How one model input is fed."""

    input: str
    kind: str
    """'tensor', 'ragged', 'text', 'image', 'value' (a sequence or map), 'map' (made dense), or
    'constant'."""
    columns: tuple[Hashable, ...] = ()
    shape: Shape = ()
    """One row's shape. None is an axis whose length varies from row to row."""
    widths: tuple[int, ...] = ()
    """For 'tensor': how many elements each column gives, with 0 for a column of scalars."""
    row_axis: int | None = None
    fixed_rows: int | None = None
    """The number of rows that every run must have."""
    fill: Any = None
    categories: dict[Hashable, list[Any]] | None = None
    unknown: float | None = None
    pad: Any = None
    mask: str | None = None
    value: Any = None
    """For 'constant'."""
    companions: dict[str, str] = field(default_factory=dict)
    """For 'text': the inputs that get the 'types' and the 'positions' of the tokens."""
    options: dict[str, Any] = field(default_factory=dict)
    """For 'text' and 'image': how a cell becomes a tensor."""

    @property
    def is_batched(self) -> bool:
        """Whether its input has an axis that runs over the table's rows."""
        return self.kind == "map" or (bool(self.columns) and self.row_axis is not None)

    @property
    def fed_inputs(self) -> list[str]:
        return [self.input, *filter(None, [self.mask]), *self.companions.values()]


def fixed_rows(bindings: Iterable[Binding]) -> int | None:
    """The number of rows in every run, if an input fixes it. Those that do all agree."""
    return next(filter(None, (binding.fixed_rows for binding in bindings)), None)


@dataclass(frozen=True)
class Head:
    """The nodes that are appended to a tensor for ``Output(pool=, apply=)``."""

    rank: int
    element_type: int
    """The type to compute in."""
    row_axis: int | None
    pool: str | None = None
    axes: tuple[int, ...] = ()
    """Those that are pooled."""
    mask: str | None = None
    """The input that tells real tokens from padding. It is added if the model has none."""
    mask_row_axis: int | None = 0
    apply: str | None = None
    sees_padding: bool = False
    """Whether the result would take in padding, so that rows must not be padded."""


@dataclass(frozen=True)
class OutputColumn:
    """How one model output becomes columns."""

    name: str
    type: ValueType
    """The type of one row's cell. A tensor's free axes are None."""
    row_axis: int | None
    """None if the whole value belongs to the run's one row."""
    reshape: bool = False
    """Whether the user gave the shape, so that the value only needs the right size."""
    keys: tuple[Any, ...] | None = None
    """The class of each column, for a ZipMap."""
    padded_axes: tuple[int, ...] = ()
    """The axes of a cell that are as long as the padded input, and are cut back to the row's."""

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        if not isinstance(self.type, TensorType) or self.type.shape is None:
            return None
        sizes = tuple(size for size in self.type.shape if isinstance(size, int))
        return sizes if len(sizes) == len(self.type.shape) else None

    @property
    def width(self) -> int:
        """The number of elements in a cell of fixed shape, else 0."""
        return 0 if self.fixed_shape is None else math.prod(self.fixed_shape)
