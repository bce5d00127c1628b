"""The methods of ``Series.str``."""

import math
import re
from dataclasses import dataclass
from typing import Any

from onnxtransform._core.errors import short
from onnxtransform._core.types import STRING
from onnxtransform._export.features import Feature
from onnxtransform._export.step import Declined
from onnxtransform._export.tracing.calls import Call, only, rule
from onnxtransform._export.tracing.columns import casts, logic, texts
from onnxtransform._export.tracing.columns.column import Column
from onnxtransform._export.tracing.values import Traced, is_category, readable
from onnxtransform._model.metadata import MISSING_TEXT

_AROUND = {"startswith": ("", ".*"), "endswith": (".*", ""), "contains": (".*", ".*")}
_PLAIN_PATTERN = r"(?:[^.^$*+?{}\[\]\\|()]|\\[^\w\s])+"
_NOT_GIVEN: Any = object()


@dataclass(eq=False)
class Pieces(Traced):
    """The lists that ``str.split`` gives, of which code may take an item or the length."""

    text: Column | None = None
    separator: str | None = None
    most: int = -1


def _text(table: Traced) -> Column:
    if isinstance(table, Pieces):
        raise Declined("of the lists that str.split gives, only an item or the length is traced")
    (column,) = readable(table)
    if not column.is_text:
        raise Declined(f"column {column.name!r} holds no text")
    return column


@rule(".str.lower .str.upper")
def _case(call: Call, table: Traced) -> list[Column]:
    return [texts.in_case(_text(table), upper=call.word == "upper")]


@rule(".str.strip")
def _strip(call: Call, table: Traced) -> list[Column]:
    return [texts.stripped(_text(table))]


@rule(".str.len")
def _length(call: Call, table: Traced) -> list[Column]:
    if isinstance(table, Pieces) and table.text is not None:
        return [texts.piece_count(table.text, table.separator, table.most)]
    return [texts.length(_text(table))]


def _found(call: Call, table: Traced, words: Any, na: Any, any_case: bool = False) -> list[Column]:
    column, dtype = _text(table), table.real.dtype
    found = texts.containing(column, words, _AROUND[call.word], any_case)
    held = dtype.categories.dtype if is_category(dtype) else dtype
    if na is _NOT_GIVEN and held == STRING:
        casts.refuse_nulls(
            column, "a null in a test of text, which pandas makes an object", is_usual=True
        )
    elif na is not _NOT_GIVEN and not isinstance(na, bool):
        raise Declined(f"no rule handles na={short(na)}")
    return [logic.combined("Or", found, logic.null(column)) if na is True else found]


@rule(".str.startswith .str.endswith")
def _ends(call: Call, table: Traced, pat: Any, na: Any = _NOT_GIVEN) -> list[Column]:
    words = [pat] if isinstance(pat, str) else list(pat)
    only(pat=(bool(words), True))
    return _found(call, table, words, na)


@rule(".str.contains")
def _contains(
    call: Call,
    table: Traced,
    pat: Any,
    case: bool = True,
    *,
    na: Any = _NOT_GIVEN,
    regex: bool = True,
) -> list[Column]:
    # pandas picks one of two engines for a regular expression, which agree on plain words.
    if not isinstance(pat, str) or (
        regex and not re.fullmatch(rf"{_PLAIN_PATTERN}(\|{_PLAIN_PATTERN})*", pat)
    ):
        raise Declined(f"its pattern {short(pat)} is more than words with | between them")
    words = (
        [re.sub(r"\\(.)", r"\1", e) for e in re.findall(_PLAIN_PATTERN, pat)] if regex else [pat]
    )
    return _found(call, table, words, na, any_case=not case)


@rule(".str.split")
def _split(call: Call, table: Traced, pat: Any = None, *, n: int = -1) -> Traced:
    is_plain = isinstance(pat, str) and (
        len(pat) == 1 or re.fullmatch(r"[^.^$*+?{}\[\]\\|()]+", pat)
    )
    if not is_plain and not (pat is None and n <= 0):
        raise Declined("it splits at other than a plain separator")
    column = _text(table)
    lists = call.space.column(Feature(column.feature.field._replace(dtype=None)))
    return Pieces(call.real, [lists], table.mask, text=column, separator=pat, most=n)


@rule(".str.__getitem__ .str.get")
def _item(call: Call, table: Traced, key: Any) -> list[Column]:
    if isinstance(key, slice):
        return _slice(call, table, key.start, key.stop, key.step)
    if not isinstance(key, int):
        raise Declined(f"it takes the item {short(key)} of each text")
    if isinstance(table, Pieces) and table.text is not None:
        return [texts.piece(table.text, table.separator, table.most, key)]
    return [texts.characters(_text(table), range(key, key + 1), empty=MISSING_TEXT)]


@rule(".str.slice")
def _slice(
    call: Call, table: Traced, start: Any = None, stop: Any = None, step: Any = None
) -> list[Column]:
    only(step=(step, None))
    start = start or 0
    stop = (
        (0 if start < 0 else math.inf) if stop is None else stop if stop or start >= 0 else math.inf
    )
    if stop == math.inf or (start < 0) != (stop <= 0):
        raise Declined("the length of its slice depends on the text")
    return [texts.characters(_text(table), range(start, stop))]


@rule(".str.cat")
def _cat(call: Call, table: Traced, others: Traced, sep: str = "") -> list[Column]:
    if not isinstance(others, Traced) or not others.is_vector:
        raise Declined("it joins a text with other than one column")
    return [texts.joined(texts.joined(_text(table), sep) if sep else _text(table), _text(others))]
