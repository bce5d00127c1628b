"""Work out how given columns, or a constant, fill one model input."""

import math
from collections.abc import Collection, Hashable, Iterator, KeysView, Mapping, Set
from typing import Any, NamedTuple

import numpy as np

from onnxtransform._cells.cells import Refusal
from onnxtransform._core.columns import object_array
from onnxtransform._core.errors import CastError, SchemaError, short, suggestion
from onnxtransform._core.message import InPython, Message, option
from onnxtransform._core.types import MapType, Shape, TensorType, ValueType, known_sizes, required
from onnxtransform._engine.binding import Binding
from onnxtransform._engine.requests import row_shape
from onnxtransform._inputs.tabular.casters.inspection import CellForm
from onnxtransform._inputs.tabular.casters.tensors import conformed, element_caster
from onnxtransform._inputs.tabular.casters.values import cast_values
from onnxtransform._inputs.tabular.column_axis import join_columns
from onnxtransform._inputs.tabular.constant import ConstantBinding
from onnxtransform._inputs.tabular.maps import MapBinding
from onnxtransform._inputs.tabular.ragged import RaggedBinding
from onnxtransform._inputs.tabular.spec import Constant, Input
from onnxtransform._inputs.tabular.tensor import TensorBinding
from onnxtransform._inputs.tabular.values import ValueBinding


class _Reading(NamedTuple):
    """One way to read an input's declared shape."""

    shape: Shape
    row_axis: int | None
    fixed_rows: int | None


def fit_columns(
    name: str,
    declared: ValueType,
    dense_map: bool,
    spec: Input,
    columns: list[Hashable],
    forms: list[CellForm],
) -> Binding | None:
    """Bind the columns to the input, or give None if their width does not fit."""
    kind = required(declared)
    if not columns:
        return None
    if isinstance(kind, TensorType):
        _check_values(name, kind, spec)
        categories = _categories(name, spec, dict(zip(columns, forms, strict=True)))
        fitted = (
            _fit_tensor(name, spec, tuple(columns), categories, reading, forms)
            for reading in _readings(name, kind, spec, forms)
        )
        return next(filter(None, fitted), None)
    cells = len(forms) == 1 and (forms[0].shape != () or forms[0].maps)
    common: dict[str, Any] = {
        "input": name,
        "columns": tuple(columns),
        "allow_rounding": spec.allow_rounding,
    }
    if isinstance(kind, MapType) and dense_map:
        if cells or not any(form.maps for form in forms):
            return MapBinding(**common, keyed_by_name=not cells)
        return None
    return ValueBinding(**common, fill=spec.fill) if cells else None


def is_whole_input(declared: ValueType, spec: Input, forms: list[CellForm]) -> bool:
    """Whether a cell has as many axes as the input, and so has a batch axis of its own."""
    kind = required(declared)
    cell = (
        row_shape(spec.shape)
        if spec.shape is not None
        else forms[0].shape
        if len(forms) == 1
        else ()
    )
    return (
        isinstance(kind, TensorType)
        and kind.shape is not None
        and len(cell or ()) == len(kind.shape)
    )


def declared_width(declared: ValueType) -> int | None:
    """Count the scalar columns that the input takes, if its type settles that."""
    kind = required(declared)
    if not isinstance(kind, TensorType) or kind.shape is None:
        return None
    sizes = [size if isinstance(size, int) else -1 for size in kind.shape[1:]]
    return None if -1 in sizes else math.prod(sizes)


def _sizes(kind: TensorType) -> Shape | None:
    return None if kind.shape is None else known_sizes(kind.shape)


def _check_axis(name: str, kind: TensorType, axis: Any, rank: int) -> int:
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise SchemaError(
            f"row_axis={short(axis)} is not an axis of model input {name!r} ({kind}).",
            "pass one of its axes, or None.",
        )
    return int(axis) % rank


def _readings(
    name: str, kind: TensorType, spec: Input, forms: list[CellForm]
) -> Iterator[_Reading]:
    dims, wanted = _sizes(kind), None if spec.shape is None else row_shape(spec.shape)
    cell = forms[0].shape if len(forms) == 1 else ()
    if dims is None:
        rank = len(wanted) if wanted is not None else len(cell or (1,))
        dims = (None,) * (rank + (spec.row_axis is not None))
    readings = [_Reading(dims, None, None)]
    if spec.row_axis is not None and dims:
        axis = _check_axis(name, kind, spec.row_axis, len(dims))
        batched = _Reading(dims[:axis] + dims[axis + 1 :], axis, dims[axis])
        # The first axis need not be the batch: a cell may have it too, or a fixed one may be width.
        if (
            axis == 0
            and dims[0] != 1
            and len(wanted if wanted is not None else cell or ()) == len(dims)
        ):
            readings = [*readings, batched]
        else:
            readings = [batched, *readings] if axis == 0 and dims[0] else [batched]
    if wanted is None:
        yield from readings
        return
    matches = [
        reading._replace(shape=tuple(a or b for a, b in zip(reading.shape, wanted, strict=True)))
        for reading in readings
        if len(reading.shape) == len(wanted)
        and all(None in (a, b) or a == b for a, b in zip(reading.shape, wanted, strict=True))
    ]
    if not matches:
        raise SchemaError(
            f"shape={wanted} cannot be one row of model input {name!r} ({kind}).",
            "give the input's shape without its batch axis.",
        )
    yield from matches


def _fit_tensor(
    name: str,
    spec: Input,
    columns: tuple[Hashable, ...],
    categories: dict[Hashable, list[Any]],
    reading: _Reading,
    forms: list[CellForm],
) -> Binding | None:
    common: dict[str, Any] = {
        "input": name,
        "columns": columns,
        "row_axis": reading.row_axis,
        "fixed_rows": reading.fixed_rows,
        "fill": spec.fill,
        "allow_rounding": spec.allow_rounding,
    }

    def tensor(shape: Shape, widths: tuple[int, ...], axis: int | None = None) -> TensorBinding:
        return TensorBinding(
            **common,
            shape=shape,
            widths=widths,
            column_axis=axis,
            categories=categories or None,
            unknown=spec.unknown,
        )

    dims, (first, *others) = reading.shape, forms
    pads = spec.pad is not None
    scalars = first.shape == () or (first.shape is None and all(size == 1 for size in dims))
    if others or scalars:
        widths = tuple(math.prod(form.shape) if form.shape else 0 for form in forms)
        cells = [form.shape or () for form in forms]
        if (
            others
            and not pads
            and (joined := join_columns(name, columns, cells, dims, spec.column_axis))
        ):
            return tensor(joined[1], widths, joined[0])
        shape: Shape | None = conformed((sum(width or 1 for width in widths),), dims)
        if shape is None and widths == (0,) and set(dims) <= {None, 1}:
            shape = (1,) * len(dims)
        fits = shape is not None and not pads and (bool(others) or set(shape) <= {1})
        return tensor(shape or (), widths) if fits else None
    if pads and not dims:
        return None
    shape = (
        dims if first.shape is None else conformed(first.shape, (None, *dims[1:]) if pads else dims)
    )
    if shape is None:
        return None
    if pads or (None in dims and not first.fixed):
        return RaggedBinding(**common, shape=dims, pad=spec.pad, mask=spec.mask)
    return tensor(shape, (math.prod(size or 0 for size in shape),))


def _check_values(name: str, kind: TensorType, spec: Input) -> None:
    for key, value in {"fill": spec.fill, "pad": spec.pad, "unknown": spec.unknown}.items():
        try:
            element_caster(kind.dtype, value)
        except Refusal as refusal:
            raise _bad_value(f"{key}={short(value)}", name, kind, refusal) from None
    if spec.mask is not None and spec.pad is None:
        mask = InPython(f"Input(mask={spec.mask!r})", on_command_line=option(mask=spec.mask))
        raise SchemaError(
            mask + " marks padding, but there is none.", "pass " + option(pad=0) + " too."
        )


def _categories(
    name: str, spec: Input, forms: dict[Hashable, CellForm]
) -> dict[Hashable, list[Any]]:
    categories = {}
    for column, values in (spec.categories or {}).items():
        if column not in forms:
            raise SchemaError(
                f"categories names column {column!r}, which does not feed model input {name!r}.",
                suggestion(column, forms),
                column=column,
            )
        ordered = isinstance(values, Collection) and not isinstance(values, Set | str | Mapping)
        ordered = ordered or isinstance(values, KeysView)
        if not ordered or len({v for v in values if isinstance(v, Hashable)}) < len(values):
            raise SchemaError(
                f"The categories of column {column!r} ({short(values)}) have no clear positions.",
                "pass a list that has each value once, in training order.",
                column=column,
            )
        if forms[column].shape:
            raise SchemaError(
                f"categories takes columns of single values, but {column!r} holds lists.",
                "replace the values in those lists by their codes first.",
                column=column,
            )
        categories[column] = list(values)
    return categories


def fit_constant(name: str, declared: ValueType, spec: Constant) -> Binding:
    kind, axis, fixed_rows = declared, None, None
    if spec.row_axis is not None and isinstance(kind, TensorType):
        dims = _sizes(kind) or (None,) * (np.ndim(spec.value) + 1)
        axis = _check_axis(name, kind, spec.row_axis, len(dims))
        kind, fixed_rows = TensorType(kind.dtype, dims[:axis] + dims[axis + 1 :]), dims[axis]
    given = np.asarray(spec.value) if hasattr(spec.value, "__array__") else spec.value
    try:
        (value,) = cast_values(
            kind, object_array([given[()] if isinstance(given, np.ndarray) else given])
        )
    except Refusal as refusal:
        raise _bad_value(repr(spec), name, declared, refusal) from None
    return ConstantBinding(input=name, row_axis=axis, fixed_rows=fixed_rows, value=value)


def _bad_value(what: str, name: str, kind: ValueType, refusal: Refusal) -> CastError:
    return CastError(
        Message(
            f"{what} holds {refusal.found}, but model input {name!r} is {kind}, ",
            refusal.because + ".",
        ),
        "pass a value of the input's type and shape.",
    )
