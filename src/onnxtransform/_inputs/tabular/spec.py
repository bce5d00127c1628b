"""The sources that feed columns or a constant as they are."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from onnxtransform._core.public import public
from onnxtransform._core.spec import Source


@public
@dataclass(frozen=True, repr=False)
class Input(Source):
    """Columns for a model input, with options.

    Parameters
    ----------
    columns : column or list of columns
        Names, or positions for arrays.
    shape : tuple, optional
        One row's shape. ``None`` or -1 leaves an axis free.
    row_axis : int or None, default=0
        Where rows go, or ``None`` if the input has no such axis. The default gives way to the
        batch axis of a recurrent operator that the input feeds.
    fill : scalar, optional
        Replaces nulls and NaN.
    categories : dict, optional
        ``{column: values in training order}``. The model gets each value's position.
    unknown : number, optional
        The code for a value that ``categories`` lacks. By default that is an error.
    pad : scalar, optional
        Right-pads rows of unequal length. Without it only rows of equal shape share a batch.
    mask : str, optional
        The model input that gets 1 for real positions and 0 for padding.
    column_axis : int, optional
        The axis of one row's shape along which several columns of lists are joined, where more
        than one would fit. For columns of single values, it is the axis along which their groups
        lie: each run of columns, such as the lags of one series, fills one position of it.
    allow_rounding : bool, default=False
        Whether a whole number that the input's type must round, such as 1700000001 in float32,
        is fed even where its last digits may matter. By default that is an error.
    """

    columns: Hashable | Sequence[Hashable]
    _: KW_ONLY
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
    fill: Any = None
    categories: Mapping[Hashable, Sequence[Any]] | None = None
    unknown: float | None = None
    pad: Any = None
    mask: str | None = None
    column_axis: int | None = None
    allow_rounding: bool = False


@public
@dataclass(frozen=True, repr=False)
class Constant(Source):
    """The same value for every run: a threshold, or an overridable initializer.

    Parameters
    ----------
    value : scalar or array-like
    row_axis : int, optional
        Repeat the value once per row along this new axis, as for an initial state.
    """

    value: Any
    _: KW_ONLY
    row_axis: int | None = None
