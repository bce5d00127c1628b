"""Replace values by their positions in a list of categories."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._cells.strings import is_text
from onnxtransform._core.csv_text import CsvText
from onnxtransform._core.errors import short
from onnxtransform._core.message import InPython, Message, option
from onnxtransform._core.types import Array
from onnxtransform._inputs.tabular.casters.csv_numbers import parse_numbers


class CategoryCodes:
    def __init__(self, values: Sequence[Any], unknown: float | None) -> None:
        self.codes = {_key(v): float(code) for code, v in enumerate(values)}
        self.codes.setdefault(None, np.nan)
        self._unknown = unknown
        self._numeric = not any(isinstance(key, str) for key in self.codes)

    def encode(self, cells: Any) -> Array:
        """Give the codes as floats. A null becomes NaN, unless it is among the categories."""
        if self._numeric and isinstance(getattr(cells, "type", None), CsvText):
            cells = parse_numbers(cells, exact=True)
        cells = c.unwrapped(cells)
        if not isinstance(cells, np.ndarray) and is_text(cells.type):
            cells = cells.dictionary_encode()
        if isinstance(cells, np.ndarray):
            codes = self._look_up(cells)
        elif pa.types.is_dictionary(cells.type) and len(cells.dictionary) <= len(cells):
            values = c.unwrapped(cells.dictionary)
            known = self._look_up(
                [*(values if isinstance(values, np.ndarray) else values.to_pylist()), None]
            )
            codes = known[cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()]
        else:
            codes = self._look_up(cells.to_pylist())
        unseen = codes == -np.inf
        if self._unknown is not None:
            codes[unseen] = self._unknown
        elif unseen.any():
            position = int(unseen.argmax())
            raise c.Refusal(
                position,
                short(c.cell(cells, position)),
                "and that is not among the column's categories",
                Message(
                    "add it to ",
                    InPython("Input(categories=...)", on_command_line=option(categories=...)),
                    ", or give such values a code with " + option(unknown=-1) + ".",
                ),
            )
        return codes

    def _look_up(self, values: Any) -> Array:
        def code(value: Any) -> float:
            try:
                return self.codes.get(_key(value), -np.inf)
            except TypeError:  # a list, say
                return -np.inf

        return np.fromiter(map(code, values), np.float64, len(values))


def _key(value: Any) -> Any:
    """Normalize a value, which different libraries may hold in different types."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.kind}8[us]")
        return coarse.item() if coarse == value or np.isnat(value) else value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return None if c.is_null(value) else value
