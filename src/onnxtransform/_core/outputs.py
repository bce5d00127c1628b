"""What ``fit`` settles about each model output. Pickles hold these as plain dicts."""

import functools
import math
from dataclasses import dataclass
from typing import Any

from onnxtransform._core.types import TensorType, ValueType


@dataclass(frozen=True)
class Head:
    """The nodes that are appended to a tensor for ``Output(pool=, take=, apply=)``."""

    rank: int
    element_type: int
    """The type to compute in."""
    row_axis: int | None
    pool: str | None = None
    axes: tuple[int, ...] = ()
    """The axes that are pooled."""
    mask: str | None = None
    """The input that tells real tokens from padding. It is added if the model has none."""
    mask_row_axis: int | None = 0
    apply: str | None = None
    sees_padding: bool = False
    """Whether the result would take in padding, so that rows must not be padded."""
    take: tuple[int, ...] | None = None
    """The positions to keep along the last axis."""
    ids: str | None = None
    """The name of the input that holds the tokens of a log-likelihood."""
    dense: tuple[tuple[int, bytes, bytes, str], ...] = ()
    """Layers after the pooling: a width, a matrix and a bias in float32, and an operator."""


@dataclass(frozen=True)
class OutputColumn:
    """How one model output becomes columns."""

    name: str
    type: ValueType
    """The type of one row's cell. A tensor's free axes are None."""
    row_axis: int | None
    """This is None if the whole value belongs to the run's one row."""
    reshape: bool = False
    """Whether the user gave the shape, so that the value only needs the right size."""
    keys: tuple[Any, ...] | None = None
    """The class of each column, for a ZipMap."""
    padded_axes: tuple[int, ...] = ()
    """The axes of a cell that are as long as the padded input, and are cut back to the row's."""
    suffixes: tuple[Any, ...] | None = None
    """The flat columns are named after these, by ``take`` or by an export's source. A nested cell
    stays a vector."""
    bare: bool = False
    """Whether the suffixes are the whole names."""
    variant: str = ""
    """A hash of what else decides its values, if the model and the request do not."""

    @functools.cached_property
    def fixed_shape(self) -> tuple[int, ...] | None:
        if not isinstance(self.type, TensorType) or self.type.shape is None:
            return None
        sizes = tuple(size for size in self.type.shape if isinstance(size, int))
        return sizes if len(sizes) == len(self.type.shape) else None

    @functools.cached_property
    def width(self) -> int:
        """The number of elements in a cell of fixed shape, else 0."""
        return 0 if self.fixed_shape is None else math.prod(self.fixed_shape)
