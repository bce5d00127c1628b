"""Take a run of cells apart, one level of nesting at a time.

Cells are an Arrow array, or a NumPy array whose first axis runs over them. Every function here
takes both, so that casters compose without caring which library the table came from.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from onnxtransform._cells.extensions import logical_values
from onnxtransform._core.columns import Rows, is_list, joined_chunks, object_array, run_positions
from onnxtransform._core.errors import short
from onnxtransform._core.message import Words
from onnxtransform._core.types import Array

LISTS = (list, tuple, range, np.ndarray)
_NULL_TYPES = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_MAY_BE_NAN = (float, np.floating)


class Refusal(Exception):
    """A cell that cannot be cast. It reads: column has <found> in row r, but input <because>."""

    def __init__(self, position: int, found: str, because: Words, hint: Words) -> None:
        self.position, self.found, self.because, self.hint = position, found, because, hint

    @staticmethod
    def of_nan(position: int) -> "Refusal":
        """A float input can hold NaN, but this model would give a wrong result for it."""
        return Refusal(position, "a null", "and the model has no rule for a missing value", "")

    @staticmethod
    def of_na(position: int) -> "Refusal":
        hint = (
            "give the column the nulls that it had in X, such as NaN with "
            "column.astype(object).where(column.notna(), np.nan)."
        )
        return Refusal(position, "pd.NA", "and its source may not take that as it takes NaN", hint)

    @staticmethod
    def of_marker(position: int, value: object) -> "Refusal":
        hint = "make the cell a null if it is missing, and otherwise give it another value."
        return Refusal(position, short(value), "which keeps that value to mark a null", hint)

    @property
    def is_null(self) -> bool:
        return not self.hint  # the hint for a null depends on the input, so the feeder writes it


def null_refusal(position: int) -> Refusal:
    return Refusal(position, "a null", "which cannot hold one", "")


@contextmanager
def within(lengths: Array) -> Iterator[None]:
    """Blame a refused element on the cell that holds it, given how many each cell holds."""
    try:
        yield
    except Refusal as refusal:
        refusal.position = int(np.searchsorted(np.cumsum(lengths), refusal.position, "right"))
        raise


def take(values: Any, rows: Rows) -> Any:
    """The cells at these rows of a column."""
    if isinstance(values, np.ndarray):
        return values[rows]
    if not isinstance(rows, slice):
        first, last = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        span, rows = values[first:last], rows - first
        if getattr(span, "num_chunks", 1) <= 1:
            return take(span, slice(0, len(span))).take(rows)
        # Arrow's own take would first copy all chunks into one.
        ends = np.cumsum([len(chunk) for chunk in span.chunks])
        owners = np.searchsorted(ends, rows, "right")
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(owners)) + 1)
        chunks = [(span.chunk(owners[run[0]]), rows[run] - ends[owners[run[0]]]) for run in runs]
        return joined_chunks(pa.chunked_array([take(each, at + len(each)) for each, at in chunks]))
    part = values[rows]
    if isinstance(part, pa.ChunkedArray):
        if part.num_chunks == 1:
            part = part.chunk(0)
        else:
            kind = _without_views(part.type)
            part = joined_chunks(part if kind == part.type else part.cast(kind))
    if pa.types.is_run_end_encoded(part.type):
        return take(part.values, run_positions(part))
    kind = _without_views(part.type)
    return part if kind == part.type else part.cast(kind)


def _without_views(kind: Any) -> Any:
    """Most of Arrow's functions do not take the string views that Polars sends."""
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if "_view" not in str(kind):
        return kind
    if pa.types.is_map(kind):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_without_views(kind.value_type), kind.list_size)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_without_views(kind.value_type))
    return kind


def unwrapped(cells: Any) -> Any:
    """Give the cells without their extension type, if they have one."""
    if isinstance(cells, np.ndarray) or not isinstance(cells.type, pa.BaseExtensionType):
        return cells
    return logical_values(cells)


def is_null(value: object) -> bool:
    return type(value).__name__ in _NULL_TYPES or (
        isinstance(value, _MAY_BE_NAN) and value != value
    )


def is_na(value: object) -> bool:
    return type(value).__name__ == "NAType"


def nulls(cells: Any) -> Array:
    """Give a mask of the null cells. NaN counts, since pandas cannot tell the two apart."""
    cells = unwrapped(cells)
    if not isinstance(cells, np.ndarray):
        if pa.types.is_dictionary(cells.type):
            cells = cells.dictionary_decode()
        return np.asarray(cells.is_null(nan_is_null=True))
    if cells.ndim == 1 and cells.dtype.kind == "f":
        return np.asarray(np.isnan(cells))
    if cells.ndim == 1 and cells.dtype.kind in "OT":
        kinds = set(map(type, cells))
        if any(kind.__name__ in _NULL_TYPES or issubclass(kind, _MAY_BE_NAN) for kind in kinds):
            return np.fromiter(map(is_null, cells), bool, len(cells))
    return np.zeros(len(cells), bool)


def cell(cells: Any, position: int) -> Any:
    return cells[position] if isinstance(cells, np.ndarray) else cells[position].as_py()


def _require(cells: Array, kinds: Any, name: str) -> None:
    if not all(issubclass(kind, kinds) for kind in set(map(type, cells))):
        position = next(i for i, each in enumerate(cells) if not isinstance(each, kinds))
        raise _wrong_kind(cells, position, name)


def _wrong_kind(cells: Any, position: int, name: str) -> Refusal:
    value = cell(cells, position)
    if is_null(value):
        return null_refusal(position)
    return Refusal(position, short(value), f"which needs {name} there", "correct that cell.")


def holds_lists(cells: Any) -> bool:
    cells = unwrapped(cells)
    if not isinstance(cells, np.ndarray):
        return is_list(cells.type)
    if cells.ndim > 1 or cells.dtype != object:
        return cells.ndim > 1
    first = next((each for each in cells if not is_null(each)), None)
    return is_list_cell(first)


def holds_only_lists(cells: Any) -> bool:
    cells = unwrapped(cells)
    are_objects = isinstance(cells, np.ndarray) and cells.ndim == 1
    return holds_lists(cells) and (
        not are_objects or all(is_list_cell(each) or is_null(each) for each in cells)
    )


def is_list_cell(value: object) -> bool:
    return (isinstance(value, LISTS) or _is_array_like(type(value))) and getattr(
        value, "ndim", 1
    ) > 0


def _is_array_like(kind: type) -> bool:
    """Tell whether this is a series, a sparse row or a tensor of another library."""
    convertible = hasattr(kind, "__array__") or hasattr(kind, "toarray")
    return convertible and not issubclass(kind, np.ndarray | np.generic)


def _as_array(value: Any) -> Any:
    if not _is_array_like(type(value)):
        return value
    if not hasattr(value, "toarray"):
        return np.asarray(value)
    dense = value.toarray()
    return dense[0] if dense.shape[:-1] == (1,) else dense  # a sparse matrix has two axes, always


class Lists(NamedTuple):
    lengths: Array
    elements: Callable[[], Any]
    """Gathers the elements of all the lists, end to end, as cells."""


def unnest(cells: Any) -> Lists:
    """Take apart cells that are lists. A null is refused."""
    cells = unwrapped(cells)
    if len(cells) == 0 and not holds_lists(cells):
        return Lists(np.zeros(0, np.int64), lambda: cells)
    if not isinstance(cells, np.ndarray):
        if cells.null_count or not is_list(cells.type):
            raise _wrong_kind(cells, int(nulls(cells).argmax()), "a list")
        return Lists(np.asarray(cells.value_lengths(), np.int64), cells.flatten)
    if cells.ndim > 1:
        flat = (len(cells) * cells.shape[1], *cells.shape[2:])
        return Lists(np.full(len(cells), cells.shape[1]), lambda: cells.reshape(flat))
    if any(map(_is_array_like, set(map(type, cells)))):
        cells = object_array(map(_as_array, cells))
    _require(cells, LISTS, "a list")
    try:
        lengths = np.fromiter(map(len, cells), np.int64, len(cells))
    except TypeError:
        position = next(i for i, each in enumerate(cells) if getattr(each, "ndim", 1) == 0)
        raise _wrong_kind(cells, position, "a list") from None
    return Lists(lengths, lambda: _joined(cells))


def _joined(lists: Array) -> Array:
    if set(map(type, lists)) == {np.ndarray} and len({(a.dtype, a.shape[1:]) for a in lists}) == 1:
        return np.concatenate(list(lists))
    plain = (np.asarray(each) if isinstance(each, np.matrix) else each for each in lists)
    return object_array(itertools.chain.from_iterable(plain))


def nulls_inside(cells: Any) -> Array:
    """Give a mask of the cells that are null, or that hold a null at any depth."""
    found = nulls(cells).copy()
    if holds_lists(cells):
        present = np.flatnonzero(~found)
        with within(~found):
            lengths, elements = unnest(take(cells, present) if found.any() else cells)
            with within(lengths):
                inner = nulls_inside(elements())
        found[np.repeat(present, lengths)[inner]] = True
    return found


def holds_maps(cells: Any) -> bool:
    cells = unwrapped(cells)
    if not isinstance(cells, np.ndarray):
        return bool(pa.types.is_map(cells.type) or pa.types.is_struct(cells.type))
    return cells.dtype == object and any(isinstance(each, Mapping) for each in cells.flat)


class Entries(NamedTuple):
    lengths: Array
    keys: Any
    values: Any


def entries(cells: Any) -> Entries:
    """Take apart cells that are dicts, Arrow maps, or lists of pairs as pandas reads those."""
    cells = unwrapped(cells)
    if not isinstance(cells, np.ndarray):
        if pa.types.is_map(cells.type):
            cells = cells.cast(pa.list_(pa.struct([cells.type.key_field, cells.type.item_field])))
        kind = cells.type.value_type if is_list(cells.type) else None
        if kind is not None and pa.types.is_struct(kind) and kind.num_fields == 2:
            lengths, pairs = unnest(cells)
            return Entries(lengths, *pairs().flatten())
        cells = object_array(cells.to_pylist())
    if list in set(map(type, cells)):
        cells = object_array(dict(c) if _is_pairs(c) else c for c in cells)
    _require(cells, Mapping, "a dict")
    values = itertools.chain.from_iterable(map(operator.methodcaller("values"), cells))
    return Entries(
        np.fromiter(map(len, cells), np.int64, len(cells)),
        object_array(itertools.chain.from_iterable(cells)),
        object_array(values),
    )


def _is_pairs(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(p, tuple) and len(p) == 2 for p in value)
