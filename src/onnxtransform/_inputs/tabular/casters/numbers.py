"""Cast scalar cells to a numeric type, through the native packer."""

import datetime
import decimal
import functools
import math
import numbers
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import pyarrow as pa

from onnxtransform import _native
from onnxtransform._cells import cells as c
from onnxtransform._core.columns import object_array
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import short
from onnxtransform._core.message import COLUMN, COLUMNS, Blank, InPython, Message, Words, spec_call
from onnxtransform._core.types import FLOAT32, SMALL_FLOATS, Array, DType, passed_as
from onnxtransform._inputs.tabular.casters.csv_numbers import parse_numbers

NumberView: TypeAlias = tuple[Array, Array | None, int]
"""Values, their Arrow validity bitmap, and its first bit."""

_TEMPORAL = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_)
_ARROW_NUMBERS = {pa.from_numpy_dtype(code).id: np.dtype(code) for code in "bBhHiIqQfd"}


@functools.cache
def _limits(dtype: DType) -> tuple[DType, int, float, bool]:
    """Give the dtype to pack into, and a float's digits, overflow bound and whether it has inf."""
    if dtype.kind != "f" and dtype not in SMALL_FLOATS:
        return dtype, 0, math.inf, False
    info = ml_dtypes.finfo(dtype)
    largest = float(info.max)
    half_step = 2.0 ** (math.frexp(largest)[1] - info.nmant - 2)
    has_infinity = bool(np.isinf(np.float32("inf").astype(dtype)))
    return (
        FLOAT32 if dtype.itemsize < 4 else dtype,
        info.nmant + 1,
        largest + half_step,
        has_infinity,
    )


class NumberCaster:
    def __init__(
        self,
        dtype: DType,
        fill: Any = None,
        for_none: Any = None,
        *,
        takes_categories: bool = False,
        takes_nan: bool = True,
        takes_na: bool = True,
    ) -> None:
        """``for_none`` replaces None among objects, and ``fill`` any other null.

        Raises Refusal if ``dtype`` cannot hold ``fill``.
        """
        self._for_none = None if for_none is fill else for_none
        self.dtype, self._takes_categories, self._takes_na = dtype, takes_categories, takes_na
        self.packed, *self._float_limits = _limits(dtype)
        self.takes_nulls = fill is not None or (self.packed.kind == "f" and takes_nan)
        self._fill = b""
        if fill is not None:
            self._fill = self.cast(object_array([fill])).astype(self.packed).tobytes()

    def packer(self, width: int) -> _native.Packer:
        digits, overflow, has_infinity = self._float_limits
        kind, itemsize = self.packed.kind, self.packed.itemsize
        return _native.Packer(
            width, kind, itemsize, int(digits), overflow, bool(has_infinity), self._fill
        )

    def finish(self, packed: Array) -> Array:
        """Convert a packed batch to the dtype that the executor takes."""
        return packed.astype(passed_as(self.dtype), copy=False)

    def cast(self, cells: Any, exact: bool = False) -> Array:
        """With ``exact``, a whole number that the float type must round is refused."""
        if isinstance(getattr(cells, "type", None), CsvText):
            cells = parse_numbers(cells, exact=self.packed.kind != "f")
        cells = c.unwrapped(cells)
        if len(cells) == 0:
            return np.empty(0, passed_as(self.dtype))
        chunk = view(cells) or self._converted(cells)
        packer = self.packer(1)
        packer.add(0, 1, [chunk])
        out = np.empty((len(cells), 1), self.packed)
        for fault, position, _ in packer.pack(0, out):
            if exact or fault != "rounded":
                raise self.refusal(fault, position, c.cell(cells, position))
        if not self.takes_nulls and self.packed.kind == "f" and np.isnan(out).any():
            raise c.Refusal.of_nan(int(np.isnan(out).argmax()))
        return self.finish(out[:, 0])

    def refusal(self, fault: str, position: int, value: Any) -> c.Refusal:
        if fault == "null":
            return c.null_refusal(position)
        hint: Words
        if fault == "fraction":
            hint = "round the column first, if the fraction may be dropped."
            return c.Refusal(position, short(value), "which holds only whole numbers", hint)
        if fault == "rounded":
            hint = Message(
                "export the model with a wider input type, as to_onnx does, or subtract an offset "
                "before training. If the last digits do not matter, pass ",
                _in_inputs(allow_rounding=True) + ".",
            )
            return c.Refusal(position, short(value), "which would drop its last digits", hint)
        if self.packed.kind == "f":
            high: Any = float(ml_dtypes.finfo(self.dtype).max)
            span = f"{-high:.5g} to {high:.5g}"
        elif self.dtype.kind == "b":
            span = "0 to 1"
        else:
            span = f"{np.iinfo(self.dtype).min} to {np.iinfo(self.dtype).max}"
        hint = "correct, scale or clip the value, or export the model with a wider input type."
        return c.Refusal(position, short(value), f"which holds only {span}", hint)

    def _converted(self, cells: Any) -> NumberView:
        """Convert cells that the packer cannot read in place."""
        if isinstance(cells, np.ndarray):
            if cells.ndim == 1 and cells.dtype.kind in "iu":
                return cells.astype(f"{cells.dtype.kind}8"), None, 0
            if cells.ndim == 1 and cells.dtype.itemsize <= 8 and _is_float(cells.dtype):
                return cells.astype(np.float64), None, 0
            return self._from_objects(cells if cells.dtype == object else object_array(cells))
        kind = cells.type
        if pa.types.is_dictionary(kind):
            may_be_codes = self.packed.kind == "f" or not pa.types.is_integer(kind.value_type)
            if may_be_codes and not self._takes_categories:
                in_order = {COLUMN: Blank("values in training order")}
                raise c.Refusal(
                    0,
                    "a category",
                    "and this table's codes need not be those of training",
                    Message(
                        "pass " + _in_inputs(categories=in_order),
                        ", or convert the column to numbers if its values are meant.",
                    ),
                )
            plain = cells.dictionary_decode()
        elif pa.types.is_boolean(kind) or pa.types.is_null(kind):
            plain = cells.cast(pa.uint8())
        elif pa.types.is_float16(kind):
            plain = cells.cast(pa.float32())
        else:
            return self._from_objects(object_array(cells.to_pylist()))
        return view(plain) or self._converted(plain)

    def _from_objects(self, cells: Array) -> NumberView:
        if cells.ndim > 1:
            raise self._not_a_number(0, cells[0])
        kinds = set(map(type, cells))
        if kinds <= {float, np.float64, np.float32}:
            return cells.astype(np.float64), None, 0
        if kinds <= {int, bool, np.int64, np.int32} and max(map(abs, map(int, cells))) < 2**63:
            return cells.astype(np.int64), None, 0
        if not self._takes_na and any(nas := [*map(c.is_na, cells)]):
            raise c.Refusal.of_na(nas.index(True))
        missing = c.nulls(cells)
        values = np.zeros(len(cells), np.float64 if self.packed.kind == "f" else self.packed)
        for position in np.flatnonzero(~missing).tolist():
            values[position] = self._from_object(position, cells[position])
        if self._for_none is not None:
            nones = np.fromiter((cell is None for cell in cells), bool, len(cells))
            values[nones], missing = self._for_none, missing & ~nones
        return values, np.packbits(~missing, bitorder="little"), 0

    def _from_object(self, position: int, value: Any) -> float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value.item()
        if not isinstance(value, _NUMBERS) or isinstance(value, _TEMPORAL):
            raise self._not_a_number(position, value)
        number: Any = value
        try:
            if self.packed.kind == "f":
                if math.isinf(float(number)) and abs(number) != math.inf:
                    raise OverflowError
                return float(number)
            whole = int(number)
            if whole != number:
                raise self.refusal("fraction", position, value)
            if int(self.packed.type(whole)) != whole:
                raise OverflowError
            return whole
        except (OverflowError, ValueError):
            raise self.refusal("range", position, value) from None

    def _not_a_number(self, position: int, value: Any) -> c.Refusal:
        hint: Words
        if isinstance(value, _TEMPORAL):
            how = InPython(" with (column - pd.Timestamp(0)) / pd.Timedelta('1s')")
            hint = "convert it to the unit used in training, such as seconds" + how + "."
        elif isinstance(value, str | bytes):
            how = InPython(" with pd.to_numeric", on_command_line=" as numbers first")
            codes = _in_inputs(categories=...)
            hint = "parse the column" + how + ", or pass " + codes + " to feed codes."
        elif isinstance(value, complex | np.complexfloating):
            hint = "Complex data not supported: pass the real and imaginary parts as columns."
        else:
            hint = "an argument must be a scalar here: a string for text, otherwise a number."
        return c.Refusal(position, short(value), "which takes only numbers", hint)


def _in_inputs(**options: Any) -> Message:
    return spec_call("Input", COLUMNS, **options) + InPython(" in inputs")


def _is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype in SMALL_FLOATS


def is_packable(values: Any) -> bool:
    """Whether the packer can read these numbers where they lie."""
    if not isinstance(values, np.ndarray):
        return False
    dtype = values.dtype
    return dtype.isnative and dtype.char in "?bBhHiIlLqQfd" and values.flags.aligned


def view(values: Any) -> NumberView | None:
    """View the values so that the packer can read them in place, if that is possible."""
    if isinstance(values, np.ndarray):
        return (values, None, 0) if values.ndim == 1 and is_packable(values) else None
    element = _ARROW_NUMBERS.get(values.type.id)
    if element is None:
        return None
    if len(values) == 0:
        return np.empty(0, element), None, 0
    validity, data = values.buffers()
    array = np.frombuffer(data, element, len(values), values.offset * element.itemsize)
    return array, np.frombuffer(validity, np.uint8) if values.null_count else None, values.offset


def views(values: Any) -> list[NumberView] | None:
    """View every chunk of a column, or give None if one has no view."""
    found = [view(part) for part in getattr(values, "chunks", [values])]
    return [chunk for chunk in found if chunk] if all(found) else None
