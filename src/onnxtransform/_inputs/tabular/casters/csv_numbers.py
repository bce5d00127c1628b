"""Read CSV text as numbers, and refuse what could mean two things."""

import contextlib
import decimal
import re
from typing import Any

import pyarrow as pa

from onnxtransform._cells import cells as c
from onnxtransform._core.columns import object_array
from onnxtransform._core.errors import short

_NULLS = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"]
_BOOLEANS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,4})?|inf|infinity)")


def parse_numbers(cells: Any, exact: bool) -> Any:
    """Parse cells of ``CsvText``. With ``exact``, integers do not pass through a float."""
    import pyarrow.compute as pc

    texts = cells.storage
    commas = cells.type.decimal == ","
    if not commas:
        with contextlib.suppress(pa.ArrowInvalid):
            return _as_decimal(texts, exact)
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(texts))
    texts = pc.if_else(pc.is_in(texts, pa.array(_NULLS)), None, texts)
    if commas:  # swapped, so that a point, which would group thousands, is refused
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        return _as_decimal(texts, exact)
    return object_array(_one(cells, *each) for each in enumerate(texts.to_pylist()))


def _as_decimal(texts: Any, exact: bool) -> Any:
    import pyarrow.compute as pc

    if exact and pc.any(pc.match_substring(texts, "x", ignore_case=True)).as_py():
        raise pa.ArrowInvalid  # Arrow reads 0xFFFFFFFFFFFFFFFF as -1
    return texts.cast(pa.int64() if exact else pa.float64())


def _one(cells: Any, position: int, text: str | None) -> Any:
    if text is None or text in _BOOLEANS:
        return _BOOLEANS.get(text or "")
    if _NUMBER.fullmatch(text):
        return decimal.Decimal(text)
    if re.fullmatch(r"[+-]?[0-9]*,[0-9]+(e[+-]?[0-9]+)?", text):
        hint = 'if that is a decimal comma, pass --decimal ",". If it groups thousands, remove it.'
    elif re.fullmatch(r"[+-]?[0-9]*_[0-9]+", text) and cells.type.decimal == ",":
        hint = "if that is a decimal point, leave out --decimal. If it groups thousands, remove it."
    else:
        hint = (
            "write plain numbers, without units or grouping. If that row is the real header, pass "
            "--skip-rows. For categories, see --inputs."
        )
    raise c.Refusal(
        position, short(cells.storage[position].as_py()), "which takes only numbers", hint
    )
