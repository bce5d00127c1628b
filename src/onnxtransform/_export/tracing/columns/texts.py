"""Python's string methods, as far as standard operators give them.

A row on which those would differ from Python gets no answer.
"""

import functools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from onnxtransform._core.errors import short
from onnxtransform._core.types import BOOL, FLOAT64, INT64, STRING
from onnxtransform._export.step import Declined
from onnxtransform._export.strings import changed_by, class_of, matching
from onnxtransform._export.tracing.columns import logic
from onnxtransform._export.tracing.columns.column import Column, space_of
from onnxtransform._model.metadata import MISSING_TEXT

_LENGTH_BITS, _CHARACTER_BITS, _MOST_CHARACTERS = 10, 8, 8
_LONGEST_REPEAT = 512  # RE2 counts to 1,000
_ODD_TEXTS = [" a ", "A b", "aB", "ö", "a\nb", "漢字", "\N{GRINNING FACE}x"]


def literal(text: str, any_case: bool = False) -> str:
    """A regular expression for just this text."""
    forms = ({each.lower(), each.upper()} if any_case else {each} for each in text)
    return "".join(class_of("".join(sorted(each))) for each in forms)


def _matches(column: Column, pattern: str) -> str:
    logic.with_text_operators(column.space)
    column.note(_ODD_TEXTS)
    return column.space.node("RegexFullMatch", column.tensor(), pattern=f"(?s){pattern}")


def _refuse(column: Column, pattern: str, reason: str) -> None:
    column.space.guard(_matches(column, pattern), reason, is_usual=True)


def _keeping_nulls(column: Column, tensor: str) -> Column:
    space = column.space
    kept = space.node("Where", logic.null(column).tensor(), column.tensor(), tensor)
    return space.result(kept, STRING, [column])


def containing(
    column: Column, texts: Sequence[str], around: tuple[str, str], any_case: bool = False
) -> Column:
    """Whether it has one of the texts between two patterns. A null has none."""
    if any_case:
        if not all(map(str.isascii, texts)):
            raise Declined("it ignores the case of letters outside ASCII")
        _refuse(column, f".*{_folding_into_ascii()}.*", "a letter whose other case is in ASCII")
    column.note([form for text in texts for form in (text, f"{text}x", f"x{text}", text.upper())])
    options = "|".join(literal(each, any_case) for each in texts)
    found = _matches(column, f"{around[0]}(?:{options}){around[1]}")
    result = column.space.result(found, BOOL, [column])
    return logic.combined("And", result, logic.negated(logic.null(column)))


@functools.cache
def _folding_into_ascii() -> str:
    cases = (changed_by(each).items() for each in (str.lower, str.upper))
    odd = {old for each in cases for old, new in each if set(new) & set(string.ascii_letters)}
    return class_of("".join(sorted(each for each in odd if not each.isascii())))


def in_case(column: Column, upper: bool) -> Column:
    """Only the locale C is on all systems, and it changes only the letters of ASCII."""
    _refuse(column, f".*{_other_cased(upper)}.*", "a change of case outside ASCII")
    space, action = column.space, "UPPER" if upper else "LOWER"
    # The operator drops no empty text if it has no stop words, but takes only a vector.
    vector = space.node("Reshape", column.tensor(), space.constant([-1], INT64))
    options = {"case_change_action": action, "is_case_sensitive": 1, "locale": "C"}
    changed = space.node("StringNormalizer", vector, **options)
    return _keeping_nulls(column, space.node("Reshape", changed, space.constant([-1, 1], INT64)))


@functools.cache
def _other_cased(upper: bool) -> str:
    """Arrow may know letters that this Python does not, so unassigned ones are refused too."""
    changed = changed_by(str.upper if upper else str.lower)
    newer = "".join(map(chr, [*range(0x1C89, 0x1C8B), *range(0xA7CB, 0xA7E0)]))
    newer += "".join(map(chr, [0x19B, 0x264, *range(0x10D40, 0x10D90), *range(0x16EA0, 0x16EE0)]))
    return class_of("".join(sorted({each for each in changed if not each.isascii()} | {*newer})))


def _split(column: Column, **options: Any) -> tuple[str, str]:
    """A matrix of pieces with at least one column, and the number of each row's pieces."""
    space, add = column.space, column.space.step.add
    logic.with_text_operators(space, is_slower=False)
    vector = space.node("Reshape", column.tensor(), space.constant([-1], INT64))
    outputs = [add.fresh("pieces"), add.fresh("counts")]
    add.graph.node.append(helper.make_node("StringSplit", [vector], outputs, **options))
    blanks = space.filled_with("", STRING).tensor()
    counts = space.node("Reshape", outputs[1], space.constant([-1, 1], INT64))
    return space.node("Concat", outputs[0], blanks, axis=1), counts


def _odd_spaces() -> str:
    """ONNX Runtime takes only the plain space for white space."""
    return class_of("".join(sorted({*matching(r"\s"), "\u180e"} - {" "})))


def _pieces(column: Column, separator: str | None, most: int) -> tuple[str, str]:
    """As ``_split``, by the rules of ``str.split``."""
    space, mark = column.space, separator or " "
    column.note([mark, f"a{mark}", f"{mark}b{mark}c", f"a{mark * 2}b"])
    if separator is None:
        _refuse(column, f".*{_odd_spaces()}.*", "a text with a tab or another odd space")
        return _split(column)
    pieces, counts = _split(column, delimiter=separator, **{"maxsplit": most} if most > 0 else {})
    return pieces, space.node("Max", counts, space.constant(1, INT64))  # an empty text has one


def piece_count(column: Column, separator: str | None, most: int) -> Column:
    space, (_, counts) = column.space, _pieces(column, separator, most)
    count = space.result(
        space.cast(counts, FLOAT64), FLOAT64, [column], dtype=INT64, bounds=(0, 2**31)
    )
    return logic.choose(space, logic.null(column), math.nan, count, INT64)


def stripped(column: Column) -> Column:
    others = _odd_spaces()
    _refuse(column, f" *{others}.*|.*{others} *", "a text that ends in a tab or another odd space")
    pieces, _ = _split(column, maxsplit=0)
    first = column.space.node("Gather", pieces, column.space.constant([0], INT64), axis=1)
    return column.space.result(first, STRING, [column])


def piece(column: Column, separator: str | None, most: int, place: int) -> Column:
    """``text.split(separator, most)[place]``, or a null if there are too few pieces."""
    space, (pieces, counts) = column.space, _pieces(column, separator, most)
    node, zero = space.node, space.constant(0, INT64)
    start = counts if place < 0 else node("Mul", counts, zero)
    places = node("Add", start, space.constant(place, INT64))
    exists = node("And", node("GreaterOrEqual", places, zero), node("Less", places, counts))
    found = node("GatherElements", pieces, node("Where", exists, places, zero), axis=1)
    return _keeping_nulls(
        column, node("Where", exists, found, space.constant(MISSING_TEXT, STRING))
    )


def _any(count: int, optional: bool = False) -> str:
    runs = [_LONGEST_REPEAT] * (count // _LONGEST_REPEAT) + [count % _LONGEST_REPEAT]
    return "".join(f".{{{'0,' * optional}{each}}}" for each in runs if each)


def _number_from_bits(column: Column, patterns: Sequence[str]) -> str:
    space = column.space
    bits = space.node("Concat", *(_matches(column, each) for each in patterns), axis=1)
    weights = space.constant(2.0 ** np.arange(len(patterns))[:, None])
    return space.node("MatMul", space.cast(bits, FLOAT64), weights)


def length(column: Column) -> Column:
    """No operator counts characters, but a regular expression can find each bit of their number."""
    most, sizes = 2**_LENGTH_BITS, [2**bit for bit in range(_LENGTH_BITS)]
    _refuse(column, f"{_any(most)}.*", f"the length of a text of {most:,} characters or more")
    patterns = [f"(?:{_any(2 * n)})*{_any(n)}{_any(n - 1, optional=True)}" for n in sizes]
    tensor = _number_from_bits(column, patterns)
    count = column.space.result(tensor, FLOAT64, [column], dtype=INT64, bounds=(0, most))
    return logic.choose(column.space, logic.null(column), math.nan, count, INT64)


def characters(column: Column, places: range, empty: str = "") -> Column:
    """The characters at these places, which count from the end if they are negative.

    No operator cuts a text, but a regular expression can find each bit of a character.
    """
    if not 0 < len(places) <= _MOST_CHARACTERS:
        raise Declined(f"a graph cuts out only 1 to {_MOST_CHARACTERS} characters of a text")
    space, codes, parts = column.space, range(1, 2**_CHARACTER_BITS), []
    table = space.constant([empty, *map(chr, codes)], STRING)
    classes = [
        class_of("".join(chr(code) for code in codes if code >> bit & 1))
        for bit in range(_CHARACTER_BITS)
    ]
    for place in places:
        form = f"{_any(place)}%s.*" if place >= 0 else f".*%s{_any(-place - 1)}"
        others = class_of("".join(map(chr, codes)), others=True)
        _refuse(column, form % others, "a slice with a character outside Latin-1")
        code = _number_from_bits(column, [form % each for each in classes])
        parts.append(space.node("Gather", table, space.cast(code, INT64)))
    whole = functools.reduce(functools.partial(space.node, "StringConcat"), parts)
    return _keeping_nulls(column, whole)


def joined(first: Any, second: Any) -> Column:
    """``+``, which gives a null if either is one."""
    space, both = space_of(first, second), (first, second)
    if wrong := [each for each in both if not logic.is_text(each)]:
        raise Declined(f"it adds {short(getattr(wrong[0], 'name', wrong[0]))} to text")
    logic.with_text_operators(space)
    tensor = space.node("StringConcat", *(logic.tensor_of(space, each, STRING) for each in both))
    nulls = [logic.null(each).tensor() for each in both if isinstance(each, Column)]
    missing = functools.reduce(functools.partial(space.node, "Or"), nulls)
    kept = space.node("Where", missing, space.constant(MISSING_TEXT, STRING), tensor)
    return space.result(kept, STRING, both)
