"""What users write in ``inputs`` and ``outputs`` when a name is not enough."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from onnxtransform._core.errors import short


class Spec:
    """Shows only the options that were set."""

    def __repr__(self) -> str:
        first, *options = fields(self)  # type: ignore[arg-type]
        shown = [short(getattr(self, first.name))]
        for option in options:
            value = getattr(self, option.name)
            if type(value) is not type(option.default) or value != option.default:
                shown.append(f"{option.name}={short(value)}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Input(Spec):
    """Columns for a model input, with options.

    Parameters
    ----------
    columns : column or list of columns
        Names, or positions for arrays.
    shape : tuple, optional
        One row's shape. ``None`` or -1 leaves an axis free.
    row_axis : int or None, default=0
        Where rows go: 1 for a time-major input, ``None`` if the input has no such axis.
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


@dataclass(frozen=True, repr=False)
class Constant(Spec):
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


@dataclass(frozen=True, repr=False)
class Output(Spec):
    """A tensor to return, with options.

    Parameters
    ----------
    tensor : str
        A graph output, or any tensor inside the graph.
    shape : tuple, optional
        One row's shape. The tensor is reshaped to it.
    row_axis : int or None, default=0
        The axis that runs over rows. With ``None`` the whole tensor is one row's cell.
    """

    tensor: str
    _: KW_ONLY
    shape: Sequence[int | None] | None = None
    row_axis: int | None = 0
