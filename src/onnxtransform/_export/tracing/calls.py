"""One call that code makes on traced tables, and the lists of those that have a rule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from onnxtransform._core.errors import short
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.columns.column import Column, Workspace
from onnxtransform._export.tracing.values import (
    RowCount,
    RowIndex,
    Traced,
    converted,
    plain_type,
    readable,
    types_of,
)

Rule = Callable[..., list[Column] | Traced]
"""It takes the call and then the call's own arguments, so its signature is their closed list."""
RULES: dict[str, Rule] = {}
"""A method has a dot in front, as in ".dt.floor", and a function its library, as in "np.log"."""
PROPERTIES: set[str] = set()
"""The names among ``RULES`` that are read, and not called."""
R = TypeVar("R", bound=Rule)

OTHER_ROWS = "its result for one row depends on the other rows"
LEARN_IN_FIT = "compute that in fit, and keep it in the transformer"


def rule(names: str, is_property: bool = False) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names.split(), function))
        PROPERTIES.update(names.split() * is_property)
        return function

    return register


class MissingLabel(Exception):
    """pandas lacks a column. Code may catch that, since it is so for any rows."""

    def __init__(self, error: KeyError) -> None:
        self.error = error


@dataclass
class Call:
    space: Workspace
    rows: int
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def word(self) -> str:
        """The name without its library or accessor."""
        return self.name.rpartition(".")[2]

    def real_of(self, value: Any) -> Any:
        if isinstance(value, Traced | RowIndex):
            return value.real
        return self.rows if isinstance(value, RowCount) else value

    def run(self, /, *args: Any, **kwargs: Any) -> Any:
        """Call the library's own function."""
        try:
            return self.function(*converted(args, self.real_of), **converted(kwargs, self.real_of))
        except KeyError as error:
            raise MissingLabel(error) from None
        except Exception as error:  # each library refuses in its own way
            raise Declined(f"it raises {type(error).__name__} for some rows: {error}") from None

    @functools.cached_property
    def real(self) -> Any:
        """The library's own result for the sample."""
        real = self.run(*self.args, **self.kwargs)
        if type(real).__name__ == "Categorical":  # it has no index, like an array, but a dtype
            return real
        if getattr(real, "ndim", 0) not in (1, 2) or len(real) != self.rows:
            raise Declined("its result has no row for each row of the table")
        return real

    def each(
        self,
        compute: Callable[..., Column],
        *operands: Any,
        along_rows: bool = False,
        **accepted: bool,
    ) -> list[Column]:
        """Compute each column of the result from its type in the sample and its operands."""
        lists = [self._spread(operand, along_rows, accepted) for operand in operands]
        types = map(plain_type, types_of(self.real))
        return [compute(*own) for own in zip(types, *lists, strict=True)]

    def _spread(self, operand: Any, along_rows: bool, accepted: dict[str, bool]) -> Sequence[Any]:
        real, width = self.real, len(types_of(self.real))
        if isinstance(operand, RowCount | RowIndex):
            raise Declined(f"it computes with {operand}")
        if isinstance(operand, Traced):
            columns = readable(operand, **accepted)
            if operand.is_vector and real.ndim == 2 and not along_rows:
                raise Declined("it lays a column along the rows' other axis")
            if operand.is_frame and hasattr(real, "columns"):
                return _by_label(operand.real.columns, columns, real.columns)
            return columns * width if len(columns) == 1 else columns
        if np.ndim(operand) == 0:
            return [operand[()] if isinstance(operand, np.ndarray) else operand] * width
        if hasattr(operand, "iloc") and hasattr(real, "iloc"):
            if operand.ndim == 1 and real.ndim == 2 and not along_rows:
                return _by_label(operand.index, list(operand.to_numpy()), real.columns)
        elif (values := np.asarray(operand)).size == 1:
            return [values.ravel()[0]] * width
        elif real.ndim == 2 and not along_rows and values.shape in ((width,), (1, width)):
            return list(values.ravel())
        raise Declined(f"it pairs the rows with the fixed values {short(operand)}")


def _by_label(labels: Any, values: Sequence[Any], wanted: Any) -> Sequence[Any]:
    if labels.equals(wanted):
        return values
    if not labels.is_unique or not wanted.isin(labels).all():
        raise Declined("it pairs tables whose columns have other names")
    return [values[place] for place in labels.get_indexer(wanted)]


def require_columns_axis(axis: Any, table: Any = None) -> None:
    if axis not in (1, -1, "columns") or (table is not None and table.is_vector):
        raise Declined(OTHER_ROWS, LEARN_IN_FIT)


def only(**given: tuple[Any, Any]) -> None:
    """Each keyword has a parameter's value, and the one that is handled."""
    for name, (value, handled) in given.items():
        if value is not handled and (np.ndim(value) or value != handled):
            raise Declined(f"no rule handles {name}={short(value)}")
